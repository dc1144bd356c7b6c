//go:build unix

package sql_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// TestPgUpgrade upgrades to the same version, or to the one whose programs are
// in SHAPEDROP_TEST_UPGRADE_BINDIR. It runs its own servers, because pg_upgrade
// needs them shut down cleanly and their files kept.
func TestPgUpgrade(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	shared := testutil.Shared(t)
	oldBin := shared.BinDir()
	newBin := cmp.Or(os.Getenv("SHAPEDROP_TEST_UPGRADE_BINDIR"), oldBin)

	// Postgres will not run as root, so borrow the shared server's account and folder.
	info, err := os.Stat(shared.DataDir())
	require.NoError(t, err)
	account := info.Sys().(*syscall.Stat_t)
	dir, err := os.MkdirTemp(filepath.Dir(shared.DataDir()), "")
	require.NoError(t, err)
	require.NoError(t, os.Chown(dir, int(account.Uid), int(account.Gid)))
	const password = "upgrade-" + testutil.Password
	require.NoError(t, os.WriteFile(filepath.Join(dir, "password"), []byte(password), 0o644))
	call := func(bin, name string, args ...string) {
		command := exec.CommandContext(context.Background(), filepath.Join(bin, name), args...)
		command.Dir, command.Env = dir, append(os.Environ(), "LC_ALL=C", "TZ=UTC")
		if os.Geteuid() == 0 {
			command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: account.Uid, Gid: account.Gid}}
		}
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	// visit starts a cluster, and runs use on each of two databases.
	visit := func(bin, data string, use func(db *testutil.DB, first bool)) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		address := listener.Addr().(*net.TCPAddr)
		require.NoError(t, listener.Close())
		call(bin, "pg_ctl", "start", "-D", data, "-l", "log", "-o",
			fmt.Sprintf("-p %d -h 127.0.0.1 -k '' -F -c wal_level=logical -c autovacuum=off", address.Port))
		defer call(bin, "pg_ctl", "stop", "-D", data)
		for _, name := range []string{"postgres", "template1"} {
			use(testutil.Open(t, fmt.Sprintf("postgres://postgres:%s@%s/%s", password, address, name)), name == "postgres")
		}
	}

	for data, bin := range map[string]string{"old": oldBin, "new": newBin} {
		call(bin, "initdb", "-D", data, "-U", "postgres", "--pwfile=password", "--auth-host=scram-sha-256", "--auth-local=trust",
			"--data-checksums", "--encoding=UTF8", "--no-sync")
	}
	visit(oldBin, "old", func(db *testutil.DB, _ bool) {
		db.Exec(shop)
		db.Exec("VACUUM FULL goods") // so that one file is not named for its table's OID
		install(t, db, sql.InstallOptions{})
	})
	call(newBin, "pg_upgrade", "-b", oldBin, "-B", newBin, "-d", "old", "-D", "new", "-U", "postgres", "--link", "-O", "-F")
	visit(newBin, "new", func(db *testutil.DB, first bool) { checkMoved(t, db, first) })
}
