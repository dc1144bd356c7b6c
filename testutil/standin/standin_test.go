package standin_test

import (
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func start(t *testing.T, options standin.Options) (*testutil.DB, *standin.Electric) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec("CREATE TABLE items (id int PRIMARY KEY, price int); INSERT INTO items VALUES (1, 1), (2, 20)")
	options.StreamID = db.Name
	return db, standin.Start(t, db, options)
}

func awaitRows(t *testing.T, shape *standin.Shape, column string, want ...string) {
	t.Helper()
	testutil.Eventually(t, "the rows", func() bool { return slices.Equal(want, shape.Rows(column)) })
}

func TestRowsMoveInAndOutOfAFilter(t *testing.T) {
	db, electric := start(t, standin.Options{})
	dear := electric.Subscribe("items", "where", "price > 10")
	require.Equal(t, []string{"20"}, dear.Rows("price"))
	db.Exec("UPDATE items SET price = 31 - price; INSERT INTO items VALUES (3, 3), (4, 40); DELETE FROM items WHERE id = 2")
	awaitRows(t, dear, "price", "30", "40")
}

func TestADroppedTableIsServedUntilTheReconcilerRuns(t *testing.T) {
	db, electric := start(t, standin.Options{})
	shape := electric.Subscribe("items")
	db.Exec("DROP TABLE items")
	require.Equal(t, []string{"1", "2"}, shape.Rows("id"))
	electric.Reconcile()
	require.Equal(t, http.StatusBadRequest, shape.Ask(http.MethodGet, "offset", "0_inf").Status)
	require.False(t, electric.Has(shape))
}

func TestTheReconcilerRunsByItself(t *testing.T) {
	db, electric := start(t, standin.Options{Period: 20 * time.Millisecond})
	shape := electric.Subscribe("items")
	db.Exec("ALTER TABLE items ALTER price SET NOT NULL")
	testutil.Eventually(t, "the purge", func() bool { return !electric.Has(shape) })
}

func TestAWriteHidesAChangeFromTheReconciler(t *testing.T) {
	db, electric := start(t, standin.Options{})
	all, some := electric.Subscribe("items"), electric.Subscribe("items", "columns", "id")
	// A slot can carry a commit before it is visible, and the cache would then
	// be refilled with the old columns.
	electric.SetStalled(true)
	db.Exec("ALTER TABLE items ADD note text; INSERT INTO items VALUES (3)")
	electric.SetStalled(false)
	awaitRows(t, some, "id", "1", "2", "3")
	electric.Reconcile()
	require.False(t, electric.Has(all))
	require.True(t, electric.Has(some))
}

func TestDeleteRemovesOneShape(t *testing.T) {
	_, electric := start(t, standin.Options{AllowDelete: true})
	all, some := electric.Subscribe("items"), electric.Subscribe("items", "where", "id = 1")
	require.Equal(t, http.StatusBadRequest, some.Ask(http.MethodDelete, "handle", "1-1").Status)
	require.Equal(t, http.StatusAccepted, electric.Ask(http.MethodDelete, url.Values{"table": {"items"}}).Status)
	require.Equal(t, http.StatusNotFound, electric.Ask(http.MethodDelete, url.Values{"handle": {all.Handle}}).Status)
	require.True(t, electric.Has(some))
}
