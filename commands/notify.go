package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/urfave/cli/v2"
)

func notifyCommand() *cli.Command {
	return &cli.Command{
		Name:      "notify",
		Usage:     "mark tables by hand, then confirm",
		ArgsUsage: "TABLE...",
		Category:  categoryPurge,
		Flags:     append([]cli.Flag{stringFlag("reason", "`TEXT` to keep with the markers")}, targetFlags()...),
		Action: withDB(1, -1, func(ctx context.Context, s *session) error {
			run := s.newRun()
			defer run.close()
			err := s.ensureInstalled(ctx)
			if err == nil {
				err = run.start(ctx)
			}
			if err == nil {
				err = s.mark(ctx, s.flags.Args().Slice())
			}
			if err != nil {
				return run.abandon(err)
			}
			return run.confirm(ctx, nil)
		}),
	}
}

// mark writes a marker for every table, or for none.
func (s *session) mark(ctx context.Context, tables []string) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		for _, table := range tables {
			_, err := tx.Exec(ctx, `SELECT shapedrop.notify($1::text, nullif($2::text, ''))`, table, s.flags.String("reason"))
			if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
				return fmt.Errorf("nothing was marked: %s\n%s", pgErr.Message,
					cmp.Or(pgErr.Hint, "Spell it as in SQL, with double quotes round a name that needs them."))
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}
