package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/migrate"
)

// These only choose the statements that are worth a savepoint: one around every
// statement would break SET TRANSACTION and the file's own savepoints.
var (
	maySetUnlogged = regexp.MustCompile(`(?is)\bset\b.*\bunlogged\b`)
	mayCommit      = regexp.MustCompile(`(?i)\b(commit|call)\b`)
)

var (
	// mayEnd errs on the side of starting over early.
	mayEnd = regexp.MustCompile(`(?i)\b(commit|end|prepare)\b`)
	// loneAlter is refused before it has written anything.
	loneAlter = regexp.MustCompile(`(?i)^\s*alter\s+table\b[^;]*;?\s*$`)
)

// numbered is a statement, and its place in the migration.
type numbered struct {
	place int
	sql   string
}

// statement makes SET UNLOGGED work on a listed table. When Postgres refuses it,
// the table is taken out and the statement is run again.
func (u *upkeep) statement(ctx context.Context, conn *pgx.Conn, statement migrate.Statement, run func() error) error {
	if u.undone && mayEnd.MatchString(statement.SQL) {
		return u.startOver()
	}
	u.statements++
	this := numbered{u.statements, statement.SQL}
	var err error
	switch {
	// What a statement has committed must not be run twice.
	case !maySetUnlogged.MatchString(statement.SQL) || mayCommit.MatchString(statement.SQL):
		err = run()
	case inTransaction(conn):
		err = u.runLifting(ctx, conn, this, run)
	default:
		// First on its own, as it may be something that no transaction can hold.
		err = run()
		for again := refusal(err) != "" && !inTransaction(conn); again; again = errors.Is(err, migrate.ErrStartOver) {
			err = atomically(ctx, conn, func() error {
				return cmp.Or(u.runLifting(ctx, conn, this, run), u.startOver())
			})
			u.undone = false
		}
	}
	if refusal(err) != "" {
		return fmt.Errorf("%w: upkeep only makes way for a SET UNLOGGED that is written in the migration, and only in its own "+
			"publications and schemas: put ALTER PUBLICATION … DROP TABLE ahead of it", err)
	}
	return err
}

// refusal returns the message with which Postgres refused to make a listed table
// unlogged, if it did. The routine identifies it in any language.
func refusal(err error) string {
	var pgErr *pgconn.PgError
	if errors.As(err, &pgErr) && pgErr.Code == "55000" && pgErr.Routine == "ATPrepChangePersistence" {
		return pgErr.Message
	}
	return ""
}

// startOver keeps a transaction from committing once it has rolled DDL back to a
// savepoint. Logical decoding does not forget that DDL's catalog rows, and if a
// vacuum lets later DDL take their places, no slot gets past the transaction.
func (u *upkeep) startOver() error {
	if !u.undone {
		return nil
	}
	return fmt.Errorf("%w: put ALTER PUBLICATION … DROP TABLE ahead of its SET UNLOGGED", migrate.ErrStartOver)
}

// runLifting runs a statement, lifting the tables that it trips over. A refusal
// names a table but not its schema, so all of that name are lifted; if some turn
// out to be untouched, it goes round once more without them.
func (u *upkeep) runLifting(ctx context.Context, conn *pgx.Conn, statement numbered, run func() error) error {
	// It is never released, which would take the statement's own savepoints along.
	savepoint := fmt.Sprintf("shapedrop_upkeep_%d", statement.place)
	if _, err := conn.Exec(ctx, "SAVEPOINT "+savepoint); err != nil {
		return err
	}
	names, narrowed := u.inTheWay[statement]
	lifted, err := u.listed(ctx, conn, names)
	if err != nil {
		return err
	}
	for {
		if len(lifted) > 0 {
			if err := u.asOwner(ctx, conn, func() error { return u.lift(ctx, conn, lifted) }); err != nil {
				return err
			}
		}
		failure := run()
		message := refusal(failure)
		if failure != nil && (message == "" || narrowed) {
			return failure
		}
		u.undone = u.undone || failure != nil && (len(lifted) > 0 || !loneAlter.MatchString(statement.sql))
		if failure == nil {
			needed, err := u.rewritten(ctx, conn, lifted)
			if err != nil || narrowed || len(needed) == len(lifted) {
				u.note(statement, lifted)
				return err
			}
			lifted, narrowed, u.undone = needed, true, true
		}
		if _, err := conn.Exec(ctx, "ROLLBACK TO "+savepoint); err != nil {
			return errors.Join(failure, err)
		}
		if failure != nil {
			more, err := u.suspects(ctx, conn, message, lifted)
			if err != nil || len(more) == 0 {
				return errors.Join(failure, err)
			}
			lifted = append(lifted, more...)
		}
	}
}

func (u *upkeep) note(statement numbered, lifted []*table) {
	var names []string
	for _, t := range lifted {
		u.lifted[t.oid], names = t.listings[0], append(names, t.name)
	}
	u.inTheWay[statement] = names
}

// listed goes by name, since a table that the migration creates has another OID
// at each attempt.
func (u *upkeep) listed(ctx context.Context, conn *pgx.Conn, names []string) ([]*table, error) {
	if len(names) == 0 {
		return nil, nil
	}
	now, err := u.read(ctx, conn)
	return slices.DeleteFunc(slices.Collect(maps.Values(now)), func(t *table) bool {
		return len(t.listings) == 0 || !slices.Contains(names, t.name)
	}), err
}

// suspects returns the listed tables that message may be about, other than known.
func (u *upkeep) suspects(ctx context.Context, conn *pgx.Conn, message string, known []*table) ([]*table, error) {
	now, err := u.read(ctx, conn)
	if err != nil {
		return nil, err
	}
	// Some translations use other quotation marks.
	quote := ""
	if strings.Contains(message, `"`) {
		quote = `"`
	}
	var suspects []*table
	for _, t := range now {
		if len(t.listings) > 0 && u.covers(t.schema) && strings.Contains(message, quote+t.bare+quote) &&
			!slices.ContainsFunc(known, func(k *table) bool { return k.oid == t.oid }) {
			suspects = append(suspects, t)
		}
	}
	return suspects, nil
}

// rewritten returns those of tables that have new storage, as a change of
// persistence gives them, or are gone.
func (u *upkeep) rewritten(ctx context.Context, conn *pgx.Conn, tables []*table) ([]*table, error) {
	if len(tables) <= 1 {
		return tables, nil
	}
	now, err := u.read(ctx, conn)
	return slices.DeleteFunc(slices.Clone(tables), func(t *table) bool {
		return now[t.oid] != nil && now[t.oid].storage == t.storage
	}), err
}

func (u *upkeep) lift(ctx context.Context, conn *pgx.Conn, tables []*table) error {
	memory, err := u.recall(ctx, conn)
	if err != nil {
		return err
	}
	for _, t := range tables {
		for _, l := range t.listings {
			if err := unlist(ctx, conn, l.publication, t); err != nil {
				return err
			}
		}
		memory.keep(kept{Table: t.name, OID: t.oid, limits: t.listings[0].limits})
	}
	return memory.save(ctx, conn)
}
