package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
)

// SlotReader is a target whose copies are fed through replication slots.
type SlotReader interface {
	// Slots names them. It changes nothing, and needs nothing installed.
	Slots(ctx context.Context) ([]string, error)
}

// Slot is a logical replication slot.
type Slot struct {
	Name, Plugin string
	// Kind is the kind of target that would account for it, as its flag is named: "subscriber",
	// "electric", "zero", "powersync" or "reader". It is empty if nothing shows which, as for
	// a native subscriber that is stopped.
	Kind string
}

// A publisher keeps no list of its subscriptions. But by default one gives its own name
// both to its slot and to its connection, and any role can see those. Zero names its slot
// for its shard's schema, whatever its app id is.
const slotsQuery = `
	SELECT s.slot_name::text, s.plugin::text, s.temporary, CASE
	    WHEN s.plugin <> 'pgoutput' THEN ''
	    WHEN a.application_name = s.slot_name THEN 'subscriber'
	    WHEN EXISTS (SELECT FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
	                 WHERE relname = 'shardConfig' AND pg_catalog.starts_with(s.slot_name || '_', nspname || '_')) THEN 'zero'
	    ELSE '' END
	FROM pg_catalog.pg_replication_slots s LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = s.active_pid
	WHERE s.database = pg_catalog.current_database()
	  -- Those of shapedrop, and of a subscription's first copy of a table, soon go.
	  AND NOT (s.temporary AND s.slot_name ~ '^shapedrop_') AND s.slot_name !~ '^pg_[0-9]+_sync_'
	ORDER BY 1`

// UnaccountedSlots returns the database's logical slots that none of its targets reads
// through. An Owner may know its slots only after Examine. It needs no privilege.
func (d *Database) UnaccountedSlots(ctx context.Context) (slots []Slot, _ error) {
	accounted, _ := d.owned()
	for _, target := range offering[SlotReader](d) {
		names, err := target.Slots(ctx)
		if accounted = append(accounted, names...); err != nil {
			return nil, err
		}
	}
	// A Mirrorer answers the other way round, with the lasting pgoutput slots that it does not know.
	var unnamed [][]string
	for _, target := range offering[Mirrorer](d) {
		names, err := target.Unnamed(ctx)
		if unnamed = append(unnamed, names); err != nil {
			return nil, err
		}
	}
	server, err := electricdb.ReadServer(ctx, d.Pool)
	if err != nil {
		return nil, err
	}
	var (
		slot      Slot
		temporary bool
	)
	rows, _ := d.Pool.Query(ctx, slotsQuery)
	_, err = pgx.ForEachRow(rows, []any{&slot.Name, &slot.Plugin, &temporary, &slot.Kind}, func() error {
		slot.Kind = kindOfSlot(server, slot)
		mirrored := slot.Plugin == "pgoutput" && !temporary && slot.Kind != string(mend.ElectricSlot) &&
			slices.ContainsFunc(unnamed, func(names []string) bool { return !slices.Contains(names, slot.Name) })
		if !mirrored && !slices.Contains(accounted, slot.Name) {
			slots = append(slots, slot)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the slots: %w", err)
	}
	return slots, nil
}

// kindOfSlot goes by what the server shows of a slot's reader, and failing that by its name.
func kindOfSlot(server electricdb.Server, slot Slot) string {
	if slices.ContainsFunc(server.Slots, func(s electricdb.Slot) bool { return s.Name == slot.Name && s.Locked }) ||
		slices.ContainsFunc(server.Streams(), func(s electricdb.Stream) bool { return s.Name == slot.Name }) {
		return string(mend.ElectricSlot)
	}
	return cmp.Or(slot.Kind, string(mend.KindOfSlot(slot.Name, slot.Plugin)))
}
