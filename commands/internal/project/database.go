package project

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/notify/run"
	"github.com/shapedrop/shapedrop/sql"
)

// Database is what a database shows of its readers and its history.
type Database struct {
	Electrics []electric.Instance
	// Subscribers are the slots that a native subscription is reading. OtherSlots are the rest
	// of the logical ones but for Electric's, and include those of a subscription that is stopped.
	Subscribers, OtherSlots []run.Slot
	// VersionTables have goose's columns, and are spelled as in SQL. There are none if
	// goose would find its usual one.
	VersionTables []string
	Programs      []Program
}

const versionTablesQuery = `
	SELECT n.nspname::text, c.relname::text, pg_catalog.format('%I.%I', n.nspname, c.relname)
	FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_class c ON c.oid = a.attrelid JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relkind = 'r' AND c.relpersistence <> 't' AND a.attname IN ('version_id', 'is_applied', 'tstamp')
	GROUP BY n.nspname, c.relname HAVING pg_catalog.count(*) = 3 ORDER BY 3`

// VersionTable is a table that has goose's columns.
type VersionTable struct{ Schema, Table, InSQL string }

// VersionTables finds them all.
func VersionTables(ctx context.Context, db sql.DB) ([]VersionTable, error) {
	rows, _ := db.Query(ctx, versionTablesQuery)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[VersionTable])
}

// ReadDatabase reads only the catalogs, and needs no privilege.
func ReadDatabase(ctx context.Context, config *pgx.ConnConfig) (*Database, error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	d := new(Database)
	err = pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error { return d.read(ctx, tx) })
	if err == nil {
		err = d.readSlots(ctx, config)
	}
	if err != nil {
		return nil, fmt.Errorf("read the database: %w", err)
	}
	return d, nil
}

func (d *Database) read(ctx context.Context, tx pgx.Tx) error {
	// Only this is looked up on the role's search_path, where another role could overload an operator.
	var usual bool
	if err := tx.QueryRow(ctx, `SELECT pg_catalog.to_regclass('goose_db_version') IS NOT NULL`).Scan(&usual); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL standard_conforming_strings = on`)
	if err == nil && !usual {
		var tables []VersionTable
		tables, err = VersionTables(ctx, tx)
		for _, table := range tables {
			d.VersionTables = append(d.VersionTables, table.InSQL)
		}
	}
	if err == nil {
		d.Electrics, err = electric.Discover(ctx, tx)
	}
	if err == nil {
		d.Programs, err = FindPrograms(ctx, tx)
	}
	return err
}

// readSlots asks as doctor does. With no target yet, every slot is unaccounted for.
func (d *Database) readSlots(ctx context.Context, config *pgx.ConnConfig) error {
	opened, err := run.Open(config, run.Options{})
	if err != nil {
		return err
	}
	defer opened.Close()
	slots, err := opened.UnaccountedSlots(ctx)
	for _, slot := range slots {
		switch slot.Kind {
		case "electric":
		case "subscriber":
			d.Subscribers = append(d.Subscribers, slot)
		default:
			d.OtherSlots = append(d.OtherSlots, slot)
		}
	}
	return err
}

var readerNames = map[string]string{"subscriber": "a native subscriber", "electric": "Electric", "zero": "Zero", "powersync": "PowerSync"}

// ReaderOf says who seems to read a slot, and which flag would account for it.
func ReaderOf(slot run.Slot) (reader, flag string) {
	if name, known := readerNames[slot.Kind]; known {
		return name, "--" + slot.Kind + " URL"
	}
	reader, flag = "a reader of "+slot.Plugin, "--reader "+slot.Name
	if slot.Kind == "" {
		flag += ", or --subscriber URL if it is a native subscriber's"
	}
	return reader, flag
}
