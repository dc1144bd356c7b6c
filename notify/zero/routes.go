package zero

import (
	"context"
	_ "embed"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/sql"
)

//go:embed routes.sql
var routesQuery string

// route is one way in which Zero's publications carry a table.
type route struct {
	Table uint32
	// Publication lists it, in the row Listing of pg_publication_rel. It is "" if the table's schema is published.
	Publication string
	Listing     uint32
	Leave, Join string
	// Grant is the SQL that would give the role a right that it lacks for those.
	Grant *string
}

func (r route) bySchema() bool { return r.Publication == "" }

// orReset is the way out when a table cannot be backfilled.
const orReset = "have Zero copy every table afresh, by stopping it, dropping its slot and starting it, and then confirm"

// readRoutes returns the routes of some tables that Zero is sent, and whatever is against
// their leaving and joining again. db must have pg.FixedSettings.
func (t *Target) readRoutes(ctx context.Context, db sql.DB, tables *mend.ZeroTables, publications []string, oids []uint32) ([]route, []*refusal, error) {
	rows, _ := db.Query(ctx, routesQuery, publications, oids, away)
	routes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[route])
	if err != nil {
		return nil, nil, err
	}
	others, err := t.readOthers(ctx, db)
	if err != nil {
		return nil, nil, err
	}
	var refusals []*refusal
	refuse := func(fix, format string, args ...any) {
		if !slices.ContainsFunc(refusals, func(r *refusal) bool { return r.Fix == fix }) {
			refusals = append(refusals, &refusal{What: fmt.Sprintf(format, args...), Fix: fix})
		}
	}
	parents := map[uint32]bool{}
	for _, table := range tables.Tables {
		for _, parent := range table.ParentOIDs {
			parents[parent] = true
		}
	}
	for _, oid := range oids {
		// Zero would empty its copy of these, and try for ever to fill it. No later backfill would begin.
		if table := tables.Table(oid); len(table.Key) == 0 && len(table.IdentityIndex) == 0 {
			refuse("add one, or "+orReset, "table %s has no primary key", table.Label)
		} else if !table.Partitioned && parents[oid] {
			// It would read their rows too, and fail because those are out of order.
			refuse(orReset, "other tables inherit from table %s", table.Label)
		}
	}
	for _, r := range routes {
		table := tables.Table(r.Table)
		switch {
		case table == nil:
			return nil, nil, fmt.Errorf("the table with OID %d was attached meanwhile", r.Table)
		case !table.Owned:
			refuse("run shapedrop as its owner, or "+orReset, "role %s does not own table %s", roleOf(t.mender.Pool), table.Label)
		case r.Grant != nil:
			refuse("run "+*r.Grant, "role %s may not take table %s out of Zero's publications and put it back", roleOf(t.mender.Pool), table.Label)
		}
		for shard, told := range others {
			if slices.ContainsFunc(table.Tree(), r.isSeenBy(told)) {
				refuse("name that Zero with --zero too, or "+orReset,
					"the Zero of schema %s replicates table %s as well, and its clients would reload too", display.Name(shard), table.Label)
			}
		}
	}
	return routes, refusals, nil
}

// isSeenBy tests whether another Zero would see a table go by this route.
func (r route) isSeenBy(other schema) func(*catalog.Table) bool {
	return func(table *catalog.Table) bool {
		told := other.table(table.OID)
		if told == nil {
			return false
		}
		_, shared := told.Publications[r.Publication]
		return shared || r.bySchema()
	}
}

// readOthers returns what each other Zero with event triggers has been told, unless it is a
// target too. No other kind of reader sees what a transaction does to a publication and undoes.
func (t *Target) readOthers(ctx context.Context, db sql.DB) (map[string]schema, error) {
	var shards []string
	if err := db.QueryRow(ctx, `SELECT ARRAY(
		SELECT nspname::text FROM pg_event_trigger JOIN pg_proc f ON f.oid = evtfoid JOIN pg_namespace n ON n.oid = pronamespace
		WHERE proname = 'emit_ddl_end' AND evtenabled <> 'D')`).Scan(&shards); err != nil {
		return nil, err
	}
	others := map[string]schema{}
	for _, shard := range shards {
		if t.named[shard] {
			continue
		}
		told, err := readTold(ctx, db, shard)
		if err != nil {
			return nil, fmt.Errorf("read schema %s, of another Zero: %w", display.Name(shard), err)
		}
		others[shard] = told
	}
	return others, nil
}
