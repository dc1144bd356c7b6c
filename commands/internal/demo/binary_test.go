//go:build unix

package demo

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// TestBinary runs the built program, since its signals are part of the demo.
func TestBinary(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	program := testutil.Binary(t)

	// command returns a demo that must leave its TMPDIR empty.
	command := func(t *testing.T) (demo *exec.Cmd, temp string) {
		// Not t.TempDir, which the server's account cannot enter under root.
		temp, err := os.MkdirTemp("/tmp", "demo-test-")
		require.NoError(t, err)
		require.NoError(t, os.Chmod(temp, 0o755))
		t.Cleanup(func() {
			left, _ := os.ReadDir(temp)
			require.NoError(t, os.RemoveAll(temp))
			require.Empty(t, left)
		})
		demo = exec.CommandContext(t.Context(), program, "demo")
		demo.Dir, demo.Env = t.TempDir(), append(os.Environ(), "TMPDIR="+temp)
		return demo, temp
	}

	t.Run("tells its story, and keeps away from the user's set-up", func(t *testing.T) {
		t.Parallel()
		theirs := testutil.NewDB(t)
		webhook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			t.Error("the demo called the user's webhook")
		}))
		defer webhook.Close()
		demo, _ := command(t)
		demo.Env = append(demo.Env, "SHAPEDROP_DB="+theirs.URL, "DATABASE_URL="+theirs.URL,
			"SHAPEDROP_WEBHOOK="+webhook.URL, "SHAPEDROP_ELECTRIC="+webhook.URL,
			"PGOPTIONS=-c default_transaction_read_only=on")

		output, err := demo.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Regexp(t, `(?s)kettle +25 +25\n.*kettle +2500 +25  <- wrong.*`+
			`\$ shapedrop reconcile --reader cache --repair.*delivered.*kettle +2500 +2500\n +teapot +1800 +1800\n.*\$ shapedrop up --webhook.*`+
			`public.products dropped \(migration 1, LSN [0-9A-F]+/[0-9A-F]+\)\n.*cache\n +blender +6000 +6000\n +whisk +700 +700\n\n`, string(output))
		require.NotContains(t, string(output), "whsec_")
		require.Equal(t, "0", theirs.Value("SELECT count(*) FROM pg_class WHERE relname IN ('products', 'markers')"))
	})

	t.Run("cleans up on Ctrl-C", func(t *testing.T) {
		t.Parallel()
		demo, temp := command(t)
		var stderr bytes.Buffer
		demo.Stderr, demo.SysProcAttr = &stderr, &syscall.SysProcAttr{Setpgid: true}
		// A full pipe holds the demo at its first line, so it cannot finish
		// before the signal, however slow this test is.
		reader, writer, err := os.Pipe()
		require.NoError(t, err)
		defer func() { require.NoError(t, reader.Close()) }()
		fill(t, writer)
		demo.Stdout = writer
		require.NoError(t, demo.Start())
		require.NoError(t, writer.Close())

		var postgres int
		testutil.Eventually(t, "the demo's Postgres", func() bool {
			files, _ := filepath.Glob(filepath.Join(temp, "*", "data", "postmaster.pid"))
			for _, file := range files {
				if text, _ := os.ReadFile(file); strings.Contains(string(text), "\nready") {
					postgres, _ = strconv.Atoi(strings.Fields(string(text))[0])
				}
			}
			return postgres > 0
		})
		require.NoError(t, syscall.Kill(-demo.Process.Pid, syscall.SIGINT))
		output, err := io.ReadAll(reader)
		require.NoError(t, err)
		require.Error(t, demo.Wait())

		require.True(t, demo.ProcessState.Exited(), "it must end by itself, and not by the signal")
		require.Contains(t, stderr.String(), "interrupted")
		require.NotContains(t, string(output), "right again")
		require.ErrorIs(t, syscall.Kill(postgres, 0), syscall.ESRCH)
	})
}

// fill writes to a pipe until it takes no more.
func fill(t *testing.T, pipe *os.File) {
	fd := int(pipe.Fd())
	require.NoError(t, syscall.SetNonblock(fd, true))
	for {
		if _, err := syscall.Write(fd, []byte{' '}); err != nil {
			require.ErrorIs(t, err, syscall.EAGAIN)
			break
		}
	}
	require.NoError(t, syscall.SetNonblock(fd, false))
}
