package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/stream"
	"github.com/shapedrop/shapedrop/sql"
)

// session is what a command that uses the database works with.
type session struct {
	flags *cli.Context
	out   *render.Printer

	// pool is for our own work. config has the role's settings, for migrations.
	pool   *pgxpool.Pool
	config *pgx.ConnConfig
	// direct bypasses any pooler, for the slot.
	direct *pgx.ConnConfig
	ledger notify.Ledger

	// These three are filled in from the flags, by each kind of target.
	targets []notify.Target
	hooks   []migrate.Hook
	install sql.InstallOptions
	// closers release what the targets hold.
	closers []func()
}

// action is a command's work. Progress reported on ctx goes to stderr.
type action func(ctx context.Context, s *session) error

// withDB makes an action of work that takes between least and most arguments,
// and needs the database.
func withDB(least, most int, work action) cli.ActionFunc {
	return func(c *cli.Context) error {
		if err := wantArgs(c, least, most); err != nil {
			return err
		}
		s, err := newSession(c)
		if err != nil {
			return err
		}
		defer s.close()
		err = work(notify.WithProgress(c.Context, s.out.Progress), s)
		return explainConnection(err)
	}
}

// newSession reads the flags. It connects to nothing yet, so that bad usage is
// reported as such whatever state the database is in.
func newSession(c *cli.Context) (*session, error) {
	s := &session{flags: c, out: newPrinter(c), install: sql.InstallOptions{AllTables: c.Bool("allow-all-tables")}}
	if c.String("db") == "" && !slices.ContainsFunc([]string{"PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"},
		func(name string) bool { return os.Getenv(name) != "" }) {
		return nil, usagef("no database is named: pass --db URL, or set DATABASE_URL")
	}
	config, err := parseDB("--db", c.String("db"))
	if err != nil {
		return nil, err
	}
	// Connections are made as they are needed, and each target holds a few.
	config.MaxConns = 64
	s.config, s.direct = config.ConnConfig, config.ConnConfig
	if address := c.String("slot-db"); address != "" {
		direct, err := parseDB("--slot-db", address)
		if err != nil {
			return nil, err
		}
		s.direct = direct.ConnConfig
	}
	config.ConnConfig = sql.OwnSettings(s.config)
	if s.pool, err = pgxpool.NewWithConfig(c.Context, config); err != nil {
		return nil, err
	}
	s.ledger = notify.Ledger{DB: s.pool}
	if err := s.addTargets(); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *session) slotOptions() stream.Options {
	return stream.Options{OpenTimeout: s.flags.Duration("slot-timeout")}
}

func newPrinter(c *cli.Context) *render.Printer {
	return render.NewPrinter(c.App.Writer, c.App.ErrWriter, c.Bool("json"))
}

// close does not wait long for connections to a server that has stopped answering.
func (s *session) close() {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		for _, closer := range s.closers {
			closer()
		}
		s.pool.Close()
	}()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}

// ensureInstalled installs or upgrades the schema, and registers the targets.
func (s *session) ensureInstalled(ctx context.Context) error {
	changed, err := sql.Install(ctx, s.pool, s.install)
	if err != nil {
		return explainInstall(err)
	}
	if changed {
		notify.Progress(ctx, fmt.Sprintf("installed schema shapedrop, version %d", sql.Version))
		s.adviseAfterInstall(ctx)
	}
	return s.register(ctx)
}

// requireInstalled is for a command that has nothing to work on in a database
// where shapedrop never ran. It upgrades an old schema, and registers the targets.
func (s *session) requireInstalled(ctx context.Context) error {
	status, err := sql.Inspect(ctx, s.pool)
	if err != nil {
		return err
	} else if status.Version == 0 {
		return status.Err()
	}
	return s.ensureInstalled(ctx)
}

func (s *session) register(ctx context.Context) error {
	for _, target := range s.targets {
		if err := s.ledger.Register(ctx, target.Name(), s.flags.Bool("from-now")); err != nil {
			return err
		}
	}
	return nil
}

func explainInstall(err error) error {
	if errors.Is(err, sql.ErrAllTables) {
		return fmt.Errorf("%w: name each subscriber with --subscriber to have the tables created there, "+
			"or go ahead with --allow-all-tables", err)
	}
	return err
}
