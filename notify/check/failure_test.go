package check

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
)

// These depend on the names of Postgres's routines, so they run on every version.
func TestWhatTheScratchServerLacks(t *testing.T) {
	t.Parallel()
	for statement, fix := range map[string]string{
		"ALTER TABLE orders OWNER TO analyst;":             `CREATE ROLE "analyst";`,
		"SELECT 'analyst'::regrole;":                       `CREATE ROLE "analyst";`,
		"SET ROLE analyst;":                                `CREATE ROLE "analyst";`,
		"DO 'BEGIN ALTER ROLE analyst LOGIN; END';":        `CREATE ROLE "analyst";`,
		"DO 'BEGIN DROP ROLE analyst; END';":               `CREATE ROLE "analyst";`,
		"SET TimeZone = 'nowhere';":                        "",
		"CREATE EXTENSION not_installed;":                  "Install the extension",
		"LOAD 'not_installed';":                            "Install the extension",
		"CREATE EXTENSION earthdistance;":                  "Put its CREATE EXTENSION",
		"CREATE TABLE t () TABLESPACE fast;":               "creates no tablespace",
		"DROP PUBLICATION by_hand;":                        "pass --db",
		"ALTER PUBLICATION by_hand ADD TABLE orders;":      "pass --db",
		"ALTER PUBLICATION by_hand OWNER TO CURRENT_USER;": "pass --db",
	} {
		t.Run(statement, func(t *testing.T) {
			t.Parallel()
			report := run(t, Options{Dir: folder(t, orders+statement)})
			if fix == "" {
				only(t, report, finding.MigrationFailed)
			} else {
				require.Contains(t, only(t, report, finding.CouldNotAnalyse).Fix, fix)
			}
		})
	}
}

func TestWhatAnExtensionMayProvide(t *testing.T) {
	t.Parallel()
	db := deployed(t, orders)
	db.Admin.Exec("CREATE EXTENSION btree_gist")
	for _, statement := range []string{
		"SELECT f();", "DROP TYPE t;", "CREATE FUNCTION f(t) RETURNS int RETURN 1;", "DO LANGUAGE l '';", "SELECT '' COLLATE c;",
		"CREATE INDEX ON orders USING gist (id);", "CREATE SERVER s FOREIGN DATA WRAPPER w;",
	} {
		t.Run(statement, func(t *testing.T) {
			t.Parallel()
			report := run(t, Options{DB: config(t, db.URL), Dir: folder(t, orders, statement)})
			require.Contains(t, only(t, report, finding.CouldNotAnalyse).Fix, "has extension btree_gist")
		})
	}
}
