package restream

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// update returns WITH queries that send the rows whose ctids are in $1. The last, "outcome",
// has the number sent, and the ctids of those that were locked or gone. The rows are locked
// first, with SKIP LOCKED, so that it never waits for one while it holds others.
//
// Setting a unique column can take the lock of FOR UPDATE, which foreign keys' checks
// wait for. So only the rare rows that hold such a column out of line have it set.
func (t *table) update(toasted bool) string {
	var plain, unique, generated []column
	for _, c := range t.Columns {
		switch {
		case toasted && c.Varlena && c.Unique:
			unique = append(unique, c)
		case toasted && c.Varlena:
			plain = append(plain, c)
		}
		if c.Generated {
			generated = append(generated, c)
		}
	}
	// Postgres computes generated columns again. If one comes out different, a subquery
	// returns two rows where one is allowed, which fails the statement.
	computed, unchanged := "NULL::text", "true"
	if generated != nil {
		computed = "pg_catalog.md5(ROW(" + list(generated, column.ident) + ")::text)"
		unchanged = "(SELECT true UNION ALL SELECT false FROM (SELECT computed FROM sent EXCEPT ALL SELECT computed FROM locked) changed)"
	}
	update := func(rows string, columns []column) string {
		return fmt.Sprintf("UPDATE ONLY %s t SET %s WHERE ctid = ANY (ARRAY(SELECT tid FROM locked WHERE %s)) RETURNING %s AS computed",
			t, t.assignments(columns), rows, computed)
	}
	updates := "sent AS (" + update("true", plain) + ")"
	if unique != nil {
		updates = "most AS (" + update("NOT wide", plain) + "), rest AS (" + update("wide", slices.Concat(plain, unique)) +
			"), sent AS (TABLE most UNION ALL TABLE rest)"
	}
	return fmt.Sprintf(`
		locked AS MATERIALIZED (
			SELECT ctid AS tid, %s AS wide, %s AS computed FROM ONLY %s WHERE ctid = ANY ($1::tid[]) FOR NO KEY UPDATE SKIP LOCKED
		), %s, outcome AS MATERIALIZED (
			SELECT n, CASE WHEN n < pg_catalog.cardinality($1::tid[])
			               THEN ARRAY(SELECT pg_catalog.unnest($1::tid[]) EXCEPT SELECT tid FROM locked) END AS unsent
			FROM (SELECT pg_catalog.count(*) AS n FROM sent) counted WHERE %s
		)`, outOfLine(unique), computed, t, updates, unchanged)
}

func (c column) ident() string { return pg.Ident(c.Name) }

// assignments returns a SET list that changes nothing, and has the given columns stored anew.
//
// An UPDATE that keeps the pointer to a value out of line does not send the value. A whole
// row has no such pointers: forming one fetches the stored bytes, still compressed. OFFSET 0
// keeps the planner from seeing through that.
func (t *table) assignments(anew []column) string {
	var set []string
	var copied []column
	for _, c := range anew {
		if c.Generated {
			set = append(set, c.ident()+" = DEFAULT")
		} else {
			copied = append(copied, c)
		}
	}
	if copied != nil {
		set = append(set, fmt.Sprintf("(%s) = (SELECT %s FROM (SELECT coalesce(t.*) AS whole OFFSET 0) flat)",
			list(copied, column.ident), list(copied, func(c column) string { return "(flat.whole)." + c.ident() })))
	}
	if set != nil {
		return strings.Join(set, ", ")
	}
	// Any column will do, and some do better.
	merit := func(c column) int { return slices.Index([]bool{c.Fixed, c.Unique, c.Generated, true}, true) }
	c := slices.MaxFunc(t.Columns, func(a, b column) int { return merit(a) - merit(b) })
	if c.Generated {
		return c.ident() + " = DEFAULT"
	}
	return c.ident() + " = t." + c.ident()
}

// outOfLine returns SQL that is true if the row stores one of the columns out of line. One
// that is larger than a page has to be. A smaller one is fetched to tell: its size leaves out
// its header, so a row made of it is larger than that size and the row's own 24 bytes.
func outOfLine(columns []column) string {
	tests := []string{"false"}
	for _, c := range columns {
		tests = append(tests, fmt.Sprintf("%[1]s(%[2]s) > 8192 OR %[1]s(ROW(%[2]s)) > 24 + %[1]s(%[2]s)", "pg_catalog.pg_column_size", c.ident()))
	}
	return "(" + strings.Join(tests, " OR ") + ") IS TRUE"
}

// bytes returns SQL for the stored size of a row's values of variable length, which fetches none of them.
func (t *table) bytes() string {
	sum := "0::int8"
	for _, c := range t.varlenas() {
		sum += " + coalesce(pg_catalog.pg_column_size(" + c.ident() + "), 0)"
	}
	return sum
}

func (t *table) varlenas() []column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c column) bool { return !c.Varlena })
}

// pages returns SQL for the number of the table's pages.
func (t *table) pages() string {
	return fmt.Sprintf("(pg_catalog.pg_relation_size(%d::oid) / pg_catalog.current_setting('block_size')::int)", t.OID)
}

// list spells each item, with commas between.
func list[T any](items []T, spell func(T) string) string {
	spelled := make([]string, len(items))
	for i, item := range items {
		spelled[i] = spell(item)
	}
	return strings.Join(spelled, ", ")
}
