package check

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

func bareColumnsIn(t *testing.T, options Options) []finding.Finding {
	report := run(t, options)
	require.True(t, report.Complete(), "%v", report.Findings)
	return slices.DeleteFunc(report.Findings, func(f finding.Finding) bool { return f.Rule != finding.NotNullWithoutDefault })
}

// Each statement that is reported must fail on the real database, and the rest must not.
func TestWhichColumnsNeedAnEmptyTable(t *testing.T) {
	t.Parallel()
	const history = orders + `CREATE DOMAIN required AS int NOT NULL; CREATE TABLE empty (id int);
		CREATE TABLE events (id int) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF events DEFAULT;`
	db := deployed(t, history+"INSERT INTO orders VALUES (1, 1); INSERT INTO events VALUES (1)")
	statements := []string{
		"ALTER TABLE orders ADD a int NOT NULL;",
		"ALTER TABLE orders ADD b int NOT NULL DEFAULT 0; ALTER TABLE orders ALTER b DROP DEFAULT;",
		"ALTER TABLE orders ADD c int; UPDATE orders SET c = 1; ALTER TABLE orders ALTER c SET NOT NULL;",
		"ALTER TABLE orders ADD d float NOT NULL DEFAULT random(); ALTER TABLE orders ALTER d DROP DEFAULT;",
		"ALTER TABLE orders ADD e serial, ADD f int GENERATED ALWAYS AS IDENTITY;",
		"ALTER TABLE orders ADD g int NOT NULL DEFAULT NULL; ALTER TABLE orders ALTER g SET DEFAULT 0;",
		"DO 'BEGIN ALTER TABLE orders ADD h int NOT NULL; END';",
		"DO 'BEGIN ALTER TABLE orders ADD i int; UPDATE orders SET i = 1; ALTER TABLE orders ALTER i SET NOT NULL; END';",
		"ALTER TABLE orders ADD j required;",
		"ALTER TABLE empty ADD k int NOT NULL;",
		"ALTER TABLE events ADD l int NOT NULL;",
		"ALTER TABLE orders ADD o int; ALTER TABLE orders ALTER o SET DEFAULT 0; UPDATE empty SET id = 1; ALTER TABLE orders ALTER o SET NOT NULL;",
		"ALTER TABLE orders ADD p int DEFAULT 0; ALTER TABLE orders ALTER p DROP DEFAULT; ALTER TABLE orders ALTER p SET NOT NULL;",
		"ALTER TABLE orders ADD q int; ALTER TABLE orders ALTER q TYPE int USING 1, ALTER q SET NOT NULL;",
		"ALTER TABLE events ADD r int; UPDATE rest SET r = 1; ALTER TABLE events ALTER r SET NOT NULL;",
		"ALTER TABLE events ADD s int; ALTER TABLE events RENAME s TO t; ALTER TABLE events ADD PRIMARY KEY (id, t);",
		"ALTER TABLE orders ADD u int; SAVEPOINT s; UPDATE orders SET u = 1; ROLLBACK TO s; ALTER TABLE orders ALTER u SET NOT NULL;",
		"SAVEPOINT s; DELETE FROM orders; SAVEPOINT s; RELEASE s; ROLLBACK TO SAVEPOINT s; ALTER TABLE orders ADD v int NOT NULL;",
		"TRUNCATE events; ALTER TABLE events ADD m int NOT NULL;",
		"DELETE FROM orders; ALTER TABLE orders ADD n int NOT NULL;",
	}
	var got []string
	for _, f := range bareColumnsIn(t, Options{DB: config(t, db.URL), Dir: folder(t, history, strings.Join(statements, "\n"))}) {
		require.Equal(t, finding.Error, f.Severity, "though nothing replicates it")
		got = append(got, statements[f.Line-2])
	}
	require.Equal(t, slices.DeleteFunc(statements, func(statement string) bool {
		_, err := db.Pool.Exec(t.Context(), "BEGIN;"+statement+"COMMIT")
		return err == nil
	}), got)
}

func TestHowSureItIsThatATableHasRows(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	tables := []string{"readable", "hidden", "counted", "analysed", "unknown", "emptied", "truncated", "thinned"}
	var history, fill, pending string
	for _, table := range tables {
		history += fmt.Sprintf("CREATE TABLE %s (id int);", table)
		fill += fmt.Sprintf("INSERT INTO %s SELECT generate_series(1, 5);", table)
		pending += fmt.Sprintf("ALTER TABLE %s ADD v int NOT NULL;\n", table)
	}
	db := deployed(t, history+fill)
	// A session reports its statistics as it ends.
	await := func(condition string) {
		db.Pool.Reset()
		db.Admin.Await("SELECT " + condition)
	}
	await("pg_stat_get_live_tuples('thinned'::regclass) = 5")
	db.Exec("ANALYZE analysed, emptied, truncated; DELETE FROM emptied; TRUNCATE truncated; ALTER TABLE hidden ENABLE ROW LEVEL SECURITY")
	await("pg_stat_get_tuples_deleted('emptied'::regclass) = 5")
	role := db.Name + "_ci"
	db.Admin.Exec(fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD 'ci'; GRANT SELECT ON goose_db_version, readable, hidden TO %[1]s;
		SELECT pg_stat_reset_single_table_counters(t) FROM unnest('{analysed,unknown}'::regclass[]) t`, role))
	await("pg_stat_get_live_tuples('unknown'::regclass) = 0")

	options := Options{DB: config(t, db.URL), Dir: folder(t, history, "DELETE FROM thinned WHERE id > 1;\n"+pending)}
	options.DB.User, options.DB.Password = role, "ci"
	var got []string
	for _, f := range bareColumnsIn(t, options) {
		got = append(got, string(f.Severity)+strings.TrimPrefix(f.Message, "new column v is NOT NULL with no default, and"))
	}
	require.Equal(t, []string{
		"error public.readable has rows in --db",
		"error public.hidden has about 5 rows, by the statistics of --db",
		"error public.counted has about 5 rows, by the statistics of --db",
		"error public.analysed had about 5 rows when it was last analysed in --db",
		"warning public.unknown may have rows: it takes up space in --db, but could not be read, and its statistics do not settle it",
		"warning public.thinned has about 5 rows, by the statistics of --db, unless 2_m.sql:2 deletes them all",
	}, got)
}

func TestAColumnThatALaterFileMakesNotNull(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, orders+"INSERT INTO orders VALUES (1, 1)")
	require.Equal(t, []string{"3:2 error not-null-without-default public.orders"}, brief(bareColumnsIn(t, Options{DB: config(t, db.URL),
		Dir: folder(t, orders, "ALTER TABLE orders ADD c int;", "ALTER TABLE orders ALTER c SET NOT NULL;")})))
}

// sqlCommand is a migration tool that runs base in a checkout, and pending in the working folder.
func sqlCommand(base, pending string) *Command {
	return &Command{Name: "migrate", Run: func(ctx context.Context, dir, url string, _ bool) error {
		conn, err := pgx.Connect(ctx, url)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		_, err = conn.Exec(ctx, map[bool]string{true: base, false: pending}[dir != ""])
		return err
	}}
}

func TestACommandThatAddsANotNullColumn(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, orders+"INSERT INTO orders VALUES (1, 1); CREATE TABLE empty ()")
	found := bareColumnsIn(t, Options{DB: config(t, db.URL), Command: sqlCommand("", `ALTER TABLE orders ADD c int NOT NULL, ADD d int NOT NULL DEFAULT 0;
		ALTER TABLE orders ALTER d DROP DEFAULT; ALTER TABLE empty ADD e int NOT NULL`)})
	require.Len(t, found, 1)
	require.Equal(t, finding.Warning, found[0].Severity)
	require.Contains(t, found[0].Message, "new column c ")
}
