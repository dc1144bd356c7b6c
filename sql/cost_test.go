package sql_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// A capture runs under a migration's locks, so its work must not grow with the
// schema. Counting the rows that it reads shows a plan that goes through a whole catalog.
func TestATransactionsCaptureReadsFewRows(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const (
		tables = 600
		read   = `SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
			WHERE relnamespace IN ('pg_catalog'::regnamespace, 'shapedrop'::regnamespace)`
	)
	db := testutil.NewDB(t)
	db.Exec(`CREATE TYPE mood AS ENUM ('good'); CREATE TYPE rare AS ENUM ('one'); CREATE TYPE pair AS (a mood[], b int);
		CREATE TABLE root (id int, m mood) PARTITION BY LIST (id);
		CREATE TABLE typed (p pair, r rare); CREATE TABLE loose (id int, m mood); CREATE PUBLICATION pub FOR TABLE root, typed`)
	db.Exec(`DO $$ BEGIN FOR i IN 1..` + strconv.Itoa(tables) + ` LOOP
		EXECUTE format('CREATE TABLE t%s (id int, m mood); ALTER PUBLICATION pub ADD TABLE t%1$s;
			CREATE TABLE part%1$s PARTITION OF root FOR VALUES IN (%1$s)', i);
		END LOOP; END $$`)
	install(t, db, sql.InstallOptions{})

	for _, analyzed := range []bool{false, true} {
		if analyzed {
			db.Admin.Exec("ANALYZE")
		}
		for _, statement := range []string{
			"ALTER TABLE t1 ADD note text",
			"ALTER TABLE t1 ALTER id TYPE int USING id + 1",
			"DROP TABLE t1",
			"ALTER TABLE typed ADD note text",
			"ALTER TYPE rare RENAME VALUE 'one' TO 'two'",
			"CREATE TABLE born PARTITION OF root FOR VALUES IN (0)",
			"ALTER TABLE root ATTACH PARTITION loose FOR VALUES IN (0)",
			"ALTER TABLE root DETACH PARTITION part1",
		} {
			conn := strict(t, db)
			var before, after, own int
			// The first time round fills the session's caches.
			for range 2 {
				run(t, conn, "BEGIN; "+statement)
				require.NoError(t, conn.QueryRow(t.Context(), read).Scan(&own))
				require.NoError(t, conn.QueryRow(t.Context(), read).Scan(&before))
				run(t, conn, "SELECT shapedrop.capture_transaction('test')")
				require.NoError(t, conn.QueryRow(t.Context(), read).Scan(&after))
				run(t, conn, "ROLLBACK")
			}
			rows := after - before - (before - own)
			require.Positive(t, rows, statement)
			require.Less(t, rows, tables/2, "%s (analyzed: %t)", statement, analyzed)
			require.NoError(t, conn.Close(t.Context()))
		}
	}
}
