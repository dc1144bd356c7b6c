package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
	"github.com/shapedrop/shapedrop/sql"
)

const ourSchema = "shapedrop"

// Mirror gives shapedrop's own tables to the subscribers that a FOR ALL TABLES
// publication would send them to, since the first row of a table that it lacks
// stops a subscriber. It is meant for sql.InstallOptions.BeforeCommit: tx is the
// transaction that installs or upgrades them. It is safe to repeat.
//
// The tables are left out of the subscriptions, so their rows are skipped until
// a refresh.
func (g *Group) Mirror(ctx context.Context, tx pgx.Tx) error {
	source, err := catalog.Read(ctx, tx, catalog.Definitions)
	if err != nil {
		return err
	}
	var concerned []*node
	for _, n := range g.nodes {
		all, err := n.getsAllTables(ctx)
		if err == nil && all {
			concerned, err = append(concerned, n), n.refuseOwnInstall(ctx)
		}
		if err != nil {
			return fmt.Errorf("subscriber %s: %w", n.name, err)
		}
	}
	// From the bottom up, so that none is ever sent a table that it lacks.
	for _, n := range slices.Backward(concerned) {
		transact := func(f func(pgx.Tx) error) error { return pgx.BeginFunc(ctx, n.db, f) }
		err := plan.WithCasts(transact, func(tx pgx.Tx, casts *plan.Casts) error { return g.createOwnTables(ctx, tx, casts, source.Clone()) })
		if err != nil {
			return fmt.Errorf("create shapedrop's tables on subscriber %s: %w", n.name, err)
		}
	}
	return nil
}

// createOwnTables creates or upgrades shapedrop's tables on one subscriber, and goose's.
func (g *Group) createOwnTables(ctx context.Context, tx pgx.Tx, casts *plan.Casts, source *catalog.Catalog) error {
	local, err := catalog.Read(ctx, tx, catalog.Definitions)
	if err != nil {
		return err
	}
	versioned := false
	for _, t := range source.Tables {
		t.Streamed = t.Schema == ourSchema && !t.Unlogged
		versioned = versioned || g.options.isVersionTable(t.Name)
	}
	in := plan.Input{Source: source, Upstream: source, Local: local, Histories: plan.Histories{}}
	if err := includeOwnTables(ctx, tx, in); err != nil {
		return err
	}
	if err := plan.Make(in).Run(ctx, tx, casts); err != nil || versioned {
		return err
	}
	// goose creates its table and writes to it at once, ahead of any migration.
	schema, table, qualified := strings.Cut(g.options.VersionTable, ".")
	if !qualified {
		table = schema
		if err := g.publisher.QueryRow(ctx, `SELECT coalesce(current_schema(), 'public')`).Scan(&schema); err != nil {
			return err
		}
	}
	if name := (pg.Name{Schema: schema, Table: table}); local.Named(name) == nil {
		if qualified {
			if _, err := tx.Exec(ctx, "CREATE SCHEMA IF NOT EXISTS "+pg.Ident(schema)); err != nil {
				return err
			}
		}
		_, err = tx.Exec(ctx, "CREATE TABLE "+name.String()+
			" (id integer PRIMARY KEY, version_id bigint NOT NULL, is_applied boolean NOT NULL, tstamp timestamp)")
	}
	return err
}

func (o Options) isVersionTable(name pg.Name) bool {
	return o.VersionTable == name.Table || o.VersionTable == name.Schema+"."+name.Table
}

// includeOwnTables has a plan keep our own tables up to date where they are published.
// They never get a marker, yet an upgrade may add a column, or drop one.
func includeOwnTables(ctx context.Context, local sql.DB, in plan.Input) error {
	ours := slices.DeleteFunc(slices.Clone(in.Upstream.Tables), func(t *catalog.Table) bool { return t.Schema != ourSchema || !t.Streamed })
	if len(ours) == 0 {
		return nil
	}
	if own, err := hasOwnInstall(ctx, local); err != nil || own {
		return err
	}
	for _, t := range ours {
		for i, column := range t.Columns {
			t.Columns[i].NotNull = slices.Contains(t.Key, column.Name)
		}
		if source := in.Source.Named(t.Name); source != nil {
			in.Histories.AddUnmarked(source)
		}
	}
	return nil
}

// hasOwnInstall tells a real install from the tables that Mirror creates, which come
// with no functions.
func hasOwnInstall(ctx context.Context, db sql.DB) (own bool, err error) {
	err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_proc
		WHERE pronamespace = to_regnamespace($1::text) AND proname = 'capture')`, ourSchema).Scan(&own)
	return own, err
}

func (n *node) refuseOwnInstall(ctx context.Context) error {
	own, err := hasOwnInstall(ctx, n.db)
	if err == nil && own {
		return errors.New("it has a shapedrop install of its own, and its next refresh would mix this database's records into it: " +
			"run shapedrop uninstall there and name its subscribers here instead, or publish FOR TABLES IN SCHEMA")
	}
	return err
}

// getsAllTables reports whether every hop down to n publishes all tables.
func (n *node) getsAllTables(ctx context.Context) (bool, error) {
	for hop := n; hop != nil; hop = hop.parent {
		subscriptions, err := hop.readSubscriptions(ctx)
		if err != nil {
			return false, err
		}
		sendsAll := func(p *catalog.Publication) bool {
			return p.AllTables && slices.Contains(publications(subscriptions), p.Name)
		}
		upstream, err := catalog.Read(ctx, hop.upstream(), catalog.Publications)
		if err != nil || !slices.ContainsFunc(upstream.Publications, sendsAll) {
			return false, err
		}
	}
	return true, nil
}

// Unnamed returns the publisher's slots that may feed a subscriber which is not
// in the group. Postgres does not record which publications a slot is read with.
func (g *Group) Unnamed(ctx context.Context) ([]string, error) {
	named := []string{}
	for _, n := range g.nodes {
		if err := n.locate(ctx); err != nil {
			return nil, fmt.Errorf("subscriber %s: %w", n.name, err)
		}
		if n.parent == nil {
			named = append(named, n.slots...)
		}
	}
	rows, _ := g.publisher.Query(ctx, `
		SELECT slot_name::text FROM pg_catalog.pg_replication_slots
		WHERE database = current_database() AND plugin = 'pgoutput' AND NOT temporary AND slot_name <> ALL ($1::text[])
		  -- Electric reads its own publication, and pg_ slots serve initial copies.
		  AND slot_name !~ '^(electric_slot_|pg_\d+_sync_)'
		ORDER BY 1`, named)
	slots, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("list the publisher's slots: %w", err)
	}
	return slots, nil
}
