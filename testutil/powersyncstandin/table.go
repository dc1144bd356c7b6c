package powersyncstandin

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
)

// A pattern is a table in the sync rules. Either part may end in %, for any ending.
type pattern struct{ schema, table string }

func (p pattern) matches(r relation) bool {
	match := func(pattern, name string) bool {
		prefix, wild := strings.CutSuffix(pattern, "%")
		return name == pattern || wild && strings.HasPrefix(name, prefix)
	}
	return match(p.schema, r.Schema) && match(p.table, r.Name)
}

// A relation is all that PowerSync knows a table by. Its other columns are no part of that.
type relation struct {
	OID          uint32
	Schema, Name string
	Key          []string
	KeyTypes     []uint32
}

// A source is an ordinary table of the database. PowerSync reads no partitioned table.
type source struct {
	relation
	Published bool
}

func (s *StandIn) sources(ctx context.Context) ([]source, error) {
	rows, _ := s.pool.Query(ctx, `
		SELECT c.oid, nspname::text, relname::text, key.names, key.types,
		       (nspname, relname) IN (SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = 'powersync')
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
		    SELECT array_agg(attname::text ORDER BY attnum), array_agg(atttypid::bigint ORDER BY attnum) FROM pg_attribute
		    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (relreplident = 'f' OR EXISTS (
		        SELECT FROM pg_index WHERE indrelid = c.oid AND attnum = ANY (indkey)
		           AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident)))) key (names, types)
		WHERE relkind = 'r' AND nspname !~ '^(pg_|information_schema$)'`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[source])
}

// A row has no entry for a column that it was never sent.
type row map[string]*string

type table struct {
	relation
	// rows are kept by their replica identity. It is nil if the rules do not use the table.
	rows map[string]row
}

func (s *stream) table(oid uint32) *table {
	return s.tables[slices.IndexFunc(s.tables, func(t *table) bool { return t.OID == oid })]
}

// resolve takes note of a table. One that is new in its OID, its name or its replica
// identity is copied afresh, in place of any that had that OID or that name.
func (s *stream) resolve(ctx context.Context, seen relation) error {
	if slices.ContainsFunc(s.tables, func(t *table) bool { return reflect.DeepEqual(t.relation, seen) }) {
		return nil
	}
	fresh := &table{relation: seen}
	if slices.ContainsFunc(s.rules, func(p pattern) bool { return p.matches(seen) }) {
		if err := s.snapshot(ctx, fresh); err != nil {
			return err
		}
	}
	s.tables = append(slices.DeleteFunc(s.tables, func(t *table) bool {
		return t.OID == seen.OID || t.Schema == seen.Schema && t.Name == seen.Name
	}), fresh)
	return nil
}

// snapshot reads the table by its name. Unlike the stream, that includes its generated
// columns, the rows of tables that inherit from it, and rows that a row filter leaves out.
func (s *stream) snapshot(ctx context.Context, t *table) error {
	rows, err := selectAll(ctx, s.pool, pgx.Identifier{t.Schema, t.Name}.Sanitize())
	if err != nil {
		return err
	}
	t.rows = map[string]row{}
	for _, r := range rows {
		t.rows[t.identity(r)] = r
	}
	return s.awaitConsistency(ctx)
}

func (t *table) identity(r row) string {
	var key []*string
	for _, column := range t.Key {
		key = append(key, r[column])
	}
	text, _ := json.Marshal(key)
	return string(text)
}

// write applies one change. An update replaces the row, but for the large values that it left out.
func (t *table) write(described *pglogrepl.RelationMessage, before, after *pglogrepl.TupleData) {
	if t.rows == nil {
		return
	}
	decode := func(tuple *pglogrepl.TupleData, stored row) row {
		r := row{}
		for i, field := range tuple.Columns {
			switch name := described.Columns[i].Name; field.DataType {
			case pglogrepl.TupleDataTypeText:
				r[name] = new(string(field.Data))
			case pglogrepl.TupleDataTypeToast:
				r[name] = stored[name]
			}
		}
		return r
	}
	if before == nil {
		before = after
	}
	old := t.identity(decode(before, nil))
	stored := t.rows[old]
	delete(t.rows, old)
	if after != nil {
		r := decode(after, stored)
		t.rows[t.identity(r)] = r
	}
}
