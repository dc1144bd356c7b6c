package sequences

import "strconv"

// The conditions and steps that several changes share.

func isPlain(s site) bool           { return s.t.plain() }
func isUpdatable(s site) bool       { return !s.t.noIdentity }
func isPartitioned(s site) bool     { return s.t.partitioned() }
func hasSparePartition(s site) bool { return len(s.t.partitions) > 1 }
func isListed(s site) bool          { return s.t.publication != "" && isUpdatable(s) }
func isUnconstrained(s site) bool   { return s.c.constraint == "" && s.c.generated == "" }

// isSent reports whether the subscriber gets the column.
func isSent(s site) bool { return s.published(s.t) && !s.c.hidden }

// Postgres will neither drop nor retype a column that a column list names.
func isDroppable(s site) bool { return !s.t.columnList || s.c.hidden }
func isRetypable(s site) bool { return isDroppable(s) && isUnconstrained(s) }

// launch creates a table of the model, publishes it and fills it.
func (g *generator) launch(t *table) string {
	if g.chance(50) {
		return g.create(t) + g.insert(t) + t.list()
	}
	return g.create(t) + t.list() + g.insert(t)
}

func dropTable(s site) string {
	s.tables = without(s.tables, s.t)
	return s.sql("DROP TABLE {t}")
}

func renameTable(s site, name string) string {
	sql := s.sql("ALTER TABLE {t} RENAME TO", name)
	s.t.name = name
	return sql
}

func moveTable(s site) string {
	to := without(s.schemas, s.t.schema)[0]
	sql := s.sql("ALTER TABLE {t} SET SCHEMA", to.name)
	s.t.schema = to
	return sql
}

func dropColumn(s site) string {
	s.t.own = without(s.t.own, s.c)
	return s.sql("ALTER TABLE {t} DROP {c}")
}

func renameColumn(s site, name string) string {
	sql := s.sql("ALTER TABLE {t} RENAME {c} TO", name)
	s.c.name = name
	return sql
}

func retype(s site, to *dataType, using string) string {
	s.c.typ = to
	clause := to.String()
	if using != "" {
		clause += " USING " + using
	}
	return s.sql("ALTER TABLE {t} ALTER {c} DROP DEFAULT, ALTER {c} TYPE", clause)
}

func dropConstraint(s site) string {
	sql := s.sql("ALTER TABLE {t} DROP CONSTRAINT", s.c.constraint)
	if s.c.bareIndex() {
		sql = s.sql("DROP INDEX", s.t.schema.name+"."+s.c.constraint)
	}
	s.c.constraint, s.c.limit, s.c.distinct, s.c.references = "", 0, false, nil
	return sql
}

func addColumnOfNewType(s site, k kind) string {
	y := s.newType(k)
	return y.create() + s.sql("ALTER TABLE {t} ADD", s.addColumn(s.t, y).definition(), "DEFAULT", y.values()[0])
}

func addLabel(s site) string {
	label := s.label()
	s.y.uncommitted = append(s.y.uncommitted, label)
	if s.chance(30) {
		return s.sql("ALTER TYPE {y} ADD VALUE", literal(label), "BEFORE", literal(s.y.samples[0]))
	}
	return s.sql("ALTER TYPE {y} ADD VALUE", literal(label))
}

func renameLabel(s site, at int, label string) string {
	sql := s.sql("ALTER TYPE {y} RENAME VALUE", literal(s.y.samples[at]), "TO", literal(label))
	s.y.samples[at] = label
	return sql
}

func (t *table) removePartition() partition {
	p := t.partitions[0]
	t.partitions = t.partitions[1:]
	return p
}

// standalone returns a model of t's partition p as a table of its own.
func (t *table) standalone(p partition) *table {
	own := each(t.own, func(c *column) *column {
		clone := *c
		if c.name == "part" {
			clone.typ = &dataType{name: "int", samples: []string{strconv.Itoa(p.value)}}
		}
		return &clone
	})
	return &table{schema: t.schema, name: p.name, own: own, key: t.key, retired: true}
}
