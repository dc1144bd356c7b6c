package restream

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

const (
	// bytesPerRow is the bytes of values that a batch may take for each row of its size.
	bytesPerRow = 512
	// rowsPerPage turns a batch's size into pages, for a table with no key.
	rowsPerPage = 32
)

// greatestKey returns SQL for the key that a walk ends at, or NULL if there are no rows. Any
// row that comes later is sent by its writer, and a walk that chased those might never end.
func (t *table) greatestKey() string {
	if t.Key == nil {
		return "ARRAY['(' || " + t.pages() + "::text || ',0)']"
	}
	return fmt.Sprintf("(SELECT %s FROM ONLY %s t ORDER BY %s LIMIT 1)", t.keyAsText(), t,
		list(t.Key, func(name string) string { return "t." + pg.Ident(name) + " DESC" }))
}

// keyAsText returns SQL for the key of the row t, as a text[] whose elements read back exactly.
func (t *table) keyAsText() string {
	if t.Key == nil {
		return "ARRAY[t.ctid::text]"
	}
	return "ARRAY[" + list(t.Key, func(name string) string { return "pg_catalog.format('%s', t." + pg.Ident(name) + ")" }) + "]"
}

// pick takes the next rows, and moves on past them. more is false at the goal.
func (b *batch) pick(ctx context.Context) (more bool, err error) {
	if b.Goal == nil || slices.Equal(b.Reached, b.Goal) {
		return false, nil
	}
	t, size := b.walk.table, b.walk.size
	key, end := pg.Idents(t.Key), b.Goal
	if t.Key == nil {
		// No index returns rows in the order of their pages, so only a few pages are sorted at a time.
		key = "ctid"
		if next := pageOf(b.Reached) + int64(size)/rowsPerPage + 1; next < pageOf(b.Goal) {
			end = []string{fmt.Sprintf("(%d,0)", next)}
		}
	}
	where := "(" + key + ") OPERATOR(pg_catalog.<=) (" + list(end, pg.Literal) + ")"
	if b.Reached != nil {
		where += " AND (" + key + ") OPERATOR(pg_catalog.>) (" + list(b.Reached, pg.Literal) + ")"
	}
	next := fmt.Sprintf("FROM ONLY %s t WHERE %s ORDER BY %s LIMIT %d", t, where, t.order(), size)
	query := "SELECT ctid " + next
	if b.walk.toasted {
		// A batch takes rows until their bytes fill it, and always one.
		query = fmt.Sprintf(`SELECT tid FROM (
			SELECT ctid AS tid, sum(%s) OVER (ORDER BY %s ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier %s
		) next WHERE coalesce(earlier, 0) < %d`, t.bytes(), t.order(), next, size*bytesPerRow)
	}
	// The last key is read in the same statement, while its row is sure to be there.
	var rows string
	if err := b.tx.QueryRow(ctx, fmt.Sprintf(`
		WITH picked AS MATERIALIZED (SELECT ARRAY(%s) AS tids)
		SELECT pg_catalog.array_to_string(tids, ' '),
		       (SELECT %s FROM ONLY %s t WHERE ctid = picked.tids[pg_catalog.cardinality(picked.tids)]) FROM picked`,
		query, t.keyAsText(), t)).Scan(&rows, &b.Reached); err != nil {
		return false, err
	}
	if b.rows = strings.Fields(rows); len(b.rows) == 0 {
		b.Reached = end
	}
	return true, nil
}

// order returns the ORDER BY list of a walk through t. With the table's alias, a column cannot be taken for an output's name.
func (t *table) order() string {
	if t.Key == nil {
		return "t.ctid"
	}
	return list(t.Key, func(name string) string { return "t." + pg.Ident(name) })
}

// pageOf returns the page of a ctid that stands in for a key, and 0 for none.
func pageOf(key []string) (page int64) {
	if key != nil {
		_, _ = fmt.Sscanf(key[0], "(%d,", &page)
	}
	return page
}
