package check

import (
	"context"
	"slices"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// needs are in the order of mend's levers.
var needs = []finding.Need{finding.NeedsNothing, finding.NeedsRestream, finding.NeedsReload}

// readersNeeds returns, by table, what the file's markers would ask of Zero, PowerSync and other
// readers of the stream. Where there are several of a kind, the one that needs most counts.
func (t *trace) readersNeeds(ctx context.Context) (map[uint32]finding.Readers, error) {
	all := map[uint32]finding.Readers{}
	if len(t.markers) == 0 {
		return all, nil
	}
	for _, slot := range t.streamReaders() {
		// Each reader amends the changes in its own way.
		changes, err := mend.Read(ctx, t.conn, t.markers)
		if err != nil {
			return nil, err
		}
		reader, err := t.readerOf(ctx, slot)
		if err != nil {
			return nil, err
		}
		for _, c := range changes {
			readers := all[c.RelID]
			need := map[mend.SlotKind]*finding.Need{mend.ZeroSlot: &readers.Zero, mend.PowerSyncSlot: &readers.PowerSync, mend.ReaderSlot: &readers.Other}[slot.Kind]
			if lever, sent := reader.Needs(c); sent && int(lever) > slices.Index(needs, *need) {
				*need = needs[lever]
			}
			all[c.RelID] = readers
		}
	}
	return all, nil
}

// streamReaders returns the real database's slots of those kinds. A kind that the options
// name, and that has none there, gets one that is sent every table.
func (t *trace) streamReaders() (slots []live.Slot) {
	for kind, named := range map[mend.SlotKind]bool{mend.ZeroSlot: t.Zero, mend.PowerSyncSlot: t.PowerSync, mend.ReaderSlot: t.OtherReaders} {
		var seen []live.Slot
		if t.live != nil {
			seen = t.live.SlotsOf(kind)
		}
		if slots = append(slots, seen...); named && len(seen) == 0 {
			slots = append(slots, live.Slot{Kind: kind, DecodesEverything: true, EventTriggers: true})
		}
	}
	return slots
}

func (t *trace) readerOf(ctx context.Context, slot live.Slot) (mend.Reader, error) {
	reader := mend.Reader{Levers: mend.ForReader}
	switch slot.Kind {
	case mend.PowerSyncSlot:
		reader = mend.PowerSync(func(pg.Name) bool { return true })
	case mend.ZeroSlot:
		reader.Levers = mend.ForZero(slot.EventTriggers)
		tables, err := mend.ReadZeroTables(ctx, t.conn, t.mayRead(slot))
		if err != nil {
			return reader, err
		}
		if slot.DecodesEverything {
			tables.ListAll()
		}
		if reader.Amend, err = tables.Foresee(ctx, t.conn, t.markers, slot.EventTriggers); err != nil {
			return reader, err
		}
	default:
	}
	reader.Feed = mend.Feed{Everything: slot.DecodesEverything, Publications: slot.Publications}
	return reader, nil
}

// mayRead returns the publications that a slot is known to read, or else all that it could.
func (t *trace) mayRead(slot live.Slot) (names []string) {
	if slot.Publications != nil || t.live == nil {
		return slot.Publications
	}
	for _, p := range t.live.Publications {
		names = append(names, p.Name)
	}
	return slices.DeleteFunc(names, electricdb.IsPublication)
}
