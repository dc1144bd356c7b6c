package sql

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Uninstall drops the schema, the publication and the event triggers, and
// reports whether there was anything to drop. It refuses if that would take
// something of the user's with it.
//
// guard, if not nil, runs first, when no marker can be written any more. An
// error from it leaves everything as it was.
func Uninstall(ctx context.Context, db DB, guard func(ctx context.Context, tx pgx.Tx) error) (changed bool, err error) {
	err = exclusively(ctx, db, func(tx pgx.Tx, status Status) error {
		if status.Version == 0 {
			return nil
		}
		if status.Version > Version || !status.Usable {
			return status.Err()
		}
		if _, err := tx.Exec(ctx, "LOCK shapedrop.markers IN EXCLUSIVE MODE"); err != nil {
			return fmt.Errorf("uninstall: %w", err)
		}
		if guard != nil {
			if err := guard(ctx, tx); err != nil {
				return err
			}
		}
		if err := refuseDependents(ctx, tx); err != nil {
			return err
		}
		// The event triggers go with their function, whoever owns them.
		if _, err := tx.Exec(ctx, "DROP PUBLICATION IF EXISTS shapedrop; DROP SCHEMA shapedrop CASCADE"); err != nil {
			return fmt.Errorf("uninstall: %w", err)
		}
		changed = true
		return nil
	})
	return changed && err == nil, err
}

// refuseDependents fails if CASCADE would reach a table that someone put in our
// schema, or anything outside it: a view, a foreign key, a column of our types.
func refuseDependents(ctx context.Context, tx pgx.Tx) error {
	rows, _ := tx.Query(ctx, `
		WITH ours AS (
			SELECT classid, objid FROM pg_depend
			WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'shapedrop'::regnamespace
			UNION SELECT 'pg_type'::regclass, oid FROM pg_type WHERE typnamespace = 'shapedrop'::regnamespace
		)
		SELECT pg_describe_object(d.classid, d.objid, d.objsubid)
		FROM pg_depend d
		JOIN ours ON (d.refclassid, d.refobjid) = (ours.classid, ours.objid),
		pg_identify_object_as_address(d.classid, d.objid, d.objsubid) dependent
		WHERE d.deptype = 'n' AND dependent.type <> 'event trigger' AND dependent.object_names[1] <> 'shapedrop'
		UNION
		SELECT pg_describe_object('pg_class'::regclass, oid, 0) FROM pg_class
		WHERE relnamespace = 'shapedrop'::regnamespace AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relname <> ALL ($1::text[])
		ORDER BY 1`, tables())
	dependents, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return fmt.Errorf("uninstall: %w", err)
	}
	if len(dependents) > 0 {
		return fmt.Errorf("uninstalling would also drop %s: drop or move that first", strings.Join(dependents, ", "))
	}
	return nil
}

// tables lists those that the migrations create.
func tables() []string {
	var names []string
	for _, rest := range strings.Split(upgrade(0), "CREATE TABLE shapedrop.")[1:] {
		name, _, _ := strings.Cut(rest, " ")
		names = append(names, name)
	}
	return names
}
