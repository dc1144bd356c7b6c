package zero

import (
	"maps"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
)

// untold says why Zero has not been told how the changed table now is, or returns "". Even its
// event triggers miss DROP SCHEMA, a CASCADE from a type, and all under session_replication_role.
// The table's partitions count, and so does one that has taken its name.
func (s *state) untold(c *mend.Change) string {
	oids := []uint32{c.RelID}
	for _, table := range []*catalog.Table{s.tables.Table(c.RelID), s.tables.Named(c.Name)} {
		if table != nil {
			for _, below := range table.Tree() {
				oids = append(oids, below.OID)
			}
		}
	}
	switch {
	case !slices.ContainsFunc(oids, func(oid uint32) bool { return !s.told.table(oid).matches(s.tables.Listed[oid]) }):
		return ""
	case s.eventTriggers:
		return "Zero's event triggers missed the change"
	}
	return "Zero has no event triggers to tell it of the change"
}

// wouldReset says why the restream that a change needs would make a Zero without event triggers
// reset itself, or returns "". Its clients would then reload, which takes AllowReload.
// now is the database's tables, or in a dry run the replay's.
func (s *state) wouldReset(c *mend.Change, now *mend.ZeroTables) string {
	lever, why := c.Needs(mend.ForZero(true))
	if s.eventTriggers || lever != mend.Restream || now.Listed[c.RelID] == nil {
		return ""
	}
	if now.Listed[c.RelID].Partitioned {
		// Postgres describes the partition too, which Zero takes for a new table.
		return why + ", and Zero resets itself at a row of a partition"
	}
	if len(s.told.Tables) != len(s.tables.Listed) ||
		slices.ContainsFunc(s.told.Tables, func(told toldTable) bool { return !told.matches(s.tables.Listed[told.OID]) }) {
		return why + ", and Zero will reset itself at its next row, for another table's change"
	}
	return ""
}

// matches reports whether Zero knows a table as it is sent. Both are nil for one that is not.
func (told *toldTable) matches(table *catalog.Published) bool {
	if told == nil || table == nil {
		return told == nil && table == nil
	}
	columns := map[string]toldColumn{}
	for _, name := range table.SentColumns {
		column := table.Column(name)
		columns[name] = toldColumn{Pos: column.Num, TypeOID: column.TypeOID, NotNull: column.NotNull}
	}
	key := slices.DeleteFunc(slices.Clone(table.Key), func(name string) bool { return !slices.Contains(table.SentColumns, name) })
	return told.Schema == table.Schema && told.Name == table.Name.Table && maps.Equal(told.Columns, columns) && slices.Equal(told.PrimaryKey, key)
}
