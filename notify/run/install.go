package run

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/sql/provider"
)

// Install installs or upgrades the schema, and registers the targets. It reports
// whether the schema changed, and says what is left for someone to do.
func (d *Database) Install(ctx context.Context) (changed bool, err error) {
	if changed, err = d.install(ctx); err == nil {
		d.advise(ctx)
	}
	return changed, err
}

// EnsureInstalled is Install for a command that has other work to do: it says
// nothing unless the schema changed. A Run calls it by itself.
func (d *Database) EnsureInstalled(ctx context.Context) error {
	changed, err := d.install(ctx)
	if changed {
		notify.Progress(ctx, fmt.Sprintf("installed schema shapedrop, version %d", sql.Version))
		d.advise(ctx)
	}
	return err
}

//go:embed zero_grants.sql
var zeroGrantsQuery string

func (d *Database) install(ctx context.Context) (changed bool, err error) {
	options := d.InstallOptions()
	changed, err = sql.Install(ctx, d.Pool, options)
	// Only a first install is refused, so no other run pays for the look at PowerSync.
	if errors.Is(err, sql.ErrAllTables) && d.AllowsAllTables(ctx) {
		options.AllTables = true
		changed, err = sql.Install(ctx, d.Pool, options)
	}
	if errors.Is(err, sql.ErrAllTables) {
		return false, fmt.Errorf("%w: %s", err, d.allTablesFix(ctx))
	}
	if pg.HasCode(err, pg.InsufficientPrivilege) {
		var grants *string
		if d.Pool.QueryRow(ctx, zeroGrantsQuery, d.options.Install.Owner).Scan(&grants) == nil && grants != nil {
			return false, errors.New("install: Zero's event triggers run with the rights of whoever runs DDL, and were denied: as Zero's role, run " + *grants)
		}
	}
	if err == nil {
		err = d.storeIgnoreRules(ctx)
	}
	for _, name := range d.targetNames() {
		if err == nil {
			err = d.Ledger.Register(ctx, name, d.options.FromNow)
		}
	}
	return changed, err
}

// InstallOptions returns the options that shapedrop is installed with. An install is
// normally refused under a FOR ALL TABLES publication. If a target is a Mirrorer, it
// is refused only when the publication may have a reader that is no target.
func (d *Database) InstallOptions() sql.InstallOptions {
	options := d.options.Install
	if len(offering[Mirrorer](d)) > 0 {
		options.AllTables, options.BeforeCommit = true, d.mirror
	}
	return options
}

// AllowsAllTables reports whether a first install would go ahead under a FOR ALL TABLES
// publication. It does if InstallOptions says so, or if that is PowerSync's, which passes over
// the tables that it has no use for, and has no reader that is unknown.
func (d *Database) AllowsAllTables(ctx context.Context) bool {
	if d.InstallOptions().AllTables {
		return true
	}
	strangers, beside := d.besidePowerSync(ctx)
	return beside && len(strangers) == 0
}

// allTablesFix says how to get past the refusal to install under a FOR ALL TABLES publication.
func (d *Database) allTablesFix(ctx context.Context) string {
	if strangers, _ := d.besidePowerSync(ctx); len(strangers) > 0 {
		return "it is not known what reads " + display.Names("slot", strangers) + nameItsReader
	}
	return "name each native subscriber with --subscriber to have the tables created there or, if it has none, go ahead with --allow-all-tables"
}

const nameItsReader = ": name its reader, with --subscriber if that is a native subscriber, or go ahead with --allow-all-tables"

// besidePowerSync reports whether shapedrop is yet to be installed, and PowerSync's is the only
// FOR ALL TABLES publication. If so, it returns the slots that may feed a native subscriber.
// A standby's physical slot holds back the catalog only for logical slots there, and so stands for those.
// A failure to look leaves the refusal standing.
func (d *Database) besidePowerSync(ctx context.Context) (strangers []string, beside bool) {
	err := d.Pool.QueryRow(ctx, `
		SELECT ARRAY(SELECT pubname::text FROM pg_catalog.pg_publication WHERE puballtables) = ARRAY[$1::text]
		           AND pg_catalog.to_regclass('shapedrop.markers') IS NULL,
		       ARRAY(SELECT slot_name::text FROM pg_catalog.pg_replication_slots
		             WHERE database = pg_catalog.current_database() AND plugin = 'pgoutput' AND NOT temporary
		                OR slot_type = 'physical' AND catalog_xmin IS NOT NULL ORDER BY 1)`,
		mend.PowerSyncPublication).Scan(&beside, &strangers)
	if err != nil || !beside {
		return nil, false
	}
	return d.strangers(ctx, strangers), true
}

// strangers leaves out the slots that are a target's, Electric's or PowerSync's.
func (d *Database) strangers(ctx context.Context, slots []string) []string {
	known, _ := d.owned()
	isKnown := func(slot string) bool {
		kind := mend.KindOfSlot(slot, "pgoutput")
		return slices.Contains(known, slot) || kind == mend.ElectricSlot || kind == mend.PowerSyncSlot
	}
	for _, target := range offering[SlotReader](d) {
		// A target that cannot say leaves its slots among the strangers.
		if slots = slices.DeleteFunc(slots, isKnown); len(slots) > 0 {
			its, _ := target.Slots(ctx)
			known = append(known, its...)
		}
	}
	return slices.DeleteFunc(slots, isKnown)
}

// mirror runs in the transaction that installs or upgrades the schema.
func (d *Database) mirror(ctx context.Context, tx pgx.Tx) error {
	if callers := d.options.Install.BeforeCommit; callers != nil {
		if err := callers(ctx, tx); err != nil {
			return err
		}
	}
	var allTables bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_publication WHERE puballtables)`).Scan(&allTables)
	if err != nil || !allTables {
		return err
	}
	for _, target := range offering[Mirrorer](d) {
		if err := d.refuseUnnamed(ctx, target); err != nil {
			return err
		}
		if err := target.Mirror(ctx, tx); err != nil {
			return err
		}
	}
	return nil
}

func (d *Database) refuseUnnamed(ctx context.Context, target Mirrorer) error {
	if d.options.Install.AllTables {
		return nil
	}
	slots, err := target.Unnamed(ctx)
	if slots = d.strangers(ctx, slots); len(slots) > 0 {
		return errors.New("a FOR ALL TABLES publication will carry shapedrop's tables and stop any native subscriber that lacks them, " +
			"and no target reads from slot " + strings.Join(slots, ", ") + nameItsReader)
	}
	return err
}

//go:embed dumpers.sql
var dumpersQuery string

// advise says what the install has left for someone to do. It is only advice, so a
// failure to look does not fail the command.
func (d *Database) advise(ctx context.Context) {
	if status, err := sql.Inspect(ctx, d.Pool); err == nil && status.OlderEventTriggers {
		notify.Progress(ctx, "the event triggers are an earlier release's, and still mark: "+
			"to update them, run shapedrop install --event-triggers as "+provider.Of(ctx, d.Pool).Superuser())
	}
	var roles *string
	if err := d.Pool.QueryRow(ctx, dumpersQuery).Scan(&roles); err == nil && roles != nil {
		notify.Progress(ctx, fmt.Sprintf("a pg_dump by %s would now fail on shapedrop's tables: for a role that takes dumps, run "+
			"GRANT SELECT ON ALL TABLES IN SCHEMA shapedrop TO %[1]s; GRANT SELECT ON ALL SEQUENCES IN SCHEMA shapedrop TO %[1]s", *roles))
	}
}
