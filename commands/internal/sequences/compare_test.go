package sequences

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/testutil"
)

// sameText makes both servers print a value alike.
const sameText = `SET timezone = 'UTC'; SET datestyle = 'ISO, MDY'; SET intervalstyle = postgres;
	SET extra_float_digits = 3; SET bytea_output = hex`

// publishedQuery asks Postgres what it sends: each table, with its columns and
// the condition that its rows meet. A row is sent if any publication lets it
// through. Postgres 14's view has no attnames or rowfilter, hence the JSON, and
// before 18 attnames includes generated columns although they are never sent.
const publishedQuery = `
	WITH routes AS MATERIALIZED (
		SELECT format('%I.%I', schemaname, tablename) AS name, nullif(to_jsonb(p) -> 'attnames', 'null') AS columns,
		       coalesce(to_jsonb(p) ->> 'rowfilter', 'true') AS filter
		FROM pg_publication_tables p WHERE pubname = ANY (string_to_array($1, ',')) AND schemaname !~ '^shapedrop'
	)
	SELECT name, string_agg(DISTINCT quote_ident(attname), ','), string_agg(DISTINCT filter, ' OR ')
	FROM routes JOIN pg_attribute ON attrelid = name::regclass AND attnum > 0 AND NOT attisdropped
	WHERE coalesce(columns ? attname, true) AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000)
	GROUP BY name ORDER BY name`

// relationsQuery lists the tables, each with its kind, the partitioned tables
// above it, and its columns that are not generated.
const relationsQuery = `
	SELECT format('%I.%I', nspname, relname), relkind,
	       (SELECT string_agg((pg_identify_object('pg_class'::regclass, relid, 0)).identity, ',') FROM pg_partition_ancestors(c.oid)),
	       (SELECT string_agg(quote_ident(attname), ',') FROM pg_attribute
	        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '')
	FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
	WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND nspname !~ '^(shapedrop|pg_temp)'`

type relation struct {
	partitioned bool
	ancestors   []string
	columns     []string
}

func relations(db *testutil.DB) map[string]relation {
	found := map[string]relation{}
	for _, row := range db.Rows(relationsQuery) {
		f := strings.Split(row, "|")
		found[f[0]] = relation{f[1] == "p", strings.Split(f[2], ","), strings.Split(f[3], ",")}
	}
	return found
}

// compare returns the first way in which the subscriber is not a copy of what is
// published. It needs a subscriber that has caught up, and no writer.
func (p *pair) compare() error {
	sources, copies := relations(p.source), relations(p.copy)
	published := map[string]bool{}
	for _, row := range p.source.Rows(publishedQuery, strings.Join(subscribed, ",")) {
		f := strings.Split(row, "|")
		name, columns, filter := f[0], strings.Split(f[1], ","), f[2]
		published[name] = true
		held, ok := copies[name]
		if !ok {
			return fmt.Errorf("the subscriber lacks a table: %s", name)
		}
		for _, c := range held.columns {
			if !slices.Contains(sources[name].columns, c) && !slices.Contains(columns, c) && !strings.HasPrefix(c, "local") {
				return fmt.Errorf("the subscriber keeps a column that is gone: %s of %s", c, name)
			}
		}
		want, err := p.rows(p.source, name, columns, filter)
		if err != nil {
			p.t.Fatal(err)
		}
		got, err := p.rows(p.copy, name, columns, "true")
		if err != nil {
			return fmt.Errorf("the subscriber lacks a column: %s: %w", name, err)
		}
		if !slices.Equal(want, got) {
			return fmt.Errorf("the rows differ: %s (%s)\nonly on the publisher: %s\nonly on the subscriber: %s",
				name, f[1], surplus(want, got), surplus(got, want))
		}
	}
	for name, held := range copies {
		fed := published[name] || slices.ContainsFunc(held.ancestors, func(a string) bool { return published[a] })
		if !fed && !held.partitioned && p.copy.Value("SELECT count(*) FROM ONLY "+name) != "0" {
			return fmt.Errorf("the subscriber keeps rows of a table that is not published: %s", name)
		}
	}
	return nil
}

// rows returns a table's rows as text, sorted. As for any reader, they include those of
// its partitions and inheriting children.
func (p *pair) rows(db *testutil.DB, table string, columns []string, filter string) ([]string, error) {
	conn, err := db.Pool.Acquire(p.t.Context())
	if err != nil {
		p.t.Fatal(err)
	}
	defer conn.Release()
	query := fmt.Sprintf("%s; SELECT ROW(%s)::text FROM %s WHERE %s", sameText, strings.Join(columns, ", "), table, filter)
	results, err := conn.Conn().PgConn().Exec(p.t.Context(), query).ReadAll()
	if err != nil {
		return nil, err
	}
	rows := each(results[len(results)-1].Rows, func(row [][]byte) string { return string(row[0]) })
	slices.Sort(rows)
	return rows, nil
}

// surplus shows a few of the rows that a holds more often than b.
func surplus(a, b []string) string {
	a = slices.Clone(a)
	for _, row := range b {
		if at := slices.Index(a, row); at >= 0 {
			a = slices.Delete(a, at, at+1)
		}
	}
	return fmt.Sprintf("%d rows %s", len(a), strings.Join(a[:min(len(a), 3)], " "))
}
