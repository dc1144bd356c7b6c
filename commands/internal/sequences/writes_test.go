package sequences

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// choices returns what may be written to c. It is empty for id and for a
// distinct column, whose values follow from the row's id.
func (t *table) choices(c *column) []string {
	var values []string
	switch {
	case c.name == "id" || c.distinct:
		return nil
	case c.name == "part" && t.partitioned():
		values = each(t.partitions, func(p partition) string { return strconv.Itoa(p.value) })
	case c.references != nil:
		values = []string{"1", "2"}
	default:
		values = limited(c.typ.values(), c.limit)
	}
	if !c.notNull {
		values = append(values, "NULL")
	}
	return values
}

func (t *table) writable() []*column {
	return where(t.columns(), func(c *column) bool { return c.generated == "" })
}

func (g *generator) newID() int {
	g.ids++
	return g.ids
}

// insert writes every choice of every column, and at least one of them twice. So
// it uses each new label and field, and whatever a looser constraint now allows.
func (g *generator) insert(t *table) string {
	ids := make([]int, max(4, longest(each(t.writable(), t.choices))+1))
	for i := range ids {
		ids[i] = g.newID()
	}
	return g.insertRows(t, ids)
}

func (g *generator) insertRows(t *table, ids []int) string {
	var rows []string
	for _, id := range ids {
		rows = append(rows, "("+commas(t.writable(), func(c *column) string {
			if choices := t.choices(c); len(choices) > 0 {
				return choices[id%len(choices)]
			} else if c.distinct {
				return fmt.Sprintf(c.typ.distinct, strconv.Itoa(id))
			}
			return strconv.Itoa(id)
		})+")")
	}
	if t.keyless() && !slices.ContainsFunc(t.own, func(c *column) bool { return c.distinct }) {
		rows = append(rows, rows[0])
	}
	return fmt.Sprintf("INSERT INTO %s (%s) VALUES\n  %s;\n", t, commas(t.writable(), (*column).String), strings.Join(rows, ",\n  "))
}

// update leaves some columns as they are, so that it hides no difference in them.
func (g *generator) update(t *table) string {
	assignments := []string{"id = id"}
	for _, c := range t.writable() {
		if choices := t.choices(c); len(choices) > 0 && g.chance(60) {
			assignments = append(assignments, c.name+" = "+pick(g, choices))
		}
	}
	return fmt.Sprintf("UPDATE %s SET %s WHERE id %% 2 = %d;\n", t, strings.Join(assignments, ", "), g.IntN(2))
}

func (g *generator) delete(t *table) string {
	return fmt.Sprintf("DELETE FROM %s WHERE id > 2 AND id %% 4 = %d;\n", t, g.IntN(4))
}

// write is DML for use inside a migration.
func (g *generator) write(t *table) string {
	if t.noIdentity {
		return g.insert(t)
	}
	return oneOf(g, g.insert, g.insert, g.update, g.update, g.delete)(t)
}

// exercise is what an application might do to t next: every kind of write, and a
// change of key, which can carry a row across a filter.
func (g *generator) exercise(t *table) string {
	sql := g.insert(t)
	last := g.ids
	if t.deferrable {
		sql += fmt.Sprintf("UPDATE %s SET id = %d - id WHERE id >= %d;\n", t, 2*last-1, last-1)
	}
	sql += fmt.Sprintf("UPDATE %s SET id = %d WHERE id = %d;\n", t, g.newID(), last)
	return sql + g.update(t) + g.delete(t)
}
