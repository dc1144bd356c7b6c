package sequences

import (
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// maxLanes is how many sequences the servers have slots and workers for.
const maxLanes = 10

// servers are the two clusters that all of a test's sequences share.
type servers struct {
	publisher, subscriber *testutil.Cluster
	platform
	log *workerLog
	// spare holds databases that an earlier sequence has emptied.
	spare  chan database
	serial atomic.Int64
}

func startServers(t *testing.T) *servers {
	settings := map[string]string{
		"max_connections":                 "150",
		"max_replication_slots":           "60",
		"max_wal_senders":                 "60",
		"max_worker_processes":            "60",
		"max_logical_replication_workers": "50",
		// Any shorter, and a worker that keeps failing takes up a core.
		"wal_retrieve_retry_interval": "30ms",
		"logging_collector":           "on",
		"log_filename":                "server.log",
		"log_line_prefix":             "%p ",
		"log_checkpoints":             "off",
	}
	s := &servers{publisher: testutil.NewCluster(t, settings), subscriber: testutil.NewCluster(t, settings),
		spare: make(chan database, maxLanes)}
	for _, cluster := range []*testutil.Cluster{s.publisher, s.subscriber} {
		require.NoError(t, cluster.AllowSubscriptions(t.Context()))
		admin := testutil.Open(t, cluster.URL("postgres"))
		// app's secret is testutil.Password in a form that makes a login cheap.
		secret := admin.Value("SELECT rolpassword FROM pg_authid WHERE rolname = 'app'")
		// Unlike testutil's replicator, reader can read only what it is granted.
		admin.Exec(fmt.Sprintf(`CREATE ROLE reader LOGIN REPLICATION PASSWORD '%[1]s';
			CREATE ROLE root LOGIN SUPERUSER PASSWORD '%[1]s'`, secret))
		s.version = admin.Version()
		s.collation = admin.Value(`SELECT coalesce(min(collname), 'POSIX') FROM pg_collation WHERE collname = 'en-x-icu'`)
	}
	s.log = openWorkerLog(t, filepath.Join(s.subscriber.DataDir(), "log", settings["log_filename"]))
	return s
}
