package check

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
)

// changedTable is a table of the real database that a pending file marks.
type changedTable struct {
	// first is where it is first changed, and order counts the tables changed before that.
	first occurrence
	order int
	// after is the table as its latest marker leaves it, or nil if it is dropped.
	after *notify.Table
}

func (t *trace) noteChange(part markerPart, at occurrence) {
	table := t.realTables[part.table]
	if table == nil {
		return
	}
	if t.changed == nil {
		t.changed = map[uint32]*changedTable{}
	}
	if t.changed[table.OID] == nil {
		t.changed[table.OID] = &changedTable{first: at, order: len(t.changed)}
	}
	t.changed[table.OID].after = part.change.After
}

// reportUnconfirmable reports each reason for which up would send no decoy, once. A
// table that has lost its name needs none.
func (t *trace) reportUnconfirmable() {
	if t.live == nil {
		return
	}
	for _, survey := range t.live.Electrics {
		var tables []*catalog.Table
		for _, table := range survey.Tables {
			if c := t.changed[table.OID]; c != nil && c.after != nil && c.after.Schema == table.Schema && c.after.Name == table.Table {
				// A migration can itself give the table a second parent.
				table.ParentOIDs, tables = c.after.Parents, append(tables, table)
			}
		}
		slices.SortFunc(tables, func(a, b *catalog.Table) int { return t.changed[a.OID].order - t.changed[b.OID].order })
		for _, cause := range survey.Causes(tables) {
			problem, first := cause.Problem(), cause.Tables[0]
			f := newFinding(finding.ElectricUnconfirmable, "%s", problem.What)
			f.Table, f.Fix = first.Schema+"."+first.Table, problem.Fix
			t.add(t.changed[first.OID].first.locate(f))
		}
	}
}
