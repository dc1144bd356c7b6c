package sql_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A publication of every table streams the rows of one that no capture has seen yet.
func TestANewTableIsMarkedIfItChangedAfterItsRowsWereStreamed(t *testing.T) {
	t.Parallel()
	const (
		empty  = `CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE fresh (id int PRIMARY KEY, v int, m mood);`
		filled = empty + `INSERT INTO fresh VALUES (1, 1, 'sad');`
		root   = `CREATE TABLE whole (LIKE fresh) PARTITION BY LIST (id); ALTER TABLE whole ATTACH PARTITION fresh DEFAULT;`
		marked = `SELECT concat_ws(' ', table_name, kind, detail->'altered') FROM shapedrop.markers ORDER BY 1`
	)
	cases := map[string][]string{
		filled + `ALTER TABLE fresh ALTER v TYPE int USING v + 1;`: {"fresh rewritten [2]"},
		filled + `ALTER TABLE fresh ADD c int DEFAULT 1;`:          {"fresh columns [4]"},
		filled + `ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';`:   {"fresh columns [3]"},
		filled + root: {"whole children []"},

		filled + `ALTER TABLE fresh ADD c int, ALTER v SET NOT NULL;`:         nil,
		empty + `ALTER TABLE fresh ALTER v TYPE bigint, ADD c int DEFAULT 1;`: nil,
		empty + root: nil,
	}
	for _, way := range []struct{ name, ending string }{
		{"in its transaction", "SELECT shapedrop.capture_transaction('test')"}, {"later", ""}, {"by event triggers", ""},
	} {
		t.Run(way.name, func(t *testing.T) {
			t.Parallel()
			open := installed
			if way.name == "by event triggers" {
				open = triggered
			}
			db := open(t, "")
			for _, published := range []bool{false, true} {
				if published {
					db.Admin.Exec("CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root)")
				}
				for statements, want := range cases {
					db.Exec("DROP TABLE IF EXISTS whole, fresh; DROP TYPE IF EXISTS mood")
					capture(t, db)
					db.Exec("DELETE FROM shapedrop.markers")
					db.Exec(statements + way.ending)
					if capture(t, db); published && want != nil {
						require.Equal(t, want, db.Rows(marked), statements)
					} else {
						require.Empty(t, db.Rows(marked), statements)
					}
				}
			}

			// A first capture knows nothing of what came before it.
			db.Exec("CREATE TABLE older (id int); INSERT INTO older VALUES (1); ALTER TABLE older ADD c int DEFAULT 1")
			db.Exec("DELETE FROM shapedrop.markers; DELETE FROM shapedrop.baseline; DELETE FROM shapedrop.state")
			require.Empty(t, capture(t, db))
		})
	}
}

func TestANewTableIsNotMarkedForWhatCameBeforeItWasPublished(t *testing.T) {
	t.Parallel()
	const (
		filled  = `CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE fresh (id int PRIMARY KEY, m mood); INSERT INTO fresh VALUES (1, 'sad');`
		rewrite = `ALTER TABLE fresh ADD c float DEFAULT random();`
		relabel = `ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';`
		join    = `ALTER PUBLICATION feed ADD TABLE fresh;`
		all     = `CREATE PUBLICATION everything FOR ALL TABLES;`
	)
	db := installed(t, "CREATE PUBLICATION feed")
	for statements, marked := range map[string]bool{
		rewrite + relabel + join: false, rewrite + all: false,
		join + rewrite: true, rewrite + join + relabel: true, all + rewrite + join: true,
	} {
		for _, separator := range []string{";", "; COMMIT; BEGIN;"} {
			db.Admin.Exec("DROP PUBLICATION IF EXISTS everything; DROP TABLE IF EXISTS fresh; DROP TYPE IF EXISTS mood")
			capture(t, db)
			db.Exec("DELETE FROM shapedrop.markers")
			db.Admin.Exec("SET LOCAL ROLE app;" + filled + "RESET ROLE; BEGIN;" + strings.ReplaceAll(statements, ";", separator) + "COMMIT")
			require.Equal(t, marked, len(capture(t, db)) > 0, statements+separator)
		}
	}
}

func TestANewColumnIsAlteredIfALabelWasRenamedSince(t *testing.T) {
	t.Parallel()
	db := installed(t, "CREATE TABLE people (id int); CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE size AS ENUM ('big')")
	db.Exec(`ALTER TYPE size RENAME VALUE 'big' TO 'large'; ALTER TABLE people ADD m mood[], ADD s size;
		INSERT INTO people VALUES (1, '{sad}', 'large'); ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'`)
	capture(t, db)
	require.Equal(t, "[2]", db.Value("SELECT detail->>'altered' FROM shapedrop.markers"))
}

func TestAPublicationMarkerNamesThoseThatChanged(t *testing.T) {
	t.Parallel()
	db := installed(t, items+"CREATE PUBLICATION kept FOR TABLE items; CREATE PUBLICATION lost FOR TABLE items")
	db.Exec("DROP PUBLICATION lost; CREATE PUBLICATION gained FOR TABLE items")
	require.Equal(t, []string{"public.items publication"}, capture(t, db))
	require.Equal(t, `["gained", "lost"]`, db.Value("SELECT detail->>'publications' FROM shapedrop.markers"))
}
