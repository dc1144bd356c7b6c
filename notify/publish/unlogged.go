package publish

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// errStartOver keeps a transaction from committing once it has rolled DDL back to a savepoint.
var errStartOver = fmt.Errorf("%w: put ALTER PUBLICATION … DROP TABLE ahead of its SET UNLOGGED", migrate.ErrStartOver)

// needsSavepoint reports whether a statement is worth one. A savepoint round every
// statement would break SET TRANSACTION and the file's own savepoints, and one that
// may commit must not be run twice.
func needsSavepoint(sql string) bool {
	return sqltext.Contains(sql, "unlogged") && sqltext.Contains(sql, "set") &&
		!sqltext.Contains(sql, "commit|call") && !sqltext.AnyStarts(sql, "end")
}

// isLoneAlter reports whether Postgres would refuse a statement before it has written anything.
func isLoneAlter(sql string) bool {
	return sqltext.Starts(sql, "alter table") && len(sqltext.NewScanner(sql).All()) == 1
}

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
	// This errs on the side of starting over early.
	if u.undone && sqltext.Contains(statement.SQL, "commit|end|prepare") {
		return errStartOver
	}
	if !needsSavepoint(statement.SQL) {
		return advise(run())
	}
	t := &trial{lone: isLoneAlter(statement.SQL)}
	switch {
	case !pg.InTransaction(conn):
		return advise(u.runAlone(ctx, conn, t, run))
	case statement.File == "":
		// Go code commits as it likes, and may not send the same statements twice.
		t.final = true
		return advise(u.runUnlisting(ctx, conn, t, run))
	}
	t.inTheWay = u.inTheWay[statement]
	err := u.runUnlisting(ctx, conn, t, run)
	u.inTheWay[statement], u.undone = t.inTheWay, u.undone || t.undone
	return advise(err)
}

// runAlone runs a statement that is in no transaction: first as it is, since it
// may be something that no transaction can hold.
func (u *upkeep) runAlone(ctx context.Context, conn *pgx.Conn, t *trial, run func() error) error {
	if err := run(); refusal(err) == "" || pg.InTransaction(conn) {
		return err
	}
	return pg.StartOver(func() error {
		return atomically(ctx, conn, func() error {
			if err := u.runUnlisting(ctx, conn, t, run); err != nil || !t.undone {
				return err
			}
			return errStartOver
		})
	})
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
	if pgErr := pg.ServerError(err); pg.HasCode(err, pg.ObjectNotInPrerequisiteState) && pgErr.Routine == "ATPrepChangePersistence" {
		return pgErr.Message
	}
	return ""
}

// runUnlisting runs a statement, and takes each table that it is refused for out of
// its publications. A refusal names a table but not its schema, so all of that name
// are taken out. If the statement leaves some of them alone, it runs once more with
// those still listed.
func (u *upkeep) runUnlisting(ctx context.Context, conn *pgx.Conn, t *trial, run func() error) error {
	// It is never released, which would take the statement's own savepoints along.
	if _, err := conn.Exec(ctx, "SAVEPOINT shapedrop_upkeep"); err != nil {
		return err
	}
	unlisted, err := u.named(ctx, conn, t.inTheWay)
	if err != nil {
		return err
	}
	t.undone = false
	for narrowed := t.inTheWay != nil; ; {
		if len(unlisted) > 0 {
			if err := u.asOwner(ctx, conn, func() error { return u.unlistAll(ctx, conn, unlisted) }); err != nil {
				return err
			}
		}
		failure := run()
		message, wrote := refusal(failure), !t.lone || len(unlisted) > 0
		if failure != nil && (message == "" || narrowed || wrote && t.final) {
			return failure
		}
		if failure == nil {
			needed, err := u.rewritten(ctx, conn, unlisted)
			if err != nil || narrowed || len(needed) == len(unlisted) {
				t.inTheWay = []string{}
				for _, table := range unlisted {
					u.unlisted[table.OID], t.inTheWay = table.listings[0], append(t.inTheWay, table.Label)
				}
				return err
			}
			unlisted, narrowed = needed, true
		}
		if _, err := conn.Exec(ctx, "ROLLBACK TO shapedrop_upkeep"); err != nil {
			return errors.Join(failure, err)
		}
		t.undone = t.undone || wrote
		if failure != nil {
			more, err := u.mentioned(ctx, conn, message, unlisted)
			if err != nil || len(more) == 0 || len(more) > 1 && t.final {
				return errors.Join(failure, err)
			}
			unlisted = append(unlisted, more...)
		}
	}
}

// listed returns the listed tables that match.
func (u *upkeep) listed(ctx context.Context, conn *pgx.Conn, match func(*table) bool) ([]*table, error) {
	now, err := u.read(ctx, conn)
	var found []*table
	for _, t := range now {
		if len(t.listings) > 0 && match(t) {
			found = append(found, t)
		}
	}
	return found, err
}

// named returns the listed tables of those names.
func (u *upkeep) named(ctx context.Context, conn *pgx.Conn, names []string) ([]*table, error) {
	if len(names) == 0 {
		return nil, nil
	}
	return u.listed(ctx, conn, func(t *table) bool { return slices.Contains(names, t.Label) })
}

// mentioned returns the listed tables that message may be about, other than known.
// Postgres names the table nowhere but in those words.
func (u *upkeep) mentioned(ctx context.Context, conn *pgx.Conn, message string, known []*table) ([]*table, error) {
	// Some translations use other quotation marks.
	quote := ""
	if strings.Contains(message, `"`) {
		quote = `"`
	}
	return u.listed(ctx, conn, func(t *table) bool {
		return u.covers(t.Schema) && strings.Contains(message, quote+t.Table.Table+quote) &&
			!slices.ContainsFunc(known, func(k *table) bool { return k.OID == t.OID })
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
		return now[t.OID] != nil && now[t.OID].Filenode == t.Filenode
	}), err
}

func (u *upkeep) unlistAll(ctx context.Context, conn *pgx.Conn, tables []*table) error {
	saved, err := u.readSaved(ctx, conn)
	if err != nil {
		return err
	}
	for _, t := range tables {
		for _, l := range t.listings {
			if err := unlist(ctx, conn, l.publication, t); err != nil {
				return err
			}
		}
		saved.keep(kept{Table: t.Label, OID: t.OID, limits: t.listings[0].limits})
	}
	return saved.save(ctx, conn)
}
