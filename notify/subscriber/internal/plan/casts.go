package plan

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Casts changes the types of columns by trying one cast after another, and remembers which
// failed. A transaction in which one failed must not commit: see pg.ErrStartOver.
type Casts struct {
	failed map[attempt]error
}

type attempt struct{ from, statement string }

// WithCasts runs work in a transaction that transact opens. If a cast failed, it rolls that
// back and runs work again, which then skips the casts that are known to fail.
func WithCasts(transact func(func(pgx.Tx) error) error, work func(pgx.Tx, *Casts) error) error {
	casts := new(Casts)
	return pg.StartOver(func() error {
		known := len(casts.failed)
		return transact(func(tx pgx.Tx) error {
			if err := work(tx, casts); err != nil || len(casts.failed) == known {
				return err
			}
			return pg.ErrStartOver
		})
	})
}

// Retype changes a column's type. The publisher's USING expression is not known
// and is never run here: values are cast if they can be, and are NULL otherwise,
// until the caller copies the real ones. keep is for values that could not be
// copied again, and allows only a cast that can be undone.
func (c *Casts) Retype(ctx context.Context, tx pgx.Tx, table pg.Name, column, to string, keep bool) error {
	alter := fmt.Sprintf("ALTER TABLE %s ALTER COLUMN %s ", table, pg.Ident(column))
	var from string
	var defaultValue *string
	err := tx.QueryRow(ctx, `
		SELECT format_type(a.atttypid, a.atttypmod), pg_get_expr(d.adbin, d.adrelid) FROM pg_attribute a
		LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
		WHERE a.attrelid = $1::regclass AND a.attname = $2`, table.String(), column).Scan(&from, &defaultValue)
	if err != nil {
		return err
	}
	change := alter + "TYPE " + to + " USING "
	if defaultValue != nil {
		change = alter + "DROP DEFAULT; " + change
	}
	for _, cast := range []string{"::", "::text::"} {
		value := pg.Ident(column) + cast + to
		if err = nil; keep {
			err = reversible(ctx, tx, table, pg.Ident(column), value+cast+from)
		}
		if err == nil {
			err = c.try(ctx, tx, from, change+value)
		}
		if !isCastFailure(err) {
			break
		}
	}
	if isCastFailure(err) && keep {
		return errLossy
	} else if isCastFailure(err) {
		err = c.try(ctx, tx, from, alter+"DROP NOT NULL; "+change+"NULL")
	}
	if err == nil && defaultValue != nil {
		// A default of the old type may not suit the new one. Defaults are not carried.
		if err = c.try(ctx, tx, from, alter+"SET DEFAULT "+*defaultValue); isCastFailure(err) {
			return nil
		}
	}
	return err
}

var errLossy = errors.New("a cast would lose values, and the subscriber is not sent every kind of change to this table, " +
	"so they could not be copied again: convert the column there yourself")

// reversible returns errLossy unless back, which casts a column to its new type and back
// again, equals the column in every row.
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

// try runs a statement on a column of type from, unless it has failed before.
func (c *Casts) try(ctx context.Context, tx pgx.Tx, from, statement string) error {
	if err := c.failed[attempt{from, statement}]; err != nil {
		return err
	}
	err := pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, statement)
		return err
	})
	if isCastFailure(err) {
		if c.failed == nil {
			c.failed = map[attempt]error{}
		}
		c.failed[attempt{from, statement}] = err
	}
	return err
}

// isCastFailure reports whether err says that a value does not suit a type.
func isCastFailure(err error) bool {
	return errors.Is(err, errLossy) || pg.HasClass(err, pg.ClassDataException, pg.ClassIntegrityConstraintViolation) ||
		pg.HasCode(err, pg.CannotCoerce, pg.DatatypeMismatch, pg.UnsafeNewEnumValueUsage)
}
