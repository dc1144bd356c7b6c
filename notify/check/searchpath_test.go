package check

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/tool"
	"github.com/shapedrop/shapedrop/testutil"
)

// With the wrong search_path, dropUnqualified does nothing and passes.
const (
	inSales         = "CREATE SCHEMA sales; CREATE TABLE sales.orders (id int PRIMARY KEY);"
	dropUnqualified = "DROP TABLE IF EXISTS orders;"
)

func TestUsesTheDeployersSearchPathAndNotTheReaders(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, inSales)
	db.Admin.Exec("CREATE ROLE reads LOGIN PASSWORD 'reads'; GRANT SELECT ON goose_db_version TO reads;" +
		"ALTER ROLE reads SET search_path = public; ALTER DATABASE " + db.Name + " SET search_path = public, other;" +
		"ALTER ROLE app IN DATABASE " + db.Name + " SET search_path = public, sales")
	options := Options{DB: config(t, db.URL), Dir: folder(t, inSales, dropUnqualified)}
	require.Equal(t, "sales.orders", only(t, run(t, options), finding.TableDropped).Table)
	options.DB.User, options.DB.Password = "reads", "reads"
	require.Equal(t, "sales.orders", only(t, run(t, options), finding.TableDropped).Table)

	options.DB.RuntimeParams["search_path"] = "public"
	require.Empty(t, run(t, options).Findings)
}

func TestUsesASearchPathThatTheHistorySets(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, set := range []string{
		"ALTER DATABASE production SET search_path = sales, public;",
		"ALTER ROLE ALL IN DATABASE production SET search_path = sales;",
		"ALTER ROLE CURRENT_USER SET search_path TO 'sales'; ALTER DATABASE analytics SET search_path = reports;",
	} {
		require.Equal(t, []string{"2:2 error table-dropped sales.orders"}, brief(after(t, inSales+set, dropUnqualified).Findings), set)
		report, err := Run(t.Context(), Options{Baseline: dumpFile(t, inSales+set), Dir: folder(t, dropUnqualified)})
		require.NoError(t, err)
		require.Equal(t, []string{"1:2 error table-dropped sales.orders"}, brief(report.Findings), set)
	}
}

func TestAVersionTableOffTheReadersPathIsNotTakenForNone(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, inSales)
	db.Exec("ALTER TABLE goose_db_version SET SCHEMA sales")
	options := Options{DB: config(t, db.URL), Dir: folder(t, inSales, "DROP TABLE sales.orders;")}
	_, err := Run(t.Context(), options)
	require.ErrorContains(t, err, "--table sales.goose_db_version")

	options.Source, options.Setup = tool.Goose{Table: "sales.goose_db_version"}, dumpFile(t, "CREATE SCHEMA sales")
	options.Dir = folder(t, "CREATE TABLE sales.orders (id int PRIMARY KEY);", "DROP TABLE sales.orders;")
	require.Equal(t, "the database is at version 1", run(t, options).Basis)
}
