//go:build unix

package scratch

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// TestMain doubles as a program that starts a server and never stops it.
func TestMain(m *testing.M) {
	if os.Getenv("SCRATCH_TEST_ABANDON") == "" {
		os.Exit(m.Run())
	}
	server, err := Start(context.Background(), Options{})
	if err != nil {
		panic(err)
	}
	fmt.Println(server.URL("postgres"), server.home.dir)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// slow is testutil.Slow, which cannot be imported from here.
func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("too slow for -short")
	}
}

func start(t *testing.T, options Options) *Server {
	t.Helper()
	server, err := Start(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Stop()) })
	return server
}

func value(t *testing.T, server *Server, sql string) (result string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), server.URL("postgres"))
	require.NoError(t, err)
	defer conn.Close(t.Context())
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	require.NoError(t, err)
	return string(results[len(results)-1].Rows[0][0])
}

// openDir returns a new folder that the server's account can enter.
func openDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "scratch-test-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o777|os.ModeSticky))
	return dir
}

func requireEmpty(t *testing.T, dir string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries)
}

func TestServer(t *testing.T) {
	temp := openDir(t)
	t.Setenv("TMPDIR", temp)
	t.Setenv("DATABASE_URL", "postgres://deploy:hunter2@127.0.0.1/shop")
	t.Setenv("PGPASSWORD", "hunter2")
	server := start(t, Options{Settings: map[string]string{"work_mem": "7MB"}})

	t.Run("is set up as asked", func(t *testing.T) {
		require.Equal(t, "logical", value(t, server, "SHOW wal_level"))
		require.Equal(t, "7MB", value(t, server, "SHOW work_mem"))
		require.Equal(t, "127.0.0.1", value(t, server, "SHOW listen_addresses"))
		require.Contains(t, server.DataDir(), temp)
	})

	t.Run("wants the password", func(t *testing.T) {
		address, err := url.Parse(server.URL("postgres"))
		require.NoError(t, err)
		address.User = url.UserPassword(superuser, "postgres")
		_, err = pgx.Connect(t.Context(), address.String())
		require.ErrorContains(t, err, "password authentication failed")
		require.Equal(t, "0", value(t, server, "SELECT count(*) FROM pg_hba_file_rules WHERE auth_method <> 'scram-sha-256'"))
		require.NoFileExists(t, filepath.Join(server.home.dir, "password"))
	})

	t.Run("has none of our credentials", func(t *testing.T) {
		env := value(t, server, `CREATE TEMP TABLE env (line text); COPY env FROM PROGRAM 'env';
			SELECT string_agg(line, ' ') FROM env`)
		require.Contains(t, env, "TZ=UTC")
		require.NotContains(t, env, "hunter2")
	})

	t.Run("is reached whatever PG variables say", func(t *testing.T) {
		for name, text := range map[string]string{
			"PGHOST": temp, "PGPORT": "1", "PGUSER": "deploy", "PGDATABASE": "shop",
			"PGOPTIONS": "-c work_mem=1MB", "PGSSLMODE": "verify-full", "PGSSLROOTCERT": "system",
			"PGSSLCERT": "missing.crt", "PGSSLKEY": "missing.key", "PGSSLNEGOTIATION": "direct", "PGSSLCERTMODE": "require",
			"PGTARGETSESSIONATTRS": "standby", "PGCHANNELBINDING": "require", "PGREQUIREAUTH": "md5",
		} {
			t.Setenv(name, text)
		}
		require.Equal(t, "7MB", value(t, server, "SHOW work_mem"))
	})

	t.Run("is reached whatever a service says", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "services")
		require.NoError(t, os.WriteFile(file, []byte("[shop]\nport=1\noptions=-cwork_mem=1MB\nsslrootcert=system\n"), 0o600))
		t.Setenv("PGSERVICEFILE", file)
		t.Setenv("PGSERVICE", "shop")
		require.Equal(t, "7MB", value(t, server, "SHOW work_mem"))
	})

	t.Run("keeps its data and address over a restart", func(t *testing.T) {
		address := server.URL("postgres")
		started := value(t, server, "CREATE TABLE t AS SELECT 42 AS id; SELECT pg_postmaster_start_time()")
		require.NoError(t, server.Restart(t.Context()))
		require.Equal(t, address, server.URL("postgres"))
		require.NotEqual(t, started, value(t, server, "SELECT pg_postmaster_start_time()"))
		require.Equal(t, "42", value(t, server, "SELECT id FROM t"))
	})

	t.Run("moves on from a port that is taken", func(t *testing.T) {
		rival, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer rival.Close()
		picks := 0
		server.halt()
		require.NoError(t, server.launchOn(t.Context(), func() (int, error) {
			if picks++; picks == 1 {
				return rival.Addr().(*net.TCPAddr).Port, nil
			}
			return freePort()
		}))
		require.GreaterOrEqual(t, picks, 2)
		require.Equal(t, "42", value(t, server, "SELECT id FROM t"))
	})

	t.Run("leaves nothing", func(t *testing.T) {
		pid := server.process.cmd.Process.Pid
		require.NoError(t, server.Stop())
		require.ErrorIs(t, syscall.Kill(pid, 0), syscall.ESRCH)
		requireEmpty(t, temp)
	})
}

func TestSocket(t *testing.T) {
	slow(t)
	for name, c := range map[string]struct{ folder, addresses string }{
		"opens no port":               {`a b+'c"&`, ""},
		"gives way under a long path": {strings.Repeat("x", 100), "127.0.0.1"},
		"gives way to a comma":        {"a,b", "127.0.0.1"},
	} {
		t.Run(name, func(t *testing.T) {
			temp := filepath.Join(openDir(t), c.folder)
			require.NoError(t, os.Mkdir(temp, 0o755))
			require.NoError(t, os.Chmod(temp, 0o755))
			t.Setenv("TMPDIR", temp)
			t.Setenv("PGHOST", filepath.Join(temp, "elsewhere"))
			t.Setenv("PGPORT", "1")

			server := start(t, Options{Socket: true})
			require.Contains(t, server.DataDir(), temp)
			require.Equal(t, c.addresses, value(t, server, "SHOW listen_addresses"))
			require.NoError(t, server.Restart(t.Context()))
			standby, err := server.StartStandby(t.Context())
			require.NoError(t, err)
			require.Equal(t, "t", value(t, standby, "SELECT pg_is_in_recovery()"))
			require.NoError(t, standby.Stop())
			require.NoError(t, server.Stop())
			requireEmpty(t, temp)
		})
	}
}

func TestBadSettingIsNamed(t *testing.T) {
	slow(t)
	temp := openDir(t)
	t.Setenv("TMPDIR", temp)
	_, err := Start(t.Context(), Options{Settings: map[string]string{"wal_level": "loud"}})
	require.ErrorContains(t, err, `invalid value for parameter "wal_level"`)
	requireEmpty(t, temp)
}

func TestCancelledDuringInitdb(t *testing.T) {
	temp := openDir(t)
	t.Setenv("TMPDIR", temp)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			if begun, _ := filepath.Glob(filepath.Join(temp, "*", "data")); len(begun) > 0 {
				cancel()
			}
		}
	}()
	_, err := Start(ctx, Options{})
	require.ErrorIs(t, err, context.Canceled)
	requireEmpty(t, temp)
}

func TestEndsWithItsParent(t *testing.T) {
	slow(t)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			parent := exec.CommandContext(t.Context(), os.Args[0])
			parent.Env, parent.Stderr = append(os.Environ(), "SCRATCH_TEST_ABANDON=1"), os.Stderr
			parent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			_, err := parent.StdinPipe()
			require.NoError(t, err)
			stdout, err := parent.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, parent.Start())
			line, err := bufio.NewReader(stdout).ReadString('\n')
			require.NoError(t, err)
			address, dir, _ := strings.Cut(strings.TrimSpace(line), " ")
			conn, err := pgx.Connect(t.Context(), address)
			require.NoError(t, err)
			require.DirExists(t, dir)

			// To the whole group, as a terminal or a CI runner sends it.
			require.NoError(t, syscall.Kill(-parent.Process.Pid, signal))
			require.Error(t, parent.Wait())
			require.Eventually(t, func() bool { return !exists(dir) && conn.Ping(t.Context()) != nil },
				time.Minute, 10*time.Millisecond)
		})
	}
}

// For root, this takes a copy of the installation and the other temporary folder.
func TestInstallationAndTempInPrivateFolder(t *testing.T) {
	slow(t)
	private := t.TempDir()
	require.NoError(t, os.Chmod(private, 0o700))
	prefix := filepath.Join(private, "postgres")
	writeFiles(t, prefix, wrappers(t))
	writeFiles(t, prefix, map[string]string{"share/public": "", "share/private": "", "notes": ""})
	require.NoError(t, os.Chmod(filepath.Join(prefix, "share/private"), 0o600))
	t.Setenv("TMPDIR", private)

	server := start(t, Options{BinDir: filepath.Join(prefix, "bin")})
	require.Equal(t, "1", value(t, server, "SELECT 1"))
	if os.Geteuid() == 0 {
		require.FileExists(t, filepath.Join(server.BinDir(), "../share/public"))
		require.NoFileExists(t, filepath.Join(server.BinDir(), "../share/private"))
		require.NoFileExists(t, filepath.Join(server.BinDir(), "../notes"))
	}
	require.NoError(t, server.Stop())
	require.FileExists(t, filepath.Join(prefix, "bin/postgres"))
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		server, err := Start(b.Context(), Options{})
		require.NoError(b, err)
		require.NoError(b, server.Stop())
	}
}

func BenchmarkConnect(b *testing.B) {
	server, err := Start(b.Context(), Options{})
	require.NoError(b, err)
	defer func() { require.NoError(b, server.Stop()) }()
	for b.Loop() {
		conn, err := pgx.Connect(b.Context(), server.URL("postgres"))
		require.NoError(b, err)
		require.NoError(b, conn.Close(b.Context()))
	}
}
