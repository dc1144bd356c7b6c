package migrate

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// prepared holds the names that each statement of one migration has PREPAREd. No
// rollback undoes that, so a statement that runs again would find its names taken.
type prepared map[Statement][]string

// note records that a statement got through count PREPAREs.
func (p prepared) note(statement Statement, count int) {
	delete(p, statement)
	for _, s := range sqltext.NewScanner(statement.SQL).All() {
		if s.Starts("prepare") && len(p[statement]) < count {
			p[statement] = append(p[statement], s.Tokens[1].Text)
		}
	}
}

// release deallocates what an earlier run of a statement prepared, if it is still there.
func (p prepared) release(ctx context.Context, conn *pgx.Conn, statement Statement) error {
	if len(p[statement]) == 0 {
		return nil
	}
	rows, _ := conn.Query(ctx, `SELECT name FROM pg_catalog.pg_prepared_statements WHERE name = ANY ($1::pg_catalog.name[]::text[])`, p[statement])
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, name := range names {
		if err == nil {
			_, err = conn.Exec(ctx, "DEALLOCATE "+pg.Ident(name))
		}
	}
	return err
}
