package standin_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

// newStandIn is for what only the stand-in can show.
func newStandIn(t *testing.T, options standin.Options) (*contract, *standin.Electric) {
	testutil.Slow(t)
	t.Parallel()
	c := &contract{T: t, db: testutil.NewDB(t), schema: "public"}
	c.exec(tables)
	electric := standin.Start(t, c.db, options)
	c.Client = electric.Client
	return c, electric
}

// passDecoy returns once the slot has passed a decoy for items.
func (c *contract) passDecoy() {
	commit := c.begin(c.decoySQL("items", "*"))
	inside := c.value("SELECT pg_current_wal_insert_lsn()")
	commit()
	c.awaitSlotPast(inside)
}

func TestTheSlotPassesADecoyBeforeItsShapesGo(t *testing.T) {
	c, electric := newStandIn(t, standin.Options{RemovalDelay: time.Hour})
	shape := c.subscribe("items")
	c.passDecoy()
	require.True(t, shape.Served())
	require.Equal(t, []string{"public.items"}, electric.Relations())
	require.NoError(t, electric.Crashed())
}

func TestAnUnflushedWriteHoldsTheSlotBack(t *testing.T) {
	c, _ := newStandIn(t, standin.Options{FlushPeriod: time.Hour})
	shape := c.subscribe("items")
	c.sync()
	before := c.value("SELECT pg_current_wal_lsn()")
	c.decoy("items", "*")
	c.awaitUnpublished("items")
	require.False(t, shape.Served())
	require.Equal(t, "t", c.value("SELECT confirmed_flush_lsn <= '"+before+"' FROM pg_replication_slots"))
}

func TestReconcileWaitsForItsRemovals(t *testing.T) {
	c, electric := newStandIn(t, standin.Options{RemovalDelay: 200 * time.Millisecond})
	shape := c.subscribe("items")
	c.exec("ALTER TABLE items ADD note text")
	electric.Reconcile()
	require.False(t, electric.Has(shape))
	require.Empty(t, c.membership("items"))
}

func TestADeafElectricRemovesNothing(t *testing.T) {
	c, electric := newStandIn(t, standin.Options{})
	items, others := c.subscribe("items"), c.subscribe("others")
	electric.SetDeaf(true)
	c.passDecoy()
	c.exec("TRUNCATE items; DROP TABLE others")
	c.status(http.StatusConflict, c.nudge())
	c.sync()
	electric.Reconcile()
	require.True(t, electric.Has(items))
	require.True(t, electric.Has(others))
	require.Equal(t, []string{"public.items"}, electric.Truncated())
}

func TestOnlyATableThatWasAddedCountsAsPublished(t *testing.T) {
	c, electric := newStandIn(t, standin.Options{})
	c.subscribe("items")
	c.subscribe("items", "where", "id = 1")
	c.nudge()
	c.hold(false)()
	require.Equal(t, []string{"public.items"}, electric.Published())
	c.sync()
	require.Empty(t, electric.Relations())
}

func TestCrashedNamesTheFirstCrash(t *testing.T) {
	c, electric := newStandIn(t, standin.Options{})
	c.exec(twoParents)
	c.get("child")
	c.subscribe("items")
	c.exec("ALTER TABLE items REPLICA IDENTITY DEFAULT; UPDATE items SET price = 0")
	c.await("SELECT NOT active FROM pg_replication_slots")
	require.ErrorContains(t, electric.Crashed(), "public.child")
}

func TestStoppingAWaitingInstanceEndsItsLockRequest(t *testing.T) {
	c, electric := newStandIn(t, standin.Options{})
	second := electric.Waiting()
	require.Equal(t, "f\nt", c.value(advisoryLocks))
	second.Stop()
	require.Equal(t, "t", c.value(advisoryLocks))
}

func TestARequestWakesItAndNoChangeIsSentTwice(t *testing.T) {
	c, electric := newStandIn(t, standin.Options{FlushPeriod: time.Hour})
	shape := c.subscribe("items")
	c.exec("INSERT INTO items VALUES (3)")
	c.sync()
	electric.Sleep()
	c.exec("INSERT INTO items VALUES (4)")
	c.sync()
	require.Len(t, c.changes(shape), 2)
}

func TestTwoHundredTablesAreEachPublishedOnce(t *testing.T) {
	c, electric := newStandIn(t, standin.Options{})
	c.exec(`DO $$ BEGIN FOR i IN 0..199 LOOP EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY)', i); END LOOP; END $$`)
	truncate := "TRUNCATE items"
	var replies []func() standin.Reply
	for i := range 200 {
		truncate += fmt.Sprint(", t", i)
		replies = append(replies, later(func() standin.Reply { return c.get(fmt.Sprint("t", i), "log", "changes_only") }))
		if i%20 == 19 {
			for _, reply := range replies[i-19:] {
				c.status(http.StatusOK, reply())
			}
		}
	}
	require.Len(t, electric.Published(), 200)
	c.exec(truncate)
	c.await("SELECT count(*) = 0 FROM pg_publication_rel")
}
