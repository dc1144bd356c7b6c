package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/sql"
)

func (d *doctor) install(ctx context.Context, c *Check) error {
	status, err := sql.Inspect(ctx, d.db)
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
		if !d.AllTables {
			return d.allTables(ctx, c)
		}
	case status.Version > sql.Version:
		c.found(fmt.Sprintf("the schema is version %d, and this program knows only %d", status.Version, sql.Version), "upgrade shapedrop")
	case status.Missing != "":
		c.found("the schema lacks "+status.Missing, "run shapedrop install, which puts that back or says what to do")
	case !status.Published:
		c.found("publication shapedrop does not carry the markers, so no slot sees them", "run shapedrop install")
	case status.Version < sql.Version:
		c.Seen += fmt.Sprintf("; the next install, up or exec upgrades it to %d", sql.Version)
	case status.OlderEventTriggers:
		c.Seen += " of an earlier release, which shapedrop install --event-triggers updates when " + d.server.provider.Superuser() + " runs it"
	}
	return nil
}

// allTables reports the FOR ALL TABLES publications for which install would refuse.
func (d *doctor) allTables(ctx context.Context, c *Check) error {
	var names []string
	err := d.db.QueryRow(ctx,
		"SELECT ARRAY(SELECT quote_ident(pubname) FROM pg_catalog.pg_publication WHERE puballtables ORDER BY 1)").Scan(&names)
	if len(names) > 0 {
		c.found("publication "+strings.Join(names, ", ")+" is FOR ALL TABLES, so "+sql.ErrAllTables.Error(),
			"name each native subscriber with --subscriber to have the tables created there. "+
				"If it has only other readers, such as PowerSync or Debezium, go ahead with --allow-all-tables")
	}
	return err
}

func (d *doctor) owed(ctx context.Context, c *Check) error {
	status, err := sql.Inspect(ctx, d.db)
	if err != nil {
		return err
	}
	if status.Version == 0 || status.Version > sql.Version {
		c.skip("there is no ledger that this program can read")
		return nil
	}
	debts, err := notify.Ledger{DB: d.db}.Debts(ctx)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == "42501" {
		c.skip("this role may not read the ledger")
		return nil
	}
	c.Seen = "none"
	for _, debt := range debts {
		if debt.Owed > 0 {
			c.found("target "+debt.Target+" owes "+display.Count(debt.Owed, "marker")+", so it may be serving wrong data",
				"run shapedrop confirm with that target or, if it is gone for good, shapedrop markers --forget with its name")
		}
	}
	return err
}
