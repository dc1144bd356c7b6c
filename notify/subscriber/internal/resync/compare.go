package resync

import (
	"context"
	"fmt"
	"strings"
)

// difference counts the rows of a table's diff. Each of those has the place of a
// row on the subscriber (rel, tid), the publisher's values (wanted, c0, c1…), or
// both.
type difference struct {
	*table
	inserts, updates, deletes int64
}

// compare fills each table's diff, in one pass over both sides.
func (j *job) compare(ctx context.Context) ([]difference, error) {
	// Compiling the join costs more than it saves, and so does a hash table that
	// outgrows the processor's cache.
	if err := j.work.run(ctx, "SET LOCAL jit = off", "SET LOCAL work_mem = '8MB'"); err != nil {
		return nil, err
	}
	var differences []difference
	for _, t := range j.plan.tables {
		query := t.diffByKey()
		if len(t.key) == 0 {
			query = t.diffAsMultiset()
		}
		if err := j.work.run(ctx, "CREATE TABLE "+t.diff+" AS "+query, "DROP TABLE "+t.stage, "ANALYZE "+t.diff+" (tid, wanted)"); err != nil {
			return nil, fmt.Errorf("compare %s: %w", t, err)
		}
		d := difference{table: t}
		err := j.work.QueryRow(ctx, `
			SELECT count(*) FILTER (WHERE tid IS NULL), count(*) FILTER (WHERE tid IS NOT NULL AND wanted),
			       count(*) FILTER (WHERE NOT wanted) FROM `+t.diff).Scan(&d.inserts, &d.updates, &d.deletes)
		if err != nil {
			return nil, fmt.Errorf("compare %s: %w", t, j.work.blame(err))
		}
		if err := d.refuseUnpublished(); err != nil && !j.Mirror {
			if !j.DryRun {
				return nil, err
			}
			j.warn("%v", err)
		}
		j.counts.Inserted += d.inserts
		j.counts.Updated += d.updates
		j.counts.Deleted += d.deletes
		differences = append(differences, d)
	}
	return differences, nil
}

func (t *table) diffByKey() string {
	matches := each(t.key, func(k keyColumn) string {
		return fmt.Sprintf("t.%s %s s.%s", ident(k.Name), k.Equals, t.column(k.Name).Staged)
	})
	return fmt.Sprintf(`
		SELECT t.tableoid AS rel, t.ctid AS tid, s.ctid IS NOT NULL AS wanted, s.*
		FROM %s t FULL JOIN %s s ON %s
		WHERE t.ctid IS NULL OR s.ctid IS NULL OR %s`,
		t.target, t.stage, strings.Join(matches, " AND "), differ(t.published()))
}

// diffAsMultiset pairs the nth copy of a row with its nth copy on the other side.
func (t *table) diffAsMultiset() string {
	columns := t.published()
	return fmt.Sprintf(`
		SELECT t.rel, t.tid, s.nth IS NOT NULL AS wanted, %[1]s
		FROM (SELECT *, row_number() OVER (PARTITION BY image) AS nth
		      FROM (SELECT t.tableoid AS rel, t.ctid AS tid, ROW(%[2]s)::text COLLATE "C" AS image FROM %[3]s t) t) t
		FULL JOIN (SELECT *, row_number() OVER (PARTITION BY image) AS nth
		           FROM (SELECT s.*, ROW(%[1]s)::text COLLATE "C" AS image FROM %[4]s s) s) s USING (image, nth)
		WHERE t.nth IS NULL OR s.nth IS NULL`,
		list(columns, staged), list(columns, stored), t.target, t.stage)
}

// differ is SQL for whether t and s differ in columns. Comparing stored images
// works for types with no equality, such as json, and tells 1.0 from 1.00. The
// casts keep the parser from comparing column by column.
func differ(columns []column) string {
	return fmt.Sprintf("ROW(%s)::record *<> ROW(%s)::record", list(columns, stored), list(columns, staged))
}

func stored(c column) string { return "t." + ident(c.Name) }
func staged(c column) string { return "s." + c.Staged }

// refuseUnpublished protects a subscriber that is meant to differ, such as an
// archive that is sent no deletes.
func (d difference) refuseUnpublished() error {
	for _, kind := range []struct {
		verb string
		rows int64
		sent bool
	}{{"delete", d.deletes, d.Delete}, {"update", d.updates, d.Update}, {"insert", d.inserts, d.Insert}} {
		if kind.rows > 0 && !kind.sent {
			return fmt.Errorf("%[1]ss of %[2]s are not published, so the subscriber may be meant to differ: "+
				"resync with --mirror to %[1]s rows there all the same (%[3]d of them)", kind.verb, d.table, kind.rows)
		}
	}
	return nil
}
