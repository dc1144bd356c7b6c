package tool

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDetect(t *testing.T) {
	const goose = "-- +goose Up\nSELECT auth.uid();"
	for _, c := range []struct {
		name, dir   string
		files       files
		want, fails string
	}{
		{name: "goose, with one file that lacks its annotation", files: files{"1_a.sql": goose, "2_b.sql": ""}, want: "goose"},
		{name: "goose, with a file that it refuses", files: files{"1_a.sql": goose, "b.sql": ""}, want: "goose"},
		{name: "goose in Go", files: files{"1_a.go": ""}, want: "goose"},
		{name: "goose in UTF-16", files: files{"1_a.sql": utf16(goose)}, want: "goose"},
		{name: "goose with another tool's names", files: files{"1_a.up.sql": goose, "meta/_journal.json": "{}"}, want: "goose"},
		{name: "goose in Supabase's folder", dir: "supabase/migrations", files: files{"1_a.sql": goose}, want: "goose"},
		{name: "a journal", files: files{"meta/_journal.json": "{}", "0000_a.sql": "SELECT auth.uid()"}, want: "drizzle"},
		{name: "a snapshot", files: files{"1_a/migration.sql": "", "1_a/snapshot.json": ""}, want: "drizzle"},
		{name: "a breakpoint", files: files{"1_a/migration.sql": drizzleBreakpoint}, want: "drizzle"},
		{name: "a lock file", files: files{"1_a/migration.sql": "", "migration_lock.toml": ""}, want: "prisma"},
		{name: "Prisma's comments", files: files{"1_a/migration.sql": "-- CreateTable\r\n"}, want: "prisma"},
		{name: "Supabase by its SQL", files: files{"20240101000000_a.sql": `REFERENCES "auth"."users"`}, want: "supabase"},
		{name: "Supabase by its path", dir: "supabase/migrations/", files: files{"20240101000000_a.sql": ""}, want: "supabase"},
		{name: "an auth schema of one's own", files: files{"1_a.sql": "CREATE SCHEMA auth; CREATE TABLE auth.users ()"}, want: "sql"},
		{name: "timestamps alone", files: files{"20240101000000_a.sql": ""}, want: "sql"},
		{name: "Flyway in subfolders", files: files{"2024/V1__a.sql": ""}, want: "flyway"},
		{name: "an archive of Flyway's", files: files{"old/V1__a.sql": "", "1_a.sql": ""}, want: "sql"},
		{name: "golang-migrate", files: files{"1_a.up.sql": ""}, want: "golang-migrate"},
		{name: "dbmate", files: files{"1_a.sql": "\ufeff-- migrate:up\r\n"}, want: "dbmate"},

		{name: "two tools", files: files{"1_a.up.sql": "", "V2__b.sql": ""}, fails: "flyway or golang-migrate: say which, with --tool flyway or --tool golang-migrate"},
		{name: "bare folders", files: files{"1_a/migration.sql": ""}, fails: "drizzle or prisma"},
		{name: "Drizzle's files alone", files: files{"0000_a.sql": drizzleBreakpoint}, fails: "sql or drizzle"},
		{name: "nothing", files: files{"README.md": ""}, fails: "there are no migrations"},
		{name: "prisma/", dir: "prisma", files: files{"schema.prisma": "", "migrations/1_a/migration.sql": ""}, fails: "--dir prisma/migrations"},
		{name: "supabase/", dir: "supabase", files: files{"seed.sql": "", "migrations/1_a.sql": ""}, fails: "--dir supabase/migrations"},
		{name: "Prisma 8", files: files{"app/1_a/ops.json": ""}, fails: "Prisma 8"},
	} {
		t.Run(c.name, func(t *testing.T) {
			source, err := Detect(c.files.folder(), cmp.Or(c.dir, "db"), Options{})
			if c.fails != "" {
				require.ErrorContains(t, err, c.fails)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.want, source.About().Name)
		})
	}
}

func TestAnotherToolOnSupabase(t *testing.T) {
	for sql, provided := range map[string]bool{
		`ALTER TABLE a ADD FOREIGN KEY (id) REFERENCES "auth"."users"`:               true,
		"GRANT ALL ON a TO postgres, anon":                                           true,
		"CREATE TABLE a (id uuid DEFAULT extensions.uuid_generate_v4())":             true,
		"DO $$ BEGIN PERFORM auth.email(); END $$":                                   true,
		"-- visible only to authenticated users\nCOMMENT ON TABLE a IS 'to anon'":    false,
		"CREATE TABLE a (supabase_id text, service_role text)":                       false,
		"CREATE POLICY p ON a TO authenticated":                                      true,
		"CREATE TABLE users (authenticated boolean)":                                 false,
		"CREATE SCHEMA IF NOT EXISTS auth; CREATE TABLE IF NOT EXISTS auth.users ()": false,
		"CREATE SCHEMA vault; CREATE TABLE vault.keys (service_role text)":           false,
	} {
		about := named(t, "prisma", files{"1_a/migration.sql": sql}, Options{}).About()
		require.Equal(t, "prisma", about.Name)
		require.Equal(t, provided, about.Platform != "", sql)
	}
}

func TestNamed(t *testing.T) {
	for _, name := range Names() {
		about := named(t, name, nil, Options{}).About()
		require.Equal(t, name, about.Name)
		require.NotEmpty(t, about.OptOut)
		require.NotEmpty(t, about.OutOfOrder)
	}
	_, err := Named("liquibase", files{}.folder(), Options{})
	require.ErrorContains(t, err, "use goose, drizzle")
}
