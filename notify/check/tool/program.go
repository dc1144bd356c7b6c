package tool

import (
	"context"
	"io/fs"

	"github.com/jackc/pgx/v5"
)

// Program is the Source for a tool whose migrations are code. It describes none:
// check runs the tool itself.
type Program Options

// About implements Source.
func (Program) About() About { return About{Name: "command"} }

// Read implements Source.
func (Program) Read(context.Context, fs.FS) ([]Migration, error) { return nil, nil }

// Tables returns the names, spelled as in SQL, of the tables in which such a tool may
// keep its history: Table, and those of Rails and Ecto, Django, Alembic, Kysely, Knex,
// Sequelize, node-pg-migrate, TypeORM and goose.
func (p Program) Tables() []string {
	usual := []string{
		"schema_migrations", "ar_internal_metadata", "django_migrations", "alembic_version", "kysely_migration", "kysely_migration_lock",
		"knex_migrations", "knex_migrations_lock", `"SequelizeMeta"`, "pgmigrations", "migrations", "goose_db_version",
	}
	if p.Table != "" {
		return append([]string{p.Table}, usual...)
	}
	return usual
}

// History implements Source. It finds the table, and leaves reading it to the tool.
func (p Program) History(ctx context.Context, conn *pgx.Conn, _ []Migration) (h History, err error) {
	err = conn.QueryRow(ctx, `SELECT coalesce((array_remove(array_agg(to_regclass(name)::oid), NULL))[1], 0) FROM unnest($1::text[]) name`,
		p.Tables()).Scan(&h.Table)
	return h, err
}
