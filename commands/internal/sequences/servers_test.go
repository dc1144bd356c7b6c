package sequences

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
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
		"autovacuum":                      "off",
		"jit":                             "off",
		"max_connections":                 "150",
		"max_replication_slots":           "60",
		"max_wal_senders":                 "60",
		"max_worker_processes":            "60",
		"max_logical_replication_workers": "50",
		"shared_buffers":                  "32MB",
		// Any shorter, and a worker that keeps failing takes up a core.
		"wal_retrieve_retry_interval": "30ms",
		// Workers commit asynchronously.
		"wal_writer_delay":  "10ms",
		"logging_collector": "on",
		"log_filename":      "server.log",
		"log_line_prefix":   "%p ",
		"log_checkpoints":   "off",
	}
	s := &servers{publisher: testutil.NewCluster(t, settings), subscriber: testutil.NewCluster(t, settings),
		spare: make(chan database, maxLanes)}
	for _, cluster := range []*testutil.Cluster{s.publisher, s.subscriber} {
		require.NoError(t, cluster.AllowSubscriptions(t.Context()))
		admin := testutil.Open(t, cluster.URL("postgres"))
		// Unlike testutil's replicator, reader can read only what it is granted.
		admin.Exec(fmt.Sprintf(`ALTER ROLE app PASSWORD '%s';
			CREATE ROLE reader LOGIN REPLICATION PASSWORD '%[1]s';
			CREATE ROLE root LOGIN SUPERUSER PASSWORD '%[1]s'`, cheapSecret(t)))
		s.version = admin.Version()
		s.collation = admin.Value(`SELECT coalesce(min(collname), 'POSIX') FROM pg_collation WHERE collname = 'en-x-icu'`)
	}
	s.log = openWorkerLog(t, filepath.Join(s.subscriber.DataDir(), "log", settings["log_filename"]))
	return s
}

// cheapSecret is testutil.Password as a SCRAM secret of one round. Postgres's own
// has 4,096, which a sequence would pay for at each of dozens of logins.
func cheapSecret(t *testing.T) string {
	salt := []byte("sequences")
	salted, err := pbkdf2.Key(sha256.New, testutil.Password, salt, 1, sha256.Size)
	require.NoError(t, err)
	key := func(name string) []byte {
		mac := hmac.New(sha256.New, salted)
		mac.Write([]byte(name))
		return mac.Sum(nil)
	}
	stored, encode := sha256.Sum256(key("Client Key")), base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$1:%s$%s:%s", encode(salt), encode(stored[:]), encode(key("Server Key")))
}
