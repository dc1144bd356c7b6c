// Package testutil gives tests a real Postgres. It is never part of the binary.
package testutil

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql/scratch"
)

// Cluster is a Postgres server with a role "app" that may log in and replicate,
// and is no superuser. A role that a test adds needs a password to log in.
type Cluster struct {
	*scratch.Server
	databases atomic.Int64
}

var shared struct {
	once    sync.Once
	cluster *Cluster
	err     error
}

// Main runs a package's tests, then stops the cluster that they shared. Call it
// from TestMain.
func Main(m *testing.M) {
	os.Exit(Run(m))
}

// Run is Main without the exit.
func Run(m interface{ Run() int }) int {
	// A developer's own PG* variables are meant for another server.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PG") {
			_ = os.Unsetenv(name)
		}
	}
	code := m.Run()
	removeBinary()
	if err := stopNodes(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	if shared.cluster != nil {
		if err := shared.cluster.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return code
}

// Shared returns the cluster that a package's tests share, and starts it on
// first use.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	shared.once.Do(func() { shared.cluster, shared.err = start(nil) })
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.cluster
}

// NewCluster starts a cluster for one test alone.
func NewCluster(t testing.TB, settings map[string]string) *Cluster {
	t.Helper()
	cluster, err := start(settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cluster.Stop(); err != nil {
			t.Error(err)
		}
	})
	return cluster
}

func start(overrides map[string]string) (*Cluster, error) {
	ctx := context.Background()
	settings := map[string]string{
		"max_connections":                 "200",
		"max_replication_slots":           "40",
		"max_wal_senders":                 "40",
		"max_worker_processes":            "40",
		"max_logical_replication_workers": "30",
		"wal_retrieve_retry_interval":     "100ms",
	}
	maps.Copy(settings, overrides)
	server, err := scratch.Start(ctx, scratch.Options{Settings: settings})
	if err != nil {
		return nil, err
	}
	cluster := &Cluster{Server: server}
	if err := cluster.admin(ctx, "CREATE ROLE app LOGIN REPLICATION PASSWORD '"+Password+"'"); err != nil {
		_ = server.Stop()
		return nil, err
	}
	return cluster, nil
}

// Password is the role app's. It is in every DB.URL, so a test can look for it
// in output.
const Password = "s3cret-of-app"

func (c *Cluster) admin(ctx context.Context, statement string) error {
	conn, err := pgx.Connect(ctx, c.URL("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

// NewDB creates an empty database on the shared cluster.
func NewDB(t testing.TB) *DB {
	t.Helper()
	return Shared(t).NewDB(t)
}

// NewDB creates an empty database that app owns, and drops it, with its slots
// and subscriptions, when the test ends.
func (c *Cluster) NewDB(t testing.TB) *DB {
	t.Helper()
	name := fmt.Sprintf("db%d", c.databases.Add(1))
	if err := c.admin(t.Context(), "CREATE DATABASE "+name+" OWNER app"); err != nil {
		t.Fatal(err)
	}
	admin := Open(t, c.URL(name))
	t.Cleanup(func() { c.drop(admin, name) })
	admin.Exec("ALTER SCHEMA public OWNER TO app")
	return c.asApp(t, name, admin)
}

// asApp opens, as app, the database that admin is in.
func (c *Cluster) asApp(t testing.TB, name string, admin *DB) *DB {
	t.Helper()
	address, err := url.Parse(admin.URL)
	if err != nil {
		t.Fatal(err)
	}
	address.User = url.UserPassword("app", Password)
	db := Open(t, address.String())
	db.Name, db.Admin, db.Cluster = name, admin, c
	return db
}

// drop frees what a database holds on a shared cluster. It is only thrift, so
// errors are ignored: the cluster may be down, and is deleted soon.
func (c *Cluster) drop(admin *DB, name string) {
	ctx := context.Background()
	rows, _ := admin.Pool.Query(ctx, `
		SELECT format('ALTER SUBSCRIPTION %1$I DISABLE; ALTER SUBSCRIPTION %1$I SET (slot_name = NONE);
		               DROP SUBSCRIPTION %1$I', subname)
		FROM pg_subscription WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())`)
	statements, _ := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, statement := range statements {
		_, _ = admin.Pool.Exec(ctx, statement)
	}
	_, _ = admin.Pool.Exec(ctx, `SELECT pg_terminate_backend(active_pid, 2000)
		FROM pg_replication_slots WHERE database = current_database() AND active`)
	admin.Pool.Close()
	_ = c.admin(ctx, "DROP DATABASE "+name+" WITH (FORCE)")
}

// Version returns the server's major version.
func (c *Cluster) Version(t testing.TB) int {
	t.Helper()
	return Open(t, c.URL("postgres")).Version()
}
