package electric_test

import (
	"crypto/rand"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

// contract runs the Target against a real Electric if the environment names one, and
// else against the stand-in. Those of package standin are about Electric alone.
type contract struct {
	*world
	standin.Client
	schema string
}

// parallel lets a test run beside others, unless they would share a real Electric.
func parallel(t *testing.T) {
	if !standin.Shared() {
		t.Parallel()
	}
}

func newContract(t *testing.T) *contract {
	t.Helper()
	testutil.Slow(t)
	parallel(t)
	c := &contract{world: &world{T: t, db: standin.EitherDB(t)}, schema: "contract_" + strings.ToLower(rand.Text()[:10])}
	c.Client = standin.Either(t, c.db, standin.Options{StreamID: c.db.Name})
	c.instance = electric.Instance{Name: c.schema, URL: c.URL, Secret: c.Secret}
	c.db.Exec("CREATE SCHEMA " + c.schema)
	t.Cleanup(func() { c.db.Exec("DROP SCHEMA " + c.schema + " CASCADE") })
	c.db.Exec(c.local(tables))
	_, err := sql.Install(t.Context(), c.db.Pool, sql.InstallOptions{})
	require.NoError(t, err)
	c.restart(electric.Options{})
	return c
}

func (c *contract) local(statements string) string {
	return "SET LOCAL search_path = " + c.schema + "; " + statements
}

func (c *contract) subscribe(table string, parameters ...string) *standin.Shape {
	return c.Subscribe(c.schema+"."+table, parameters...)
}

// sync waits until Electric has read all that has committed.
func (c *contract) sync() {
	others := c.subscribe("others")
	c.db.Exec(c.local("INSERT INTO others SELECT count(*) FROM others"))
	want := c.db.Rows("SELECT id::text FROM " + c.schema + ".others ORDER BY 1")
	testutil.Eventually(c.world, "Electric to catch up", func() bool { return len(others.Rows("id")) == len(want) })
}

func TestContractRequests(t *testing.T) {
	c := newContract(t)
	require.Empty(t, c.target.Examine(t.Context()), "health, version, advisory lock, slot and publication")

	if c.Secret != "" {
		require.Equal(t, http.StatusUnauthorized, c.Ask(http.MethodPost, url.Values{"secret": {"wrong"}}).Status)
	}
	missing := c.Ask(http.MethodPost, url.Values{"table": {c.schema + ".missing"}, "offset": {"-1"}})
	require.Equal(t, http.StatusBadRequest, missing.Status)
	require.Contains(t, missing.Body, "does not exist")

	invalid := c.Ask(http.MethodPost, url.Values{"table": {c.schema + ".items"}, "offset": {"-1"}, "columns": {"nothing"}})
	require.Equal(t, http.StatusBadRequest, invalid.Status)
	require.NotContains(t, invalid.Body, "does not exist")
	require.Empty(t, c.db.Rows("SELECT FROM pg_publication_tables WHERE schemaname = $1", c.schema))

	shape := c.subscribe("items")
	require.Equal(t, "no-cache", shape.Ask(http.MethodPost, "offset", "0_inf").Header.Get("Cache-Control"))
	require.Equal(t, http.StatusMethodNotAllowed, c.Ask(http.MethodDelete, url.Values{"handle": {shape.Handle}}).Status,
		"a stock Electric has DELETE turned off")
	require.Equal(t, "f", c.db.Value("SELECT relreplident FROM pg_class WHERE oid = $1::regclass", c.schema+".items"))
}

func TestContractATruncateUnpublishesAndADeadHandleRepublishes(t *testing.T) {
	c := newContract(t)
	shape := c.subscribe("items", "where", "id = 1")
	c.db.Exec(c.local("TRUNCATE items"))
	c.awaitUnpublished(c.schema + ".items")

	answer := shape.Ask(http.MethodPost, "offset", "0_inf")
	require.Equal(t, http.StatusConflict, answer.Status)
	require.Contains(t, answer.Body, "must-refetch")
	require.NotContains(t, []string{"", shape.Handle}, answer.Header.Get("Electric-Handle"))
	testutil.Eventually(t, "the table to be published again", func() bool {
		return len(c.db.Rows("SELECT FROM pg_publication_tables WHERE schemaname = $1", c.schema)) == 1
	})
}

// The changes that leave an Electric wrong for good, and the rows that it should serve.
var unnoticed = map[string]struct {
	before, change, table, column string
	stale, right                  []string
}{
	"rewrite": {"", rewrite, "items", "price", []string{"1", "2"}, []string{"100", "200"}},
	"enum label": {
		"CREATE TYPE mood AS ENUM ('ok'); ALTER TABLE items ADD mood mood DEFAULT 'ok'",
		"ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'", "items", "mood", []string{"ok", "ok"}, []string{"fine", "fine"},
	},
	"detach": {
		`CREATE TABLE events (id int PRIMARY KEY) PARTITION BY LIST (id);
		 CREATE TABLE one PARTITION OF events FOR VALUES IN (1); CREATE TABLE two PARTITION OF events FOR VALUES IN (2);
		 INSERT INTO events VALUES (1), (2)`,
		"ALTER TABLE events DETACH PARTITION one", "events", "id", []string{"1", "2"}, []string{"2"},
	},
}

func TestContractOnlyTheDecoyMendsWhatElectricNeverNotices(t *testing.T) {
	parallel(t)
	for name, u := range unnoticed {
		t.Run(name, func(t *testing.T) {
			c := newContract(t)
			c.db.Exec(c.local(u.before))
			all, some, other := c.subscribe(u.table), c.subscribe(u.table, "where", "id = 2"), c.subscribe("others")
			markers := c.change(c.local(u.change))
			c.sync()
			require.Equal(t, u.stale, all.Rows(u.column))

			const membership = "SELECT oid FROM pg_publication_rel WHERE prrelid = $1::regclass"
			before := c.db.Value(membership, c.schema+"."+u.table)
			c.confirms(markers, electric.Witnessed)
			require.Equal(t, before, c.db.Value(membership, c.schema+"."+u.table), "the table has left the publication")
			testutil.Eventually(t, "the canary's siblings to go", func() bool { return !all.Served() && !some.Served() })
			require.True(t, other.Served())
			require.Equal(t, u.right, all.Rows(u.column))
		})
	}
}

func TestContractACanaryWitnessesThePurgeOfATableThatIsGone(t *testing.T) {
	parallel(t)
	for _, name := range []string{"drop", "recreate", "rename"} {
		t.Run(name, func(t *testing.T) {
			c := newContract(t)
			all, some, other := c.subscribe("items"), c.subscribe("items", "where", "id = 2"), c.subscribe("others")
			c.prepare()
			c.confirms(c.change(c.local(changes[name])), electric.Witnessed)
			require.False(t, all.Served())
			require.False(t, some.Served())
			require.True(t, other.Served())
			c.sync()
		})
	}
}
