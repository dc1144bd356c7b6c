package subscriber

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

var (
	seeds     = flag.Int("seeds", 1, "how many random histories TestRandomMigrations tries")
	firstSeed = flag.Int("seeds.first", 0, "the seed of the first")
)

// A model knows just enough of a schema to write DDL that is valid. It draws on
// few names, so that they keep changing hands.
type model struct {
	*rand.Rand
	// tables holds each table's columns, apart from its key.
	tables map[string][]string
}

func (m model) free(names string, taken []string) string {
	free := slices.DeleteFunc(strings.Split(names, ""), func(name string) bool { return slices.Contains(taken, name) })
	if len(free) == 0 {
		return ""
	}
	return free[m.IntN(len(free))]
}

func (m model) statement() string {
	names := slices.Sorted(maps.Keys(m.tables))
	table, newTable := names[m.IntN(len(names))], m.free("pqr", names)
	columns := m.tables[table]
	at := m.IntN(len(columns))
	column, newColumn := columns[at], m.free("abc", columns)
	kind := []string{"int", "bigint", "text", "numeric(9, 2)"}[m.IntN(4)]
	alter := "ALTER TABLE " + table
	switch choice := m.IntN(11); {
	case choice == 0 && newTable != "":
		m.tables[newTable] = []string{"a"}
		return fmt.Sprintf("CREATE TABLE %[1]s (id int PRIMARY KEY, a %s); INSERT INTO %[1]s SELECT n, n FROM generate_series(1, 30) n",
			newTable, kind)
	case choice == 1 && len(names) > 1:
		delete(m.tables, table)
		return "DROP TABLE " + table
	case choice == 2 && newTable != "":
		m.tables[newTable] = columns
		delete(m.tables, table)
		return alter + " RENAME TO " + newTable
	case choice <= 4 && newColumn != "":
		m.tables[table] = append(columns, newColumn)
		value := []string{"NULL", "7", "(random() * 99)::int"}[m.IntN(3)]
		return fmt.Sprintf("%s ADD %s %s DEFAULT %s; %[1]s ALTER %[2]s DROP DEFAULT", alter, newColumn, kind, value)
	case choice == 5 && len(columns) > 1:
		m.tables[table] = slices.Delete(columns, at, at+1)
		return alter + " DROP " + column
	case choice <= 7 && newColumn != "":
		columns[at] = newColumn
		return alter + " RENAME " + column + " TO " + newColumn
	case choice == 8:
		return fmt.Sprintf("%s ALTER %s TYPE %s USING length(%[2]s::text) + id", alter, column, kind)
	default:
		return fmt.Sprintf("UPDATE %s SET %s = id + %d WHERE id %% 3 = 0", table, column, m.IntN(99))
	}
}

func TestRandomMigrations(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r := newChain(t, `CREATE TABLE p (id int PRIMARY KEY, a int);`, `INSERT INTO p SELECT n, n FROM generate_series(1, 30) n`, "ALL TABLES")
			m := model{rand.New(rand.NewPCG(uint64(seed), 0)), map[string][]string{"p": {"a"}}}
			for range 4 {
				load := r.load()
				for range 1 + m.IntN(3) {
					// Locking up front keeps the writers from deadlocking with it.
					statements := []string{"LOCK " + strings.Join(slices.Sorted(maps.Keys(m.tables)), ", ")}
					for range 1 + m.IntN(5) {
						statements = append(statements, m.statement())
					}
					migration, hooked := strings.Join(statements, "; "), m.IntN(2) == 0
					t.Logf("hooked %t: %s", hooked, migration)
					if hooked {
						require.NoError(t, r.up(dropping, migration))
					} else {
						r.exec(migration)
					}
					load.Await(5)
				}
				r.requireSettled(dropping)
				load.Stop()
				r.requireAgreement()
			}
		})
	}
}
