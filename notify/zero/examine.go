package zero

import (
	"context"
	"fmt"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// Examine implements notify.Examiner. A lever that would be refused is a warning,
// since most changes need none.
func (t *Target) Examine(ctx context.Context) []notify.Problem {
	s, err := t.find(ctx)
	if err == nil {
		err = t.checkReplicating(ctx)
	}
	if err != nil {
		return mend.Problems(err)
	}
	refusals, err := t.refusals(ctx, s)
	if err != nil {
		refusals = []*refusal{{What: fmt.Sprintf("this could not be checked (%v)", err), Fix: "run shapedrop doctor again"}}
	}
	var problems []notify.Problem
	for _, r := range refusals {
		problems = append(problems, notify.Problem{What: "--allow-reload may be refused, since " + r.What, Fix: r.Fix, Severity: notify.Warning})
	}
	return problems
}

// checkReplicating fails for a Zero that answers, but follows nothing.
func (t *Target) checkReplicating(ctx context.Context) error {
	if _, err := t.replicaPosition(ctx); err != nil {
		return err
	}
	slots, err := t.Slots(ctx)
	if err != nil {
		return err
	}
	var active bool
	if err := t.mender.Pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_replication_slots WHERE slot_name = ANY ($1::text[]) AND active)`,
		slots).Scan(&active); err != nil {
		return err
	}
	log, err := t.readLog(ctx)
	if err == nil && (log.halted || !active) {
		return mend.Unfit("Zero is not replicating", "see its log, and restart it")
	}
	return err
}

func (t *Target) refusals(ctx context.Context, s *state) (refusals []*refusal, err error) {
	if !s.eventTriggers {
		refused, err := t.refuseReset(ctx)
		if refused != nil {
			refusals = append(refusals, refused)
		}
		return refusals, err
	}
	var oids []uint32
	for _, table := range s.tables.Tables {
		if s.tables.Listed[table.OID] != nil && !t.owns(table.Name) {
			oids = append(oids, table.OID)
		}
	}
	err = pg.WithRollback(ctx, t.mender.Pool, func(db sql.DB) error {
		// Spelling a row filter waits for its table's lock.
		if _, err := db.Exec(ctx, pg.SetTimeout("lock_timeout", patience)); err != nil {
			return err
		}
		_, refusals, err = t.readRoutes(ctx, db, s.tables, s.publications, oids)
		return err
	})
	return refusals, err
}
