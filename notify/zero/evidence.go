package zero

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

const (
	// patience is how long one Purge waits for Zero, which is seldom more than a moment behind.
	patience    = 2 * time.Second
	longestPoll = 100 * time.Millisecond
)

// wait is what one Purge has seen of Zero's progress.
type wait struct {
	until time.Time
	// passed is the greatest position that the replica is known to be past.
	passed pg.LSN
}

func (p *purge) followed(ctx context.Context, c *mend.Change) (notify.Result, error) {
	if p.copiedSince(c) {
		return p.applied(ctx, c, p.now, Reset, "Zero has copied every table since the change")
	}
	return p.applied(ctx, c, p.now, Followed, "Zero follows this change to "+c.String()+" by itself")
}

func (p *purge) restreamed(ctx context.Context, position pg.LSN) (notify.Result, error) {
	return p.evidence(ctx, position, Restreamed, "Zero has been sent each row again")
}

// applied is evidence, for the position that it was first asked with for this change.
func (p *purge) applied(ctx context.Context, c *mend.Change, position pg.LSN, evidence, note string) (notify.Result, error) {
	key := fmt.Sprint(evidence, c.IDs())
	if _, known := p.awaited[key]; !known {
		p.awaited[key] = position
	}
	result, err := p.evidence(ctx, p.awaited[key], evidence, note)
	if result.Evidence != "" {
		delete(p.awaited, key)
	}
	return result, err
}

// evidence confirms once the replica holds all that committed before position, backfills included.
func (p *purge) evidence(ctx context.Context, position pg.LSN, evidence, note string) (notify.Result, error) {
	if p.passed < position {
		if p.until.IsZero() {
			p.until = time.Now().Add(patience)
		}
		var awaiting string
		if err := pg.Poll(ctx, longestPoll, func() (_ bool, err error) {
			awaiting, err = p.awaiting(ctx, position)
			return awaiting == "" || time.Now().After(p.until), err
		}); err != nil || awaiting != "" {
			return notify.Result{Note: awaiting}, err
		}
		p.passed = position
	}
	delete(p.goals, position)
	return notify.Result{Evidence: evidence, Note: fmt.Sprintf("%s, and its replica is past %s", note, position)}, nil
}

// awaiting says what Zero has yet to do, or returns "". It takes two steps:
//
//  1. The change log has passed position, and holds no unfinished backfill. A backfill is
//     entered with the transaction that calls for it, so none can be still to come.
//  2. The replica has reached where the change log then stood. Alone this would show
//     nothing, since the replica goes on past a backfill that is under way.
func (t *Target) awaiting(ctx context.Context, position pg.LSN) (string, error) {
	if t.goals[position] == 0 {
		log, err := t.readLog(ctx)
		if err != nil {
			return "", err
		}
		stored, beyond, err := parseWatermark(log.watermark)
		switch {
		case err != nil:
			return "", err
		case log.halted:
			return "Zero has halted replication, and has to be restarted to copy every table afresh", nil
		case stored < position:
			return fmt.Sprintf("Zero's change log is at %s, and has yet to pass %s", stored, position), t.ensureCommit(ctx, position)
		case len(log.backfilling) > 0:
			return "Zero is backfilling " + strings.Join(log.backfilling, ", "), nil
		case beyond:
			// /statz leaves out that part of a watermark, so only a later commit will do.
			stored++
			if err := t.ensureCommit(ctx, stored); err != nil {
				return "", err
			}
		}
		t.goals[position] = stored
	}
	reached, err := t.replicaPosition(ctx)
	if err != nil || reached >= t.goals[position] {
		return "", err
	}
	return fmt.Sprintf("Zero's replica is at %s, and has yet to reach its change log, at %s", reached, t.goals[position]), nil
}

// position returns one that is past every commit so far.
func (t *Target) position(ctx context.Context) (now pg.LSN, err error) {
	err = pg.Promptly(ctx, t.mender.Pool, func(ctx context.Context) error {
		return t.mender.Pool.QueryRow(ctx, `SELECT pg_catalog.pg_current_wal_insert_lsn()::text`).Scan(&now)
	})
	return now, err
}

// ensureCommit writes a fence, unless the last one is past position. Zero's watermarks move only
// with a transaction that it is sent, and on an idle database none may ever come.
func (t *Target) ensureCommit(ctx context.Context, position pg.LSN) error {
	if t.fence >= position {
		return nil
	}
	// Only flushed WAL is sent. A local commit flushes it without waiting for a standby.
	if err := t.mender.Pool.QueryRow(ctx, `
		SELECT pg_catalog.pg_logical_emit_message(true, 'shapedrop', 'fence'::text)::text
		FROM pg_catalog.set_config('synchronous_commit', 'local', true)`).Scan(&t.fence); err != nil {
		return fmt.Errorf("write a fence for Zero: %w", err)
	}
	return nil
}

// parseWatermark reads a position in base 36, after a digit that is one less than its length.
// beyond means that a dot and a count follow, of a backfill's transactions since that position.
func parseWatermark(watermark string) (position pg.LSN, beyond bool, _ error) {
	major, _, beyond := strings.Cut(watermark, ".")
	if len(major) >= 2 && major[:1] == strconv.FormatInt(int64(len(major)-2), 36) {
		if number, err := strconv.ParseUint(major[1:], 36, 64); err == nil {
			return pg.LSN(number), beyond, nil
		}
	}
	return 0, false, mend.Unfit("Zero's change database holds a watermark in an unknown form", "upgrade shapedrop")
}
