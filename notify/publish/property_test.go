package publish_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// TestAnySequenceLeavesEveryTablePublished starts with no tables, so every logged
// one must be published, as Postgres itself reports it.
func TestAnySequenceLeavesEveryTablePublished(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	statements := []string{
		`CREATE TABLE %[1]s (id int PRIMARY KEY)`, `CREATE TABLE %[1]s (id int NOT NULL)`, `CREATE UNLOGGED TABLE %[1]s (id int NOT NULL)`,
		`DROP TABLE %[1]s`, `ALTER TABLE %[1]s RENAME TO %[2]s`,
		`ALTER TABLE %[1]s ADD PRIMARY KEY (id)`, `ALTER TABLE %[1]s DROP id, ADD id int NOT NULL`,
		`ALTER TABLE %[1]s SET UNLOGGED`, `ALTER TABLE %[1]s SET LOGGED`,
		`CREATE TABLE %[1]s PARTITION OF p FOR VALUES IN (%[3]d)`,
		`ALTER TABLE p ATTACH PARTITION %[1]s FOR VALUES IN (%[3]d)`, `ALTER TABLE p DETACH PARTITION %[1]s`,
	}
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			// Statements are tried on a second database, to keep those that can run.
			db, rehearsal := testutil.NewDB(t), testutil.NewDB(t)
			db.Exec(publications)
			migrations := []string{`CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);`}
			rehearsal.Exec(migrations[0])
			for range 25 {
				var migration []string
				for size := 1 + random.IntN(4); len(migration) < size; {
					name := func() string { return string(rune('a' + random.IntN(4))) }
					statement := fmt.Sprintf(statements[random.IntN(len(statements))], name(), name(), random.IntN(100)) + ";"
					if _, err := rehearsal.Pool.Exec(t.Context(), statement); err == nil {
						migration = append(migration, statement)
					}
				}
				migrations = append(migrations, strings.Join(migration, "\n"))
				_, err := up(t, db, both, migrations...)
				story := strings.Join(migrations, "\n--\n")
				require.NoError(t, err, story)
				require.Equal(t, db.Rows(`
				SELECT relname, CASE WHEN EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p') THEN 'main' ELSE 'log' END
				FROM pg_class c WHERE relkind = 'r' AND relpersistence = 'p' AND relname IN ('a', 'b', 'c', 'd') ORDER BY 1`),
					db.Rows(`
				SELECT DISTINCT tablename, pubname FROM pg_publication_tables JOIN pg_class ON relname = tablename
				WHERE pubname IN ('main', 'log') AND relpersistence = 'p' ORDER BY 1`), story)
			}
		})
	}
}
