package check

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// A NOT NULL column with no default can be added only to an empty table, which the scratch
// database's are. Later statements hide how a column began, so this looks straight after
// the one that adds it, and again after any that may make it NOT NULL.

// columnCounts gives the number of each table's last column, as JSON.
const columnCounts = `SELECT coalesce(json_object_agg(oid, relnatts)::text, '{}') FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p')`

// newColumnsQuery finds the columns past those that $1 counts for each table.
const newColumnsQuery = `
	SELECT attrelid, attnum, attname::text, attnotnull OR typnotnull,
	       NOT atthasdef AND NOT atthasmissing AND attidentity = '' AND typdefault IS NULL
	FROM jsonb_each_text($1::text::jsonb) known (relid, columns)
	JOIN pg_attribute ON attrelid = relid::oid AND attnum > columns::int AND attinhcount = 0 AND NOT attisdropped
	JOIN pg_type t ON t.oid = atttypid
	ORDER BY attrelid, attnum`

type columnID struct {
	table uint32
	num   int
}

type newColumn struct {
	columnID
	name string
	// bare means that it has no value for the rows that are there.
	notNull, bare bool
}

func readNewColumns(ctx context.Context, conn *pgx.Conn, counts string) (columns []newColumn, err error) {
	var c newColumn
	rows, _ := conn.Query(ctx, newColumnsQuery, counts)
	_, err = pgx.ForEachRow(rows, []any{&c.table, &c.num, &c.name, &c.notNull, &c.bare}, func() error {
		columns = append(columns, c)
		return nil
	})
	return columns, err
}

// watchColumns runs a statement, and reports the columns that it could not add to the real
// tables, or make NOT NULL there.
func (t *trace) watchColumns(ctx context.Context, conn *pgx.Conn, at *statement, run func() error) error {
	tightens := len(t.blank) > 0 && at.Starts("alter table") && at.Has("not null", "primary key")
	if t.live == nil || !tightens && !mayAddBareColumn(at.Statement) {
		return run()
	}
	var before map[uint32]int
	if err := observe(ctx, conn, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT ("+columnCounts+")::json").Scan(&before)
	}); err != nil {
		return err
	}
	if err := run(); err != nil || before == nil {
		return err
	}
	from := maps.Clone(before)
	for id := range t.blank {
		from[id.table] = min(from[id.table], id.num-1)
	}
	counts, err := json.Marshal(from)
	if err != nil {
		return err
	}
	var columns []newColumn
	if err := observe(ctx, conn, func(ctx context.Context, conn *pgx.Conn) (err error) {
		columns, err = readNewColumns(ctx, conn, string(counts))
		return err
	}); err != nil {
		return err
	}
	for _, column := range columns {
		if column.num > before[column.table] {
			// A rollback frees a column's number for another.
			if delete(t.blank, column.columnID); column.bare && t.realTables[column.table] != nil {
				t.blank[column.columnID] = at
			}
		}
		if added := t.blank[column.columnID]; added != nil && column.notNull {
			if delete(t.blank, column.columnID); added == at || !t.mayHaveFilled(column, added) {
				t.reportBareColumn(ctx, at, column)
			}
		}
	}
	return nil
}

// mayHaveFilled reports whether anything since a column was added may have given it values.
func (t *trace) mayHaveFilled(column newColumn, added *statement) bool {
	file := func(s *statement) int { return slices.Index(t.plan.pending, s.file) }
	if from, to := file(added), file(t.last); from >= 0 && from < to && slices.ContainsFunc(t.plan.pending[from:to], (*migration).isProgram) {
		return true
	}
	// A trigger may fill it at any update of the table, so its own name need not appear.
	table, names := t.realTables[column.table], []string{column.name}
	for _, related := range slices.Concat(table.Lineage(), table.Tree()) {
		names = append(names, related.Table)
	}
	return slices.ContainsFunc(t.standing[max(0, slices.Index(t.standing, added)):], func(s *statement) bool {
		updates := mayWrite(s.Statement) && s.Mentions("update") || s.Starts("alter table") && s.After("type").Has("using")
		return callsCode(s.Statement) || updates && slices.ContainsFunc(names, s.Mentions)
	})
}

// reportCommandsColumns goes by what a command has left, since its statements are not seen.
func (t *trace) reportCommandsColumns(ctx context.Context) error {
	if t.columnsAtStart == "" {
		return nil
	}
	columns, err := readNewColumns(ctx, t.conn, t.columnsAtStart)
	for _, column := range columns {
		if column.notNull && column.bare {
			t.reportBareColumn(ctx, t.last, column)
		}
	}
	return err
}

func (t *trace) reportBareColumn(ctx context.Context, at *statement, column newColumn) {
	table := t.realTables[column.table]
	// A database that has the column already has got past this statement.
	if table == nil || (t.pendingIsApplied() || t.Command != nil) && table.Column(column.name) != nil {
		return
	}
	emptied, deleter := t.deletedFrom(table)
	if emptied {
		return
	}
	evidence, rows, err := t.live.Rows(ctx, table)
	sure, about := evidence > live.Pages, display.Count(rows, "row")
	var how string
	switch {
	case err != nil:
		sure, how = false, "may have rows: --db could not be asked: "+t.errorMessage(err)
	case evidence == live.Empty:
		return
	case evidence == live.Seen:
		how = "has rows in --db"
	case evidence == live.Counted:
		how = "has about " + about + ", by the statistics of --db"
	case evidence == live.Analysed:
		how = "had about " + about + " when it was last analysed in --db"
	default:
		how = "may have rows: it takes up space in --db, but could not be read, and its statistics do not settle it"
	}
	if deleter != nil {
		sure, how = false, fmt.Sprintf("%s, unless %s:%d deletes them all", how, deleter.file.Name, deleter.line)
	} else if t.Command != nil {
		sure, how = false, how+", so this fails unless the command fills the column first"
	}
	f := newFinding(finding.NotNullWithoutDefault, "new column %s is NOT NULL with no default, and %s %s", display.Name(column.name), displayName(table), how)
	if f.Table = table.Schema + "." + table.Table; !sure {
		f.Severity = finding.Warning
	}
	// This fails the deploy whoever is downstream, so it does not go through withConsumers.
	t.add(at.locate(f))
}

// deletedFrom reports whether a pending statement has emptied the table, or else returns
// one that may have. The scratch database cannot show that, having no rows to lose.
func (t *trace) deletedFrom(table *catalog.Table) (emptied bool, deleter *statement) {
	for _, s := range t.standing {
		if !mayDelete(s.Statement) {
			continue
		}
		named := slices.ContainsFunc(table.Lineage(), func(above *catalog.Table) bool { return s.Mentions(above.Table) })
		switch {
		case s.Starts("truncate") && named,
			s.Starts("delete from") && s.After("from").Names(table.Schema, table.Table) && !s.Has("where|using"):
			return true, nil
		case named, s.Starts("do") && mentions(s.SQL, table.Table), s.Starts("truncate") && s.Has("cascade"):
			deleter = s
		}
	}
	return false, deleter
}

func mayDelete(s sqltext.Statement) bool {
	return s.Starts("delete|truncate|with|do") && sqltext.Contains(s.SQL, "delete from", "truncate")
}

// mayAddBareColumn leaves out a DO block that may also fill the column, since that is seen
// only as a whole.
func mayAddBareColumn(s sqltext.Statement) bool {
	if s.Starts("do") {
		return sqltext.Contains(s.SQL, "add") && sqltext.Contains(s.SQL, "not null", "primary key") && !sqltext.Contains(s.SQL, "set not null", "drop default")
	}
	return s.Starts("alter table") && s.Has("add") && (len(s.Clauses()) > 1 || !s.Has("add constraint|foreign"))
}
