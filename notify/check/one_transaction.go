package check

import (
	"context"
	"errors"
	"slices"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// Some tools put all that is pending into one transaction. check still traces each file
// in its own, since a capture passes over what its transaction has created. So it
// tries them together beforehand, to find what fails only then: the use of a new enum
// label, or a change to a table whose deferred triggers are still to fire.

// restoreSequences returns the SQL that undoes nextval, which a rollback does not.
const restoreSequences = `
	SELECT coalesce(string_agg(format('SELECT setval(%L, %s, %L)', format('%I.%I', schemaname, sequencename),
	                                  coalesce(last_value, start_value), last_value IS NOT NULL), ';'), '')
	FROM pg_sequences`

// tryTogether runs the pending files in one transaction, and rolls that back. It
// returns the finding for a failure, if there is one.
func (r *replayer) tryTogether(ctx context.Context) (failures []finding.Finding, err error) {
	if !r.tool.OneTransaction || len(r.plan.pending) < 2 {
		return nil, nil
	}
	var restore string
	if err := r.conn.QueryRow(ctx, restoreSequences).Scan(&restore); err != nil {
		return nil, err
	}
	if len(r.plan.pending) < len(r.migrations) {
		if err := r.conn.QueryRow(ctx, "SELECT ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'f'))").Scan(&r.deployedTables); err != nil {
			return nil, err
		}
	}
	s, err := r.openSession(ctx)
	if err != nil {
		return nil, err
	}
	defer s.user.Close(ctx)
	if err := s.exec(ctx, "BEGIN"); err != nil {
		return nil, err
	}
	if failure := s.sendUntilCommit(ctx); pg.ServerError(failure) != nil && r.remedy(ctx, failure) == "" {
		f := newFinding(finding.MigrationFailed, "the migration fails in the one transaction that %s runs all pending migrations in: %s",
			r.tool.Name, r.errorMessage(failure))
		f.Fix = "Deploy the migrations ahead of this one first, and this one in a later deploy."
		failures = append(failures, r.failed.locate(f))
	}
	return failures, errors.Join(ctx.Err(), s.exec(ctx, "ROLLBACK;"+restore))
}

// sendUntilCommit stops at a batch that would end the transaction, since the files
// share none from there on.
func (s *session) sendUntilCommit(ctx context.Context) error {
	ends := func(each sqltext.Statement) bool {
		return each.Starts("commit|end|abort", "prepare transaction") || each.Starts("rollback") && !each.Has("to")
	}
	for _, m := range s.plan.pending {
		for _, batch := range m.Batches {
			if slices.ContainsFunc(sqltext.NewScanner(batch.SQL).All(), ends) {
				return nil
			}
			if err := s.send(ctx, m, batch); err != nil {
				return err
			}
		}
	}
	return nil
}
