package zero

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// tables is the catalog, with the tables that Zero's publications send under their own names.
type tables struct {
	*catalog.Catalog
	listed map[uint32]*catalog.Published
}

func readTables(ctx context.Context, db sql.DB, publications []string) (*tables, error) {
	now, err := catalog.Read(ctx, db, catalog.Columns)
	if err != nil {
		return nil, err
	}
	t := &tables{Catalog: now, listed: map[uint32]*catalog.Published{}}
	for _, table := range now.Published(publications) {
		t.listed[table.OID] = &table
	}
	return t, nil
}

// copies returns the tables under whose names Zero is sent a table's rows: itself, or else its root or its partitions.
func (t *tables) copies(oid uint32) (oids []uint32) {
	if t.listed[oid] != nil {
		return []uint32{oid}
	}
	if table := t.Table(oid); table != nil {
		for _, relative := range slices.Concat(table.Lineage(), table.Tree()) {
			if t.listed[relative.OID] != nil {
				oids = append(oids, relative.OID)
			}
		}
	}
	return oids
}

// column is what the catalog's model leaves out of one.
type column struct {
	// dflt is its default as SQL, or "".
	dflt string
	// plain means that SQLite holds its values as Postgres spells them, but for booleans.
	plain, timestamp bool
	// unique means that it is in a unique index.
	unique bool
}

type columnID struct {
	table uint32
	num   int
}

func readColumns(ctx context.Context, db sql.DB, markers []notify.Marker) (map[columnID]column, error) {
	var relids []uint32
	for _, marker := range markers {
		relids = append(relids, marker.RelID)
	}
	columns := map[columnID]column{}
	err := pg.WithRollback(ctx, db, func(db sql.DB) error {
		// A default names no column, and naming the table would wait for its lock.
		rows, _ := db.Query(ctx, `
			SELECT attrelid, attnum, coalesce(pg_get_expr(adbin, 0), ''),
			       typtype = 'e' OR atttypid = ANY ('{bool,int2,int4,int8,text,varchar}'::regtype[]),
			       atttypid = ANY ('{timestamp,timestamptz}'::regtype[]),
			       EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisunique AND attnum = ANY (indkey))
			FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
			LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum AND attgenerated = ''
			WHERE attrelid = ANY ($1::oid[]) AND attnum > 0`, relids)
		var (
			id columnID
			c  column
		)
		_, err := pgx.ForEachRow(rows, []any{&id.table, &id.num, &c.dflt, &c.plain, &c.timestamp, &c.unique}, func() error {
			columns[id] = c
			return nil
		})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the columns' defaults: %w", err)
	}
	return columns, nil
}

// amend corrects a change's effects for what is peculiar to Zero:
//
//	the table or column                        for Zero
//	is not sent under its own name             there is no copy to go wrong
//	is new, and has a default                  older rows get the one that it had when the statement ended
//	has other values, and is in a unique key   the replica has that index too, and a row that is sent
//	                                           again could collide with one that has yet to be. Zero then crashes
func (t *tables) amend(c *mend.Change, columns map[columnID]column) {
	table := t.listed[c.RelID]
	if table == nil {
		// Its root or its partitions get markers of their own, except when someone has marked it by hand.
		manual := slices.ContainsFunc(c.Markers, func(marker notify.Marker) bool { return marker.Kind == notify.Manual })
		if !manual || t.copies(c.RelID) == nil {
			c.ExcludeAll()
		}
		return
	}
	var filled []string
	for _, marker := range c.Markers {
		detail, _ := marker.Change()
		if detail.Before == nil || detail.After == nil {
			continue
		}
		for _, after := range detail.After.Columns {
			i := slices.IndexFunc(table.Columns, func(now catalog.Column) bool { return now.Num == after.Num })
			if i < 0 || !slices.Contains(table.SentColumns, table.Columns[i].Name) {
				continue
			}
			now, more := table.Columns[i], columns[columnID{c.RelID, after.Num}]
			before := slices.IndexFunc(detail.Before.Columns, func(old notify.Column) bool { return old.Num == after.Num })
			switch altered := slices.Contains(detail.Altered, after.Num); {
			case before < 0 && !more.fillsAlike(altered, now.Missing), before >= 0 && detail.Before.Columns[before].Generated != after.Generated:
				filled = append(filled, now.Name)
			case before >= 0 && altered && more.unique:
				c.Include(mend.Keys, "column "+display.Name(now.Name)+" may have other values, and is in a unique index")
			}
		}
	}
	if c.Exclude(mend.Filled); filled != nil {
		c.Include(mend.Filled, "Zero may hold another value than Postgres for column "+display.Name(filled[0])+" of older rows")
	}
}

var (
	quotedConstant = regexp.MustCompile(`^'((?:[^'\\]|'')*)'::[\w ."]+$`)
	bareCall       = regexp.MustCompile(`^(\w+\(\)|CURRENT_TIMESTAMP)$`)
)

// fillsAlike reports whether Zero gives older rows of a new column the value that they have in Postgres.
// valued says that this is not NULL. It is then missing, unless the table has been rewritten.
func (c column) fillsAlike(valued bool, missing *string) bool {
	switch {
	case !valued:
		return c.dflt == ""
	case missing == nil || c.dflt == "":
		return false
	case bareCall.MatchString(c.dflt):
		// Zero cannot evaluate it, and backfills the column. The call may have replaced a
		// constant, so the type must be one whose constants it gets right, or backfills too.
		return c.plain || c.timestamp
	case quotedConstant.MatchString(c.dflt):
		return c.plain && strings.ReplaceAll(quotedConstant.FindStringSubmatch(c.dflt)[1], "''", "'") == *missing
	case c.dflt == "true" || c.dflt == "false":
		return c.plain && c.dflt[:1] == *missing
	}
	return c.plain && c.dflt == *missing
}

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
	case !slices.ContainsFunc(oids, func(oid uint32) bool { return !s.told.table(oid).matches(s.tables.listed[oid]) }):
		return ""
	case s.eventTriggers:
		return "Zero's event triggers missed the change"
	}
	return "Zero has no event triggers to tell it of the change"
}

// wouldReset says why the restream that a change needs would make a Zero without event triggers
// reset itself, or returns "". Its clients would then reload, which takes AllowReload.
// now is the database's tables, or in a dry run the replay's.
func (s *state) wouldReset(c *mend.Change, now *tables) string {
	lever, why := c.Needs(mend.ForZero(true))
	if s.eventTriggers || lever != mend.Restream || now.listed[c.RelID] == nil {
		return ""
	}
	if now.listed[c.RelID].Partitioned {
		// Postgres describes the partition too, which Zero takes for a new table.
		return why + ", and Zero resets itself at a row of a partition"
	}
	if len(s.told.Tables) != len(s.tables.listed) ||
		slices.ContainsFunc(s.told.Tables, func(told toldTable) bool { return !told.matches(s.tables.listed[told.OID]) }) {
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
