package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

func (d *doctor) install(ctx context.Context, c *Check) error {
	status, err := sql.Inspect(ctx, d.pool)
	if err != nil {
		return err
	}
	c.Seen = fmt.Sprintf("schema version %d, without event triggers", status.Version)
	if status.EventTriggers {
		c.Seen = fmt.Sprintf("schema version %d, with event triggers", status.Version)
	}
	switch {
	case status.Version == 0:
		c.found("shapedrop is not installed, so no change is being marked", "run shapedrop install")
		return d.allTables(ctx, c)
	case status.Version > sql.Version:
		c.found(fmt.Sprintf("the schema is version %d, and this program knows only %d", status.Version, sql.Version), "upgrade shapedrop")
	case status.Version < sql.Version:
		c.found(fmt.Sprintf("the schema is version %d, and this program needs %d", status.Version, sql.Version), "run shapedrop install")
	case !status.Published:
		c.found("publication shapedrop does not carry the markers, so no slot sees them", "run shapedrop install")
	}
	return nil
}

// allTables foresees install's refusal.
func (d *doctor) allTables(ctx context.Context, c *Check) error {
	var names []string
	err := d.pool.QueryRow(ctx,
		"SELECT ARRAY(SELECT quote_ident(pubname) FROM pg_catalog.pg_publication WHERE puballtables ORDER BY 1)").Scan(&names)
	if len(names) > 0 {
		c.found("publication "+strings.Join(names, ", ")+" is FOR ALL TABLES, so "+sql.ErrAllTables.Error(),
			"publish a list of tables instead, or see shapedrop install --help for how to go ahead")
	}
	return err
}

// owed covers the targets in the ledger, and those given that are not in it yet.
func (d *doctor) owed(ctx context.Context, c *Check) error {
	status, err := sql.Inspect(ctx, d.pool)
	if err != nil {
		return err
	}
	if status.Err() != nil {
		c.skip("there is no ledger that this role and program can read")
		return nil
	}
	given := []string{}
	for _, target := range d.Targets {
		given = append(given, target.Name())
	}
	rows, _ := d.pool.Query(ctx, `
		SELECT t.name, count(*), to_char(min(m.created_at) AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI "UTC"')
		FROM (SELECT name FROM shapedrop.targets UNION SELECT unnest($1::text[])) t, shapedrop.markers m
		WHERE NOT EXISTS (SELECT FROM shapedrop.ledger WHERE marker = m.id AND target = t.name AND state <> 'owed')
		GROUP BY t.name ORDER BY t.name`, given)
	c.Seen = "none"
	var (
		name, since string
		count       int
	)
	_, err = pgx.ForEachRow(rows, []any{&name, &count, &since}, func() error {
		fix := "run shapedrop confirm"
		if !slices.Contains(given, name) {
			fix += " with that target"
		}
		c.found(fmt.Sprintf("target %s owes %d of the markers, the oldest from %s", name, count, since), fix)
		return nil
	})
	return err
}
