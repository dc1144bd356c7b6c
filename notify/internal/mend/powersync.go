package mend

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// PowerSyncPublication is the only publication that PowerSync reads. The name is no setting.
const PowerSyncPublication = "powersync"

// forPowerSync is for PowerSync. Under REPLICA IDENTITY FULL it knows a row by all of its
// values, so a row that is sent again with others would be a second row.
var forPowerSync = Levers{Constrained: Nothing, Added: Nothing, Filled: Restream, Retyped: Restream, Values: Restream}

// PowerSync returns PowerSync as a Reader, without the functions that give evidence.
// syncs reports whether its sync rules select from a table.
func PowerSync(syncs func(pg.Name) bool) Reader {
	return Reader{
		Levers: forPowerSync, Feed: Feed{Publications: []string{PowerSyncPublication}},
		ReloadsAll: true, ReloadCosts: "has PowerSync reprocess every table, and all of its clients sync again",
		Amend: func(c *Change) {
			c.noteComposites(c.descriptions())
			c.noteUnstreamed(c.descriptions())
		},
		Skips: func(c *Change) bool {
			tables := c.descriptions()
			names := []pg.Name{c.Name}
			for _, t := range tables {
				names = append(names, pg.Name{Schema: t.Schema, Table: t.Name})
			}
			// It reads each partition under its own name, and each has markers of its own.
			return len(tables) > 0 && tables[0].Partitioned || !slices.ContainsFunc(names, syncs)
		},
	}
}

// descriptions returns the table before and after each marker, oldest first.
func (c *Change) descriptions() (tables []*notify.Table) {
	for _, detail := range c.details {
		tables = append(tables, detail.Before, detail.After)
	}
	return slices.DeleteFunc(tables, func(t *notify.Table) bool { return t == nil })
}

// noteComposites rules out a restream once a composite type has other fields. PowerSync
// looks a type up once for each stream, and goes on decoding its values by the old ones.
func (c *Change) noteComposites(descriptions []*notify.Table) {
	fields := map[string]string{}
	for _, t := range descriptions {
		for oid, described := range t.Types {
			if old, seen := fields[oid]; seen && old != described.Fields {
				c.note(Unknown, "PowerSync keeps the old fields of type %s", display.Name(described.Name))
			}
			fields[oid] = described.Fields
		}
	}
}

// noteUnstreamed rules out a restream where it would not send all that PowerSync holds. Its
// snapshot is a plain SELECT *, and a row from the stream replaces the whole of that row.
func (c *Change) noteUnstreamed(descriptions []*notify.Table) {
	lever, why := c.Needs(forPowerSync)
	if lever != Restream || len(descriptions) == 0 {
		return
	}
	for _, column := range descriptions[len(descriptions)-1].Columns {
		if column.Generated {
			c.note(Unknown, "%s, and the stream leaves out generated column %s", why, display.Name(column.Name))
		}
	}
	if c.Table != nil && len(c.Table.Children) > 0 {
		c.note(Unknown, "%s, and the copy also holds the rows of the tables that inherit from it", why)
	}
	for _, p := range c.current {
		if p.Name == PowerSyncPublication && (p.Filters(c.Table) || p.Members[c.RelID].ColumnList != nil) {
			c.note(Unknown, "%s, and its publication sends only a part of it", why)
		}
	}
}
