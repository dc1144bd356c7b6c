package testutil

import (
	"context"
	"fmt"
	"maps"
	"net/url"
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

	mu sync.Mutex
	// conn is the superuser's, in the database postgres. It is kept, since a new
	// backend costs more than most statements do.
	conn *pgx.Conn
}

// Password is the role app's. It is in every DB.URL, so a test can look for it
// in output.
const Password = "s3cret-of-app"

// createApp gives app the schema public of every new database, too.
const createApp = "CREATE ROLE app LOGIN REPLICATION PASSWORD '" + Password + "'; ALTER SCHEMA public OWNER TO app"

// databases numbers the databases, so that a test can name a role after one.
var databases atomic.Int64

// NewCluster starts a cluster for one test alone.
func NewCluster(t testing.TB, settings map[string]string) *Cluster {
	t.Helper()
	cluster, err := start(t, settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cluster.stop(); err != nil {
			t.Error(err)
		}
	})
	return cluster
}

// start gives a test a copy of the template, with settings that save CPU and
// waiting. A benchmark gets a new cluster, with Postgres's own defaults for those.
func start(t testing.TB, overrides map[string]string) (*Cluster, error) {
	ctx := context.Background()
	options := scratch.Options{Settings: map[string]string{
		"max_connections":                 "200",
		"max_replication_slots":           "40",
		"max_wal_senders":                 "40",
		"max_worker_processes":            "40",
		"max_logical_replication_workers": "30",
		// Any shorter, and an apply worker that keeps failing takes up a core.
		"wal_retrieve_retry_interval": "100ms",
	}}
	setup := createApp
	if _, benchmark := t.(*testing.B); !benchmark {
		template, err := loadTemplate()
		if err != nil {
			return nil, err
		}
		options.BinDir, options.Init, setup = template.binDir, template.copyTo, ""
		maps.Copy(options.Settings, map[string]string{
			"autovacuum":     "off",
			"jit":            "off",
			"shared_buffers": "32MB",
			"wal_init_zero":  "off",
			// Apply workers commit asynchronously, and only flushed WAL is sent on.
			"wal_writer_delay": "10ms",
		})
	}
	maps.Copy(options.Settings, overrides)
	server, err := scratch.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	// Even with nothing to run, this writes template1's relcache file, which saves
	// the first backend in each new database from building its own.
	if err := execIn(ctx, server.URL("template1"), setup); err != nil {
		_ = server.Stop()
		return nil, err
	}
	return &Cluster{Server: server}, nil
}

func execIn(ctx context.Context, url, statement string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

func (c *Cluster) stop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		_ = c.conn.Close(context.Background())
	}
	return c.Stop()
}

// withAdmin lends out c.conn, and reconnects first if a test has broken it.
func (c *Cluster) withAdmin(ctx context.Context, use func(*pgx.Conn) error) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil || c.conn.Ping(ctx) != nil {
		if c.conn, err = pgx.Connect(ctx, c.URL("postgres")); err != nil {
			return err
		}
	}
	return use(c.conn)
}

func (c *Cluster) admin(ctx context.Context, statement string) error {
	return c.withAdmin(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, statement)
		return err
	})
}

// NewDB creates an empty database that app owns, and drops it, with its slots
// and subscriptions, when the test ends.
func (c *Cluster) NewDB(t testing.TB) *DB {
	t.Helper()
	name := fmt.Sprintf("db%d", databases.Add(1))
	create := "CREATE DATABASE " + name + " OWNER app"
	if c.Version(t) >= 15 {
		// The default writes the whole database to the WAL, for walsenders to read.
		create += " STRATEGY file_copy"
	}
	if err := c.admin(t.Context(), create); err != nil {
		t.Fatal(err)
	}
	admin := Open(t, c.URL(name))
	t.Cleanup(func() { c.drop(admin, name) })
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

// drop frees what a database holds, for the cluster's next test. Errors are
// ignored: a test may have stopped its own cluster.
func (c *Cluster) drop(admin *DB, name string) {
	ctx := context.Background()
	_ = c.withAdmin(ctx, func(conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, `
			SELECT format('ALTER SUBSCRIPTION %1$I DISABLE; ALTER SUBSCRIPTION %1$I SET (slot_name = NONE);
			               DROP SUBSCRIPTION %1$I', subname)
			FROM pg_subscription JOIN pg_database d ON d.oid = subdbid WHERE datname = $1`, name)
		statements, _ := pgx.CollectRows(rows, pgx.RowTo[string])
		for _, statement := range statements {
			_, _ = admin.Pool.Exec(ctx, statement)
		}
		admin.Pool.Close()
		_, _ = conn.Exec(ctx, `SELECT pg_terminate_backend(active_pid, 2000) FROM pg_replication_slots WHERE database = $1 AND active`, name)
		_, err := conn.Exec(ctx, "DROP DATABASE "+name+" WITH (FORCE)")
		return err
	})
}

// Version returns the server's major version.
func (c *Cluster) Version(t testing.TB) (major int) {
	t.Helper()
	err := c.withAdmin(context.Background(), func(conn *pgx.Conn) error {
		var number int
		err := conn.QueryRow(context.Background(), "SELECT current_setting('server_version_num')::int").Scan(&number)
		major = number / 10000
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return major
}
