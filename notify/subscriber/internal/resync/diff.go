package resync

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// difference counts the rows of the temporary table t.diff. Each is a change to make:
//
//	change  rel, tid (the subscriber's row)  wanted  c0, c1… (the publisher's values)
//	insert  NULL                             true    set
//	update  set                              true    set
//	delete  set                              false   NULL
type difference struct {
	*table
	inserts, updates, deletes int64
}

// copyAndDiff copies the rows that may differ, and joins them with the subscriber's
// to fill t.diff for each table.
func (j *job) copyAndDiff(ctx context.Context) ([]difference, error) {
	if err := j.copy(ctx); err != nil {
		return nil, err
	}
	j.report("comparing", j.counts.Rows)
	// A hash table that outgrows the processor's cache costs more than it saves.
	if err := j.work.run(ctx, "SET LOCAL work_mem = '8MB'"); err != nil {
		return nil, err
	}
	var differences []difference
	for _, t := range j.plan.differing() {
		d, err := j.diff(ctx, t)
		if err != nil {
			return nil, fmt.Errorf("compare %s: %w", t, err)
		}
		if err := j.record(d); err != nil {
			return nil, err
		}
		differences = append(differences, d)
	}
	return differences, nil
}

func (j *job) diff(ctx context.Context, t *table) (difference, error) {
	d, query := difference{table: t}, t.diffByKey()
	if len(t.key) == 0 {
		query = t.diffAsMultiset()
	}
	if err := j.work.run(ctx, "CREATE TABLE "+t.diff+" AS "+query, "DROP TABLE "+t.incoming, "ANALYZE "+t.diff+" (tid, wanted)"); err != nil {
		return d, err
	}
	err := j.work.QueryRow(ctx, `
		SELECT count(*) FILTER (WHERE tid IS NULL), count(*) FILTER (WHERE tid IS NOT NULL AND wanted),
		       count(*) FILTER (WHERE NOT wanted) FROM `+t.diff).Scan(&d.inserts, &d.updates, &d.deletes)
	if err == nil && j.readOnly && len(t.key) > 0 {
		err = j.sampleDiff(ctx, t)
	}
	return d, j.work.wrap(err)
}

func (j *job) sampleDiff(ctx context.Context, t *table) error {
	key := each(t.key, func(k keyColumn) string {
		return fmt.Sprintf("coalesce(%s, %s)", incoming(*t.column(k.Name)), stored(*t.column(k.Name)))
	})
	rows, _ := j.work.Query(ctx, fmt.Sprintf(`
		SELECT CASE WHEN s.tid IS NULL THEN '%s' WHEN s.wanted THEN '%s' ELSE '%s' END, %s
		FROM (SELECT * FROM %s LIMIT %d) s LEFT JOIN %s t ON %s`,
		missing, wrong, extra, keyText(key), t.diff, 3*maxSamples, t.onSubscriber, sameRow))
	var state string
	var values []string
	_, err := pgx.ForEachRow(rows, []any{&state, &values}, func() error {
		j.sample(t, state, slices.Clone(values))
		return nil
	})
	return err
}

// record adds a table's differences to the counts, unless they are refused.
func (j *job) record(d difference) error {
	if err := d.refuseUnpublished(); err != nil && !j.Mirror {
		if !j.DryRun {
			return err
		}
		j.warn("%v", err)
	}
	j.counts.Inserted += d.inserts
	j.counts.Updated += d.updates
	j.counts.Deleted += d.deletes
	return nil
}

// subscriberRows is SQL for the subscriber's rows that the copied ones are compared with.
func (t *table) subscriberRows() string {
	return fmt.Sprintf("(SELECT tableoid, ctid, %s FROM %s WHERE %s)", pg.Idents(t.SentColumns), t.onSubscriber, t.mayDiffer)
}

func (t *table) diffByKey() string {
	matches := each(t.key, func(k keyColumn) string {
		return fmt.Sprintf("t.%s %s s.%s", pg.Ident(k.Name), k.Equals, t.column(k.Name).TempName)
	})
	return fmt.Sprintf(`
		SELECT t.tableoid AS rel, t.ctid AS tid, s.ctid IS NOT NULL AS wanted, s.*
		FROM %s t FULL JOIN %s s ON %s
		WHERE t.ctid IS NULL OR s.ctid IS NULL OR %s`,
		t.subscriberRows(), t.incoming, strings.Join(matches, " AND "), differ(t.published()))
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
		list(columns, incoming), list(columns, stored), t.subscriberRows(), t.incoming)
}

// differ is SQL for whether t and s differ in columns. Comparing stored images
// works for types with no equality, such as json, and tells 1.0 from 1.00. The
// casts keep the parser from comparing column by column.
func differ(columns []column) string {
	return fmt.Sprintf("ROW(%s)::record *<> ROW(%s)::record", list(columns, stored), list(columns, incoming))
}

func stored(c column) string   { return "t." + pg.Ident(c.Name) }
func incoming(c column) string { return "s." + c.TempName }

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
