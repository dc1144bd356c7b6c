package plan

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Casts changes the types of columns by trial and error, and remembers the errors.
//
// A transaction in which a trial failed must not commit. Logical decoding does
// not forget the catalog rows of DDL that was rolled back to a savepoint, and if
// a vacuum lets later DDL take their places, no slot gets past that transaction.
type Casts struct {
	misfits map[trial]error
}

type trial struct{ from, statement string }

var errTrialFailed = errors.New("a cast was tried in vain")

// WithCasts runs work in a transaction of transact's, and in another if a trial
// failed. That one goes straight to the casts that suit.
func WithCasts(transact func(func(pgx.Tx) error) error, work func(pgx.Tx, *Casts) error) error {
	for casts := new(Casts); ; {
		known := len(casts.misfits)
		err := transact(func(tx pgx.Tx) error {
			if err := work(tx, casts); err != nil || len(casts.misfits) == known {
				return err
			}
			return errTrialFailed
		})
		if !errors.Is(err, errTrialFailed) {
			return err
		}
	}
}

// Retype changes a column's type. The publisher's USING expression is not known
// and is never run here: values are cast if they can be, and are NULL otherwise,
// until the caller copies the real ones. keep is for values that could not be
// copied again, and allows only a cast that can be undone.
func (c *Casts) Retype(ctx context.Context, tx pgx.Tx, table pg.Name, column, to string, keep bool) error {
	alter := fmt.Sprintf("ALTER TABLE %s ALTER COLUMN %s ", table, ident(column))
	var from string
	var fallback *string
	err := tx.QueryRow(ctx, `
		SELECT format_type(a.atttypid, a.atttypmod), pg_get_expr(d.adbin, d.adrelid) FROM pg_attribute a
		LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
		WHERE a.attrelid = $1::regclass AND a.attname = $2`, table.String(), column).Scan(&from, &fallback)
	if err != nil {
		return err
	}
	change := alter + "TYPE " + to + " USING "
	if fallback != nil {
		change = alter + "DROP DEFAULT; " + change
	}
	for _, cast := range []string{"::", "::text::"} {
		value := ident(column) + cast + to
		if err = nil; keep {
			err = reversible(ctx, tx, table, ident(column), value+cast+from)
		}
		if err == nil {
			err = c.try(ctx, tx, from, change+value)
		}
		if !misfit(err) {
			break
		}
	}
	if misfit(err) && keep {
		return errLossy
	} else if misfit(err) {
		err = c.try(ctx, tx, from, alter+"DROP NOT NULL; "+change+"NULL")
	}
	if err == nil && fallback != nil {
		// A default of the old type may not suit the new one. Defaults are not carried.
		if err = c.try(ctx, tx, from, alter+"SET DEFAULT "+*fallback); misfit(err) {
			return nil
		}
	}
	return err
}

var errLossy = errors.New("a cast would lose values, and the subscriber is not sent every kind of change to this table, " +
	"so they could not be copied again: convert the column there yourself")

// reversible returns a misfit unless back, a column cast there and back, is that
// column in every row.
func reversible(ctx context.Context, tx pgx.Tx, table pg.Name, column, back string) error {
	return pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
		var lossy bool
		err := tx.QueryRow(ctx, fmt.Sprintf(`SELECT EXISTS (SELECT FROM %s WHERE %s::text COLLATE "C" IS DISTINCT FROM %s::text COLLATE "C")`,
			table, column, back)).Scan(&lossy)
		if err == nil && lossy {
			return errLossy
		}
		return err
	})
}

// try runs a statement on a column of type from, unless it is known not to suit.
func (c *Casts) try(ctx context.Context, tx pgx.Tx, from, statement string) error {
	if err := c.misfits[trial{from, statement}]; err != nil {
		return err
	}
	err := pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, statement)
		return err
	})
	if misfit(err) {
		if c.misfits == nil {
			c.misfits = map[trial]error{}
		}
		c.misfits[trial{from, statement}] = err
	}
	return err
}

// misfit reports whether err says that a value does not suit a type: bad data,
// a broken constraint, no such cast, or a label that is not committed yet.
func misfit(err error) bool {
	var failure *pgconn.PgError
	return errors.Is(err, errLossy) || errors.As(err, &failure) && (strings.HasPrefix(failure.Code, "22") || strings.HasPrefix(failure.Code, "23") ||
		failure.Code == "42846" || failure.Code == "42804" || failure.Code == "55P04")
}
