package sequences

import (
	"fmt"
)

// ordinary changes are what most migrations hold, and what a repair should carry.
var ordinary = []change{
	{name: "write rows", weight: 8, on: aTable, make: func(s site) string { return s.write(s.t) }},
	{name: "truncate", on: aTable, fits: isPlain, make: func(s site) string { return s.sql("TRUNCATE {t}") + s.insert(s.t) }},

	{name: "add a column", weight: 4, on: aTable, make: func(s site) string {
		return s.sql("ALTER TABLE {t} ADD", s.addColumn(s.t, s.typeFor(s.t)).definition())
	}},
	{name: "add a column with a default", weight: 4, on: aTable, make: func(s site) string {
		c := s.addColumn(s.t, s.typeFor(s.t))
		c.notNull = s.chance(50)
		return s.sql("ALTER TABLE {t} ADD", c.definition(), "DEFAULT", pick(s.generator, c.typ.values()))
	}},
	{name: "add a column with a computed default", weight: 2, on: aTable, make: func(s site) string {
		d := oneOf(s.generator, [2]string{"float8", "random()"}, [2]string{"timestamptz", "now()"},
			[2]string{"uuid", "gen_random_uuid()"}, [2]string{"text", "current_setting('timezone')"})
		return s.sql("ALTER TABLE {t} ADD", s.addColumn(s.t, builtinNamed(d[0])).definition(), "DEFAULT", d[1])
	}},
	{name: "add a column and fill it", weight: 2, on: aTable, fits: isUpdatable, make: func(s site) string {
		s.c = s.addColumn(s.t, s.typeFor(s.t))
		return s.sql("ALTER TABLE {t} ADD", s.c.definition()) + s.sql("UPDATE {t} SET {c} =", pick(s.generator, s.c.typ.values()))
	}},
	{name: "add a generated column", on: aTable, fits: func(s site) bool { return s.t.plain() && !s.t.full }, make: func(s site) string {
		return s.sql("ALTER TABLE {t} ADD", s.addGenerated(s.t).definition())
	}},
	{name: "drop a column", weight: 4, on: aColumn, fits: isDroppable, make: dropColumn},
	{name: "drop a column and use its name again", on: aColumn, fits: isDroppable, make: func(s site) string {
		sql := dropColumn(s)
		c := s.addColumn(s.t, s.typeFor(s.t))
		c.name = s.c.name
		return sql + s.sql("ALTER TABLE {t} ADD", c.definition())
	}},
	{name: "rename a column", weight: 4, on: aColumn, make: func(s site) string { return renameColumn(s, s.identifier("c")) }},
	{name: "widen or convert a column", weight: 5, on: aColumn,
		fits: func(s site) bool { return isRetypable(s) && len(conversionsFrom(s)) > 0 },
		make: func(s site) string {
			c := pick(s.generator, conversionsFrom(s))
			return retype(s, builtinNamed(c.to), c.using)
		}},
	{name: "turn a column into text", on: aColumn, fits: isRetypable, make: func(s site) string {
		return retype(s, builtinNamed("text"), "{c}::text")
	}},
	{name: "give a column another type and new values", weight: 2, on: aColumn, fits: isRetypable, make: func(s site) string {
		y := s.typeFor(s.t)
		return retype(s, y, fmt.Sprintf("CASE id %% 2 WHEN 0 THEN %s ELSE %s END", y.values()[0], y.values()[1]))
	}},
	{name: "set NOT NULL", weight: 2, on: aColumn,
		fits: func(s site) bool { return isUnconstrained(s) && isUpdatable(s) && !s.c.notNull },
		make: func(s site) string {
			s.c.notNull = true
			return s.sql("UPDATE {t} SET {c} =", s.y.values()[0], "WHERE {c} IS NULL") + s.sql("ALTER TABLE {t} ALTER {c} SET NOT NULL")
		}},
	{name: "drop NOT NULL", weight: 2, on: aColumn, fits: func(s site) bool { return s.c.notNull }, make: func(s site) string {
		s.c.notNull = false
		return s.sql("ALTER TABLE {t} ALTER {c} DROP NOT NULL")
	}},
	{name: "set a default", on: aColumn, fits: isUnconstrained, make: func(s site) string {
		return s.sql("ALTER TABLE {t} ALTER {c} SET DEFAULT", s.y.values()[0])
	}},
	{name: "add a CHECK", on: aTable, make: func(s site) string { return s.sql("ALTER TABLE {t} ADD CHECK (id > 0)") }},
	{name: "add an index", on: aTable, make: func(s site) string { return s.sql("CREATE INDEX ON {t} (id)") }},
	{name: "drop a foreign key", weight: 2, on: aColumn, fits: func(s site) bool { return s.c.references != nil }, make: dropConstraint},

	{name: "create a table", weight: 4, on: theDatabase, make: func(s site) string { return s.launch(s.newTable()) }},
	{name: "drop a table", weight: 2, on: aTable,
		fits: func(s site) bool { return len(s.tables) > 1 && !s.t.hasChild && !s.t.referenced }, make: dropTable},
	{name: "drop a table and create it again", on: aTable, fits: isPlain, make: func(s site) string {
		sql := dropTable(s)
		t := s.newTable()
		if t.schema == s.t.schema {
			t.name = s.t.name
		}
		return sql + s.launch(t)
	}},
	{name: "rename a table", weight: 3, on: aTable, make: func(s site) string { return renameTable(s, s.identifier("t")) }},
	{name: "move a table to another schema", on: aTable,
		fits: func(s site) bool { return s.t.plain() && !s.schemas[1].routed },
		make: moveTable},
	{name: "rename a schema", on: theDatabase, make: func(s site) string {
		old := s.schemas[1].name
		s.schemas[1].name = s.identifier("s")
		return s.sql("ALTER SCHEMA", old, "RENAME TO", s.schemas[1].name)
	}},
	{name: "rewrite a table as it is", on: aTable, fits: func(s site) bool { return s.t.plain() && len(s.t.key) > 0 },
		make: func(s site) string { return s.sql("CLUSTER {t} USING", s.t.keyName) }},
	{name: "widen the key's type", on: aTable,
		fits: func(s site) bool { return s.t.plain() && s.t.filter == "" && s.t.mayBeFull() },
		make: func(s site) string { return s.sql("ALTER TABLE {t} ALTER id TYPE bigint") }},
	{name: "set the replica identity to FULL", on: aTable,
		fits: func(s site) bool { return s.t.plain() && s.t.mayBeFull() && len(s.t.key) > 0 && !s.t.full },
		make: func(s site) string {
			s.t.full = true
			return s.sql("ALTER TABLE {t} REPLICA IDENTITY FULL")
		}},
	{name: "promote the identity index to a primary key", on: aTable, fits: func(s site) bool { return s.t.index != "" },
		make: func(s site) string {
			s.t.key, s.t.keyName, s.t.index = s.t.own[:1], s.name("key"), ""
			return s.sql("ALTER TABLE {t} ADD", s.t.primaryKey()+", REPLICA IDENTITY DEFAULT")
		}},

	{name: "add a partition", weight: 3, on: aTable, fits: isPartitioned, make: func(s site) string {
		p := s.addPartition(s.t)
		return s.t.createPartition(p) + s.t.identify(s.t.nameOf(p))
	}},
	{name: "attach a partition with rows", weight: 2, on: aTable, fits: isPartitioned, make: func(s site) string {
		p := s.addPartition(s.t)
		loose := s.t.standalone(p)
		return s.sql("CREATE TABLE", loose.String(), "(LIKE {t} INCLUDING ALL)") + s.t.identify(loose.String()) + s.insert(loose) +
			s.sql("ALTER TABLE {t} ATTACH PARTITION", loose.String(), fmt.Sprintf("FOR VALUES IN (%d)", p.value))
	}},
	{name: "drop a partition", weight: 2, on: aTable, fits: hasSparePartition, make: func(s site) string {
		return s.sql("DROP TABLE", s.t.nameOf(s.t.removePartition()))
	}},

	{name: "add a label", weight: 3, on: aType(enum), fits: func(s site) bool { return !s.nested(s.y) }, make: addLabel},
	{name: "rename a label", weight: 2, on: aType(enum), fits: func(s site) bool { return !s.nested(s.y) },
		make: func(s site) string { return renameLabel(s, 0, s.label()) }},
	{name: "add a column of a new enum", weight: 2, on: aTable, make: func(s site) string { return addColumnOfNewType(s, enum) }},

	{name: "publish a table", weight: 4, on: aTable, fits: func(s site) bool { return !s.published(s.t) }, make: func(s site) string {
		s.t.publication = oneOf(s.generator, mainPublication, secondPublication)
		return s.t.list()
	}},
	{name: "change a row filter", weight: 2, on: aTable, fits: func(s site) bool { return s.mayNarrow(s.t) }, make: func(s site) string {
		s.t.filter = oneOf(s.generator, "", s.newFilter(), s.newFilter())
		return s.t.unlist() + s.t.list()
	}},
	{name: "add a column to a column list", weight: 3, on: aColumn,
		fits: func(s site) bool { return s.c.hidden && s.c.generated == "" },
		make: func(s site) string {
			s.c.hidden = false
			return s.t.unlist() + s.t.list()
		}},
}

type conversion struct{ from, to, using string }

var conversions = []conversion{
	{"int", "bigint", ""},
	{"int", "int", "{c} / 2"},
	{"int", "numeric", "{c} / 100.0"},
	{"bigint", "numeric", ""},
	{"text", "text", "upper({c})"},
	{"text", "varchar(40)", "left({c}, 40)"},
	{"varchar(8)", "varchar(40)", ""},
	{"varchar(40)", "text", ""},
	{"char(4)", "text", ""},
	{"boolean", "int", "{c}::int"},
	{"numeric(9,2)", "numeric(14,4)", ""},
	{"numeric(14,4)", "numeric", ""},
	{"numeric", "float8", ""},
	{"real", "float8", ""},
	{"date", "timestamptz", ""},
	{"time", "interval", ""},
	{"timetz", "time", ""},
	{"timestamp", "timestamptz", "{c} AT TIME ZONE 'Asia/Tokyo'"},
	{"timestamptz", "timestamptz(0)", ""},
	{"timestamptz", "date", ""},
	{"timestamptz(0)", "timestamptz", ""},
	{"interval", "interval", "justify_hours({c})"},
	{"bytea", "text", "encode({c}, 'hex')"},
	{"uuid", "text", ""},
	{"json", "jsonb", ""},
}

func conversionsFrom(s site) []conversion {
	return where(conversions, func(c conversion) bool { return c.from == s.y.name })
}
