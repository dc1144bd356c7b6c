package standin_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

// contract is the setting of a test of what we believe about Electric. Such a
// test uses only HTTP and SQL, so that it can run against a real one.
//
// In its SQL and table names, "~." stands for a schema of the test's own.
type contract struct {
	*testing.T
	standin.Client
	db     *testutil.DB
	schema string
}

const tables = `
	CREATE TABLE ~.items (id int PRIMARY KEY, price int); INSERT INTO ~.items VALUES (1, 1), (2, 20);
	CREATE TABLE ~.others (id int PRIMARY KEY);
	CREATE TABLE ~.ticks (id serial PRIMARY KEY)`

// newSchema has the tables and no Electric yet.
func newSchema(t *testing.T) *contract {
	t.Helper()
	testutil.Slow(t)
	return newSchemaEvenIfShort(t)
}

func newSchemaEvenIfShort(t *testing.T) *contract {
	t.Helper()
	if !standin.Shared() {
		t.Parallel()
	}
	c := &contract{T: t, db: standin.EitherDB(t), schema: "contract_" + strings.ToLower(rand.Text()[:10])}
	c.exec("CREATE SCHEMA " + c.schema + "; " + tables)
	if standin.Shared() {
		t.Cleanup(func() { c.exec("DROP SCHEMA " + c.schema + " CASCADE") })
	}
	return c
}

func newContract(t *testing.T, options standin.Options) *contract {
	t.Helper()
	c := newSchema(t)
	c.Client = standin.Either(t, c.db, options)
	return c
}

// newManual has every table but others in a publication that Electric may not edit.
func newManual(t *testing.T) *contract {
	t.Helper()
	needsOwnElectric(t)
	c := newSchema(t)
	c.publishByHand()
	c.Client = standin.Either(t, c.db, standin.Options{Manual: true})
	return c
}

func (c *contract) publishByHand() {
	c.exec(`ALTER TABLE ~.items REPLICA IDENTITY FULL; ALTER TABLE ~.ticks REPLICA IDENTITY FULL;
		CREATE PUBLICATION electric_publication_default FOR TABLE ~.items, ~.ticks`)
}

func needsOwnElectric(t *testing.T) {
	t.Helper()
	if standin.Shared() {
		t.Skip("needs an Electric of its own")
	}
}

func (c *contract) expand(text string) string { return strings.ReplaceAll(text, "~.", c.schema+".") }

func (c *contract) exec(sql string) {
	c.Helper()
	c.db.Exec(c.expand(sql))
}

func (c *contract) value(sql string) string {
	c.Helper()
	return c.db.Value(c.expand(sql))
}

func (c *contract) await(sql string) {
	c.Helper()
	c.db.Await(c.expand(sql))
}

func (c *contract) begin(sql string) (commit func()) {
	c.Helper()
	return c.db.Begin(c.expand(sql))
}

func (c *contract) subscribe(table string, parameters ...string) *standin.Shape {
	c.Helper()
	for i := range parameters {
		parameters[i] = c.expand(parameters[i])
	}
	return c.Subscribe(c.expand("~."+table), parameters...)
}

// get asks for a table, with parameters in pairs. The offset is -1 unless given.
func (c *contract) get(table string, parameters ...string) standin.Reply {
	c.Helper()
	query := url.Values{"table": {c.expand("~." + table)}, "offset": {"-1"}}
	for pair := range slices.Chunk(parameters, 2) {
		query.Set(pair[0], c.expand(pair[1]))
	}
	return c.Ask(http.MethodGet, query)
}

// later makes a request in the background, and returns a way to wait for the reply.
func later(request func() standin.Reply) (reply func() standin.Reply) {
	replies := make(chan standin.Reply, 1)
	go func() {
		defer close(replies)
		replies <- request()
	}()
	return func() standin.Reply { return <-replies }
}

func (c *contract) status(want int, reply standin.Reply) standin.Reply {
	c.Helper()
	require.Equal(c.T, want, reply.Status, reply.Body)
	return reply
}

func handleOf(reply standin.Reply) string { return reply.Header.Get("Electric-Handle") }

// refusedForNow requires the 503 of a snapshot that failed for a reason Electric knows.
func (c *contract) refusedForNow(reply standin.Reply) {
	c.Helper()
	c.status(http.StatusServiceUnavailable, reply)
	require.Equal(c.T, "true", reply.Header.Get("Electric-Internal-Known-Error"))
	require.Equal(c.T, "10", reply.Header.Get("Retry-After"))
}

// cache makes Electric inspect a table, without making a shape.
func (c *contract) cache(table string) {
	c.Helper()
	require.NotContains(c.T, c.status(http.StatusBadRequest, c.get(table, "columns", "nothing")).Body, "does not exist")
}

// sync waits until Electric has read all that has committed.
func (c *contract) sync() {
	c.Helper()
	ticks := c.subscribe("ticks")
	id := c.value("INSERT INTO ~.ticks DEFAULT VALUES RETURNING id")
	testutil.Eventually(c.T, "Electric to catch up", func() bool { return slices.Contains(ticks.Rows("id"), id) })
}

func (c *contract) awaitRows(shape *standin.Shape, column string, want ...string) {
	c.Helper()
	awaitRows(c.T, shape, column, want...)
}

// awaitGone may create a replacement.
func (c *contract) awaitGone(shapes ...*standin.Shape) {
	c.Helper()
	for _, shape := range shapes {
		testutil.Eventually(c.T, "a shape to go", func() bool { return !shape.Served() })
	}
}

// membership is the OID of the table's row in pg_publication_rel, or "".
func (c *contract) membership(table string) string {
	c.Helper()
	return c.value("SELECT oid FROM pg_publication_rel WHERE prrelid = '~." + table + "'::regclass")
}

func (c *contract) awaitUnpublished(table string) {
	c.Helper()
	testutil.Eventually(c.T, table+" to leave the publication", func() bool { return c.membership(table) == "" })
}

// awaitBlockedOn waits until some session waits for the table's lock.
func (c *contract) awaitBlockedOn(table string) {
	c.Helper()
	c.await("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND relation = '~." + table + "'::regclass")
}

func (c *contract) awaitSlotPast(lsn string) {
	c.Helper()
	c.await("SELECT bool_or(confirmed_flush_lsn > '" + lsn + "') FROM pg_replication_slots WHERE database = current_database()")
}

func (c *contract) publication() string {
	c.Helper()
	return c.value("SELECT pubname FROM pg_publication WHERE pubname LIKE 'electric%'")
}

// decoy sends one UPDATE of another table under this one's name, which must have
// a row and an id. columns is its select list.
func (c *contract) decoy(table, columns string) {
	c.Helper()
	c.exec(c.decoySQL(table, columns))
}

func (c *contract) decoySQL(table, columns string) string {
	return fmt.Sprintf(`
		ALTER TABLE ~.%[1]s RENAME TO aside;
		CREATE UNLOGGED TABLE ~.%[1]s AS SELECT %[2]s FROM ~.aside LIMIT 1;
		ALTER TABLE ~.%[1]s REPLICA IDENTITY FULL, SET LOGGED;
		ALTER PUBLICATION %[3]s ADD TABLE ~.%[1]s;
		UPDATE ~.%[1]s SET id = id;
		DROP TABLE ~.%[1]s;
		ALTER TABLE ~.aside RENAME TO %[1]s`, table, columns, c.publication())
}

type message struct {
	Key      string
	Value    map[string]any
	OldValue map[string]any `json:"old_value"`
	Headers  map[string]any
}

func (c *contract) messages(reply standin.Reply) (messages []message) {
	c.Helper()
	require.NoError(c.T, json.Unmarshal([]byte(c.status(http.StatusOK, reply).Body), &messages))
	return messages
}

// changes returns the log since the snapshot, without up-to-date. It must fit one response.
func (c *contract) changes(shape *standin.Shape) []message {
	c.Helper()
	messages := c.messages(shape.Ask(http.MethodGet, "offset", "0_inf"))
	require.Equal(c.T, "up-to-date", messages[len(messages)-1].Headers["control"])
	return messages[:len(messages)-1]
}
