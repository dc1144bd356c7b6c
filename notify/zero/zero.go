// Package zero is the target for a zero-cache, the server of Rocicorp's Zero. That keeps a
// SQLite replica of the published tables, which shapedrop cannot read. It can read what Zero
// records in Postgres, and ask how far the replica has got.
//
//	zero.go      the target
//	state.go     what Zero records in the database, and in its change database
//	statz.go     asking the zero-cache
//	told.go      whether Zero has been told how a table now is
//	backfill.go  having a Zero with event triggers copy one table afresh
//	routes.go    how a table leaves and joins for that, and when it may not
//	reset.go     having a Zero without event triggers copy every table afresh
//	evidence.go  the two steps that show that the replica has passed a position
//	examine.go   what doctor and the preflight say
package zero

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/httptarget"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// The evidence that a Target gives. All but Absent mean that the replica has applied it.
const (
	// Followed is for a change that Zero follows by itself.
	Followed = "followed"
	// Restreamed is for one that a restream mended.
	Restreamed = "restreamed"
	// Backfilled means that Zero has copied the table since the change, and Reset every table.
	Backfilled = "backfilled"
	Reset      = "reset"
	// Absent means that Zero does not replicate the table.
	Absent = mend.Absent
)

// Options says what a Target may do. The zero value changes no table and no publication.
type Options = mend.Options

// Config describes one zero-cache.
type Config struct {
	// Name is the target's in the ledger. It defaults to URL, without its credentials and query.
	Name, URL string
	// Password is its ZERO_ADMIN_PASSWORD, or its operator password.
	Password string
	// App is its ZERO_APP_ID, which defaults to "zero", and Shard its ZERO_SHARD_NUM.
	App   string
	Shard uint
	// ChangeDB is its ZERO_CHANGE_DB, or nil if that is the database itself.
	ChangeDB *pgx.ConnConfig
}

// Target is one zero-cache, with its replica.
type Target struct {
	mender  mend.Mender
	address *url.URL
	client  *httptarget.Client
	// shard is the name of its schema, such as zero_0, which its other names begin with.
	app, shard string
	changeDB   *pgxpool.Pool
	// named holds the shards of all the Zeros that were opened together.
	named map[string]bool

	// These outlast a Purge, so that a replica which is always a little behind still gets there.
	// awaited holds, by an evidence and its markers, the position to pass. goals holds, by
	// such a position, where the change log stood once it had. fence is the last one written.
	awaited map[string]pg.LSN
	goals   map[pg.LSN]pg.LSN
	fence   pg.LSN
}

var (
	_ notify.Examiner   = (*Target)(nil)
	_ notify.Forecaster = (*Target)(nil)
)

var appID = regexp.MustCompile(`^[a-z0-9_]+$`)

// New returns a target for each zero-cache of the pool's database. It connects to nothing.
func New(pool *pgxpool.Pool, configs []Config, options Options) (targets []*Target, _ error) {
	named := map[string]bool{}
	for _, config := range configs {
		address, err := httptarget.Parse(config.URL)
		if err == nil {
			config.Name, err = httptarget.Name(config.Name, *address)
		}
		if err != nil {
			return nil, fmt.Errorf("the URL %w", err)
		}
		if config.App = cmp.Or(config.App, "zero"); !appID.MatchString(config.App) {
			return nil, errors.New("an app id has only lower-case letters, digits and underscores")
		}
		if config.Password != "" {
			address.User = url.UserPassword("shapedrop", config.Password)
		}
		t := &Target{
			mender:  mend.Mender{Target: config.Name, Pool: pool, Options: options},
			address: address, client: httptarget.NewClient(address), changeDB: pool, named: named,
			app: config.App, shard: config.App + "_" + strconv.FormatUint(uint64(config.Shard), 10),
			awaited: map[string]pg.LSN{}, goals: map[pg.LSN]pg.LSN{},
		}
		if config.ChangeDB != nil {
			if t.changeDB, err = pg.NewPool(config.ChangeDB, 1); err != nil {
				return nil, fmt.Errorf("the change database: %w", err)
			}
		}
		targets, named[t.shard] = append(targets, t), true
	}
	return targets, nil
}

// Name implements notify.Target.
func (t *Target) Name() string { return t.mender.Target }

// Evidence lists the words that it confirms with.
func (t *Target) Evidence() []string {
	return []string{Followed, Restreamed, Backfilled, Reset, Absent}
}

// Close closes its own connections.
func (t *Target) Close() {
	if t.client.Close(); t.changeDB != t.mender.Pool {
		t.changeDB.Close()
	}
}

// Slots returns the slots that it accounts for.
func (t *Target) Slots(ctx context.Context) (slots []string, err error) {
	err = t.mender.Pool.QueryRow(ctx, `SELECT ARRAY(SELECT slot_name::text FROM pg_catalog.pg_replication_slots
		WHERE database = pg_catalog.current_database() AND slot_name ~ $1)`, "^"+t.shard+"(_[a-z0-9]+)?$").Scan(&slots)
	return slots, err
}

// purge is one call of Purge.
type purge struct {
	*Target
	*state
	wait
	// after holds, by a marker's ID, a position that is past its commit.
	after map[string]pg.LSN
}

// Purge implements notify.Target.
func (t *Target) Purge(ctx context.Context, markers []notify.Marker) ([]notify.Result, error) {
	// This comes first, since a Zero that is down may be about to copy every table.
	after, err := t.locate(ctx, markers)
	if err != nil {
		return nil, err
	}
	s, err := t.find(ctx)
	if err != nil {
		return nil, err
	}
	p := &purge{Target: t, state: s, after: after}
	amend, err := s.tables.Amender(ctx, t.mender.Pool, markers)
	if err != nil {
		return nil, err
	}
	reader := p.reader(func(c *mend.Change) {
		if amend(c); p.copiedSince(c) {
			c.ExcludeAll()
		} else if why := cmp.Or(s.untold(c), s.wouldReset(c, s.tables)); why != "" {
			c.Include(mend.Unknown, why)
		}
	})
	// Whether such a change made Zero's copy differ in its columns is for untold to say.
	for _, effect := range []mend.Effect{mend.Constrained, mend.Added, mend.ColumnRenamed, mend.ColumnDropped} {
		reader.Levers[effect] = mend.Nothing
	}
	results, err := t.mender.Purge(ctx, reader, markers)
	if err != nil {
		return nil, err
	}
	return results, p.forget(ctx, markers, results)
}

// Forecast implements notify.Forecaster.
func (t *Target) Forecast(ctx context.Context, replay notify.Replay) ([]notify.Action, error) {
	s, err := t.find(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := mend.ReadZeroTables(ctx, replay.DB, s.publications)
	if err != nil {
		return nil, err
	}
	amend, err := tables.Foresee(ctx, replay.DB, replay.Markers, s.eventTriggers)
	if err != nil {
		return nil, err
	}
	return t.mender.Forecast(ctx, (&purge{Target: t, state: s}).reader(func(c *mend.Change) {
		amend(c)
		if why := s.wouldReset(c, tables); why != "" {
			c.Include(mend.Unknown, why)
		}
	}), replay)
}

// reader describes Zero to package mend. amend gets each change before its lever is chosen.
func (p *purge) reader(amend func(*mend.Change)) mend.Reader {
	reader := mend.Reader{
		Levers: mend.ForZero(p.eventTriggers), Feed: mend.Feed{Publications: p.publications},
		Amend: amend, Skips: func(c *mend.Change) bool { return p.owns(c.Name) },
		Followed: p.followed, Passed: p.restreamed,
		Reload: p.backfill, ReloadCosts: "makes Zero's clients reload",
	}
	if !p.eventTriggers {
		reader.Reload, reader.ReloadsAll = p.reset, true
		reader.ReloadCosts = "makes zero-cache exit, and copy every table once its supervisor has started it again"
	}
	return reader
}

// owns reports whether a table is Zero's own, which it changes when it is upgraded.
func (t *Target) owns(name pg.Name) bool {
	switch name.Schema {
	case t.shard, t.shard + "/cdc", t.shard + "/cvr":
		return true
	}
	return name.Schema == t.app && (name.Table == "permissions" || name.Table == "schemaVersions")
}
