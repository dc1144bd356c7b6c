package electricdb

import (
	"cmp"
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

// ErrBusy means that a lock was not to be had. Electric holds its publication's while it waits for any table.
var ErrBusy = errors.New("the table is in use, or Electric is waiting to publish another")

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
	err := pgx.BeginTxFunc(ctx, db, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		committing, err := d.send(ctx, tx)
		if err != nil {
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

func (d Decoy) send(ctx context.Context, tx pgx.Tx) (committing pg.LSN, err error) {
	name := d.table.Name
	aside := pg.Name{Schema: name.Schema, Table: "shapedrop_decoy_" + strings.ToLower(rand.Text())}
	filters, err := catalog.RowFilters(ctx, tx, d.filter)
	if err != nil {
		return 0, err
	}

	// The rename alone would leave the partitions open to writers. What is read under
	// the lock may have changed since the survey.
	var forcesRLS, twoParents bool
	if err := run(ctx, tx, []string{"LOCK " + d.rowsOf(name), fmt.Sprintf(
		"SELECT relforcerowsecurity, (SELECT count(*) > 1 FROM pg_inherits WHERE inhrelid = c.oid) FROM pg_class c WHERE oid = %s::regclass",
		pg.Literal(name.String()))}, &forcesRLS, &twoParents); err != nil {
		return 0, err
	}
	if twoParents {
		return 0, &TwoParents
	}
	moveAside := []string{fmt.Sprintf("ALTER TABLE %s RENAME TO %s", name, aside.Table)}
	moveBack := []string{"DROP TABLE " + name.String(), fmt.Sprintf("ALTER TABLE %s RENAME TO %s", aside, pg.Ident(name.Table))}
	if forcesRLS {
		moveAside = append(moveAside, "ALTER TABLE "+aside.String()+" NO FORCE ROW LEVEL SECURITY")
		moveBack = append(moveBack, "ALTER TABLE "+name.String()+" FORCE ROW LEVEL SECURITY")
	}

	// isReal says that the real table has the decoy's row.
	var isReal bool
	if err := run(ctx, tx, append(moveAside, d.create(aside, filters), "SELECT EXISTS (TABLE "+name.String()+")"), &isReal); err != nil {
		return 0, err
	}
	keyed := len(d.table.Key) > 0
	if !isReal {
		key := d.madeUpKey()
		if err := run(ctx, tx, []string{d.insertBlank(aside, key), d.findBlank(aside, key)}, &isReal); err != nil {
			return 0, err
		}
		// With no key the whole row was compared, so it will do for an echo.
		if isReal && keyed {
			return 0, errors.New("the table has the key that was made up for its decoy")
		}
		keyed = keyed && len(key) == len(d.table.Key)
	}

	// This is checked ahead of the change, which a subscriber may apply before it commits.
	var strays []string
	if err := run(ctx, tx, append(d.publish(aside, keyed), d.findStrays(aside)), &strays); err != nil {
		return 0, err
	}
	for _, publication := range strays {
		if d.survey.mayBeRead(publication) {
			return 0, &Refusal{
				What: fmt.Sprintf("an event trigger adds the decoy to publication %q, which does not send all of the table, and a subscriber that lacks the rest would stop", publication),
				Fix:  "have the trigger leave that publication alone while the setting shapedrop.quiet is on" + orVouch(publication),
			}
		}
	}

	change := "DELETE FROM " + name.String()
	if isReal {
		change = fmt.Sprintf("UPDATE %s SET %s = %[2]s", name, pg.Ident(d.columns[0]))
	}
	err = run(ctx, tx, slices.Concat([]string{change}, moveBack, []string{"SELECT pg_current_wal_insert_lsn()"}), &committing)
	return committing, err
}

// run runs statements in one round trip, and scans the one row of the last.
func run(ctx context.Context, tx pgx.Tx, statements []string, into ...any) error {
	results, err := tx.Conn().PgConn().Exec(ctx, strings.Join(statements, ";\n")).ReadAll()
	passing := pg.HasCode(err, pg.LockNotAvailable) ||
		pg.HasClass(err, pg.ClassTransactionRollback, pg.ClassInsufficientResources, pg.ClassOperatorIntervention)
	// An error has a context if a function raised it, and these statements call none but event triggers.
	if failure := pg.ServerError(err); failure != nil && failure.Where != "" && !passing {
		return &Refusal{What: "an event trigger fails on the decoy (" + failure.Message + ")", Fix: "have it do nothing while the setting shapedrop.quiet is on"}
	}
	if err != nil {
		return err
	}
	last := results[len(results)-1]
	return pgx.ScanRow(tx.Conn().TypeMap(), last.FieldDescriptions, last.Rows[0], into...)
}

// rowsOf spells a table as a source of its own rows, and its partitions'. Those of a
// table that inherits from it travel under that table's name.
func (d Decoy) rowsOf(name pg.Name) string {
	if d.table.Partitioned {
		return name.String()
	}
	return "ONLY " + name.String()
}

// create returns the SQL that creates the decoy, with the echo's row if there is to be
// one. It starts out unlogged, so that nobody is sent that row as new.
func (d Decoy) create(aside pg.Name, filters map[uint32]string) string {
	condition := fmt.Sprint(!d.blank)
	for _, filter := range filters {
		condition += " AND (" + filter + ")"
	}
	var sizes []string
	for _, column := range d.columns {
		sizes = append(sizes, "pg_column_size("+pg.Ident(column)+")")
	}
	// The smallest of a few rows, since the old row is sent whole, TOASTed values and all.
	return fmt.Sprintf("CREATE UNLOGGED TABLE %s AS SELECT * FROM (SELECT %s FROM %s WHERE %s LIMIT 10) few ORDER BY greatest(%s) NULLS FIRST LIMIT 1",
		d.table.Name, pg.Idents(d.columns), d.rowsOf(aside), condition, strings.Join(sizes, ", "))
}

// insertBlank returns the SQL that gives the decoy a row that is NULL but for key.
func (d Decoy) insertBlank(aside pg.Name, key map[string]string) string {
	var values []string
	for _, name := range d.columns {
		// A field of a NULL row passes even a domain that forbids NULL.
		values = append(values, cmp.Or(key[name], fmt.Sprintf("(NULL::%s).%s", aside, pg.Ident(name))))
	}
	return fmt.Sprintf("INSERT INTO %s SELECT %s", d.table.Name, strings.Join(values, ", "))
}

// findBlank returns the query for whether the real table has the row that the blank would delete.
func (d Decoy) findBlank(aside pg.Name, key map[string]string) string {
	identity := d.table.Key
	if len(identity) == 0 {
		identity = d.columns
	}
	var same []string
	for _, name := range identity {
		switch {
		case key[name] != "":
			same = append(same, pg.Ident(name)+" = "+key[name])
		case d.table.Column(name).NotNull:
			return "SELECT false"
		default:
			// IS NULL is also true of a composite value whose fields are NULL.
			same = append(same, "num_nulls("+pg.Ident(name)+") = 1")
		}
	}
	return fmt.Sprintf("SELECT EXISTS (SELECT FROM %s WHERE %s)", d.rowsOf(aside), strings.Join(same, " AND "))
}

// publish returns the SQL that readies the decoy for its change. keyed says that its row has a whole key.
func (d Decoy) publish(aside pg.Name, keyed bool) []string {
	name := d.table.String()
	// Electric drops its slot, and every shape, at an UPDATE that has no old row.
	script := []string{"ALTER TABLE " + name + " REPLICA IDENTITY FULL, SET LOGGED"}
	if keyed {
		// wal2json names the primary key, and Supabase Realtime refuses a row with none.
		script = append(script, fmt.Sprintf("ALTER TABLE %s ADD CONSTRAINT %s_key PRIMARY KEY (%s)", name, aside.Table, pg.Idents(d.table.Key)))
	}
	if own := d.survey.own(); !own.AllTables {
		script = append(script, "ALTER PUBLICATION "+pg.Ident(own.Name)+" ADD TABLE "+name)
	}
	return script
}

// findStrays returns the query for the other publications that list the decoy, and do
// not list the real table whole. Postgres 14 has no prattrs or prqual, hence to_jsonb.
func (d Decoy) findStrays(aside pg.Name) string {
	return fmt.Sprintf(`SELECT ARRAY(SELECT pubname::text FROM pg_publication WHERE oid <> %d AND oid IN (
		SELECT prpubid FROM pg_publication_rel WHERE prrelid = %s::regclass EXCEPT
		SELECT prpubid FROM pg_publication_rel r WHERE prrelid = %s::regclass AND num_nonnulls(to_jsonb(r) ->> 'prattrs', to_jsonb(r) ->> 'prqual') = 0))`,
		d.survey.own().OID, pg.Literal(d.table.String()), pg.Literal(aside.String()))
}
