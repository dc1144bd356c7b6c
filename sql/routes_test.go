package sql_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// These routes take a superuser, which the cases in cases.txt do not have.
func TestRoutesThatCoverManyTablesAreMarkedWhereTheyLetMoreThrough(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const setup = items + `CREATE TABLE open (id int); CREATE SCHEMA shown;
		CREATE TABLE sales (year int) PARTITION BY LIST (year); CREATE TABLE sales_1 PARTITION OF sales DEFAULT;
		CREATE PUBLICATION feed FOR TABLE items WHERE (id > 1), sales_1 WHERE (year > 1), open`
	both := []string{"public.items publication", "public.sales_1 publication"}
	for statement, want := range map[string][]string{
		"CREATE PUBLICATION everything FOR ALL TABLES":        both,
		"ALTER PUBLICATION audit ADD TABLES IN SCHEMA public": both,
		"ALTER TABLE sales SET SCHEMA shown":                  {"public.sales renamed", "public.sales_1 publication"},
	} {
		t.Run(statement, func(t *testing.T) {
			db := installed(t, "")
			if db.Version() < 15 {
				t.Skip("needs Postgres 15")
			}
			db.Exec(setup)
			db.Admin.Exec("CREATE PUBLICATION audit FOR TABLES IN SCHEMA shown")
			require.Empty(t, capture(t, db))
			run(t, strict(t, db.Admin), statement+"; SELECT shapedrop.capture_transaction('test')")
			require.Equal(t, want, db.Markers())
			require.Equal(t, want, capture(t, db))
			require.Contains(t, db.Value("SELECT detail->>'reason' FROM shapedrop.markers WHERE table_name = 'sales_1'"), "that feed does not")
		})
	}
}
