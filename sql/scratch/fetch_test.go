//go:build unix

package scratch

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/ulikunitz/xz"
)

// jar packs files as the Maven artifact does: a .txz inside a zip.
func jar(t *testing.T, files map[string]string, links ...tar.Header) []byte {
	t.Helper()
	var packed bytes.Buffer
	zipped := zip.NewWriter(&packed)
	entry, err := zipped.Create("postgres.txz")
	require.NoError(t, err)
	compressed, err := xz.NewWriter(entry)
	require.NoError(t, err)
	archive := tar.NewWriter(compressed)
	for _, link := range links {
		link.Typeflag = tar.TypeSymlink
		require.NoError(t, archive.WriteHeader(&link))
	}
	for name, text := range files {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o700, Size: int64(len(text))}))
		_, err := archive.Write([]byte(text))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	require.NoError(t, compressed.Close())
	require.NoError(t, zipped.Close())
	return packed.Bytes()
}

func serve(archive, checksumOf []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".sha256") {
			fmt.Fprintf(w, "%x", sha256.Sum256(checksumOf))
			return
		}
		_, _ = w.Write(archive)
	}
}

// withoutPostgres hides the installed Postgres, empties the cache, and points
// downloads at a local mirror, whose requests it counts.
func withoutPostgres(t *testing.T, handler http.HandlerFunc) (*httptest.Server, *atomic.Int32) {
	t.Helper()
	var requests atomic.Int32
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		handler(w, r)
	}))
	t.Cleanup(mirror.Close)
	t.Setenv(mirrorVariable, strings.Replace(mirror.URL, "//", "//deploy:hunter2@", 1))
	t.Setenv(binDirVariable, "")
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME", "TMPDIR"} {
		t.Setenv(name, t.TempDir())
	}
	return mirror, &requests
}

func TestFetchesOnce(t *testing.T) {
	slow(t)
	archive := jar(t, wrappers(t))
	_, requests := withoutPostgres(t, serve(archive, archive))
	dirs := packagerDirs()
	cache := dirs[len(dirs)-1:]

	var said []string
	progress := func(message string) { said = append(said, message) }
	binDir, err := findOrFetch(t.Context(), cache, progress)
	require.NoError(t, err)
	require.EqualValues(t, 2, requests.Load(), "the archive and its checksum")
	require.Equal(t, "1", value(t, start(t, Options{BinDir: binDir}), "SELECT 1"))

	again, err := findOrFetch(t.Context(), cache, progress)
	require.NoError(t, err)
	require.Equal(t, binDir, again)
	require.EqualValues(t, 2, requests.Load())
	require.Len(t, said, 1)
}

func TestFailedFetchSaysHowToInstall(t *testing.T) {
	broken := jar(t, map[string]string{"bin/initdb": "#!/bin/sh\nexit 127\n", "bin/postgres": "#!/bin/sh\nexit 127\n"})
	for problem, handler := range map[string]http.HandlerFunc{
		"no version found":       http.NotFound,
		"checksums do not match": serve(broken, nil),
		"not a valid zip":        serve([]byte("<html>"), []byte("<html>")),
		"do not run here":        serve(broken, broken),
		"unable to connect":      func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		t.Run(problem, func(t *testing.T) {
			withoutPostgres(t, handler)
			_, err := findOrFetch(t.Context(), nil, nil)
			require.ErrorContains(t, err, problem)
			require.ErrorContains(t, err, installAdvice())
			require.NotContains(t, err.Error(), "hunter2")
			requireEmpty(t, filepath.Dir(fetchedDir()))
		})
	}
}

func TestUnpackKeepsLinksAndStaysInItsFolder(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, unpack(jar(t, map[string]string{"lib/libpq.so.5": "text"}, tar.Header{Name: "lib/libpq.so", Linkname: "libpq.so.5"}), dir))
	text, err := os.ReadFile(filepath.Join(dir, "lib/libpq.so"))
	require.NoError(t, err)
	require.Equal(t, "text", string(text))

	outside := t.TempDir()
	require.Error(t, unpack(jar(t, map[string]string{"../" + filepath.Base(outside) + "/file": ""}), dir))
	require.Error(t, unpack(jar(t, map[string]string{"out/file": ""}, tar.Header{Name: "out", Linkname: outside}), dir))
	requireEmpty(t, outside)
}

func TestAMirrorNeedsNoChecksum(t *testing.T) {
	mirror, _ := withoutPostgres(t, func(w http.ResponseWriter, r *http.Request) {
		if matched, _ := path.Match("/maven/io/zonky/test/postgres/embedded-postgres-binaries-*/18.3.0/embedded-postgres-binaries-*-18.3.0.jar", r.URL.Path); !matched {
			http.NotFound(w, r)
			return
		}
		fmt.Fprint(w, "the jar")
	})
	got, err := download(t.Context(), mirror.URL+"/maven/")
	require.NoError(t, err)
	require.Equal(t, "the jar", string(got))
}

func TestFetchCanBeTurnedOff(t *testing.T) {
	withoutPostgres(t, http.NotFound)
	t.Setenv(mirrorVariable, "off")
	_, err := findOrFetch(t.Context(), nil, func(message string) { t.Error(message) })
	require.EqualError(t, err, errNotFound.Error()+": "+installAdvice())
}

func TestCancelEndsStalledFetch(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	withoutPostgres(t, func(w http.ResponseWriter, r *http.Request) {
		cancel()
		<-t.Context().Done()
		http.NotFound(w, r)
	})
	_, err := findOrFetch(ctx, nil, nil)
	require.ErrorIs(t, err, context.Canceled)
	requireEmpty(t, filepath.Dir(fetchedDir()))
}
