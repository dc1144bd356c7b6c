package restream

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// DefaultMaxLag is the command line's limit.
const DefaultMaxLag = "1GB"

// Lag is how far a slot or a standby may fall behind. The zero value is no limit.
type Lag struct {
	bytes int64
	time  time.Duration
}

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([KMGT]?)B$`)

// ParseLag reads a size such as 64MB, or a duration such as 30s. "0" is no limit.
func ParseLag(text string) (Lag, error) {
	if match := sizePattern.FindStringSubmatch(strings.ToUpper(text)); match != nil {
		number, _ := strconv.ParseFloat(match[1], 64)
		if bytes := math.Ceil(math.Ldexp(number, 10*strings.Index("BKMGT", match[2]))); bytes < math.MaxInt64 {
			return Lag{bytes: int64(bytes)}, nil
		}
	} else if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return Lag{time: d}, nil
	}
	return Lag{}, errors.New("it is neither a size nor a duration: write it like 64MB, 1GB or 30s, or 0 for no limit")
}

const (
	lagPoll = 50 * time.Millisecond
	// trickle is how often one row is sent while somebody lags. A reader that acknowledges
	// only what it is sent would otherwise never be seen to catch up.
	trickle = time.Second
)

// throttle finds who is further behind than the limit.
type throttle struct {
	limit Lag
	// samples say where the WAL ended, oldest first. They turn a duration into a position.
	samples []sample
	// clearAt is when nobody was last seen to lag, and clearAfter the bytes written by then.
	clearAt    time.Time
	clearAfter int64
}

type sample struct {
	at  time.Time
	end pg.LSN
}

// keepPace waits while somebody lags. If that lasts, it lets a batch of one row through.
func (w *walk) keepPace(ctx context.Context) error {
	for start := time.Now(); time.Since(start) < trickle; {
		who, err := w.throttle.laggard(ctx, w.db, w.written)
		if who == "" {
			return err
		}
		w.report("waiting for " + who + ", which is past --max-lag")
		if err := pg.Sleep(ctx, lagPoll); err != nil {
			return err
		}
	}
	w.size = 1
	return nil
}

// followers lists those that the WAL is kept for or sent to. Any role sees the slots, but
// only one with pg_read_all_stats sees how far a standby has replayed.
const followers = `
	SELECT 'slot', slot_name::text, active, coalesce(confirmed_flush_lsn, restart_lsn)::text FROM pg_catalog.pg_replication_slots
	WHERE (database = current_database() OR slot_type = 'physical') AND restart_lsn IS NOT NULL AND wal_status <> 'lost'
	  -- Our own is not read while a run confirms, and one that is being created has no reader yet.
	  AND NOT (temporary AND starts_with(slot_name, 'shapedrop')) AND (slot_type = 'physical' OR confirmed_flush_lsn IS NOT NULL)
	UNION ALL
	SELECT 'standby', application_name, true, replay_lsn::text FROM pg_catalog.pg_stat_replication JOIN pg_catalog.pg_stat_activity USING (pid, application_name)
	WHERE datid IS NULL AND replay_lsn IS NOT NULL`

// laggard names who is furthest behind, if that is past the limit. An inactive slot counts as
// no further behind than the restream has written, so an abandoned one does not stop it starting.
func (t *throttle) laggard(ctx context.Context, db sql.DB, written int64) (who string, err error) {
	if t.limit == (Lag{}) || t.justClear(written) {
		return "", nil
	}
	var kind, name string
	var active bool
	var at, end pg.LSN
	var worst int64
	rows, _ := db.Query(ctx, "SELECT *, pg_catalog.pg_current_wal_lsn()::text FROM ("+followers+") f")
	if _, err := pgx.ForEachRow(rows, []any{&kind, &name, &active, &at, &end}, func() error {
		behind, label := int64(end)-int64(at), kind+" "+display.Name(name)
		if !active {
			behind, label = min(behind, written), "inactive "+label
		}
		if behind > worst && t.exceeded(behind, at) {
			worst, who = behind, label
		}
		return nil
	}); err != nil {
		return "", fmt.Errorf("read the lag of slots and standbys: %w", err)
	}
	if who == "" {
		t.clearAt, t.clearAfter = time.Now(), written
	}
	if t.limit.time > 0 {
		t.samples = append(t.samples, sample{time.Now(), end})
		for len(t.samples) > 1 && time.Since(t.samples[1].at) > t.limit.time {
			t.samples = t.samples[1:]
		}
	}
	return who, nil
}

// justClear reports whether so little has happened since nobody lagged that another look is not worth its cost.
func (t *throttle) justClear(written int64) bool {
	since := time.Since(t.clearAt)
	return since < trickle && (since < t.limit.time/32 || t.limit.bytes > 0 && written-t.clearAfter < t.limit.bytes/32)
}

func (t *throttle) exceeded(behind int64, at pg.LSN) bool {
	if t.limit.bytes > 0 {
		return behind > t.limit.bytes
	}
	return len(t.samples) > 0 && time.Since(t.samples[0].at) > t.limit.time && at < t.samples[0].end
}

// unseen warns of standbys that have no slot, if the role cannot see how far they are.
func (t *throttle) unseen(ctx context.Context, db sql.DB) (warnings []string, err error) {
	if t.limit == (Lag{}) {
		return nil, nil
	}
	var n int
	var role string
	if err := db.QueryRow(ctx, `
		SELECT count(*), pg_catalog.quote_ident(current_user) FROM pg_catalog.pg_stat_replication r JOIN pg_catalog.pg_stat_activity USING (pid)
		WHERE r.state IS NULL AND datid IS NULL AND NOT EXISTS (SELECT FROM pg_catalog.pg_replication_slots WHERE active_pid = pid)`).Scan(&n, &role); err != nil {
		return nil, fmt.Errorf("look for standbys: %w", err)
	}
	if n > 0 {
		warnings = append(warnings, fmt.Sprintf("the lag of %s with no slot is not watched: run GRANT pg_read_all_stats TO %s", display.Count(n, "standby"), role))
	}
	return warnings, nil
}
