package publish

import (
	"context"
	"errors"
	"fmt"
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
	mayCommit      = regexp.MustCompile(`(?i)\b(commit|call)\b|;\s*end\s*;?\s*$`)
)

var (
	// mayEnd errs on the side of starting over early.
	mayEnd = regexp.MustCompile(`(?i)\b(commit|end|prepare)\b`)
	// loneAlter is refused before it has written anything.
	loneAlter = regexp.MustCompile(`(?i)^\s*alter\s+table\b[^;]*(;\s*(--.*\s*)*)?$`)
)

// errStartOver keeps a transaction from committing once it has rolled DDL back to
// a savepoint. Logical decoding does not forget that DDL's catalog rows, and if a
// vacuum lets later DDL take their places, no slot gets past the transaction.
var errStartOver = fmt.Errorf("%w: put ALTER PUBLICATION … DROP TABLE ahead of its SET UNLOGGED", migrate.ErrStartOver)

// A trial finds out which tables are in the way of one statement.
type trial struct {
	// lone says that its first refusal leaves no DDL to undo.
	lone bool
	// final says that its transaction cannot start over, so that none may be undone.
	final bool
	// inTheWay holds names, since a table that the migration creates has another
	// OID at each attempt. It is nil until the statement has succeeded.
	inTheWay []string
	// undone says that the last run rolled DDL back.
	undone bool
}

// statement makes SET UNLOGGED work on a listed table. When Postgres refuses it,
// the table is taken out and the statement is run again.
func (u *upkeep) statement(ctx context.Context, conn *pgx.Conn, statement migrate.Statement, run func() error) error {
	if u.undone && mayEnd.MatchString(statement.SQL) {
		return errStartOver
	}
	// What a statement has committed must not be run twice.
	if !maySetUnlogged.MatchString(statement.SQL) || mayCommit.MatchString(statement.SQL) {
		return advise(run())
	}
	t := &trial{lone: loneAlter.MatchString(statement.SQL)}
	switch {
	case !inTransaction(conn):
		return advise(u.runAlone(ctx, conn, t, run))
	case statement.File == "":
		// Go code commits as it likes, and may not send the same statements twice.
		t.final = true
		return advise(u.runLifting(ctx, conn, t, run))
	}
	t.inTheWay = u.inTheWay[statement]
	err := u.runLifting(ctx, conn, t, run)
	u.inTheWay[statement], u.undone = t.inTheWay, u.undone || t.undone
	return advise(err)
}

// runAlone runs a statement that is in no transaction: first as it is, since it
// may be something that no transaction can hold.
func (u *upkeep) runAlone(ctx context.Context, conn *pgx.Conn, t *trial, run func() error) error {
	err := run()
	for again := refusal(err) != "" && !inTransaction(conn); again; again = errors.Is(err, errStartOver) {
		err = atomically(ctx, conn, func() error {
			if err := u.runLifting(ctx, conn, t, run); err != nil || !t.undone {
				return err
			}
			return errStartOver
		})
	}
	return err
}

// advise adds the next step to a refusal that upkeep did not get round.
func advise(err error) error {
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

// runLifting runs a statement, lifting the tables that it trips over. A refusal
// names a table but not its schema, so all of that name are lifted; if some turn
// out to be untouched, it goes round once more without them.
func (u *upkeep) runLifting(ctx context.Context, conn *pgx.Conn, t *trial, run func() error) error {
	// It is never released, which would take the statement's own savepoints along.
	if _, err := conn.Exec(ctx, "SAVEPOINT shapedrop_upkeep"); err != nil {
		return err
	}
	lifted, err := u.named(ctx, conn, t.inTheWay)
	if err != nil {
		return err
	}
	t.undone = false
	for narrowed := t.inTheWay != nil; ; {
		if len(lifted) > 0 {
			if err := u.asOwner(ctx, conn, func() error { return u.lift(ctx, conn, lifted) }); err != nil {
				return err
			}
		}
		failure := run()
		message, wrote := refusal(failure), !t.lone || len(lifted) > 0
		if failure != nil && (message == "" || narrowed || wrote && t.final) {
			return failure
		}
		if failure == nil {
			needed, err := u.rewritten(ctx, conn, lifted)
			if err != nil || narrowed || len(needed) == len(lifted) {
				t.inTheWay = []string{}
				for _, table := range lifted {
					u.lifted[table.oid], t.inTheWay = table.listings[0], append(t.inTheWay, table.name)
				}
				return err
			}
			lifted, narrowed = needed, true
		}
		if _, err := conn.Exec(ctx, "ROLLBACK TO shapedrop_upkeep"); err != nil {
			return errors.Join(failure, err)
		}
		t.undone = t.undone || wrote
		if failure != nil {
			more, err := u.suspects(ctx, conn, message, lifted)
			if err != nil || len(more) == 0 || len(more) > 1 && t.final {
				return errors.Join(failure, err)
			}
			lifted = append(lifted, more...)
		}
	}
}

// listed returns the listed tables that match.
func (u *upkeep) listed(ctx context.Context, conn *pgx.Conn, match func(*table) bool) ([]*table, error) {
	now, err := u.read(ctx, conn)
	var tables []*table
	for _, t := range now {
		if len(t.listings) > 0 && match(t) {
			tables = append(tables, t)
		}
	}
	return tables, err
}

// named returns the listed tables of those names.
func (u *upkeep) named(ctx context.Context, conn *pgx.Conn, names []string) ([]*table, error) {
	if len(names) == 0 {
		return nil, nil
	}
	return u.listed(ctx, conn, func(t *table) bool { return slices.Contains(names, t.name) })
}

// suspects returns the listed tables that message may be about, other than known.
func (u *upkeep) suspects(ctx context.Context, conn *pgx.Conn, message string, known []*table) ([]*table, error) {
	// Some translations use other quotation marks.
	quote := ""
	if strings.Contains(message, `"`) {
		quote = `"`
	}
	return u.listed(ctx, conn, func(t *table) bool {
		return u.covers(t.schema) && strings.Contains(message, quote+t.bare+quote) &&
			!slices.ContainsFunc(known, func(k *table) bool { return k.oid == t.oid })
	})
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
