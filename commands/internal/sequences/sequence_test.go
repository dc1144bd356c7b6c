package sequences

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// A sequence is one case, as plain SQL.
type sequence struct {
	setup
	migrations []migration
	// stages[n] is the publisher once n migrations have committed.
	stages []stage
	// hostile names the sequence's hostile change, if it has one.
	hostile string
}

type migration struct {
	sql           string
	noTransaction bool
}

type stage struct {
	// writes exercises every table.
	writes string
	// types creates the types.
	types string
}

// A change is one kind of step in a migration.
type change struct {
	name string
	// weight is how often an ordinary change is drawn. 0 counts as 1.
	weight int
	// since is the first version of Postgres that has it.
	since int
	// on lists where the change might be made, and fits, if set, narrows that down.
	on   func(*generator) []site
	fits func(site) bool
	// make alters the model, and returns the SQL that does the same.
	make func(site) string
}

// A site is a table, a column of a table, a type, or the database as a whole.
type site struct {
	*generator
	t *table
	c *column
	y *dataType
}

func theDatabase(g *generator) []site { return []site{{generator: g}} }

func aTable(g *generator) []site {
	open := where(g.tables, func(t *table) bool { return !t.retired })
	return each(open, func(t *table) site { return site{generator: g, t: t} })
}

func aColumn(g *generator) (sites []site) {
	for _, s := range aTable(g) {
		for _, c := range where(s.t.own, func(c *column) bool { return !c.fixed }) {
			sites = append(sites, site{g, s.t, c, c.typ})
		}
	}
	return sites
}

// aType lists the types of one kind that a published table uses.
func aType(k kind) func(*generator) []site {
	return func(g *generator) []site {
		found := where(g.types, func(y *dataType) bool { return y.kind == k && g.used(y) })
		return each(found, func(y *dataType) site { return site{generator: g, y: y} })
	}
}

// sql joins words into a statement. {t}, {c} and {y} stand for the site's table,
// column and type, as they are named at the time of the call.
func (s site) sql(words ...string) string {
	sql := strings.Join(words, " ") + ";\n"
	if s.t != nil {
		sql = strings.ReplaceAll(sql, "{t}", s.t.String())
	}
	if s.c != nil {
		sql = strings.ReplaceAll(sql, "{c}", s.c.name)
	}
	if s.y != nil {
		sql = strings.ReplaceAll(sql, "{y}", s.y.String())
	}
	return sql
}

// try makes c somewhere, and returns "" if it fits nowhere.
func (g *generator) try(c change) string {
	sites := where(c.on(g), func(s site) bool { return c.fits == nil || c.fits(s) })
	if len(sites) == 0 || g.version < c.since {
		return ""
	}
	return "-- " + c.name + "\n" + c.make(pick(g, sites))
}

func (g *generator) ordinaryChange() string {
	var lots []change
	for _, c := range ordinary {
		lots = append(lots, slices.Repeat([]change{c}, max(c.weight, 1))...)
	}
	for {
		if sql := g.try(pick(g, lots)); sql != "" {
			return sql
		}
	}
}

// One seed in hostileEvery has a hostile change, and those seeds take the kinds in turn.
const hostileEvery = 3

// generate returns the same sequence for the same seed and platform.
func generate(seed uint64, p platform) sequence {
	random := rand.New(rand.NewPCG(seed, 0))
	var wanted *change
	if seed%hostileEvery == 0 {
		kinds := where(hostile, func(c change) bool { return c.since <= p.version })
		wanted = &kinds[seed/hostileEvery%uint64(len(kinds))]
	}
	for {
		if s, ok := (&generator{Rand: random, platform: p}).sequence(wanted); ok {
			return s
		}
	}
}

// sequence fails if the schema that it happens to draw has no place for wanted.
func (g *generator) sequence(wanted *change) (s sequence, ok bool) {
	s.setup = g.setup()
	s.stages = []stage{g.stage()}
	count, extra := oneOf(g, 1, 1, 1, 1, 2, 2, 3), 3
	if wanted != nil && g.chance(60) {
		// Another change often has the table copied again, which hides a fault.
		count, extra = 1, 0
	}
	hostileAt := g.IntN(count)
	for i := range count {
		var m migration
		for range g.IntN(extra + 1) {
			m.sql += g.ordinaryChange()
		}
		if wanted != nil && i == hostileAt {
			sql := g.try(*wanted)
			if sql == "" {
				return s, false
			}
			m.sql, s.hostile = m.sql+sql, wanted.name
		} else {
			// Never the hostile change: what commits by itself cannot be refused.
			m.sql, m.noTransaction = m.sql+g.ordinaryChange(), g.chance(5)
		}
		if g.chance(25) {
			m.sql += g.write(pick(g, g.tables))
		}
		for _, y := range g.types {
			y.samples, y.uncommitted = append(y.samples, y.uncommitted...), nil
		}
		s.migrations, s.stages = append(s.migrations, m), append(s.stages, g.stage())
	}
	return s, true
}

func (g *generator) stage() stage {
	return stage{writes: script(g.tables, g.exercise), types: script(g.types, (*dataType).create)}
}

// file returns m as goose reads it.
func (m migration) file() string {
	if m.noTransaction {
		return "-- +goose NO TRANSACTION\n-- +goose Up\n" + m.sql
	}
	return "-- +goose Up\n" + m.sql
}

func (s sequence) String() string {
	text := fmt.Sprintf("=== publisher (superuser: %t)\n%s%s=== subscriber (binary: %t; %s)\n%s=== first rows\n%s",
		s.superuser, s.publisher, s.publications, s.binary, strings.Join(s.settings, "; "), s.subscriber, s.rows)
	for i, m := range s.migrations {
		text += fmt.Sprintf("=== migration %d\n%s", i+1, m.file())
	}
	return text
}
