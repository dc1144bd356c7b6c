package check

import (
	"context"
	"fmt"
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
// the one that adds it.

// bareColumns finds the columns past those that $1 counts for each table, which refuse a
// NULL and have no other value for the rows that are there.
const bareColumns = `
	SELECT attrelid, attname::text
	FROM jsonb_each_text($1::text::jsonb) known (relid, columns)
	JOIN pg_attribute ON attrelid = relid::oid AND attnum > columns::int AND attinhcount = 0 AND NOT attisdropped
	JOIN pg_type t ON t.oid = atttypid
	WHERE (attnotnull OR typnotnull) AND NOT atthasdef AND NOT atthasmissing AND attidentity = '' AND typdefault IS NULL
	ORDER BY attrelid, attnum`

type bareColumn struct {
	Table uint32
	Name  string
}

// watchColumns runs a statement, and reports the columns that it could not add to the real tables.
func (t *trace) watchColumns(ctx context.Context, conn *pgx.Conn, at *statement, run func() error) error {
	if t.live == nil {
		return run()
	}
	if mayDelete(at.Statement) {
		t.deletes = append(t.deletes, at)
	}
	if !mayAddBareColumn(at.Statement) {
		return run()
	}
	known := "{}"
	if err := observe(ctx, conn, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT coalesce(json_object_agg(oid, relnatts)::text, '{}') FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p')`).Scan(&known)
	}); err != nil {
		return err
	}
	if err := run(); err != nil {
		return err
	}
	var added []bareColumn
	if err := observe(ctx, conn, func(ctx context.Context, conn *pgx.Conn) (err error) {
		rows, _ := conn.Query(ctx, bareColumns, known)
		added, err = pgx.CollectRows(rows, pgx.RowToStructByPos[bareColumn])
		return err
	}); err != nil {
		return err
	}
	for _, column := range added {
		// A database that has the column already has got past this statement.
		if table := t.realTables[column.Table]; table != nil && (!t.pendingIsApplied() || table.Column(column.Name) == nil) {
			t.reportBareColumn(ctx, at, table, column.Name)
		}
	}
	return nil
}

func (t *trace) reportBareColumn(ctx context.Context, at *statement, table *catalog.Table, column string) {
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
	}
	f := newFinding(finding.NotNullWithoutDefault, "new column %s is NOT NULL with no default, and %s %s", display.Name(column), displayName(table), how)
	if f.Table = table.Schema + "." + table.Table; !sure {
		f.Severity = finding.Warning
	}
	// This fails the deploy whoever is downstream, so it does not go through withConsumers.
	t.add(at.locate(f))
}

// deletedFrom reports whether a pending statement has emptied the table, or else returns
// one that may have. The scratch database cannot show that, having no rows to lose.
func (t *trace) deletedFrom(table *catalog.Table) (emptied bool, deleter *statement) {
	for _, s := range t.deletes {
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
