// Package scratchdb provides the database in which check runs migrations, on a
// throwaway server or on a borrowed one.
//
//	scratchdb.go  creating and removing it
//	guard.go      the statements that are skipped, since they would act beyond it
//	roles.go      the real database's roles, and those that migrations create
//	script.go     loading a psql script, such as a dump
//	relay.go      another program's way into it
package scratchdb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql/scratch"
)

// DB is an empty database that Close removes.
type DB struct {
	// Config connects to it.
	Config *pgx.ConnConfig

	// Either server is a cluster of our own, or host is a borrowed one.
	server *scratch.Server
	host   *pgx.ConnConfig
	// existing holds the roles that were there before any migration ran, and
	// created those that migrations made on a borrowed server.
	existing, created []string
	// taken holds the roles that the real server has, which no migration can create.
	taken []string
	// founder is the superuser that a throwaway server began with.
	founder string
	// path is the search_path that keepSearchPath has set, as SQL.
	path string
}

// Start runs a throwaway server. manyLocks lets a transaction hold some 100,000
// locks, but slows each capture, which reads the whole lock table.
func Start(ctx context.Context, manyLocks bool, progress func(message string)) (*DB, error) {
	locks := "64"
	if manyLocks {
		locks = "4096"
	}
	server, err := scratch.Start(ctx, scratch.Options{Socket: true, Progress: progress, Settings: map[string]string{
		"max_locks_per_transaction": locks,
		// Nothing here has to survive, or to be fast on many rows.
		"synchronous_commit": "off", "full_page_writes": "off", "autovacuum": "off", "jit": "off",
		// A small server starts and stops sooner. It has no worker for a subscription.
		"shared_buffers": "32MB", "max_connections": "20", "max_wal_senders": "0", "max_logical_replication_workers": "0",
	}})
	if err != nil {
		return nil, fmt.Errorf("start a throwaway Postgres (or name a server with --scratch-db): %w", err)
	}
	config, err := pgx.ParseConfig(server.URL("postgres"))
	if err != nil {
		return nil, errors.Join(err, server.Stop())
	}
	return &DB{Config: config, server: server, founder: config.User}, nil
}

// Borrow creates a database of its own on the server that host reaches.
func Borrow(ctx context.Context, host *pgx.ConnConfig) (*DB, error) {
	db := &DB{Config: host.Copy(), host: host}
	conn, err := pg.Connect(ctx, db.host)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	if err := conn.QueryRow(ctx, "SELECT json_agg(rolname) FROM pg_roles").Scan(&db.existing); err != nil {
		return nil, err
	}
	db.Config.Database = "shapedrop_check_" + strings.ToLower(rand.Text())
	// Not cancelled halfway, which could leave a database that nobody drops.
	create, cancel := pg.Detached(ctx, time.Minute)
	defer cancel()
	if _, err := conn.Exec(create, "CREATE DATABASE "+db.Config.Database+" TEMPLATE template0"); err != nil {
		return nil, fmt.Errorf("create a temporary database, which takes CREATEDB: %w", err)
	}
	return db, nil
}

// Close removes the scratch database, even if ctx has ended.
func (db *DB) Close(ctx context.Context) error {
	if db.server != nil {
		return db.server.Stop()
	}
	ctx, cancel := pg.Detached(ctx, time.Minute)
	defer cancel()
	conn, err := pg.Connect(ctx, db.host)
	if err == nil {
		defer conn.Close(ctx)
		_, err = conn.Exec(ctx, "DROP DATABASE "+db.Config.Database+" WITH (FORCE)")
	}
	if err != nil {
		return fmt.Errorf("the temporary database %s is left behind, so drop it by hand: %w", db.Config.Database, err)
	}
	for _, role := range slices.Backward(db.created) {
		// This fails while another check's database uses the role. It then
		// stays, and later runs take it as they find it.
		_, _ = conn.Exec(ctx, "DROP ROLE IF EXISTS "+pg.Ident(role))
	}
	return nil
}
