package plan

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/catalog"
)

// Run carries out the steps on the subscriber.
func (p *Plan) Run(ctx context.Context, tx pgx.Tx) error {
	for i := 0; i < len(p.Steps); i++ {
		step := p.Steps[i]
		// Tables that refer to each other can only be dropped together.
		for step.drop != nil && i+1 < len(p.Steps) && p.Steps[i+1].drop != nil {
			i++
			step.private += ", " + p.Steps[i].drop.String()
		}
		var err error
		if r := step.retype; r != nil {
			err = Retype(ctx, tx, r.table, r.column, r.to, r.keep)
		} else {
			_, err = tx.Exec(ctx, step.SQL+step.private)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", step.SQL, err)
		}
	}
	return nil
}

type retype struct {
	table      catalog.Name
	column, to string
	keep       bool
}

// Retype changes a column's type. The publisher's USING expression is not known
// and is never run here: values are cast if they can be, and are NULL otherwise,
// until the caller copies the real ones. keep is for values that could not be
// copied again, and allows only a cast that can be undone.
func Retype(ctx context.Context, tx pgx.Tx, table catalog.Name, column, to string, keep bool) error {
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
			err = attempt(ctx, tx, change+value)
		}
		if !misfit(err) {
			break
		}
	}
	if misfit(err) && keep {
		return errLossy
	} else if misfit(err) {
		err = attempt(ctx, tx, alter+"DROP NOT NULL; "+change+"NULL")
	}
	if err == nil && fallback != nil {
		// A default of the old type may not suit the new one. Defaults are not carried.
		if err = attempt(ctx, tx, alter+"SET DEFAULT "+*fallback); misfit(err) {
			return nil
		}
	}
	return err
}

var errLossy = errors.New("a cast would lose values, and the subscriber is not sent every kind of change to this table, " +
	"so they could not be copied again: convert the column there yourself")

// reversible returns a misfit unless back, a column cast there and back, is that
// column in every row.
func reversible(ctx context.Context, tx pgx.Tx, table catalog.Name, column, back string) error {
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

func attempt(ctx context.Context, tx pgx.Tx, statement string) error {
	return pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, statement)
		return err
	})
}

// misfit reports whether err says that a value does not suit a type: bad data,
// a broken constraint, no such cast, or a label that is not committed yet.
func misfit(err error) bool {
	var failure *pgconn.PgError
	return errors.Is(err, errLossy) || errors.As(err, &failure) && (strings.HasPrefix(failure.Code, "22") || strings.HasPrefix(failure.Code, "23") ||
		failure.Code == "42846" || failure.Code == "42804" || failure.Code == "55P04")
}

// Script joins steps into SQL for a person to run.
func Script(steps []Step) string {
	const most = 20
	var statements []string
	for _, step := range steps[:min(len(steps), most)] {
		statements = append(statements, step.SQL+";")
	}
	if len(steps) > most {
		statements = append(statements, fmt.Sprintf("-- and %d more", len(steps)-most))
	}
	return strings.Join(statements, " ")
}
