// Package live reads the real database and its subscribers, never writing to them,
// and gives the scratch database the same publications and rights.
//
//	live.go        what check needs to know of the real database
//	subscriber.go  and of a subscriber
//	readonly.go    the read-only transaction, and telling two clusters apart
//	rows.go        whether a table has rows, and how sure that is
//	roles.go       roles, their rights, and which of them may replicate
//	readers.go     which role an idle slot is for, and which publications Electric keeps
//	slot_kinds.go  which slots are Zero's or PowerSync's, and what those read
//	dump.go        its schema, from pg_dump
//	dump_schema.go the same for a dry run, which never dumps through a pooler
//	mirror.go      copying publications and replica identities, and what the scratch database lacks
package live

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/reach"
)

//go:embed search_path.sql
var searchPathQuery string

// Database is what check needs to know of the real database.
type Database struct {
	*catalog.Catalog
	Cluster Cluster
	// Version is the server's major version.
	Version int
	// SearchPath is the one that a deploy would have, with "$user" spelled out.
	SearchPath string
	Extensions []string
	Slots      []Slot
	// Exempt names the publications whose changes are not marked.
	Exempt []string
	// Ignored holds the rows of shapedrop.ignored_tables as JSON, or is nil if there are none.
	Ignored *string
	// Electrics has a survey of every table for each Electric, since a client may ask for any.
	Electrics []*electricdb.Survey

	// Roles names all of the server's own. Deployer is taken to run the migrations, since it
	// owns the migration tool's table, or failing that the most tables. With none, it is "".
	Roles    []string
	Deployer string
	// DeployerOwns holds the OIDs of its tables.
	DeployerOwns map[uint32]bool
	Replicators  []Replicator

	config *pgx.ConnConfig
	rights []right
	// owners holds the owner of each publication.
	owners map[string]string
	sizes  map[uint32]Size
	// filters holds the SQL of row filters, by the OID of their catalog.Member.
	filters map[uint32]string
}

// Slot is a logical replication slot.
type Slot struct {
	Name, Plugin string
	Kind         mend.SlotKind
	// EventTriggers says that the Zero which reads it has its own.
	EventTriggers bool
	// Role is using it now, or is the one that its subscription logs in as. It is "" if that is
	// not known. Presumed means that it is only the one role that could be the slot's.
	Role     string
	Presumed bool
	// Publications is nil unless something shows which ones the slot reads.
	Publications []string
	// DecodesEverything means that it gets every logged table, whatever is published.
	DecodesEverything bool
}

// Decoders returns the slots that get every logged table.
func (d *Database) Decoders() (decoders []reach.Decoder) {
	for _, slot := range d.Slots {
		if slot.DecodesEverything {
			decoders = append(decoders, reach.Decoder{Name: slot.Name, Plugin: slot.Plugin})
		}
	}
	return decoders
}

// Size is how big a table is. Rows is negative until it has been analysed.
type Size struct{ Bytes, Rows int64 }

// Read reads the real database in one read-only transaction. readHistory runs first
// within that, and returns the OID of the migration tool's table, or 0. vouched names
// the publications, slots and standbys whose readers a decoy cannot harm.
func Read(ctx context.Context, config *pgx.ConnConfig, vouched []string, readHistory func(*pgx.Conn) (uint32, error)) (*Database, error) {
	d := &Database{config: config}
	return d, readOnly(ctx, config, func(conn *pgx.Conn) error {
		historyTable, err := readHistory(conn)
		if err != nil {
			return err
		}
		// The query asks where the path came from, which our own setting would hide.
		if _, err := conn.Exec(ctx, "SET LOCAL search_path TO DEFAULT"); err != nil {
			return err
		}
		if err := conn.QueryRow(ctx, searchPathQuery, historyTable).Scan(&d.SearchPath); err != nil {
			return fmt.Errorf("read the search_path: %w", err)
		}
		if _, err := conn.Exec(ctx, pg.FixedSettings); err != nil {
			return err
		}
		if d.Catalog, err = ReadCatalog(ctx, conn, catalog.Columns, historyTable); err != nil {
			return err
		}
		for _, read := range []func(context.Context, *pgx.Conn) error{d.readServer, d.readSlotKinds, d.Cluster.read, d.readFilters, d.readSizes} {
			if err := read(ctx, conn); err != nil {
				return err
			}
		}
		if err := d.readRoles(ctx, conn, historyTable); err != nil {
			return fmt.Errorf("read the roles and their rights: %w", err)
		}
		if err := d.readElectrics(ctx, conn, historyTable, vouched); err != nil {
			return err
		}
		if _, err := optional(ctx, conn, "SELECT json_agg(t)::text FROM shapedrop.ignored_tables t", &d.Ignored); err != nil {
			return err
		}
		_, err = optional(ctx, conn, "SELECT json_agg(name) FROM shapedrop.exempt_publications", &d.Exempt)
		return err
	})
}

// readServer knows a slot's publication where the slot's name shows whose it is.
func (d *Database) readServer(ctx context.Context, conn *pgx.Conn) error {
	return conn.QueryRow(ctx, `
		SELECT current_setting('server_version_num')::int / 10000,
		       ARRAY(SELECT rolname::text FROM pg_roles WHERE rolname !~ '^pg_'),
		       ARRAY(SELECT extname::text FROM pg_extension ORDER BY extname),
		       (SELECT json_object_agg(pubname, pg_get_userbyid(pubowner)) FROM pg_publication),
		       json_agg(json_build_object('Name', slot_name, 'Plugin', plugin, 'DecodesEverything', `+reach.IsDecoder+`,
		           'Role', (SELECT usename FROM pg_stat_activity WHERE pid = active_pid), 'Publications', (
		           SELECT json_agg(pubname) FROM pg_publication
		           WHERE pubname = CASE WHEN starts_with(slot_name, 'supabase_realtime_replication_slot') THEN 'supabase_realtime'
		                                WHEN starts_with(slot_name, 'supabase_realtime_messages_') THEN 'supabase_realtime_messages_publication'
		                                ELSE $1::text || substring(slot_name::text FROM '^electric_slot_(.*)') END)) ORDER BY slot_name)
		FROM pg_replication_slots WHERE database = current_database() AND NOT (temporary AND slot_name LIKE 'shapedrop\_%')`,
		electricdb.PublicationPrefix).Scan(&d.Version, &d.Roles, &d.Extensions, &d.owners, &d.Slots)
}

// readElectrics surveys for the role that deploys. That is this one, or if this one is only
// there to read, the owner of the migration tool's table.
func (d *Database) readElectrics(ctx context.Context, conn *pgx.Conn, historyTable uint32, vouched []string) error {
	server, err := electricdb.ReadServer(ctx, conn)
	if err != nil {
		return err
	}
	var tables []uint32
	for _, table := range d.Tables {
		tables = append(tables, table.OID)
	}
	for _, stream := range server.Streams() {
		if i := slices.IndexFunc(d.Slots, func(slot Slot) bool { return slot.Name == stream.Name }); i >= 0 {
			d.Slots[i].Publications = []string{stream.Publication}
		}
		sender := electricdb.Sender{Stream: stream, Vouched: vouched}
		if err := conn.QueryRow(ctx, `SELECT coalesce(min(pg_get_userbyid(relowner)::text), '') FROM pg_class
			WHERE oid = $1::oid AND NOT pg_has_role(relowner, 'USAGE')`, historyTable).Scan(&sender.Role); err != nil {
			return err
		}
		survey, err := sender.Survey(ctx, conn, tables)
		if err != nil {
			return err
		}
		d.Electrics = append(d.Electrics, survey)
	}
	return nil
}

// ReadCatalog reads any database's catalog, and lists only what findings can be about:
// not shapedrop's tables and publication, nor the history table. Tables come by name.
func ReadCatalog(ctx context.Context, conn *pgx.Conn, depth catalog.Depth, historyTable uint32) (*catalog.Catalog, error) {
	c, err := catalog.Read(ctx, conn, depth)
	if err != nil {
		return nil, err
	}
	c.Publications = slices.DeleteFunc(c.Publications, func(p *catalog.Publication) bool { return p.Name == "shapedrop" })
	c.Tables = slices.DeleteFunc(c.Tables, func(t *catalog.Table) bool { return t.Schema == "shapedrop" || t.OID == historyTable })
	slices.SortFunc(c.Tables, func(a, b *catalog.Table) int {
		return cmp.Or(strings.Compare(a.Schema, b.Schema), strings.Compare(a.Table, b.Table))
	})
	return c, nil
}

func (d *Database) readFilters(ctx context.Context, conn *pgx.Conn) (err error) {
	var filtered []uint32
	for _, p := range d.Publications {
		for _, member := range p.Members {
			if member.Filtered {
				filtered = append(filtered, member.OID)
			}
		}
	}
	if d.filters, err = catalog.RowFilters(ctx, conn, filtered); err != nil {
		return fmt.Errorf("%w (if a migration holds a lock on one's table, run check again once it ends)", err)
	}
	return nil
}

// readSizes measures the tables. Measuring waits for a table's lock, so if one is
// locked it takes the planner's figures.
func (d *Database) readSizes(ctx context.Context, conn *pgx.Conn) error {
	const query = `SELECT json_object_agg(oid, json_build_object('Bytes', %s, 'Rows', reltuples::bigint))
		FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't' AND oid >= 16384`
	if done, err := optional(ctx, conn, fmt.Sprintf(query, "pg_table_size(oid)"), &d.sizes); done || err != nil {
		return err
	}
	return conn.QueryRow(ctx, fmt.Sprintf(query, "relpages * current_setting('block_size')::bigint")).Scan(&d.sizes)
}

// Size returns t's size, or for a partitioned table the sum of its partitions'.
func (d *Database) Size(t *catalog.Table) (sum Size) {
	for _, leaf := range t.Leaves() {
		size := d.sizes[leaf.OID]
		sum.Bytes += size.Bytes
		if sum.Rows < 0 || size.Rows < 0 {
			sum.Rows = -1
		} else {
			sum.Rows += size.Rows
		}
	}
	return sum
}
