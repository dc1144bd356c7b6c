// Package sandbox provides the database in which check runs migrations, and
// keeps them from acting on anything beyond it that a statement can be seen to.
package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/sql/scratch"
)

// Sandbox is an empty database that Close removes.
type Sandbox struct {
	// Config connects to it.
	Config *pgx.ConnConfig

	// Either server is a cluster of our own, or host is a borrowed one.
	server *scratch.Server
	host   *pgx.ConnConfig
	// existing holds the roles that were there before any migration ran, and
	// created those that migrations made on a borrowed server.
	existing, created []string
	// path is the search_path that Substitute has set, as SQL.
	path string
}

// Start runs a throwaway server. A roomy one lets a transaction hold some 100,000
// locks, but slows each capture, which walks the whole lock table.
func Start(ctx context.Context, roomy bool, progress func(message string)) (*Sandbox, error) {
	locks := "64"
	if roomy {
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
	return &Sandbox{Config: config, server: server}, nil
}

// Borrow creates a database of its own on the server that host reaches.
func Borrow(ctx context.Context, host *pgx.ConnConfig) (*Sandbox, error) {
	s := &Sandbox{Config: host.Copy(), host: sql.OwnSettings(host)}
	conn, err := pgx.ConnectConfig(ctx, s.host)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	if err := conn.QueryRow(ctx, "SELECT json_agg(rolname) FROM pg_roles").Scan(&s.existing); err != nil {
		return nil, err
	}
	s.Config.Database = "shapedrop_check_" + strings.ToLower(rand.Text())
	// Not cancelled halfway, which could leave a database that nobody drops.
	create, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if _, err := conn.Exec(create, "CREATE DATABASE "+s.Config.Database+" TEMPLATE template0"); err != nil {
		return nil, fmt.Errorf("create a temporary database, which takes CREATEDB: %w", err)
	}
	return s, nil
}

// Connect opens a session in the sandbox.
func (s *Sandbox) Connect(ctx context.Context) (*pgx.Conn, error) {
	return pgx.ConnectConfig(ctx, s.Config)
}

// AddRoles creates roles that cannot log in, for migrations to grant rights to.
// A borrowed server's roles are its owner's business, so there it does nothing.
func (s *Sandbox) AddRoles(ctx context.Context, conn *pgx.Conn, names []string) error {
	if s.server == nil {
		return nil
	}
	var script strings.Builder
	for _, name := range names {
		if s.existing = append(s.existing, name); name != s.Config.User {
			script.WriteString("CREATE ROLE " + pgx.Identifier{name}.Sanitize() + ";")
		}
	}
	_, err := conn.Exec(ctx, script.String())
	return err
}

// Close removes the sandbox, even if ctx has ended.
func (s *Sandbox) Close(ctx context.Context) error {
	if s.server != nil {
		return s.server.Stop()
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, s.host)
	if err == nil {
		defer conn.Close(ctx)
		_, err = conn.Exec(ctx, "DROP DATABASE "+s.Config.Database+" WITH (FORCE)")
	}
	if err != nil {
		return fmt.Errorf("the temporary database %s is left behind, so drop it by hand: %w", s.Config.Database, err)
	}
	for _, role := range slices.Backward(s.created) {
		// This fails while another check's database uses the role. It then
		// stays, and later runs take it as they find it.
		_, _ = conn.Exec(ctx, "DROP ROLE IF EXISTS "+pgx.Identifier{role}.Sanitize())
	}
	return nil
}
