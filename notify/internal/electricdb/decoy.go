package electricdb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// begin bounds how long other queries can be held up: while we wait for the table's
// lock, while we read it, and if this process stalls.
const begin = `BEGIN ISOLATION LEVEL READ COMMITTED; ` + pg.FixedSettings + `;
	SET LOCAL lock_timeout = '100ms';
	SET LOCAL statement_timeout = '5s';
	SET LOCAL idle_in_transaction_session_timeout = '5s';
	SET LOCAL shapedrop.quiet = on`

// ErrBusy means that a table's lock was not to be had.
var ErrBusy = errors.New("the table is in use")

// Pool is a *pgxpool.Pool.
type Pool interface {
	sql.DB
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
}

// Send sends the decoy: a table that has the real one's name for one transaction, in
// which it is published, changed once and dropped. Postgres describes a table ahead of its
// first change, and when Electric sees another OID under a name, it removes every shape
// on that name. The real table stays locked meanwhile, so the change is still true when
// it commits.
//
// record is called last in that transaction, with a position just short of its commit.
// An error is a *Refusal, or else is worth another try.
func (d Decoy) Send(ctx context.Context, db Pool, record func(pgx.Tx, pg.LSN) error) error {
	aside := pg.Name{Schema: d.table.Schema, Table: "shapedrop_decoy_" + strings.ToLower(rand.Text())}
	err := pgx.BeginTxFunc(ctx, db, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		filters, err := catalog.RowFilters(ctx, tx, d.filter)
		if err != nil {
			return err
		}
		copied, err := tx.Exec(ctx, d.create(aside, filters))
		if err != nil {
			return err
		}
		blank := copied.RowsAffected() == 0
		if blank && d.noBlank != nil {
			return d.noBlank
		}
		results, err := tx.Conn().PgConn().Exec(ctx, d.change(aside, blank)).ReadAll()
		if err != nil {
			return err
		}
		// The script ends with its checks, its change, and then statements that return no rows.
		var seen [][]byte
		for _, result := range results {
			if len(result.Rows) > 0 {
				seen = append(seen, result.Rows[0]...)
			}
		}
		switch {
		case len(seen) < 4:
			return errors.New("the table has the row that was made up for its decoy")
		case string(seen[1]) == "t":
			return &TwoParents
		case seen[2] != nil:
			return &Refusal{
				What: fmt.Sprintf("an event trigger adds the decoy to publication %q, whose subscribers may lack the table", seen[2]),
				Fix:  "have the trigger do nothing while the setting shapedrop.quiet is on",
			}
		}
		var committing pg.LSN
		if err := committing.Scan(seen[3]); err != nil {
			return err
		}
		return record(tx, committing)
	})
	switch {
	case pg.HasCode(err, pg.InsufficientPrivilege):
		return &Refusal{What: "Postgres refused it (" + pg.ServerError(err).Message + ")", Fix: "grant that to this role"}
	case pg.HasCode(err, pg.LockNotAvailable, pg.DeadlockDetected):
		return ErrBusy
	}
	return err
}

// rowsOf spells a table as a source of its own rows, and its partitions'. Those of a
// table that inherits from it travel under that table's name.
func (d Decoy) rowsOf(name pg.Name) string {
	if d.table.Partitioned {
		return name.String()
	}
	return "ONLY " + name.String()
}

// create returns the SQL that puts the decoy in the table's place, with the echo's row if
// there is to be one. It starts out unlogged, so that nobody is sent that row as new.
func (d Decoy) create(aside pg.Name, filters map[uint32]string) string {
	name, columns := d.table.Name, pg.Idents(d.columns)
	condition := fmt.Sprint(!d.blank)
	for _, filter := range filters {
		condition += " AND (" + filter + ")"
	}
	var sizes []string
	for _, column := range d.columns {
		sizes = append(sizes, "pg_column_size("+pg.Ident(column)+")")
	}
	script := []string{
		// The rename alone would leave the partitions open to writers.
		"LOCK " + d.rowsOf(name),
		fmt.Sprintf("ALTER TABLE %s RENAME TO %s", name, aside.Table),
	}
	if d.forcesRLS {
		script = append(script, "ALTER TABLE "+aside.String()+" NO FORCE ROW LEVEL SECURITY")
	}
	// The smallest of a few rows, since the old row is sent whole, TOASTed values and all.
	return strings.Join(append(script, fmt.Sprintf(
		"CREATE UNLOGGED TABLE %s AS SELECT * FROM (SELECT %s FROM %s WHERE %s LIMIT 10) few ORDER BY greatest(%s) NULLS FIRST LIMIT 1",
		name, columns, d.rowsOf(aside), condition, strings.Join(sizes, ", "))), ";\n")
}

// change returns the SQL that publishes the decoy, changes it, and leaves all as it was.
func (d Decoy) change(aside pg.Name, blank bool) string {
	name, first := d.table.Name.String(), pg.Ident(d.columns[0])
	var script []string
	change, keyed := fmt.Sprintf("UPDATE %s SET %s = %[2]s", name, first), len(d.table.Key) > 0
	if blank {
		var insert string
		insert, keyed = d.insertBlank(aside)
		script, change = append(script, insert), "DELETE FROM "+name
	}
	// Electric drops its slot, and every shape, at an UPDATE that has no old row.
	script = append(script, "ALTER TABLE "+name+" REPLICA IDENTITY FULL, SET LOGGED")
	if keyed {
		// wal2json names the primary key, and Supabase Realtime refuses a row with none.
		script = append(script, fmt.Sprintf("ALTER TABLE %s ADD CONSTRAINT %s_key PRIMARY KEY (%s)", name, aside.Table, pg.Idents(d.table.Key)))
	}
	if !d.publication.AllTables {
		script = append(script, "ALTER PUBLICATION "+pg.Ident(d.publication.Name)+" ADD TABLE "+name)
	}
	script = append(script, change+" RETURNING true",
		// What may have changed since the survey, or could not be seen in it.
		fmt.Sprintf(`SELECT (SELECT count(*) > 1 FROM pg_inherits WHERE inhrelid = %[1]s::regclass),
			(SELECT min(pubname::text) FROM pg_publication p WHERE oid <> %[3]d AND oid IN (
			   SELECT prpubid FROM pg_publication_rel WHERE prrelid = %[2]s::regclass
			   EXCEPT SELECT prpubid FROM pg_publication_rel WHERE prrelid = %[1]s::regclass))`,
			pg.Literal(aside.String()), pg.Literal(name), d.publication.OID),
		"DROP TABLE "+name)
	if d.forcesRLS {
		script = append(script, "ALTER TABLE "+aside.String()+" FORCE ROW LEVEL SECURITY")
	}
	return strings.Join(append(script,
		fmt.Sprintf("ALTER TABLE %s RENAME TO %s", aside, pg.Ident(d.table.Table)),
		"SELECT pg_current_wal_insert_lsn()"), ";\n")
}

// insertBlank returns the SQL that gives the decoy a row of NULLs with a made-up key,
// unless the real table has such a row. keyed says that no part of the key is NULL.
func (d Decoy) insertBlank(aside pg.Name) (insert string, keyed bool) {
	keyed = len(d.table.Key) > 0
	var values, same []string
	for _, name := range d.columns {
		// A field of a NULL row passes even a domain that forbids NULL.
		column, value := d.table.Column(name), ""
		if slices.Contains(d.table.Key, name) {
			value = madeUp(column)
			keyed = keyed && value != ""
		}
		switch {
		case value != "":
			values, same = append(values, value), append(same, pg.Ident(name)+" = "+value)
			continue
		case column.NotNull && len(d.table.Key) == 0 || value == "" && slices.Contains(d.table.Key, name):
			same = append(same, "false")
		case len(d.table.Key) == 0:
			same = append(same, "num_nulls("+pg.Ident(name)+") = 1")
		}
		values = append(values, fmt.Sprintf("(NULL::%s).%s", aside, pg.Ident(name)))
	}
	return fmt.Sprintf("INSERT INTO %s SELECT %s WHERE NOT EXISTS (SELECT FROM %s WHERE %s)",
		d.table.Name, strings.Join(values, ", "), d.rowsOf(aside), strings.Join(same, " AND ")), keyed
}
