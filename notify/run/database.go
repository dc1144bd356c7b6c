package run

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/publish"
	"github.com/shapedrop/shapedrop/notify/stream"
	"github.com/shapedrop/shapedrop/sql"
)

// maxConns is generous: connections are made as they are needed, and each target holds a few.
const maxConns = 64

// Options says what a Database has besides its connection. The zero value has no target.
type Options struct {
	// Name is what markers call the database. It defaults to the database's own name.
	Name string
	// Targets returns the holders of copies. It is given the database's pool, and
	// should not connect yet.
	Targets func(*pgxpool.Pool) ([]notify.Target, error)
	// FromNow has a target that is new to the ledger owe only the markers still to come.
	FromNow bool
	// ConfirmTimeout limits the wait for the targets to prepare, and then for their
	// evidence. 0 is no limit.
	ConfirmTimeout time.Duration
	// Preflight has Migrate and Around examine the targets first, and change nothing
	// if one could not be confirmed.
	Preflight bool
	// Strict leaves a run unconfirmed if the ledger knows a target that it was not given.
	Strict bool

	// SlotConfig is a direct connection for the slot, where the database's own is to a pooler.
	SlotConfig *pgx.ConnConfig
	Slot       stream.Options
	// Install is how shapedrop is installed, where it is not yet.
	Install sql.InstallOptions
	// Ignore is stored in the database ahead of a run's first capture, and stays there.
	Ignore []sql.IgnoreRule
	// Publish, if not nil, names the publications that each migration adds its new tables to.
	Publish *publish.Options
}

// Database is one database, with the targets that hold copies of its tables.
type Database struct {
	// Pool is for shapedrop's own work, and so has none of the role's settings.
	Pool    *pgxpool.Pool
	Ledger  notify.Ledger
	Targets []notify.Target

	config  *pgx.ConnConfig
	options Options
	hooks   []migrate.Hook
}

// Open checks the options. It connects to nothing yet, so an error from it is a
// mistake in them. Migrations run with config as it is. The caller must call Close.
func Open(config *pgx.ConnConfig, options Options) (*Database, error) {
	options.SlotConfig = cmp.Or(options.SlotConfig, config)
	pool, err := pg.NewPool(config, maxConns)
	if err != nil {
		return nil, err
	}
	d := &Database{Pool: pool, Ledger: notify.Ledger{DB: pool}, config: config, options: options}
	if err := cmp.Or(d.addTargets(), d.addHooks()); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Database) addTargets() (err error) {
	if d.options.Targets != nil {
		d.Targets, err = d.options.Targets(d.Pool)
	}
	for i, name := range d.targetNames() {
		if err == nil && slices.Index(d.targetNames(), name) < i {
			err = fmt.Errorf("two targets are both known as %s: tell them apart by giving each a name, as in NAME=URL", name)
		}
	}
	return err
}

func (d *Database) addHooks() error {
	// This hook comes first, so that the targets' hooks see the tables that it publishes.
	if options := d.options.Publish; options != nil {
		hook, err := publish.Hook(*options)
		if err != nil {
			return err
		}
		d.hooks = append(d.hooks, hook)
	}
	for _, target := range offering[Participant](d) {
		d.hooks = append(d.hooks, target.Hook())
	}
	return nil
}

func (d *Database) targetNames() []string {
	names := []string{}
	for _, target := range d.Targets {
		names = append(names, target.Name())
	}
	return names
}

// Close closes the targets and the pool. It waits at most a second, since the
// server may have stopped answering.
func (d *Database) Close() {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		for _, target := range offering[Closer](d) {
			target.Close()
		}
		d.Pool.Close()
	}()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}
