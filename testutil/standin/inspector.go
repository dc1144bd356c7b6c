package standin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

type name struct{ schema, table string }

func (n name) String() string { return n.schema + "." + n.table }
func (n name) quoted() string { return pgx.Identifier{n.schema, n.table}.Sanitize() }

// table is what Electric's inspector holds. Enum labels, column numbers and
// storage are absent, which is why changes to them go unnoticed.
type table struct {
	name    name
	oid     uint32
	columns []column
	// Partitions and INHERITS are not told apart.
	parents, children []name
}

type column struct {
	Name               string
	Type               string
	TypeOID            string
	SQLType            string
	Dimensions         int
	NotNull, Generated bool
	// KeyIndex is the column's position in the primary key's index, or -1.
	KeyIndex int
}

// key is every column of the primary key's index, those of INCLUDE too, or for
// want of one every column.
func (t *table) key() (names []string) {
	byPosition := slices.SortedFunc(slices.Values(t.columns), func(a, b column) int { return a.KeyIndex - b.KeyIndex })
	for _, c := range byPosition {
		if c.KeyIndex >= 0 {
			names = append(names, c.Name)
		}
	}
	if names == nil {
		return t.names()
	}
	return names
}

func (t *table) names() (names []string) {
	for _, c := range t.columns {
		names = append(names, c.Name)
	}
	return names
}

func (t *table) column(name string) column {
	return t.columns[slices.IndexFunc(t.columns, func(c column) bool { return c.Name == name })]
}

var errNoTable = errors.New("no such table")

// inspector is a cache of tables that has no time limit, and does not remember misses.
type inspector struct {
	pool    *pgxpool.Pool
	crashed func(crashError)

	// filling keeps an eviction from being undone by a query that began before it.
	filling sync.Mutex
	mu      sync.Mutex
	oids    map[name]uint32
	tables  map[uint32]*table
}

func newInspector(pool *pgxpool.Pool, crashed func(crashError)) *inspector {
	return &inspector{pool: pool, crashed: crashed, oids: map[name]uint32{}, tables: map[uint32]*table{}}
}

// byName trusts a name that it knows. Evicting a table forgets only its latest name, so
// an earlier one goes on leading to it.
func (i *inspector) byName(ctx context.Context, n name) (*table, error) {
	i.mu.Lock()
	oid, known := i.oids[n]
	i.mu.Unlock()
	if !known {
		return i.lookUp(ctx, func() uint32 { return i.oids[n] }, "nspname = $1 AND relname = $2", n.schema, n.table)
	}
	t, err := i.byOID(ctx, oid)
	if err == nil && t.name != n {
		renamed := *t
		renamed.name = n
		return &renamed, nil
	}
	return t, err
}

func (i *inspector) byOID(ctx context.Context, oid uint32) (*table, error) {
	return i.lookUp(ctx, func() uint32 { return oid }, "c.oid = $1", oid)
}

func (i *inspector) lookUp(ctx context.Context, oid func() uint32, condition string, args ...any) (*table, error) {
	cached := func() *table {
		i.mu.Lock()
		defer i.mu.Unlock()
		return i.tables[oid()]
	}
	if t := cached(); t != nil {
		return t, nil
	}
	i.filling.Lock()
	defer i.filling.Unlock()
	if t := cached(); t != nil {
		return t, nil
	}
	found, err := i.load(ctx, condition, args...)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 || found[0].columns == nil {
		return nil, errNoTable
	}
	t := found[0]
	if len(t.parents) > 1 {
		// Electric's query returns a row for each parent, and its caller expects one.
		crash := crashError{inspectorProcess, "it inspected " + t.name.String() + ", which has two parents"}
		i.crashed(crash)
		return nil, crash
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.oids[t.name], i.tables[t.oid] = t.oid, t
	return t, nil
}

func (i *inspector) evict(oid uint32) {
	i.filling.Lock()
	defer i.filling.Unlock()
	i.mu.Lock()
	defer i.mu.Unlock()
	if t := i.tables[oid]; t != nil {
		delete(i.oids, t.name)
		delete(i.tables, oid)
	}
}

func (i *inspector) reset() {
	i.mu.Lock()
	defer i.mu.Unlock()
	clear(i.oids)
	clear(i.tables)
}

// restore starts a new inspector with another's entries, as shared storage does.
func (i *inspector) restore(from *inspector) {
	from.mu.Lock()
	defer from.mu.Unlock()
	i.oids, i.tables = maps.Clone(from.oids), maps.Clone(from.tables)
}

// stale lists the cached tables whose name or columns are no longer the catalog's.
func (i *inspector) stale(ctx context.Context) ([]uint32, error) {
	i.mu.Lock()
	cached := maps.Clone(i.tables)
	i.mu.Unlock()
	found, err := i.load(ctx, "c.oid = ANY ($1::oid[])", slices.Collect(maps.Keys(cached)))
	if err != nil {
		return nil, err
	}
	for _, t := range found {
		if old := cached[t.oid]; old.name == t.name && slices.Equal(old.columns, t.columns) {
			delete(cached, t.oid)
		}
	}
	return slices.Collect(maps.Keys(cached)), nil
}

func (i *inspector) load(ctx context.Context, condition string, args ...any) ([]*table, error) {
	rows, _ := i.pool.Query(ctx, `
		SELECT c.oid, nspname, relname,
		       -- A dropped column has no type, so the join leaves it out. indkey counts from 0.
		       (SELECT json_agg(json_build_object(
		                 'Name', attname, 'Type', typname, 'TypeOID', atttypid::text,
		                 'SQLType', format_type(atttypid, atttypmod), 'Dimensions', attndims,
		                 'NotNull', attnotnull, 'Generated', attgenerated <> '',
		                 'KeyIndex', coalesce(array_position(indkey, attnum), -1))
		               ORDER BY attnum)
		        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
		        LEFT JOIN pg_index ON indrelid = attrelid AND indisprimary
		        WHERE attrelid = c.oid AND attnum > 0),
		       (SELECT json_agg((pg_identify_object_as_address('pg_class'::regclass, inhparent, 0)).object_names)
		        FROM pg_inherits WHERE inhrelid = c.oid),
		       (SELECT json_agg((pg_identify_object_as_address('pg_class'::regclass, inhrelid, 0)).object_names)
		        FROM pg_inherits WHERE inhparent = c.oid)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relkind IN ('r', 'p') AND `+condition, append([]any{pgx.QueryExecModeCacheStatement}, args...)...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (*table, error) {
		t := &table{}
		var parents, children [][2]string
		err := row.Scan(&t.oid, &t.name.schema, &t.name.table, &t.columns, &parents, &children)
		for _, parent := range parents {
			t.parents = append(t.parents, name{parent[0], parent[1]})
		}
		for _, child := range children {
			t.children = append(t.children, name{child[0], child[1]})
		}
		return t, err
	})
}
