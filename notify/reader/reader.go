// Package reader is the target for whatever reads a logical slot: Debezium, a wal2json feed, a
// program of your own. shapedrop cannot see such a copy. It can send a table's rows again, and
// see the slot pass them, which mends the values of any reader that upserts by key.
//
//	reader.go  the target
//	slot.go    the slot, and the evidence that it gives
package reader

import (
	"cmp"
	"context"
	"errors"
	"regexp"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// The evidence that a Target gives.
const (
	// Delivered means that the reader has acknowledged every row of a restream. Whether it
	// applied them is not seen.
	Delivered = "delivered"
	// Unaffected means that the change altered no value, and that the slot is being read.
	Unaffected = "unaffected"
	// Absent means that the slot cannot have been sent the table.
	Absent = mend.Absent
)

// Options says what a Target may do. The zero value writes nothing.
type Options = mend.Options

// Config describes one reader.
type Config struct {
	// Name is the target's in the ledger. It defaults to Slot.
	Name, Slot string
	// Publications are those that a pgoutput slot is read with. With none, it may be any.
	Publications []string
}

// Target is the reader of one slot.
type Target struct {
	config Config
	mender mend.Mender
	// noticed holds, by a marker's ID, a position that is known to come after it.
	noticed map[string]pg.LSN
}

var (
	_ notify.Examiner   = (*Target)(nil)
	_ notify.Forecaster = (*Target)(nil)
)

var slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

// New returns the target for a slot of the pool's database. It connects to nothing.
func New(pool *pgxpool.Pool, config Config, options Options) (*Target, error) {
	if !slotName.MatchString(config.Slot) {
		return nil, errors.New("a slot's name has only lower-case letters, digits and underscores: shapedrop doctor lists the slots")
	}
	mender := mend.Mender{Target: cmp.Or(config.Name, config.Slot), Pool: pool, Options: options}
	return &Target{config: config, mender: mender, noticed: map[string]pg.LSN{}}, nil
}

// Name implements notify.Target.
func (t *Target) Name() string { return t.mender.Target }

// Evidence lists the words that it confirms with.
func (t *Target) Evidence() []string { return []string{Delivered, Unaffected, Absent} }

// Slots returns the slot that it accounts for.
func (t *Target) Slots(context.Context) ([]string, error) { return []string{t.config.Slot}, nil }

// Purge implements notify.Target.
func (t *Target) Purge(ctx context.Context, markers []notify.Marker) ([]notify.Result, error) {
	reader, err := t.find(ctx)
	if err != nil {
		return nil, err
	}
	return t.mender.Purge(ctx, reader, markers)
}

// Forecast implements notify.Forecaster.
func (t *Target) Forecast(ctx context.Context, replay notify.Replay) ([]notify.Action, error) {
	reader, err := t.find(ctx)
	if err != nil {
		return nil, err
	}
	return t.mender.Forecast(ctx, reader, replay)
}

func (t *Target) find(ctx context.Context) (mend.Reader, error) {
	s, err := t.readSlot(ctx)
	return mend.Reader{
		Levers: mend.ForReader, Feed: mend.Feed{Everything: s.plugin != "pgoutput", Publications: t.config.Publications},
		Followed: t.unaffected, Passed: t.delivered,
	}, err
}
