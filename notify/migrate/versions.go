package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"

	"github.com/shapedrop/shapedrop/sql"
)

// versions is goose's version table, and the Store that goose writes it through.
type versions struct {
	database.Store
	schema, name string
	exists       bool
	// applied is the answer for GetMigration: the verb has decided already.
	applied bool
}

// findVersions qualifies the table's name once and for all, so that a migration
// that changes search_path cannot make goose lose it.
func findVersions(ctx context.Context, db sql.DB, table string) (*versions, error) {
	table = cmp.Or(table, goose.DefaultTablename)
	v := &versions{}
	var schema *string
	err := db.QueryRow(ctx, `
		SELECT coalesce((SELECT relnamespace::regnamespace::text FROM pg_catalog.pg_class WHERE oid = found),
		                pg_catalog.quote_ident(coalesce(parts[cardinality(parts) - 1], pg_catalog.current_schema()))),
		       parts[cardinality(parts)], found IS NOT NULL
		FROM pg_catalog.parse_ident($1::text) parts, pg_catalog.to_regclass($1::text) found`, table).Scan(&schema, &v.name, &v.exists)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && slices.Contains([]string{"22023", "42601", "42602", "0A000"}, pgErr.Code) {
		return nil, fmt.Errorf("the version table %q is not a valid name: write table or schema.table, as in SQL", table)
	} else if err != nil {
		return nil, fmt.Errorf("find the version table: %w", err)
	} else if schema == nil {
		return nil, fmt.Errorf("no schema on the search_path can hold the version table %s: qualify it, or set search_path", table)
	}
	v.schema = *schema
	v.Store, err = database.NewStore(database.DialectPostgres, v.schema+"."+pgx.Identifier{v.name}.Sanitize())
	return v, err
}

// create makes the table as goose would, unless it is there. Call it under the lock.
func (v *versions) create(ctx context.Context, m *Migrator) error {
	if err := m.pool.QueryRow(ctx, `SELECT pg_catalog.to_regclass($1::text) IS NOT NULL`, v.Tablename()).Scan(&v.exists); err != nil || v.exists {
		return err
	}
	tx, err := m.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := v.CreateVersionTable(ctx, tx); err != nil {
		return err
	}
	if err := v.Store.Insert(ctx, tx, database.InsertRequest{Version: 0}); err != nil {
		return err
	}
	err = tx.Commit()
	v.exists = err == nil
	return err
}

// ignore keeps the table from being marked. goose's default name never is.
func (v *versions) ignore(ctx context.Context, db sql.DB) error {
	if v.name == goose.DefaultTablename {
		return nil
	}
	_, err := db.Exec(ctx, `
		INSERT INTO shapedrop.ignored_tables (schema_name, table_name)
		SELECT (pg_catalog.parse_ident($1::text))[1], $2::text
		EXCEPT SELECT schema_name, table_name FROM shapedrop.ignored_tables`, v.schema, v.name)
	return err
}

// row is a row of the version table. Old releases of goose recorded a rollback
// as one more row, with applied false.
type row struct {
	Version int64
	Applied bool
	At      time.Time
}

// history holds the rows, newest first.
type history []row

func (v *versions) read(ctx context.Context, db sql.DB) (history, error) {
	if !v.exists {
		return nil, nil
	}
	rows, _ := db.Query(ctx, `
		SELECT version_id, is_applied, pg_catalog.to_json(coalesce(tstamp, 'epoch')::timestamptz)
		FROM `+v.Tablename()+` ORDER BY id DESC`)
	h, err := pgx.CollectRows(rows, pgx.RowToStructByPos[row])
	if err != nil {
		return nil, fmt.Errorf("read the version table %s: %w", v.Tablename(), err)
	}
	return h, nil
}

// latest returns each version's newest row.
func (h history) latest() map[int64]row {
	latest := make(map[int64]row, len(h))
	for _, r := range slices.Backward(h) {
		latest[r.Version] = r
	}
	return latest
}

// applied lists the versions that are applied, last applied first.
func (h history) applied() []int64 {
	var applied []int64
	seen := make(map[int64]bool, len(h))
	for _, r := range h {
		if !seen[r.Version] && r.Applied {
			applied = append(applied, r.Version)
		}
		seen[r.Version] = true
	}
	return applied
}

// bookkeeping marks the context of a statement that is goose's, not the file's.
type bookkeeping struct{}

func (v *versions) Insert(ctx context.Context, db database.DBTxConn, request database.InsertRequest) error {
	return v.Store.Insert(context.WithValue(ctx, bookkeeping{}, true), db, request)
}

func (v *versions) Delete(ctx context.Context, db database.DBTxConn, version int64) error {
	return v.Store.Delete(context.WithValue(ctx, bookkeeping{}, true), db, version)
}

func (v *versions) GetMigration(context.Context, database.DBTxConn, int64) (*database.GetMigrationResult, error) {
	if !v.applied {
		return nil, database.ErrVersionNotFound
	}
	return &database.GetMigrationResult{IsApplied: true}, nil
}

func (v *versions) TableExists(context.Context, database.DBTxConn) (bool, error) {
	return v.exists, nil
}
