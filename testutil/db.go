package testutil

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// DB is one role's way into one database. Its methods fail the test on error.
type DB struct {
	URL  string
	Pool *pgxpool.Pool

	// Name, Admin and Cluster are set by NewDB. Admin is the superuser's way in.
	Name    string
	Admin   *DB
	Cluster *Cluster

	t testing.TB
}

// Open connects to url for the length of the test.
func Open(t testing.TB, url string) *DB {
	t.Helper()
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		t.Fatal(err)
	}
	config.MaxConns = 16
	// As the command line does: no prepared statements, so that poolers work.
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return &DB{URL: url, Pool: pool, t: t}
}

// Conn opens a connection of its own, for a test that needs a session.
func (db *DB) Conn() *pgx.Conn {
	db.t.Helper()
	conn, err := pgx.ConnectConfig(context.Background(), db.Pool.Config().ConnConfig)
	if err != nil {
		db.t.Fatal(err)
	}
	db.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Exec runs SQL. Without args it may hold several statements, which then share
// one transaction.
func (db *DB) Exec(sql string, args ...any) {
	db.t.Helper()
	if _, err := db.Pool.Exec(context.Background(), sql, args...); err != nil {
		db.t.Fatalf("%v\nin: %s", err, sql)
	}
}

// Rows returns a query's rows as psql -At prints them: columns joined by "|".
func (db *DB) Rows(sql string, args ...any) []string {
	db.t.Helper()
	rows, _ := db.Pool.Query(context.Background(), sql, args...)
	lines, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (string, error) {
		var fields []string
		for _, value := range row.RawValues() {
			fields = append(fields, string(value))
		}
		return strings.Join(fields, "|"), nil
	})
	if err != nil {
		db.t.Fatalf("%v\nin: %s", err, sql)
	}
	return lines
}

// Value returns Rows joined by newlines.
func (db *DB) Value(sql string, args ...any) string {
	db.t.Helper()
	return strings.Join(db.Rows(sql, args...), "\n")
}

// Await waits until a query returns true.
func (db *DB) Await(sql string, args ...any) {
	db.t.Helper()
	Eventually(db.t, sql, func() bool { return db.Value(sql, args...) == "t" })
}

// Begin runs SQL in a transaction on a connection of its own, and leaves it open.
func (db *DB) Begin(sql string) (commit func()) {
	db.t.Helper()
	conn := db.Conn()
	run := func(sql string) {
		db.t.Helper()
		if _, err := conn.Exec(context.Background(), sql); err != nil {
			db.t.Fatalf("%v\nin: %s", err, sql)
		}
	}
	run("BEGIN; " + sql)
	return func() { run("COMMIT") }
}

// Version returns the server's major version.
func (db *DB) Version() int {
	db.t.Helper()
	number, err := strconv.Atoi(db.Value("SHOW server_version_num"))
	if err != nil {
		db.t.Fatal(err)
	}
	return number / 10000
}

// Eventually waits until done reports true. Its limit is there to end a broken
// test, not to measure speed, so it is well above the program's own timeouts.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); {
		waited := time.Since(start)
		if waited > 3*time.Minute {
			t.Fatalf("gave up waiting for %s", what)
		}
		// Asking costs CPU that other tests could use, so a long wait asks less often.
		time.Sleep(min(10*time.Millisecond+waited/20, 50*time.Millisecond))
	}
}

// BenchMigrations returns the folder of real migrations that the benchmarks were
// given, and skips the benchmark if there is none.
func BenchMigrations(b *testing.B) string {
	dir := os.Getenv("BENCH_MIGRATIONS")
	if dir == "" {
		b.Skip("set BENCH_MIGRATIONS to the absolute path of a folder of goose migrations")
	}
	return dir
}

// Dir writes files, by name, into a new folder and returns it.
func Dir(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
