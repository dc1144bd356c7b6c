package mend

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// ZeroTables is the catalog, with the tables that Zero's publications send under their own names.
type ZeroTables struct {
	*catalog.Catalog
	Listed map[uint32]*catalog.Published
}

// ReadZeroTables reads them for those publications.
func ReadZeroTables(ctx context.Context, db sql.DB, publications []string) (*ZeroTables, error) {
	now, err := catalog.Read(ctx, db, catalog.Columns)
	if err != nil {
		return nil, err
	}
	t := &ZeroTables{Catalog: now, Listed: map[uint32]*catalog.Published{}}
	for _, table := range now.Published(publications) {
		t.Listed[table.OID] = &table
	}
	return t, nil
}

// ListAll takes every table to be sent whole, for a Zero whose publications are not to be seen.
func (t *ZeroTables) ListAll() {
	for _, table := range t.Tables {
		t.Listed[table.OID] = &catalog.Published{Table: table, SentColumns: table.AllColumnNames()}
	}
}

// Copies returns the tables under whose names Zero is sent a table's rows: itself, or else its root or its partitions.
func (t *ZeroTables) Copies(oid uint32) (oids []uint32) {
	if t.Listed[oid] != nil {
		return []uint32{oid}
	}
	if table := t.Table(oid); table != nil {
		for _, relative := range slices.Concat(table.Lineage(), table.Tree()) {
			if t.Listed[relative.OID] != nil {
				oids = append(oids, relative.OID)
			}
		}
	}
	return oids
}

// zeroColumn is what the catalog's model leaves out of one.
type zeroColumn struct {
	// dflt is its default as SQL, or "".
	dflt string
	// plain means that SQLite holds its values as Postgres spells them, but for booleans.
	// An enum is not if a label may have been renamed since the column was added.
	plain, timestamp bool
	// unique means that it is in a unique index.
	unique bool
}

type columnID struct {
	table uint32
	num   int
}

func readZeroColumns(ctx context.Context, db sql.DB, markers []notify.Marker) (map[columnID]zeroColumn, error) {
	var relids []uint32
	for _, marker := range markers {
		relids = append(relids, marker.RelID)
	}
	columns := map[columnID]zeroColumn{}
	err := pg.WithRollback(ctx, db, func(db sql.DB) error {
		// A default names no column, and naming the table would wait for its lock.
		rows, _ := db.Query(ctx, `
			SELECT attrelid, attnum, coalesce(pg_get_expr(adbin, 0), ''),
			       typtype = 'e' AND NOT shapedrop.relabelled(attrelid, attnum) OR atttypid = ANY ('{bool,int2,int4,int8,text,varchar}'::regtype[]),
			       atttypid = ANY ('{timestamp,timestamptz}'::regtype[]),
			       EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisunique AND attnum = ANY (indkey))
			FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
			LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum AND attgenerated = ''
			WHERE attrelid = ANY ($1::oid[]) AND attnum > 0`, relids)
		var (
			id columnID
			c  zeroColumn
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

// Amender returns a Reader's Amend for the changes of some markers.
func (t *ZeroTables) Amender(ctx context.Context, db sql.DB, markers []notify.Marker) (func(*Change), error) {
	columns, err := readZeroColumns(ctx, db, markers)
	return func(c *Change) { t.amend(c, columns) }, err
}

// Foresee is Amender for a scratch database, where Zero's own record of the tables cannot be asked.
func (t *ZeroTables) Foresee(ctx context.Context, db sql.DB, markers []notify.Marker, eventTriggers bool) (func(*Change), error) {
	amend, err := t.Amender(ctx, db, markers)
	return func(c *Change) {
		// Without event triggers, even a table that is gone stays in the replica.
		if eventTriggers || t.Listed[c.RelID] != nil {
			amend(c)
		}
	}, err
}

// amend corrects a change's effects for what is peculiar to Zero:
//
//	the table or column                        for Zero
//	is not sent under its own name             there is no copy to go wrong
//	is new, and has a default                  older rows get the one that it had when the statement ended
//	has other values, and is in a unique key   the replica has that index too, and a row that is sent
//	                                           again could collide with one that has yet to be. Zero then crashes
//	has other values, and another key          either key may have failed to find a row
func (t *ZeroTables) amend(c *Change, columns map[columnID]zeroColumn) {
	table := t.Listed[c.RelID]
	if table == nil {
		// Its root or its partitions get markers of their own, except when someone has marked it by hand.
		manual := slices.ContainsFunc(c.Markers, func(marker notify.Marker) bool { return marker.Kind == notify.Manual })
		if !manual || t.Copies(c.RelID) == nil {
			c.ExcludeAll()
		}
		return
	}
	var filled []string
	for _, detail := range c.details {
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
				c.note(Keys, "column %s may have other values, and is in a unique index", display.Name(now.Name))
			}
		}
	}
	if c.Has(Filled) {
		c.note(Added, "it has a new column")
	}
	if delete(c.effects, Filled); filled != nil {
		c.note(Filled, "Zero may hold another value than Postgres for column %s of older rows", display.Name(filled[0]))
	}
	if c.Has(Rekeyed) && (c.Has(Filled) || c.Has(Values)) {
		c.note(Keys, "its key changed, and so may the values in the old one or the new")
	}
}

var (
	quotedConstant = regexp.MustCompile(`^'((?:[^'\\]|'')*)'::[\w ."]+$`)
	bareCall       = regexp.MustCompile(`^(\w+\(\)|CURRENT_TIMESTAMP)$`)
)

// fillsAlike reports whether Zero gives older rows of a new column the value that they have in Postgres.
// valued says that this is not NULL. It is then missing, unless the table has been rewritten.
func (c zeroColumn) fillsAlike(valued bool, missing *string) bool {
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
