package live

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// readSlotKinds tells each slot's kind. A Zero names its slot for its shard's schema, whatever its app id is.
func (d *Database) readSlotKinds(ctx context.Context, conn *pgx.Conn) error {
	for i := range d.Slots {
		slot := &d.Slots[i]
		if slot.Kind = mend.KindOfSlot(slot.Name, slot.Plugin); slot.Kind == mend.PowerSyncSlot {
			slot.Publications = []string{mend.PowerSyncPublication}
		}
		for _, table := range d.Tables {
			if slot.Plugin == "pgoutput" && table.Table == "shardConfig" && strings.HasPrefix(slot.Name+"_", table.Schema+"_") {
				if err := slot.readZero(ctx, conn, table.Name); err != nil {
					return fmt.Errorf("read Zero's settings: %w", err)
				}
			}
		}
	}
	return nil
}

// readZero leaves the publications unknown if the role may not read them.
func (s *Slot) readZero(ctx context.Context, conn *pgx.Conn, config pg.Name) error {
	s.Kind = mend.ZeroSlot
	if _, err := optional(ctx, conn, "SELECT (SELECT publications FROM "+config.String()+" LIMIT 1)", &s.Publications); err != nil {
		return err
	}
	return conn.QueryRow(ctx, `SELECT EXISTS (
		SELECT FROM pg_event_trigger JOIN pg_proc f ON f.oid = evtfoid JOIN pg_namespace n ON n.oid = pronamespace
		WHERE nspname = $1::text AND evtenabled <> 'D')`, config.Schema).Scan(&s.EventTriggers)
}

// SlotsOf returns the slots of one kind.
func (d *Database) SlotsOf(kind mend.SlotKind) []Slot {
	return slices.DeleteFunc(slices.Clone(d.Slots), func(slot Slot) bool { return slot.Kind != kind })
}
