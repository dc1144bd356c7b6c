package zero

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// Zero backfills a table that its event triggers see join its publications. So a table leaves
// them and joins again, in one transaction. No other session ever sees it unpublished or in
// another schema, no write is left out of the stream, and a kill undoes it all.

const (
	// lockTimeout is the longest that the table's users queue behind our wait for its lock.
	lockTimeout = 100 * time.Millisecond
	// quietLockTimeout is for the locks that they do not queue behind. Autovacuum gives way after a second.
	quietLockTimeout = 2 * time.Second
	// away is where a table goes to leave a published schema.
	away = "shapedrop_away"
	// nudge is DDL that does nothing. Zero's event triggers then report whatever they have missed,
	// and take the lock by which they put DDL in order.
	nudge = "DROP TABLE IF EXISTS shapedrop.no_such_table"
)

// refusal is a reason why a lever cannot be pulled.
type refusal notify.Problem

func (r *refusal) Error() string { return r.What + ": " + r.Fix }

// backfill is mend.Reader's Reload.
func (p *purge) backfill(ctx context.Context, changes []*mend.Change, allowed bool) ([]notify.Result, error) {
	results, begun := make([]notify.Result, len(changes)), make([]bool, len(changes))
	for i, c := range changes {
		var err error
		if begun[i], err = p.backfilled(ctx, p.mender.Pool, c); err == nil && !begun[i] && allowed {
			err = p.rejoin(ctx, c)
			begun[i] = err == nil
		}
		if refused, ok := errors.AsType[*refusal](err); ok {
			results[i] = notify.Result{Note: fmt.Sprintf("its copy of %s needs a backfill, but %v", c, refused), Stuck: true}
		} else if pg.HasCode(err, pg.LockNotAvailable, pg.DeadlockDetected) {
			results[i] = notify.Result{Note: fmt.Sprintf("the backfill of %s cannot begin while another transaction holds a lock that it needs", c)}
		} else if err != nil {
			return nil, fmt.Errorf("have Zero backfill %s: %w", c, err)
		}
	}
	committed, err := p.position(ctx)
	for i, c := range changes {
		if err == nil && begun[i] {
			results[i], err = p.applied(ctx, c, committed, Backfilled, "Zero has taken "+c.String()+" afresh")
		}
	}
	return results, err
}

// backfilled reports whether the table has left and joined since the change. Several
// targets may be replicas of one Zero, so any target's note will do.
func (t *Target) backfilled(ctx context.Context, db sql.DB, c *mend.Change) (done bool, err error) {
	err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM shapedrop.notes WHERE key = $1 AND value ?& $2::text[])`,
		fmt.Sprint(t.backfillKey(), c.RelID), c.IDs()).Scan(&done)
	return done, err
}

// backfillKey, with a table's OID, is the key of a note that lists the markers that its last backfill came after.
func (t *Target) backfillKey() string { return "backfill/" + t.shard + "/" }

func (p *purge) rejoin(ctx context.Context, c *mend.Change) error {
	return pgx.BeginTxFunc(ctx, p.mender.Pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted, AccessMode: pgx.ReadWrite}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, strings.Join([]string{
			pg.FixedSettings, "SET LOCAL shapedrop.quiet = on", pg.SetTimeout("lock_timeout", quietLockTimeout),
			pg.SetTimeout("idle_in_transaction_session_timeout", 5*time.Second), nudge,
		}, "; ")); err != nil {
			return err
		}
		// Another target may have done it while we waited for that lock.
		if done, err := p.backfilled(ctx, tx, c); done || err != nil {
			return err
		}
		now := state{eventTriggers: true}
		var err error
		if now.told, err = readTold(ctx, tx, p.shard); err != nil {
			return err
		}
		if now.tables, err = mend.ReadZeroTables(ctx, tx, p.publications); err != nil {
			return err
		}
		if now.untold(c) != "" {
			return errSilent
		}
		covered := []uint32{c.RelID}
		if copies := now.tables.Copies(c.RelID); copies != nil {
			left, err := p.roundTrip(ctx, tx, now, copies)
			if covered = append(covered, left...); err != nil {
				return err
			}
		}
		notify.Progress(ctx, fmt.Sprintf("%s: having Zero take %s afresh", p.Name(), c))
		_, err = tx.Exec(ctx, `
			INSERT INTO shapedrop.notes (target, key, value)
			SELECT $1, $2::text || relid, jsonb_agg(id) FROM shapedrop.markers WHERE relid = ANY ($3::oid[]) GROUP BY relid
			ON CONFLICT (target, key) DO UPDATE SET value = excluded.value`, p.Name(), p.backfillKey(), covered)
		return err
	})
}

var errSilent = &refusal{
	What: "Zero's event triggers did not report what they should have",
	Fix:  "check that they are enabled, and that session_replication_role is origin",
}

// roundTrip has some tables leave and join again. It returns every table that Zero saw leave,
// since a partition that is published through an ancestor takes the others with it.
func (p *purge) roundTrip(ctx context.Context, tx pgx.Tx, now state, oids []uint32) (left []uint32, _ error) {
	// The lock keeps the memberships as they are read, and holds up no reader or writer.
	for _, oid := range oids {
		for _, table := range slices.Backward(now.tables.Table(oid).Lineage()) {
			if !table.Owned {
				continue
			}
			if _, err := tx.Exec(ctx, "LOCK ONLY "+table.String()+" IN SHARE UPDATE EXCLUSIVE MODE"); err != nil {
				return nil, err
			}
		}
	}
	routes, refusals, err := p.readRoutes(ctx, tx, now.tables, p.publications, oids)
	if err != nil {
		return nil, err
	} else if len(refusals) > 0 {
		return nil, refusals[0]
	}
	out, back := []string{pg.SetTimeout("lock_timeout", lockTimeout)}, []string{}
	if slices.ContainsFunc(routes, route.bySchema) {
		out, back = append(out, "CREATE SCHEMA "+away), append(back, "DROP SCHEMA "+away)
	}
	for _, r := range routes {
		out, back = append(out, r.Leave), slices.Insert(back, 0, r.Join)
	}
	listings := slices.DeleteFunc(routes, route.bySchema)
	if len(listings) > 0 {
		// On Supabase, ALTER PUBLICATION fires no event trigger.
		out, back = append(out, nudge), append(back, nudge)
	}
	var told [2]schema
	for i, statements := range [][]string{out, back} {
		if _, err := tx.Exec(ctx, strings.Join(statements, "; ")); err != nil {
			return nil, err
		}
		if told[i], err = readTold(ctx, tx, p.shard); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(oids, func(oid uint32) bool { return told[0].table(oid) != nil || told[1].table(oid) == nil }) {
		return nil, errSilent
	}
	for _, table := range now.told.Tables {
		if told[0].table(table.OID) == nil {
			left = append(left, table.OID)
		}
	}
	if len(left) > len(oids) {
		if _, refusals, err := p.readRoutes(ctx, tx, now.tables, p.publications, left); err != nil {
			return nil, err
		} else if len(refusals) > 0 {
			return nil, refusals[0]
		}
	}
	for _, r := range listings {
		if _, err := tx.Exec(ctx, `
			SELECT shapedrop.relisted($1::text, $2, r.oid) FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
			WHERE pubname = $1::text AND prrelid = $3`, r.Publication, r.Listing, r.Table); err != nil {
			return nil, err
		}
	}
	return left, nil
}
