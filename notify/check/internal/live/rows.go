package live

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
)

// Evidence is what shows that a table has rows. A greater one is surer.
type Evidence int

const (
	// Empty means that it was read, has no pages, or is counted as having lost every row.
	Empty Evidence = iota
	// Pages means only that it takes up space, as a table that was emptied may too.
	Pages
	// Analysed means that it had rows at its last ANALYZE or VACUUM. Nothing has been counted
	// since, as on a standby or after a crash.
	Analysed
	// Counted means that the statistics of inserts and deletes leave it with rows.
	Counted
	// Seen means that a row was read.
	Seen
)

// Rows returns the surest evidence that t or a table below it has rows, and for Analysed and
// Counted about how many. It connects again, so that only the tables in question are read.
func (d *Database) Rows(ctx context.Context, t *catalog.Table) (surest Evidence, rows int64, err error) {
	err = readOnly(ctx, d.config, func(conn *pgx.Conn) error {
		// A policy that hid the rows would pass for an empty table. With this, it is an error.
		if _, err := conn.Exec(ctx, "SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL row_security = off; SET LOCAL constraint_exclusion = off"); err != nil {
			return err
		}
		for _, table := range t.Tree() {
			if table.Partitioned || surest == Seen {
				continue
			}
			evidence, n, err := d.rowsOf(ctx, conn, table)
			if err != nil {
				return err
			}
			surest, rows = max(surest, evidence), rows+n
		}
		return nil
	})
	return surest, rows, err
}

func (d *Database) rowsOf(ctx context.Context, conn *pgx.Conn, t *catalog.Table) (Evidence, int64, error) {
	var live, dead, inserted, deleted int64
	var harmless, found bool
	// Planning a query evaluates the expressions of the table's indexes and statistics,
	// which would run its owner's code with our rights.
	err := conn.QueryRow(ctx, `
		SELECT pg_stat_get_live_tuples(t), pg_stat_get_dead_tuples(t), pg_stat_get_tuples_inserted(t), pg_stat_get_tuples_deleted(t),
		       EXISTS (SELECT FROM pg_class WHERE oid = t AND pg_has_role(relowner, current_user, 'USAGE'))
		       OR NOT EXISTS (SELECT FROM pg_index WHERE indrelid = t AND coalesce(indexprs, indpred) IS NOT NULL
		                      UNION ALL SELECT FROM pg_statistic_ext WHERE stxrelid = t AND stxexprs IS NOT NULL)
		FROM CAST($1 AS oid) t`, t.OID).Scan(&live, &dead, &inserted, &deleted, &harmless)
	read := false
	if err == nil && harmless {
		read, err = optional(ctx, conn, fmt.Sprintf("SELECT EXISTS (SELECT FROM ONLY %s)", t.Name), &found)
	}
	size := d.sizes[t.OID]
	var heap int64 = -1
	if err == nil && !read {
		_, err = optional(ctx, conn, fmt.Sprintf("SELECT coalesce(pg_relation_size(%d::oid), 0)", t.OID), &heap)
	}
	// An ANALYZE ahead of a session's own report has live count that session's rows twice,
	// so inserts and deletes that cancel out outrank it.
	cancelled := deleted > 0 && inserted == deleted
	switch {
	case err != nil:
		return Empty, 0, err
	case found:
		return Seen, 0, nil
	case read, heap == 0, cancelled && live == 0:
		return Empty, 0, nil
	case live > 0 && !cancelled:
		return Counted, live, nil
	case live+dead+inserted+deleted == 0 && size.Rows > 0:
		return Analysed, size.Rows, nil
	}
	return Pages, 0, nil
}
