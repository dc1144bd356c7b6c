package sequences

import "slices"

// hostile changes leave a copy wrong in a way that is easy to miss, or right for
// now and broken by the next write. shapedrop may carry them, refuse them or leave
// them unconfirmed. Neighbours differ in theme, since a short run reaches only the
// first few.
var hostile = interleave(hostileTypes, hostileConstraints, hostileIdentities, hostileTables, hostilePublications)

func interleave(lists ...[]change) (all []change) {
	for i := range len(slices.Concat(lists...)) {
		for _, list := range lists {
			if i < len(list) {
				all = append(all, list[i])
			}
		}
	}
	return all
}

var hostileTypes = []change{
	{name: "add a label to a nested enum", on: aType(enum), fits: func(s site) bool { return s.nested(s.y) }, make: addLabel},
	{name: "timestamp to timestamptz without a rewrite", on: aColumn,
		fits: func(s site) bool { return isRetypable(s) && isSent(s) && s.y.name == "timestamp" },
		make: func(s site) string { return retype(s, builtinNamed("timestamptz"), "") }},
	{name: "rename a label of a nested enum", on: aType(enum), fits: func(s site) bool { return s.nested(s.y) },
		make: func(s site) string { return renameLabel(s, 0, s.label()) }},
	{name: "swap two labels", on: aType(enum), make: func(s site) string {
		first, second := s.y.samples[0], s.y.samples[1]
		return renameLabel(s, 0, "spare") + renameLabel(s, 1, first) + renameLabel(s, 0, second)
	}},
	{name: "add a field", on: aType(composite), make: addField},
	{name: "drop a field", on: aType(composite), make: dropField},
	{name: "replace a field", on: aType(composite), make: func(s site) string { return dropField(s) + addField(s) }},
	{name: "add a column that overrides its domain's default", on: aTable, make: func(s site) string {
		y := pick(s.generator, where(s.types, hasDefault))
		return s.sql("ALTER TABLE {t} ADD", s.addColumn(s.t, y).definition(), "DEFAULT NULL")
	}, fits: func(s site) bool { return !s.t.keyless() && slices.ContainsFunc(s.types, hasDefault) }},
	{name: "add a column of a new domain, composite or range", on: aTable, fits: func(s site) bool { return !s.t.keyless() },
		make: func(s site) string { return addColumnOfNewType(s, oneOf(s.generator, domain, composite, enumRange)) }},
	{name: "rename a type, and add a label", on: aType(enum), make: func(s site) string {
		name := s.name("enum")
		sql := s.sql("ALTER TYPE {y} RENAME TO", name)
		s.y.name = name
		return sql + addLabel(s)
	}},
	{name: "replace an enum with another of the same name", on: aColumn,
		fits: func(s site) bool { return isRetypable(s) && isSent(s) && s.y.kind == enum },
		make: func(s site) string {
			y := s.newType(enum)
			y.samples = append(y.samples[:1], s.y.samples...)
			sql := s.sql("ALTER TYPE {y} RENAME TO", y.name)
			s.y.name, y.name = y.name, s.y.name
			return sql + y.create() + retype(s, y, "{c}::text::"+y.name)
		}},
}

func hasDefault(y *dataType) bool { return y.hasDefault }

func addField(s site) string {
	field := &column{name: s.name("f"), typ: pick(s.generator, where(builtins, (*dataType).hasEquality))}
	s.y.fields = append(s.y.fields, field)
	return s.sql("ALTER TYPE {y} ADD ATTRIBUTE", field.definition())
}

func dropField(s site) string {
	field := pick(s.generator, s.y.fields)
	s.y.fields = without(s.y.fields, field)
	return s.sql("ALTER TYPE {y} DROP ATTRIBUTE", field.name)
}

var hostileConstraints = []change{
	{name: "widen a CHECK", on: aColumn, fits: hasCheck, make: func(s site) string {
		s.c.limit++
		return s.sql("ALTER TABLE {t} DROP CONSTRAINT", s.c.constraint) + s.c.constrain(s.t)
	}},
	{name: "drop a unique constraint or index", on: aColumn, fits: isUnique, make: dropConstraint},
	{name: "widen a domain's CHECK", on: aType(domain), fits: func(s site) bool { return s.y.limit > 0 }, make: func(s site) string {
		s.y.limit++
		return s.sql("ALTER DOMAIN {y} DROP CONSTRAINT allowed") +
			s.sql("ALTER DOMAIN {y} ADD CONSTRAINT allowed", check("VALUE", s.y.base, s.y.limit), "NOT VALID")
	}},
	{name: "drop a CHECK", on: aColumn, fits: hasCheck, make: dropConstraint},
	{name: "add a column to a unique index", on: aColumn, fits: isUnique, make: func(s site) string {
		name := s.c.constraint
		return dropConstraint(s) + s.sql("CREATE UNIQUE INDEX", name, "ON {t} ({c}, id)")
	}},
	{name: "drop a CHECK and write what it forbade", on: aColumn, fits: hasCheck,
		make: func(s site) string { return dropConstraint(s) + s.insert(s.t) }},
	{name: "make a generated column an ordinary one", on: aColumn,
		fits: func(s site) bool { return isSent(s) && s.t.plain() && s.c.generated == "(id * 2) STORED" },
		make: func(s site) string {
			s.c.generated = ""
			return s.sql("ALTER TABLE {t} ALTER {c} DROP EXPRESSION")
		}},
	{name: "change a generated column's expression", since: 17, on: aColumn,
		fits: func(s site) bool { return isSent(s) && s.t.plain() && s.c.generated == "(id * 2) STORED" },
		make: func(s site) string { return s.sql("ALTER TABLE {t} ALTER {c} SET EXPRESSION AS (id * 3)") }},
}

func hasCheck(s site) bool { return isSent(s) && s.c.limit > 0 }
func isUnique(s site) bool { return isSent(s) && s.c.distinct }

var hostileIdentities = []change{
	{name: "add a column without equality to a keyless table", on: aTable, fits: func(s site) bool { return s.t.keyless() },
		make: func(s site) string {
			y := builtinNamed(oneOf(s.generator, "json", "point"))
			y = oneOf(s.generator, y, &dataType{kind: array, base: y})
			return s.sql("ALTER TABLE {t} ADD", s.addColumn(s.t, y).definition(), "DEFAULT", y.values()[0])
		}},
	{name: "create a table with a deferrable key", on: theDatabase, make: func(s site) string {
		t := s.bareTable()
		s.addColumn(t, builtinNamed("text"))
		t.deferrable, t.full, t.retired = true, s.chance(70), true
		t.noIdentity = !t.full
		return s.launch(t)
	}},
	{name: "add a partition without its root's identity", on: aTable,
		fits: func(s site) bool { return s.t.partitioned() && s.t.full && s.viaRoot },
		make: func(s site) string { return s.t.createPartition(s.addPartition(s.t)) }},
	{name: "drop the identity index and create it again", on: aTable, fits: func(s site) bool { return s.t.index != "" },
		make: func(s site) string {
			s.t.noIdentity, s.t.retired = true, true
			return s.sql("DROP INDEX", s.t.schema.name+"."+s.t.index) + s.sql("CREATE UNIQUE INDEX", s.t.index, "ON {t} (id)")
		}},
	{name: "trade the primary key for a FULL identity", on: aTable, fits: func(s site) bool { return hasPlainKey(s) && s.t.mayBeFull() },
		make: func(s site) string {
			s.t.key, s.t.full = nil, true
			return s.sql("ALTER TABLE {t} DROP CONSTRAINT", s.t.keyName+", REPLICA IDENTITY FULL")
		}},
	{name: "lose the replica identity", on: aTable, fits: func(s site) bool { return hasPlainKey(s) && !s.t.full },
		make: func(s site) string {
			s.t.noIdentity, s.t.retired = true, true
			return s.sql("ALTER TABLE {t}", oneOf(s.generator, "REPLICA IDENTITY NOTHING", "DROP CONSTRAINT "+s.t.keyName))
		}},
	{name: "make the primary key deferrable", on: aTable, fits: func(s site) bool { return hasPlainKey(s) && s.t.mayBeFull() },
		make: func(s site) string {
			s.t.deferrable, s.t.full, s.t.retired = true, true, true
			return s.sql("ALTER TABLE {t} DROP CONSTRAINT", s.t.keyName+", ADD", s.t.primaryKey()+", REPLICA IDENTITY FULL")
		}},
	{name: "add a field without equality under a keyless table", on: aType(composite),
		fits: func(s site) bool {
			return slices.ContainsFunc(s.tables, func(t *table) bool { return t.keyless() && t.uses(s.y) })
		},
		make: func(s site) string {
			field := &column{name: s.name("f"), typ: builtinNamed("json")}
			s.y.fields = append(s.y.fields, field)
			return s.sql("ALTER TYPE {y} ADD ATTRIBUTE", field.definition())
		}},
	{name: "rewrite the key's values", on: aTable,
		fits: func(s site) bool { return hasPlainKey(s) && s.t.filter == "" && s.t.mayBeFull() },
		make: func(s site) string { return s.sql("ALTER TABLE {t} ALTER id TYPE bigint USING id + 1000") }},
}

func hasPlainKey(s site) bool { return s.t.plain() && len(s.t.key) > 0 && s.published(s.t) }

var hostileTables = []change{
	{name: "create an inheriting child", on: aTable, fits: func(s site) bool { return s.mayInherit(s.t) },
		make: func(s site) string { return s.launch(s.newChild(s.t)) }},
	{name: "create a table under row-level security", on: theDatabase, make: func(s site) string {
		s.t = s.newTable()
		return s.launch(s.t) + s.sql("ALTER TABLE {t} ENABLE ROW LEVEL SECURITY") + s.sql("CREATE POLICY few ON {t} USING (id % 2 = 0)")
	}},
	{name: "create a table that the subscription may not read", on: theDatabase, make: func(s site) string {
		s.t = s.newTable()
		return s.launch(s.t) + s.sql("REVOKE ALL ON {t} FROM reader")
	}},
	{name: "truncate one partition", on: aTable, fits: isPartitioned,
		make: func(s site) string { return s.sql("TRUNCATE", s.t.nameOf(s.t.partitions[0])) }},
	{name: "detach a partition and publish it", on: aTable, fits: hasSparePartition, make: func(s site) string {
		loose := s.t.standalone(s.t.removePartition())
		loose.publication, s.tables = s.t.publication, append(s.tables, loose)
		return s.sql("ALTER TABLE {t} DETACH PARTITION", loose.String()) + loose.list()
	}},
	{name: "swap the names of two columns", on: aColumn, fits: func(s site) bool { return isSent(s) && len(siblings(s)) > 0 },
		make: func(s site) string {
			other := s
			other.c = pick(s.generator, siblings(s))
			first, second := s.c.name, other.c.name
			return renameColumn(s, "spare") + renameColumn(other, first) + renameColumn(s, second)
		}},
	{name: "replace a table with a changed copy", on: aTable, fits: func(s site) bool { return hasPlainKey(s) && !s.t.hasGenerated() },
		make: func(s site) string {
			spare := s.t.schema.name + ".spare"
			s.t.retired = true
			return s.sql("CREATE TABLE", spare, "(LIKE {t} INCLUDING ALL)") + s.sql("INSERT INTO", spare, "SELECT * FROM {t} WHERE id % 2 = 0") +
				s.sql("DROP TABLE {t}") + s.sql("ALTER TABLE", spare, "RENAME TO", s.t.name) + s.t.list()
		}},
	{name: "write to a table while it is unlogged", on: aTable,
		fits: func(s site) bool { return s.t.plain() && s.published(s.t) && s.t.publication == "" },
		make: func(s site) string {
			return s.sql("ALTER TABLE {t} SET UNLOGGED") + s.write(s.t) + s.sql("ALTER TABLE {t} SET LOGGED")
		}},
	{name: "create a table in a schema that the subscription may not use", on: theDatabase, make: func(s site) string {
		t := s.bareTable()
		t.schema, t.publication, t.retired = &schema{name: "closed"}, mainPublication, true
		return s.sql("CREATE SCHEMA closed") + s.sql("REVOKE ALL ON SCHEMA closed FROM reader") + s.launch(t)
	}},
	{name: "put a table under row-level security and rewrite it", on: aColumn, fits: func(s site) bool { return isSent(s) && isRetypable(s) },
		make: func(s site) string {
			return s.sql("ALTER TABLE {t} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY") +
				s.sql("CREATE POLICY owner ON {t} TO CURRENT_USER USING (true)") + retype(s, builtinNamed("text"), "id::text")
		}},
}

func siblings(s site) []*column {
	return where(s.t.own, func(c *column) bool { return c != s.c && !c.fixed })
}

var hostilePublications = []change{
	{name: "lift a row filter with a second publication", since: 15, on: aTable,
		fits: func(s site) bool { return s.t.filter != "" && !s.t.columnList && s.t.publication == mainPublication },
		make: func(s site) string {
			s.t.retired = true
			return s.sql("ALTER PUBLICATION", secondPublication, "ADD TABLE {t}"+oneOf(s.generator, "", " WHERE (id % 2 = 0)"))
		}},
	{name: "drop a publication and create it again around a write", on: aTable, fits: isListed, make: func(s site) string {
		name := s.t.publication
		return s.sql("DROP PUBLICATION", name) + s.insert(s.t) + "CREATE PUBLICATION " + name + " WITH " + s.publicationOptions() +
			script(where(s.tables, func(t *table) bool { return t.publication == name }), (*table).list)
	}},
	{name: "publish a whole schema", since: 15, on: aTable,
		fits: func(s site) bool {
			return s.superuser && s.t.schema == s.schemas[1] && (s.t.filter != "" || !s.published(s.t)) &&
				!slices.ContainsFunc(s.tables, func(t *table) bool { return t.columnList })
		},
		make: func(s site) string {
			s.t.schema.routed = true
			return s.sql("ALTER PUBLICATION", widePublication, "ADD TABLES IN SCHEMA", s.t.schema.name)
		}},
	{name: "write to a table while it is out of its publication", on: aTable, fits: isListed,
		make: func(s site) string { return s.t.unlist() + s.write(s.t) + s.t.list() }},
	{name: "move a table into or out of a published schema", since: 15, on: aTable,
		fits: func(s site) bool { return s.t.plain() && s.schemas[1].routed && !s.t.columnList }, make: moveTable},
	{name: "take a column out of a column list", since: 15, on: aColumn, fits: func(s site) bool { return s.t.columnList && !s.c.hidden },
		make: func(s site) string {
			s.c.hidden, s.c.fixed = true, true
			return s.t.unlist() + s.t.list()
		}},
	{name: "publish a table with two different column lists", since: 15, on: aTable,
		fits: func(s site) bool {
			return s.t.publication == mainPublication && slices.ContainsFunc(s.t.own, func(c *column) bool { return c.hidden })
		},
		make: func(s site) string {
			s.t.retired = true
			return s.sql("ALTER PUBLICATION", secondPublication, "ADD TABLE {t}")
		}},
	{name: "stop publishing a table", on: aTable, fits: func(s site) bool { return isListed(s) && s.t.plain() }, make: func(s site) string {
		sql := s.t.unlist()
		s.t.publication, s.t.retired = "", true
		return sql
	}},
	{name: "switch publish_via_partition_root", on: aTable,
		fits: func(s site) bool {
			return s.t.partitioned() && s.t.publication == mainPublication &&
				!slices.ContainsFunc(s.tables, func(t *table) bool { return t.filter != "" || t.schema.routed })
		},
		make: func(s site) string {
			s.viaRoot = !s.viaRoot
			return "ALTER PUBLICATION " + mainPublication + " SET " + s.publicationOptions()
		}},
	{name: "drop or rename a publication that the subscription reads", on: theDatabase, make: func(s site) string {
		return s.sql(oneOf(s.generator, "DROP PUBLICATION "+secondPublication, "ALTER PUBLICATION "+secondPublication+" RENAME TO other"))
	}, fits: func(s site) bool {
		return !slices.ContainsFunc(s.tables, func(t *table) bool { return t.publication != mainPublication })
	}},
}
