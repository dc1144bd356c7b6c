package reader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// pollingPause is the longest that Examine waits for a sign of a reader that polls its slot.
const pollingPause = 5 * time.Second

type slot struct {
	plugin string
	active bool
	// used means that it is being read, or has decoded a transaction since its statistics began. A
	// slot that is new, or was only advanced, has passed positions that it sent nobody.
	used bool
	// confirmed is how far its reader has acknowledged, and flushed how far the WAL goes.
	confirmed, flushed pg.LSN
}

// readSlot returns mend.Unfit for a slot that can give no evidence.
func (t *Target) readSlot(ctx context.Context) (s slot, err error) {
	var (
		here, lost bool
		unknown    []string
	)
	err = pg.Promptly(ctx, t.mender.Pool, func(ctx context.Context) error {
		return t.mender.Pool.QueryRow(ctx, `
			SELECT coalesce(plugin::text, ''), active, active OR coalesce(total_txns > 0, false),
			       coalesce(confirmed_flush_lsn, '0/0')::text, pg_catalog.pg_current_wal_flush_lsn()::text,
			       database IS NOT DISTINCT FROM pg_catalog.current_database(), wal_status IS NOT DISTINCT FROM 'lost',
			       ARRAY(SELECT pg_catalog.unnest($2::text[]) EXCEPT SELECT pubname::text FROM pg_catalog.pg_publication)
			FROM pg_catalog.pg_replication_slots LEFT JOIN pg_catalog.pg_stat_replication_slots stats ON stats.slot_name = $1::text
			WHERE pg_replication_slots.slot_name = $1::text`, t.config.Slot, t.config.Publications).
			Scan(&s.plugin, &s.active, &s.used, &s.confirmed, &s.flushed, &here, &lost, &unknown)
	})
	name := t.config.Slot
	switch {
	case errors.Is(err, pgx.ErrNoRows) || err == nil && !here:
		return s, mend.Unfit("this database has no logical slot "+name, "pass --reader one of those that shapedrop doctor lists")
	case err != nil:
		return s, fmt.Errorf("read slot %s: %w", name, err)
	case lost:
		return s, mend.Unfit("slot "+name+" has lost WAL that it needs", "drop it, and have its reader start over with a new one")
	case mend.KindOfSlot(name, s.plugin) == mend.ElectricSlot:
		return s, mend.Unfit("slot "+name+" is Electric's, which discards an update that changes nothing", "name it with --electric URL")
	case len(unknown) > 0:
		return s, mend.Unfit("this database has no "+display.Names("publication", unknown), "pass --reader-publication what slot "+name+" is read with")
	}
	return s, nil
}

func (t *Target) delivered(ctx context.Context, position pg.LSN) (notify.Result, error) {
	s, err := t.readSlot(ctx)
	if err != nil || s.confirmed < position || !s.used {
		return t.awaiting(s, "the end of the restream", position), err
	}
	return notify.Result{Evidence: Delivered, Note: fmt.Sprintf("slot %s has passed the end of the restream, at %s", t.config.Slot, position)}, nil
}

// unaffected needs only a sign that the slot has a reader. One that polls is seldom seen
// on the slot, but moves it.
func (t *Target) unaffected(ctx context.Context, change *mend.Change) (notify.Result, error) {
	s, err := t.readSlot(ctx)
	if err != nil {
		return notify.Result{}, err
	}
	id := change.Markers[len(change.Markers)-1].ID
	if _, known := t.noticed[id]; !known {
		t.noticed[id] = s.flushed
	}
	if !s.active && s.confirmed < t.noticed[id] || !s.used {
		return t.awaiting(s, "the change", t.noticed[id]), nil
	}
	delete(t.noticed, id)
	return notify.Result{Evidence: Unaffected, Note: "no value of " + change.String() + " changed"}, nil
}

func (t *Target) awaiting(s slot, what string, position pg.LSN) notify.Result {
	note := fmt.Sprintf("slot %s is at %s, and has yet to pass %s, at %s", t.config.Slot, s.confirmed, what, position)
	if s.confirmed >= position {
		note = "slot " + t.config.Slot + " has not been seen to send anything"
	}
	if !s.active {
		note += "; nothing is reading it now"
	}
	return notify.Result{Note: note}
}

// Examine implements notify.Examiner.
func (t *Target) Examine(ctx context.Context) []notify.Problem {
	first, err := t.readSlot(ctx)
	if err == nil && !first.active {
		// An empty commit gives a reader that polls something to get past. No slot is sent it.
		_, err = t.mender.Pool.Exec(ctx, `SELECT pg_catalog.pg_current_xact_id()`)
	}
	if err != nil {
		return mend.Problems(err)
	}
	start := time.Now()
	return mend.Problems(pg.Poll(ctx, 10*time.Millisecond, func() (bool, error) {
		s, err := t.readSlot(ctx)
		read := s.active || s.confirmed > first.confirmed
		if err == nil && !read && time.Since(start) > pollingPause {
			err = mend.Unfit("nothing is reading slot "+t.config.Slot, "start its reader")
		}
		return read, err
	}))
}
