package sequences

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// The subscription reads all of these publications from the start.
const (
	mainPublication = "main"
	// secondPublication starts empty.
	secondPublication = "second"
	// widePublication carries all tables, or whole schemas, or nothing.
	widePublication = "wide"
	// sentinelPublication carries the table sentinel. No migration touches either.
	sentinelPublication = "sentinel"
)

var subscribed = []string{mainPublication, secondPublication, widePublication, sentinelPublication}

// A platform is what the generator has to know of the servers.
type platform struct {
	version int
	// collation sorts differently from the publisher's, where the server has such a one.
	collation string
}

// A generator holds a model of the publisher's database: enough of it to write
// SQL that Postgres accepts. The model takes no part in judging a copy.
type generator struct {
	*rand.Rand
	platform
	schemas []*schema
	types   []*dataType
	tables  []*table

	// superuser says who migrates.
	superuser bool
	allTables bool
	viaRoot   bool
	// sendsGenerated is Postgres 18's publish_generated_columns.
	sendsGenerated bool

	names, ids int
}

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

// name returns one that is new.
func (g *generator) name(prefix string) string {
	g.names++
	return fmt.Sprint(prefix, g.names)
}

// identifier is name, but now and then needs its quotes.
func (g *generator) identifier(prefix string) string {
	if g.chance(10) {
		return `"` + g.name(prefix+" É") + `"`
	}
	return g.name(prefix)
}

func (g *generator) label() string { return g.name(oneOf(g, "l", "L", "l ")) }

// newType adds a type, which may be made of earlier ones.
func (g *generator) newType(k kind) *dataType {
	y := &dataType{kind: k}
	switch k {
	case enum:
		y.name, y.samples = g.name("enum"), []string{g.label(), g.label()}
	case enumRange:
		y.name, y.base = g.name("range"), pick(g, where(g.types, func(y *dataType) bool { return y.kind == enum }))
	case composite:
		y.name = g.name("composite")
		y.fields = []*column{{name: g.name("f"), typ: pick(g, g.types)}, {name: g.name("f"), typ: g.anyType()}}
	default:
		y.name, y.hasDefault = g.name("domain"), g.chance(40)
		if y.base = pick(g, g.types); g.chance(50) {
			y.base, y.limit = builtinNamed(oneOf(g, "int", "text")), 2
		}
	}
	g.types = append(g.types, y)
	return y
}

func (g *generator) anyType() *dataType {
	y := pick(g, builtins)
	if g.chance(35) {
		y = pick(g, g.types)
	}
	if g.chance(15) {
		y = &dataType{kind: array, base: y}
	}
	return y
}

// typeFor returns a type that does not keep a subscriber from finding t's rows.
func (g *generator) typeFor(t *table) *dataType {
	for {
		if y := g.anyType(); y.hasEquality() || !t.keyless() {
			return y
		}
	}
}

func (g *generator) distinctType() *dataType {
	return pick(g, where(builtins, func(y *dataType) bool { return y.distinct != "" }))
}

// addColumn adds a nullable column to the model.
func (g *generator) addColumn(t *table, y *dataType) *column {
	c := &column{name: g.identifier("c"), typ: y, hidden: t.columnList}
	t.own = append(t.own, c)
	return c
}

func (g *generator) addGenerated(t *table) *column {
	c := g.addColumn(t, builtinNamed("bigint"))
	c.generated = "(id * 2) STORED"
	if g.version >= 18 && g.chance(40) {
		c.generated = "(id * 2) VIRTUAL"
	}
	return c
}

func (g *generator) addPartition(t *table) partition {
	p := partition{name: g.name("partition")}
	p.value = g.names
	t.partitions = append(t.partitions, p)
	return p
}

// bareTable adds a published table that has only its primary key, id.
func (g *generator) bareTable() *table {
	id := &column{name: "id", typ: builtinNamed("int"), notNull: true, fixed: true}
	t := &table{schema: pick(g, g.schemas), name: g.identifier("t"), own: []*column{id}, key: []*column{id}, keyName: g.name("key")}
	if !g.published(t) {
		t.publication = mainPublication
	}
	g.tables = append(g.tables, t)
	return t
}

func (g *generator) published(t *table) bool {
	return g.allTables || t.schema.routed || t.publication != ""
}

// mayNarrow reports whether a row filter or a column list on t would take effect.
func (g *generator) mayNarrow(t *table) bool {
	return g.version >= 15 && t.publication != "" && !t.schema.routed && !g.allTables &&
		(t.plain() || t.partitioned() && g.viaRoot)
}

func (g *generator) newFilter() string {
	return fmt.Sprintf(oneOf(g, "id %% 3 <> %d", "id %% 4 > %d", "id > 3 + %d"), g.IntN(3))
}

// newTable adds a table of any shape that replicates soundly.
func (g *generator) newTable() *table {
	t := g.bareTable()
	switch shape := g.IntN(100); {
	case shape < 20:
		part := &column{name: "part", typ: builtinNamed("int"), notNull: true, fixed: true}
		t.own, t.key, t.full = append(t.own, part), append(t.key, part), g.chance(35)
		if t.full && g.chance(50) {
			t.key = nil
		}
		g.addPartition(t)
		g.addPartition(t)
	case shape < 35:
		t.key, t.full = nil, true
	case shape < 43:
		t.key, t.index = nil, g.name("identity")
	case shape < 50:
		t.full = true
	case shape < 70:
		c := g.addColumn(t, g.distinctType())
		c.notNull, c.fixed, c.distinct = true, true, true
		t.key = []*column{c, t.own[0]}
	}
	for range 1 + g.IntN(4) {
		g.addColumn(t, g.typeFor(t)).notNull = g.chance(25)
	}
	if g.chance(25) {
		c := g.addColumn(t, builtinNamed(oneOf(g, "int", "text")))
		c.constraint, c.limit = g.name("check"), 2
	}
	if g.chance(25) && !t.partitioned() && !t.keyless() {
		c := g.addColumn(t, g.distinctType())
		c.constraint, c.distinct = g.name(oneOf(g, "unique", "index")), true
	}
	if g.chance(15) && !t.full {
		g.addGenerated(t)
	}
	if g.mayNarrow(t) && g.chance(25) {
		t.filter = g.newFilter()
	}
	if g.mayNarrow(t) && t.plain() && !t.full && t.mayBeFull() && g.chance(20) {
		t.columnList = true
		g.addColumn(t, g.anyType())
	}
	return t
}

// mayInherit reports whether t can be given a child.
func (g *generator) mayInherit(t *table) bool {
	return !t.partitioned() && len(t.key) == 1 && t.filter == "" && !t.columnList && !t.referenced && g.published(t)
}

func (g *generator) newChild(parent *table) *table {
	t := g.bareTable()
	t.parent, t.own, t.key, parent.hasChild = parent, nil, parent.key, true
	g.addColumn(t, g.anyType())
	return t
}

// create returns t's DDL for the publisher.
func (g *generator) create(t *table) string {
	return t.create(each(t.own, (*column).definition)) + script(t.own, func(c *column) string { return c.constrain(t) })
}

// used reports whether a published table holds values of y.
func (g *generator) used(y *dataType) bool {
	return slices.ContainsFunc(g.tables, func(t *table) bool { return g.published(t) && t.uses(y) })
}

func (t *table) uses(y *dataType) bool {
	return slices.ContainsFunc(t.columns(), func(c *column) bool {
		return !c.hidden && c.typ.holds(func(inner *dataType) bool { return inner == y })
	})
}

// nested reports whether y is part of another type that a published table uses.
func (g *generator) nested(y *dataType) bool {
	return slices.ContainsFunc(g.types, func(outer *dataType) bool {
		return outer != y && g.used(outer) && outer.holds(func(inner *dataType) bool { return inner == y })
	})
}
