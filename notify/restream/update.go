package restream

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// update returns WITH queries that send the rows whose ctids are in $1. The last, "outcome",
// has the number sent, and the ctids of those that were locked or gone. Unless it is hasty, the
// rows are locked first, with SKIP LOCKED, so that it never waits for one while it holds others.
// The subquery round $1 keeps the planner from making an estimate for each ctid.
//
// Setting a unique column can take the lock of FOR UPDATE, which foreign keys' checks
// wait for. So only the rare rows that hold such a column out of line have it set.
func (t *table) update(toasted, hasty bool) string {
	// plain are set in every row, and unique in those that hold one of rare out of line.
	var plain, unique, rare, stuck, generated []column
	for _, c := range t.Columns {
		if c.Generated {
			generated = append(generated, c)
		}
		if !toasted || !c.Varlena {
			continue
		}
		switch lever, ok := t.renews(c); {
		case !ok:
			stuck = append(stuck, c)
		case lever.Unique || c.Unique:
			unique, rare = append(unique, lever), append(rare, c)
		default:
			plain = append(plain, lever)
		}
	}
	// If a generated column comes out different, or cannot be sent, a subquery returns
	// two rows where one is allowed, which fails the statement.
	computed, before, unchanged := "NULL", "NULL", "true"
	if generated != nil {
		computed = "sha256(textsend(ROW(" + list(generated, column.ident) + ")::text))"
		before = "CASE WHEN NOT (" + outOfLine(stuck) + ") THEN " + computed + " END"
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
	lock := "FOR NO KEY UPDATE SKIP LOCKED"
	if hasty {
		lock = ""
	}
	return fmt.Sprintf(`
		locked AS MATERIALIZED (
			SELECT ctid AS tid, %s AS wide, %s AS computed FROM ONLY %s WHERE ctid = ANY ((SELECT $1::tid[])::tid[]) %s
		), %s, outcome AS MATERIALIZED (
			SELECT n, CASE WHEN n < pg_catalog.cardinality($1::tid[])
			               THEN ARRAY(SELECT pg_catalog.unnest($1::tid[]) EXCEPT SELECT tid FROM locked) END AS unsent
			FROM (SELECT pg_catalog.count(*) AS n FROM sent) counted WHERE %s
		)`, outOfLine(rare), before, t, lock, updates, unchanged)
}

func (c column) ident() string { return pg.Ident(c.Name) }

// renews returns the column to set so that c is stored anew. Postgres computes a generated
// column again only if one of its sources is set.
func (t *table) renews(c column) (lever column, ok bool) {
	if !c.Generated {
		return c, true
	}
	return easiest(slices.DeleteFunc(slices.Clone(t.Columns), func(source column) bool { return !slices.Contains(c.Sources, source.Number) }))
}

// easiest returns the column that it does least harm to set, if any can be.
func easiest(columns []column) (best column, ok bool) {
	merit := func(c column) int { return slices.Index([]bool{c.Fixed, c.Unique, c.Generated, true}, true) }
	for _, c := range columns {
		if !c.Fixed && (!ok || merit(c) > merit(best)) {
			best, ok = c, true
		}
	}
	return best, ok
}

// assignments returns a SET list that changes nothing, and has the given columns stored anew.
//
// An UPDATE that keeps the pointer to a value out of line does not send the value. A whole
// row has no such pointers: forming one fetches the stored bytes, still compressed. OFFSET 0
// keeps the planner from seeing through that.
func (t *table) assignments(anew []column) string {
	if anew != nil {
		slices.SortFunc(anew, func(a, b column) int { return a.Number - b.Number })
		anew = slices.CompactFunc(slices.Clone(anew), func(a, b column) bool { return a.Number == b.Number })
		return fmt.Sprintf("(%s) = (SELECT %s FROM (SELECT coalesce(t.*) AS whole OFFSET 0) flat)",
			list(anew, column.ident), list(anew, func(c column) string { return "(flat.whole)." + c.ident() }))
	}
	c, _ := easiest(t.Columns)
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
