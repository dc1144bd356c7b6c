package standin_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestContractATableIsPublishedWhileItHasAShape(t *testing.T) {
	c := newContract(t, standin.Options{})
	cheap, dear := c.subscribe("items", "columns", "id"), c.subscribe("items")
	published := c.membership("items")
	require.NotEmpty(t, published)

	c.exec("ALTER TABLE ~.items ADD note text; INSERT INTO ~.items VALUES (3)")
	c.awaitGone(dear)
	require.True(t, cheap.Served())
	require.Equal(t, published, c.membership("items"))

	c.subscribe("items")
	c.exec("TRUNCATE ~.items")
	c.awaitUnpublished("items")
	require.Equal(t, "f", c.value("SELECT relreplident FROM pg_class WHERE oid = '~.items'::regclass"))
}

// A writer that began before ADD TABLE is in neither the snapshot nor the stream.
func TestContractAWriteInFlightIsLostWhenAFullTableIsPublished(t *testing.T) {
	c := newContract(t, standin.Options{})
	var version [3]int
	_, err := fmt.Sscanf(c.get("missing").Header.Get("Electric-Server"), "ElectricSQL/%d.%d.%d", &version[0], &version[1], &version[2])
	require.NoError(t, err)
	if slices.Compare(version[:], []int{1, 7, 12}) > 0 {
		t.Skip("mended in this version")
	}
	c.exec("ALTER TABLE ~.items REPLICA IDENTITY FULL")
	commit := c.begin("INSERT INTO ~.items VALUES (3)")
	shape := c.subscribe("items")
	commit()
	c.exec("INSERT INTO ~.items VALUES (4)")
	c.sync()
	require.Equal(t, []string{"1", "2", "4"}, shape.Rows("id"))
}

func TestContractPublishingWaitsForAWriter(t *testing.T) {
	for name, setting := range map[string]struct{ version, identity string }{
		"if the table is not FULL": {"", "DEFAULT"},
		"after 1.7.12":             {"1.8.0", "FULL"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newContract(t, standin.Options{Version: setting.version})
			c.exec("ALTER TABLE ~.items REPLICA IDENTITY " + setting.identity)
			commit := c.begin("INSERT INTO ~.items VALUES (3)")
			reply := later(func() standin.Reply { return c.get("items") })
			c.awaitBlockedOn("items")
			commit()
			c.status(http.StatusOK, reply())
			require.Equal(t, []string{"1", "2", "3"}, c.subscribe("items").Rows("id"))
		})
	}
}

func TestContractPublishingGivesUpOnALockedTable(t *testing.T) {
	c := newContract(t, standin.Options{})
	commit := c.begin("LOCK ~.items")
	c.refusedForNow(c.get("items"))
	commit()
}

func TestContractATableThatCannotBePublishedGets500(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.exec("ALTER TABLE ~.items SET UNLOGGED")
	c.status(http.StatusInternalServerError, c.get("items"))
}

func TestContractThePublicationCheckUndoesOtherPeoplesEdits(t *testing.T) {
	c := newContract(t, standin.Options{})
	shape := c.subscribe("items")
	c.exec(fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE ~.items; ALTER PUBLICATION %[1]s ADD TABLE ~.others", c.publication()))
	c.exec("INSERT INTO ~.items VALUES (3)")
	c.sync() // A new table, so the check runs. It goes in order of OID, and ticks is last.
	require.Empty(t, c.membership("others"))
	require.NotEmpty(t, c.membership("items"))
	require.True(t, shape.Served())
	require.Equal(t, []string{"1", "2"}, shape.Rows("id"))
}
