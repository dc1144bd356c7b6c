package standin

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

const (
	urlVariable     = "SHAPEDROP_TEST_ELECTRIC_URL"
	dbVariable      = "SHAPEDROP_TEST_ELECTRIC_DB"
	commandVariable = "SHAPEDROP_TEST_ELECTRIC_COMMAND"
)

// Shared reports whether [Either] gives every test the same running Electric. A
// test must then not be parallel, must keep to a schema of its own, and must skip
// if it would crash Electric or needs other roles.
func Shared() bool { return os.Getenv(commandVariable) == "" && os.Getenv(urlVariable) != "" }

// EitherDB returns the database to give [Either]: a new one, or if [Shared] the
// one that Electric syncs, for which Name, Admin and Cluster are not set.
func EitherDB(t testing.TB) *testutil.DB {
	t.Helper()
	if !Shared() {
		return testutil.NewDB(t)
	}
	require.NotEmpty(t, os.Getenv(dbVariable), "set %s to the throwaway database that this Electric syncs", dbVariable)
	return testutil.Open(t, os.Getenv(dbVariable))
}

// Either returns a client of an active Electric on db, by the first of these that is set:
//
//	SHAPEDROP_TEST_ELECTRIC_COMMAND  a program that runs Electric in the foreground, configured by
//	                                 Electric's own variables. It runs until the test ends
//	SHAPEDROP_TEST_ELECTRIC_URL      a stock Electric that is running, with the secret in ELECTRIC_SECRET,
//	                                 on the database in SHAPEDROP_TEST_ELECTRIC_DB. StreamID is ignored
//	neither                          a stand-in
//
// It skips the test if that Electric cannot be given the options. A real one
// ignores RemovalDelay and FlushPeriod, and takes Chunk as roughly 100 bytes each.
func Either(t testing.TB, db *testutil.DB, options Options) Client {
	t.Helper()
	if !Shared() {
		first, _ := EitherWithWaiting(t, db, options)
		return first
	}
	if options.StreamID, options.RemovalDelay, options.FlushPeriod = "", 0, 0; options != (Options{}) {
		t.Skip("needs an Electric with settings of its own")
	}
	return Client{T: t, URL: os.Getenv(urlVariable), Secret: os.Getenv("ELECTRIC_SECRET")}
}

// EitherWithWaiting is [Either], with a function that does what [Electric.Waiting]
// does. It skips the test if [Shared].
func EitherWithWaiting(t testing.TB, db *testutil.DB, options Options) (first Client, waiting func() Client) {
	t.Helper()
	if Shared() {
		t.Skip("needs an Electric of its own")
	}
	if os.Getenv(commandVariable) == "" {
		e := Start(t, db, options)
		return e.Client, func() Client { return e.Waiting().Client }
	}
	if options.Version != "" || options.Slot != "" || options.Publication != "" {
		t.Skip("only the stand-in can be given a version, or names that no stream id gives")
	}
	settings := append(variables(t, db, options), "ELECTRIC_STORAGE_DIR="+t.TempDir())
	return run(t, settings, "active"), func() Client { return run(t, settings, "waiting") }
}

// variables spells options as Electric's environment.
func variables(t testing.TB, db *testutil.DB, options Options) []string {
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	// Electric refuses the parameters that it does not know.
	address.RawQuery = "sslmode=" + cmp.Or(address.Query().Get("sslmode"), "disable")
	settings := []string{
		"DATABASE_URL=" + address.String(),
		"ELECTRIC_SECRET=" + Secret,
		"ELECTRIC_USAGE_REPORTING=false",
		"ELECTRIC_DB_POOL_SIZE=8",
		"ELECTRIC_REPLICATION_STREAM_ID=" + cmp.Or(options.StreamID, "default"),
		"ELECTRIC_MANUAL_TABLE_PUBLISHING=" + strconv.FormatBool(options.Manual),
		"ELECTRIC_ENABLE_INTEGRATION_TESTING=" + strconv.FormatBool(options.AllowDelete),
		"CLEANUP_REPLICATION_SLOTS_ON_SHUTDOWN=" + strconv.FormatBool(options.Temporary),
		"ELECTRIC_TEMPORARY_REPLICATION_SLOT_USE_RANDOM_NAME=" + strconv.FormatBool(options.Temporary),
	}
	if period := strconv.FormatInt(options.Period.Milliseconds(), 10) + "ms"; options.Period != 0 {
		settings = append(settings,
			"ELECTRIC_TWEAKS_SCHEMA_RECONCILER_PERIOD="+period, "ELECTRIC_TWEAKS_PUBLICATION_REFRESH_PERIOD="+period)
	}
	if options.LongPoll != 0 {
		settings = append(settings, "ELECTRIC_LONG_POLL_TIMEOUT="+strconv.FormatInt(options.LongPoll.Milliseconds(), 10))
	}
	if options.Chunk != 0 {
		settings = append(settings, "ELECTRIC_SHAPE_CHUNK_BYTES_THRESHOLD="+strconv.Itoa(100*options.Chunk))
	}
	return settings
}

// run starts a real Electric and waits for its health to be status. Its output is
// shown if the test fails.
func run(t testing.TB, settings []string, status string) Client {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().(*net.TCPAddr)
	require.NoError(t, listener.Close())
	output, err := os.Create(filepath.Join(t.TempDir(), "electric.log"))
	require.NoError(t, err)

	ctx, stop := context.WithCancel(context.Background())
	command := exec.CommandContext(ctx, os.Getenv(commandVariable))
	command.Env = append(append(os.Environ(), settings...), "ELECTRIC_PORT="+strconv.Itoa(address.Port))
	command.Stdout, command.Stderr = output, output
	command.Cancel, command.WaitDelay = func() error { return command.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	exited := make(chan error, 1)
	go func() { exited <- command.Run() }()
	t.Cleanup(func() {
		stop()
		<-exited
		require.NoError(t, output.Close())
		if text, _ := os.ReadFile(output.Name()); t.Failed() {
			t.Logf("Electric's output:\n%s", text[max(0, len(text)-8000):])
		}
	})
	client := Client{T: t, URL: (&url.URL{Scheme: "http", Host: address.String()}).String(), Secret: Secret}
	testutil.Eventually(t, "Electric to be "+status, func() bool {
		select {
		case err := <-exited:
			close(exited)
			t.Fatalf("%s ended: %v", command, err)
		default:
		}
		return client.Health() == status
	})
	return client
}
