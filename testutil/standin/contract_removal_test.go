package standin_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestContractADecoyRemovesEveryShapeAndTheNextWriteRemovesNone(t *testing.T) {
	c := newContract(t, standin.Options{})
	definitions := [][]string{{}, {"where", "id = 2"}, {"columns", "id"}, {"where", "false", "log", "changes_only"}}
	subscribe := func() (shapes []*standin.Shape) {
		for _, parameters := range definitions {
			shapes = append(shapes, c.subscribe("items", parameters...))
		}
		return shapes
	}
	old, other := subscribe(), c.subscribe("others")
	c.exec("UPDATE ~.items SET price = price + 1")
	c.decoy("items", "*")
	c.awaitUnpublished("items")
	for _, shape := range old {
		require.False(t, shape.Served())
	}

	renewed := subscribe()
	c.exec("INSERT INTO ~.items VALUES (3)")
	c.awaitRows(renewed[0], "id", "1", "2", "3")
	c.sync()
	for _, shape := range append(renewed, other) {
		require.True(t, shape.Served())
	}
}

func TestContractRemovalWakesAPoll(t *testing.T) {
	c := newContract(t, standin.Options{})
	shape := c.subscribe("items")
	poll := c.poll(shape)
	c.sync()
	c.exec("TRUNCATE ~.items")
	require.Contains(t, c.status(http.StatusConflict, poll()).Body, "must-refetch")
	require.False(t, shape.Served(), "it leaves the registry before its pollers are woken")
}

func TestContractTheSlotPassesADecoy(t *testing.T) {
	c := newContract(t, standin.Options{})
	shape := c.subscribe("items")
	commit := c.begin(c.decoySQL("items", "*"))
	inside := c.value("SELECT pg_current_wal_insert_lsn()")
	commit()
	c.awaitSlotPast(inside)
	c.awaitGone(shape)
}
