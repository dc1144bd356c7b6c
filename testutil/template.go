package testutil

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
	endian "encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"github.com/shapedrop/shapedrop/sql/scratch"
)

// templateFormat is part of a template's name. Raise it after a change to build.
const templateFormat = 1

// A template is a data directory with the role app in it, and the superuser's
// password. Copying it takes a tenth of initdb's time. It is kept in the user's
// cache folder, one for each build of Postgres, and is safe to delete.
type template struct{ binDir, dir string }

var loadTemplate = sync.OnceValues(func() (template, error) {
	ctx := context.Background()
	cache, err := os.UserCacheDir()
	if err != nil {
		return template{}, err
	}
	binDir, err := findOrFetch(ctx)
	if err != nil {
		return template{}, err
	}
	server, err := os.Stat(filepath.Join(binDir, "postgres"))
	if err != nil {
		return template{}, err
	}
	key := sha256.Sum256(fmt.Append(nil, templateFormat, createApp, binDir, server.Size(), server.ModTime().Unix()))
	t := template{binDir, filepath.Join(cache, "shapedrop-tests", fmt.Sprintf("%x", key[:8]))}
	if _, err := os.Stat(t.dir); err == nil {
		return t, nil
	}
	return t, t.build(ctx)
})

// findOrFetch starts a server if it finds no Postgres, since that downloads one.
func findOrFetch(ctx context.Context) (string, error) {
	if binDir, err := scratch.FindBinDir(ctx); err == nil {
		return binDir, nil
	}
	server, err := scratch.Start(ctx, scratch.Options{})
	if err != nil {
		return "", err
	}
	if err := server.Stop(); err != nil {
		return "", err
	}
	return scratch.FindBinDir(ctx)
}

// build works beside t.dir and then renames, since other packages' tests may be
// building the same template.
func (t template) build(ctx context.Context) (err error) {
	server, err := scratch.Start(ctx, scratch.Options{BinDir: t.binDir, Settings: map[string]string{"autovacuum": "off"}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	address, err := url.Parse(server.URL("template1"))
	if err != nil {
		return err
	}
	password, _ := address.User.Password()
	// After the checkpoint the idle server's files can be copied. A copy starts as if after a crash.
	err = execIn(ctx, address.String(), fmt.Sprintf(
		"BEGIN; %s; ALTER ROLE app PASSWORD '%s'; ALTER ROLE postgres PASSWORD '%s'; COMMIT; CHECKPOINT",
		createApp, scramSecret(Password), scramSecret(password)))
	if err != nil {
		return err
	}

	if err := os.MkdirAll(filepath.Dir(t.dir), 0o700); err != nil {
		return err
	}
	unfinished, err := os.MkdirTemp(filepath.Dir(t.dir), "unfinished-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(unfinished) }()
	err = errors.Join(
		os.CopyFS(filepath.Join(unfinished, "data"), os.DirFS(server.DataDir())),
		os.Remove(filepath.Join(unfinished, "data", "postmaster.pid")),
		os.WriteFile(filepath.Join(unfinished, "password"), []byte(password), 0o600))
	if err != nil {
		return err
	}
	if err := os.Rename(unfinished, t.dir); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

// copyTo is a scratch.Options.Init.
func (t template) copyTo(dataDir string) (string, error) {
	if err := os.Mkdir(dataDir, 0o700); err != nil {
		return "", err
	}
	if err := os.CopyFS(dataDir, os.DirFS(filepath.Join(t.dir, "data"))); err != nil {
		return "", fmt.Errorf("copy the template cluster: %w: delete %s", err, t.dir)
	}
	password, err := os.ReadFile(filepath.Join(t.dir, "password"))
	return string(password), errors.Join(err, newSystemIdentifier(dataDir))
}

// newSystemIdentifier keeps copies from passing for one another, as a primary
// and its standby do. Postgres has no program for this. The identifier is the
// first field of pg_control, and is repeated in the header of each WAL segment.
func newSystemIdentifier(dataDir string) error {
	const offsetInSegment = 24
	path := filepath.Join(dataDir, "global", "pg_control")
	control, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	checksum := func(length int) []byte {
		return endian.NativeEndian.AppendUint32(nil, crc32.Checksum(control[:length], crc32.MakeTable(crc32.Castagnoli)))
	}
	// The checksum follows the last field, whose offset depends on the version.
	length := 8
	for !bytes.HasPrefix(control[length:], checksum(length)) {
		if length += 4; length >= len(control) {
			return fmt.Errorf("found no checksum in %s", path)
		}
	}
	endian.NativeEndian.PutUint64(control, rand.Uint64()>>1)
	copy(control[length:], checksum(length))

	// The template has written less than one segment.
	segment, err := os.OpenFile(filepath.Join(dataDir, "pg_wal", "000000010000000000000001"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = segment.WriteAt(control[:8], offsetInSegment)
	return errors.Join(err, segment.Close(), os.WriteFile(path, control, 0o600))
}

// scramSecret is password as a SCRAM secret of one round. Postgres's own has
// 4,096, which the client would pay for at every login.
func scramSecret(password string) string {
	salt := []byte("testutil")
	salted, err := pbkdf2.Key(sha256.New, password, salt, 1, sha256.Size)
	if err != nil {
		panic(err)
	}
	key := func(name string) []byte {
		mac := hmac.New(sha256.New, salted)
		mac.Write([]byte(name))
		return mac.Sum(nil)
	}
	stored, encode := sha256.Sum256(key("Client Key")), base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$1:%s$%s:%s", encode(salt), encode(stored[:]), encode(key("Server Key")))
}
