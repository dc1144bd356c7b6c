package tool

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func TestHistory(t *testing.T) {
	t.Parallel()
	const flywayRows = `INSERT INTO flyway_schema_history SELECT rank, version, description, type, '', checksum, '', now(), 0, success FROM (VALUES `
	const flywayColumns = `) row (rank, version, description, type, checksum, success)`
	journal := files{
		"meta/_journal.json": `{"entries": [{"tag": "a", "when": 1}, {"tag": "b", "when": 2}, {"tag": "c", "when": 3}, {"tag": "d", "when": 5}]}`,
		"a.sql":              "a", "b.sql": "b", "c.sql": "c", "d.sql": "d",
	}
	numbered := files{"1_a.up.sql": "", "2_b.up.sql": "", "3_c.up.sql": ""}
	for _, c := range []struct {
		tool, name, table string
		files             files
		rows              string
		// applied is the versions, with spaces between.
		applied, note, hidden string
	}{
		{tool: "drizzle", name: "adopted at one entry, and another skipped", files: journal,
			rows: "INSERT INTO drizzle.__drizzle_migrations (hash, created_at) VALUES ('', 2), ('', 5)", applied: "1 2 5"},
		{tool: "drizzle", name: "a time that was edited", files: journal, table: `"My App".log`,
			rows: `INSERT INTO "My App".log (hash, created_at) VALUES ('', 1), (encode(sha256('c'), 'hex'), 4)`, applied: "1 3 4"},
		{tool: "drizzle", name: "a table in another schema", files: journal,
			rows: "ALTER TABLE drizzle.__drizzle_migrations SET SCHEMA public", hidden: "--table public.__drizzle_migrations"},
		{tool: "supabase", name: "the table of another service", rows: "ALTER SCHEMA supabase_migrations RENAME TO auth"},
		{tool: "prisma", name: "attempts", rows: `INSERT INTO _prisma_migrations (id, checksum, migration_name, finished_at, rolled_back_at) VALUES
			(1, '', 'a', now(), NULL), (2, '', 'a', NULL, now()), (3, '', 'b', NULL, now()), (4, '', 'c', NULL, NULL)`,
			applied: "a", note: "prisma migrate resolve --rolled-back c"},
		{tool: "golang-migrate", name: "clean", files: numbered, rows: "INSERT INTO schema_migrations VALUES (2, false)", applied: "1 2"},
		{tool: "golang-migrate", name: "dirty", files: numbered, rows: "INSERT INTO schema_migrations VALUES (2, true)", applied: "1", note: "migrate force"},
		{tool: "flyway", name: "a baseline, an undo, a deletion and a failure", files: files{"V1__a.sql": "", "V2__a.sql": "", "V3__a.sql": ""},
			rows: flywayRows + `(5, '3', '', 'UNDO_SQL', 0, true), (1, '2', '', 'BASELINE', NULL, true), (2, '3', '', 'SQL', 0, true),
				(3, '04.0', '', 'SQL', 0, true), (6, '5', '', 'SQL', 0, true), (7, '5', '', 'DELETE', 0, true), (8, '6', '', 'SQL', 0, false)` + flywayColumns,
			applied: "1 2 4", note: "flyway repair"},
		// 0xCBF43926 is the CRC-32 of "123456789".
		{tool: "flyway", name: "checksums", files: files{"R__same_text.sql": "1234\r\n56789\n", "R__changed.sql": "123456789", "afterMigrate.sql": ""},
			rows: flywayRows + `(1, NULL, 'same text', 'SQL', x'CBF43926'::int, true),
				(2, NULL, 'changed', 'SQL', x'CBF43926'::int, true), (3, NULL, 'changed', 'SQL', 1, true)` + flywayColumns,
			applied: "R__same text afterMigrate.sql"},
		{tool: "sql", name: "numbers", table: "log", files: files{"01_a.sql": "", "02_b.sql": ""},
			rows: "CREATE TABLE log AS SELECT 2 AS id, 1 AS version", applied: "01_a"},
		{tool: "sql", name: "a table that names no file", table: "log", files: files{"1_a.sql": ""},
			rows: "CREATE TABLE log AS SELECT 1 AS id", hidden: "no row of log"},
	} {
		t.Run(c.tool+"/"+c.name, func(t *testing.T) {
			t.Parallel()
			db, source := testutil.Shared(t).NewDB(t), named(t, c.tool, c.files, Options{Table: c.table})
			db.Exec(source.About().HistoryTable + c.rows)
			migrations, err := source.Read(t.Context(), c.files.folder())
			require.NoError(t, err)
			var note string
			h, err := source.History(notify.WithProgress(t.Context(), func(said string) { note += said }), db.Conn(), migrations)
			require.NoError(t, err)
			require.Equal(t, c.applied, strings.Join(slices.Sorted(maps.Keys(h.Applied)), " "))
			require.Contains(t, note, c.note)
			require.Equal(t, c.note == "", note == "")
			if c.hidden == "" {
				require.NoError(t, h.Hidden)
			} else {
				require.ErrorContains(t, h.Hidden, c.hidden)
			}
		})
	}
}
