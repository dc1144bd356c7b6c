package standin_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil/standin"
)

const chosen = "id IN (SELECT id FROM ~.others WHERE id < 10)"

func TestContractRowsMoveWithASubquery(t *testing.T) {
	for _, where := range []string{chosen, "price > 0 AND " + chosen} {
		t.Run(where[:5], func(t *testing.T) {
			c := newContract(t, standin.Options{})
			c.exec("INSERT INTO ~.others VALUES (1), (3)")
			shape := c.subscribe("items", "where", where)
			require.Equal(t, []string{"1"}, shape.Rows("id"))
			require.NotEmpty(t, c.membership("others"))

			c.exec("INSERT INTO ~.items VALUES (3, 3), (4, 4)")
			c.awaitRows(shape, "id", "1", "3")
			c.exec("INSERT INTO ~.others VALUES (2)")
			c.awaitRows(shape, "id", "1", "2", "3")
			c.exec("DELETE FROM ~.others WHERE id = 1")
			c.awaitRows(shape, "id", "2", "3")

			var kinds []any
			for _, m := range c.changes(shape) {
				if m.Headers["control"] == nil {
					kinds = append(kinds, cmp.Or(m.Headers["operation"], m.Headers["event"]))
				}
			}
			require.Equal(t, []any{"insert", "move-in", "insert", "move-out"}, kinds)
		})
	}
}

func TestContractAShapeGoesAfterItsSubquerysShape(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.exec("INSERT INTO ~.others VALUES (1)")
	outer, plain := c.subscribe("items", "where", chosen), c.subscribe("items")
	c.decoy("others", "*")
	c.awaitGone(outer)
	require.True(t, plain.Served())
}

func TestContractASubquerysShapeOutlivesTheShapeThatAskedForIt(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.subscribe("items", "where", chosen)
	c.decoy("items", "*")
	c.awaitUnpublished("items")
	c.sync()
	require.NotEmpty(t, c.membership("others"))
}
