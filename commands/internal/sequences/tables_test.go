package sequences

import (
	"fmt"
	"slices"
	"strings"
)

type schema struct {
	name string
	// routed says that a publication carries the whole schema.
	routed bool
}

// A column is a table's, or a composite type's field.
type column struct {
	name    string
	typ     *dataType
	notNull bool
	// fixed keeps changes away from a column that the generator relies on.
	fixed bool
	// distinct says that every row needs a value of its own.
	distinct bool
	// generated is the clause that follows GENERATED ALWAYS AS.
	generated string
	// hidden says that the table's column list leaves it out.
	hidden bool

	// A column has at most one constraint, and this is its name. Which kind it is
	// follows from limit, distinct and references.
	constraint string
	// limit is how many of the type's values its CHECK allows.
	limit      int
	references *table
}

func (c *column) String() string { return c.name }

func (c *column) definition() string {
	sql := c.name + " " + c.typ.String()
	if c.generated != "" {
		sql += " GENERATED ALWAYS AS " + c.generated
	}
	if c.notNull {
		sql += " NOT NULL"
	}
	return sql
}

// constrain returns the statement that adds c's constraint, if it has one.
func (c *column) constrain(t *table) string {
	add := fmt.Sprintf("ALTER TABLE %s ADD CONSTRAINT %s ", t, c.constraint)
	switch {
	case c.constraint == "":
		return ""
	case c.limit > 0:
		return add + check(c.name, c.typ, c.limit) + ";\n"
	case c.references != nil:
		return add + fmt.Sprintf("FOREIGN KEY (%s) REFERENCES %s (id);\n", c, c.references)
	case c.bareIndex():
		return fmt.Sprintf("CREATE UNIQUE INDEX %s ON %s (%s);\n", c.constraint, t, c)
	default:
		return add + fmt.Sprintf("UNIQUE (%s);\n", c)
	}
}

func (c *column) bareIndex() bool { return strings.HasPrefix(c.constraint, "index") }

// Every table has a column id, by which writes find their rows. A partitioned
// one also has a column part, and one partition for each value of it.
type table struct {
	schema *schema
	name   string
	// own leaves out the columns that come from parent.
	own        []*column
	parent     *table
	hasChild   bool
	partitions []partition

	// key is the primary key, and keyName its constraint.
	key        []*column
	keyName    string
	deferrable bool
	// The replica identity is full, or index, or else the key.
	full  bool
	index string
	// noIdentity says that Postgres would refuse to update the table.
	noIdentity bool

	// publication is the one that lists the table, if any, with filter and, if
	// columnList is set, the columns that are not hidden.
	publication string
	filter      string
	columnList  bool

	// referenced says that foreign keys rely on its rows 1 and 2.
	referenced bool
	// retired says that the table is still written to, but no change may pick it.
	retired bool
}

type partition struct {
	name  string
	value int
}

func (t *table) String() string { return t.schema.name + "." + t.name }

func (t *table) columns() []*column {
	if t.parent == nil {
		return t.own
	}
	return slices.Concat(t.parent.columns(), t.own)
}

func (t *table) partitioned() bool { return len(t.partitions) > 0 }

// plain reports whether t stands alone: no partitions, no inheritance, nothing referring to it.
func (t *table) plain() bool {
	return !t.partitioned() && t.parent == nil && !t.hasChild && !t.referenced
}

func (t *table) keyless() bool { return len(t.key) == 0 && t.index == "" }

func (t *table) hasGenerated() bool {
	return slices.ContainsFunc(t.columns(), func(c *column) bool { return c.generated != "" })
}

// mayBeFull reports whether Postgres would still update t under REPLICA IDENTITY FULL.
func (t *table) mayBeFull() bool { return !t.columnList && !t.hasGenerated() }

// create returns t's DDL without its columns' constraints. The caller gives the
// column definitions, since a subscriber's differ.
func (t *table) create(definitions []string) string {
	if len(t.key) > 0 {
		definitions = append(definitions, t.primaryKey())
	}
	sql := fmt.Sprintf("CREATE TABLE %s (%s)", t, strings.Join(definitions, ", "))
	if t.parent != nil {
		sql += fmt.Sprintf(" INHERITS (%s)", t.parent)
	}
	if t.partitioned() {
		sql += " PARTITION BY LIST (part)"
	}
	sql += ";\n" + t.identify(t.String())
	for _, p := range t.partitions {
		sql += t.createPartition(p) + t.identify(t.nameOf(p))
	}
	return sql
}

func (t *table) primaryKey() string {
	sql := fmt.Sprintf("CONSTRAINT %s PRIMARY KEY (%s)", t.keyName, commas(t.key, (*column).String))
	if t.deferrable {
		sql += " DEFERRABLE"
	}
	return sql
}

// identify gives t's replica identity to relation, which is t or a partition of it.
func (t *table) identify(relation string) string {
	switch {
	case t.full:
		return fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY FULL;\n", relation)
	case t.index != "":
		return fmt.Sprintf("CREATE UNIQUE INDEX %s ON %s (id);\nALTER TABLE %[2]s REPLICA IDENTITY USING INDEX %[1]s;\n", t.index, relation)
	default:
		return ""
	}
}

func (t *table) nameOf(p partition) string { return t.schema.name + "." + p.name }

func (t *table) createPartition(p partition) string {
	return fmt.Sprintf("CREATE TABLE %s PARTITION OF %s FOR VALUES IN (%d);\n", t.nameOf(p), t, p.value)
}

// list adds t to its publication, if it has one.
func (t *table) list() string {
	if t.publication == "" {
		return ""
	}
	sql := fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE ONLY %s", t.publication, t)
	if t.columnList {
		sql += " (" + commas(where(t.own, func(c *column) bool { return !c.hidden }), (*column).String) + ")"
	}
	if t.filter != "" {
		sql += " WHERE (" + t.filter + ")"
	}
	return sql + ";\n"
}

func (t *table) unlist() string {
	return fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE ONLY %s;\n", t.publication, t)
}
