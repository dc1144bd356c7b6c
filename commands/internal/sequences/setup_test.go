package sequences

import (
	"fmt"
	"strings"
)

const createSentinel = "CREATE TABLE public.sentinel (n bigint PRIMARY KEY);\n"

// A setup is the two databases before any migration. They replicate soundly.
type setup struct {
	// superuser says whether the superuser or app owns the publisher's tables and migrates.
	superuser bool
	publisher string
	// publications is run by the superuser, and rows once the subscription exists.
	publications, rows string
	subscriber         string
	// settings become the defaults of the subscriber's database.
	settings []string
	binary   bool
}

// subscriberSettings change how a value is printed or read.
var subscriberSettings = [][]string{
	{"timezone = 'Europe/Berlin'", "timezone = 'Asia/Kolkata'", "timezone = 'America/St_Johns'"},
	{"datestyle = 'SQL, DMY'", "datestyle = 'German'", "datestyle = 'Postgres, MDY'"},
	{"intervalstyle = sql_standard", "intervalstyle = iso_8601", "intervalstyle = postgres_verbose"},
	{"extra_float_digits = 0", "extra_float_digits = -3"},
	{"bytea_output = escape"},
}

func (g *generator) setup() setup {
	g.populate()
	s := setup{superuser: g.superuser, binary: g.chance(8), publications: g.publications()}
	common := "CREATE SCHEMA shop;\n" + createSentinel + script(g.types, (*dataType).create)
	s.publisher = `ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader;
ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader;
` + common + script(g.tables, g.create)
	s.subscriber = common + script(where(g.tables, g.published), g.createCopy)
	for _, t := range g.tables {
		if t.referenced {
			s.rows += g.insertRows(t, []int{1, 2})
		}
		s.rows += g.insert(t)
	}
	for _, choices := range subscriberSettings {
		if g.chance(50) {
			s.settings = append(s.settings, pick(g, choices))
		}
	}
	return s
}

// populate fills the model with the first types and tables.
func (g *generator) populate() {
	g.ids = 2
	g.superuser, g.allTables, g.viaRoot = g.chance(25), g.chance(7), g.chance(50)
	g.sendsGenerated = g.version >= 18 && g.chance(30)
	g.schemas = []*schema{{name: "public"}, {name: "shop", routed: g.version >= 15 && !g.allTables && g.chance(20)}}
	g.newType(enum)
	for range g.IntN(5) {
		g.newType(oneOf(g, enum, domain, domain, composite, composite, enumRange))
	}
	first := g.newTable()
	switch relative := g.IntN(100); {
	case relative < 35 && g.mayInherit(first):
		g.newChild(first)
	case relative < 70 && g.mayInherit(first):
		first.referenced = true
		c := g.addColumn(g.newTable(), builtinNamed("int"))
		c.constraint, c.references = g.name("foreign"), first
	case relative < 80:
		g.newTable()
	}
	if g.chance(20) {
		t := g.bareTable()
		t.publication = ""
		g.addColumn(t, g.anyType())
	}
}

func (g *generator) publicationOptions() string {
	options := fmt.Sprint("publish_via_partition_root = ", g.viaRoot)
	if g.sendsGenerated {
		options += ", publish_generated_columns = stored"
	}
	return "(" + options + ");\n"
}

func (g *generator) publications() string {
	wide := ""
	if g.allTables {
		wide = " FOR ALL TABLES"
	} else if g.schemas[1].routed {
		wide = " FOR TABLES IN SCHEMA shop"
	}
	sql := "CREATE PUBLICATION " + widePublication + wide + " WITH " + g.publicationOptions()
	sql += "CREATE PUBLICATION " + sentinelPublication + " FOR TABLE sentinel WITH " + g.publicationOptions()
	for _, name := range []string{mainPublication, secondPublication} {
		sql += "CREATE PUBLICATION " + name + " WITH " + g.publicationOptions()
		if !g.superuser {
			sql += "ALTER PUBLICATION " + name + " OWNER TO app;\n"
		}
	}
	return sql + script(g.tables, (*table).list)
}

// createCopy returns t's DDL for the subscriber, which differs in ways that
// Postgres allows.
func (g *generator) createCopy(t *table) string {
	var definitions []string
	var constraints strings.Builder
	for _, c := range t.own {
		if c.hidden || c.generated != "" && !g.sent(c) && g.chance(40) {
			continue
		}
		definitions = append(definitions, g.copyColumn(*c))
		if g.chance(80) {
			constraints.WriteString(c.constrain(t))
		}
	}
	if g.chance(25) {
		// Without a key, the worker looks for a row whose local columns are NULL.
		local := g.name("local") + " text"
		if !t.keyless() {
			local += oneOf(g, "", " NOT NULL DEFAULT 'mine'")
		}
		definitions = append(definitions, local)
	}
	if g.chance(50) {
		g.Shuffle(len(definitions), func(i, j int) { definitions[i], definitions[j] = definitions[j], definitions[i] })
	}
	shape := *t
	if g.viaRoot && g.chance(40) {
		shape.partitions = nil
	}
	return shape.create(definitions) + constraints.String()
}

// sent reports whether the publisher sends the generated column c.
func (g *generator) sent(c *column) bool {
	return g.sendsGenerated && strings.HasSuffix(c.generated, "STORED")
}

func (g *generator) copyColumn(c column) string {
	if g.sent(&c) {
		c.generated = ""
	}
	if c.typ.kind == enum && g.chance(30) {
		c.typ = builtinNamed("text")
	}
	if c.typ.name == "text" && g.chance(60) {
		return c.definition() + ` COLLATE "` + g.collation + `"`
	}
	return c.definition()
}
