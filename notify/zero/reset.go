package zero

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql/provider"
)

// Without event triggers Zero never backfills. It copies every table afresh when it starts and
// finds its slot gone, and when it meets a row of a table whose definition is not the one it
// knows. Whoever caused that, a replica that was copied after a change has no need of mending.

// seenKey, with a marker's ID, is the key of a note of where the WAL stood when we first saw the marker.
const seenKey = "seen/"

// locate finds a position past each marker's commit. It has to be the same in every
// run, or no reset would ever come after it. So if the marker has none, it is noted.
func (t *Target) locate(ctx context.Context, markers []notify.Marker) (map[string]pg.LSN, error) {
	now, err := t.position(ctx)
	if err != nil {
		return nil, err
	}
	after := map[string]pg.LSN{}
	unknown := map[string]string{}
	for _, marker := range markers {
		if marker.LSN != nil {
			// One that is yet to come is from before a restore.
			if position, err := pglogrepl.ParseLSN(*marker.LSN); err == nil && position <= now {
				after[marker.ID] = position
				continue
			}
		}
		unknown[seenKey+marker.ID] = marker.ID
	}
	if len(unknown) == 0 {
		return after, nil
	}
	rows, _ := t.mender.Pool.Query(ctx, `
		INSERT INTO shapedrop.notes AS n (target, key, value) SELECT $1, pg_catalog.unnest($2::text[]), pg_catalog.to_jsonb($3::text)
		ON CONFLICT (target, key) DO UPDATE SET value = CASE
			WHEN (n.value #>> '{}')::pg_lsn <= $3::text::pg_lsn THEN n.value ELSE excluded.value END
		RETURNING key, value #>> '{}'`, t.Name(), slices.Collect(maps.Keys(unknown)), now.String())
	var (
		key      string
		position pg.LSN
	)
	if _, err := pgx.ForEachRow(rows, []any{&key, &position}, func() error {
		after[unknown[key]] = position
		return nil
	}); err != nil {
		return nil, fmt.Errorf("write the notes of %s: %w", t.Name(), err)
	}
	return after, nil
}

// forget deletes what locate noted of the markers that are now confirmed.
func (p *purge) forget(ctx context.Context, markers []notify.Marker, results []notify.Result) error {
	var keys []string
	for i, marker := range markers {
		if results[i].Evidence != "" {
			keys = append(keys, seenKey+marker.ID)
		}
	}
	if keys == nil {
		return nil
	}
	return notify.Notes{DB: p.mender.Pool, Target: p.Name()}.Delete(ctx, keys...)
}

// latest returns a position past the commits of all the changes' markers.
func (p *purge) latest(changes ...*mend.Change) (position pg.LSN) {
	for _, c := range changes {
		for _, marker := range c.Markers {
			position = max(position, p.after[marker.ID])
		}
	}
	return position
}

// copiedSince reports whether the replica's snapshot was taken after the change.
func (p *purge) copiedSince(c *mend.Change) bool { return p.generation > p.latest(c) }

// reset is mend.Reader's Reload. It confirms nothing itself: copiedSince does, in a later Purge.
func (p *purge) reset(ctx context.Context, changes []*mend.Change, allowed bool) ([]notify.Result, error) {
	var result notify.Result
	if allowed {
		refused, err := p.dropSlots(ctx, p.latest(changes...))
		if err != nil {
			return nil, fmt.Errorf("drop Zero's slot: %w", err)
		}
		result.Note = "Zero has to copy every table afresh, which it does once it has exited and been started again"
		if refused != nil {
			result = notify.Result{Note: "Zero has to copy every table afresh, but " + refused.Error(), Stuck: true}
		}
	}
	return slices.Repeat([]notify.Result{result}, len(changes)), nil
}

// dropSlots drops the slot of each replica that was copied before position, and so spares one that is being copied now.
func (p *purge) dropSlots(ctx context.Context, position pg.LSN) (refused *refusal, err error) {
	if refused, err = p.refuseReset(ctx); refused != nil || err != nil {
		return refused, err
	}
	return nil, pgx.BeginTxFunc(ctx, p.mender.Pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		// A new slot takes the old one's name. Zero holds this lock until it has recorded whose it is.
		var free bool
		if err := tx.QueryRow(ctx, `SELECT pg_catalog.pg_try_advisory_xact_lock(pg_catalog.hashtext($1))`,
			"replication-slot-management:"+p.shard).Scan(&free); err != nil || !free {
			return err
		}
		rows, _ := tx.Query(ctx, `
			SELECT DISTINCT ON (slot) slot, generation FROM `+p.own("replicas")+`
			JOIN pg_catalog.pg_replication_slots ON slot_name = slot AND database = pg_catalog.current_database()
			ORDER BY slot, rank DESC`)
		replicas, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct{ Slot, Generation string }])
		if err != nil {
			return err
		}
		for _, replica := range replicas {
			generation, _, err := parseWatermark(replica.Generation)
			if err == nil && generation <= position {
				notify.Progress(ctx, fmt.Sprintf("%s: dropping slot %s, so that Zero copies every table afresh", p.Name(), display.Name(replica.Slot)))
				_, err = tx.Exec(ctx, `
					SELECT pg_catalog.pg_terminate_backend(active_pid, 5000), pg_catalog.pg_drop_replication_slot(slot_name)
					FROM pg_catalog.pg_replication_slots WHERE slot_name = $1::text`, replica.Slot)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// refuseReset checks both rights first, so that Zero is not stopped for nothing.
func (t *Target) refuseReset(ctx context.Context) (*refusal, error) {
	slots, err := t.Slots(ctx)
	if err != nil {
		return nil, err
	}
	var mayDrop, mayEnd, superuser bool
	if err := t.mender.Pool.QueryRow(ctx, `
		SELECT (SELECT `+provider.MayReplicate()+` FROM pg_catalog.pg_roles WHERE rolname = current_user),
		       bool_and(pg_catalog.pg_has_role(usesysid, 'USAGE') OR NOT rolsuper AND pg_catalog.pg_has_role('pg_signal_backend', 'USAGE')) IS NOT FALSE,
		       bool_or(rolsuper) IS TRUE
		FROM pg_catalog.pg_replication_slots JOIN pg_catalog.pg_stat_activity ON pid = active_pid JOIN pg_catalog.pg_roles r ON r.oid = usesysid
		WHERE slot_name = ANY ($1::text[])`, slots).Scan(&mayDrop, &mayEnd, &superuser); err != nil {
		return nil, err
	}
	switch role := roleOf(t.mender.Pool); {
	case !mayDrop:
		return &refusal{What: "role " + role + " may not drop Zero's slot", Fix: provider.Of(ctx, t.mender.Pool).GrantReplication(role)}, nil
	case !mayEnd && superuser:
		return &refusal{What: "role " + role + " may not end Zero's connection, which is a superuser's", Fix: orReset}, nil
	case !mayEnd:
		return &refusal{What: "role " + role + " may not end Zero's connection to its slot", Fix: "run GRANT pg_signal_backend TO " + role}, nil
	}
	return nil, nil
}
