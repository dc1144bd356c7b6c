package standin_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestContractManualPublishingNeverEditsThePublication(t *testing.T) {
	c := newManual(t)
	published := c.membership("items")
	c.refusedForNow(c.get("others"))
	require.Empty(t, c.membership("others"))

	c.exec("CREATE TABLE ~.keyed (id int PRIMARY KEY); ALTER PUBLICATION electric_publication_default ADD TABLE ~.keyed")
	c.refusedForNow(c.get("keyed"))

	shape := c.subscribe("items")
	c.exec("TRUNCATE ~.items")
	c.awaitGone(shape)
	c.sync()
	require.Equal(t, published, c.membership("items"))
}

func TestContractManualPublishingRemovesTheShapesOfAnUnpublishedTable(t *testing.T) {
	c := newManual(t)
	shape := c.subscribe("items")
	c.exec("ALTER PUBLICATION electric_publication_default DROP TABLE ~.items")
	c.sync()
	testutil.Eventually(t, "the shape to go", func() bool {
		return shape.Ask(http.MethodGet, "offset", "0_inf").Status == http.StatusConflict
	})
}

// newOwnRole gives Electric a role that may replicate, and read items and ticks.
func newOwnRole(t *testing.T, options standin.Options) *contract {
	needsOwnElectric(t)
	c := newSchema(t)
	c.publishByHand()
	role := "electric_" + c.db.Name
	c.db.Admin.Exec("CREATE ROLE " + role + " LOGIN REPLICATION PASSWORD 'p'")
	c.exec("GRANT USAGE ON SCHEMA " + c.schema + " TO " + role + "; GRANT SELECT ON ~.items, ~.ticks TO " + role)
	address, err := url.Parse(c.db.URL)
	require.NoError(t, err)
	address.User = url.UserPassword(role, "p")
	c.Client = standin.Either(t, testutil.Open(t, address.String()), options)
	return c
}

func TestContractARoleOfItsOwnNeedsOnlyReplicationAndSelect(t *testing.T) {
	for _, manual := range []bool{true, false} {
		t.Run(fmt.Sprint("manual=", manual), func(t *testing.T) {
			c := newOwnRole(t, standin.Options{Manual: manual})
			shape := c.subscribe("items")
			c.exec("INSERT INTO ~.items VALUES (3)")
			c.awaitRows(shape, "id", "1", "2", "3")
			c.refusedForNow(c.get("others"))

			c.exec("ALTER TABLE ~.others REPLICA IDENTITY FULL; ALTER PUBLICATION electric_publication_default ADD TABLE ~.others")
			c.status(http.StatusOK, c.get("others", "log", "changes_only"))
			c.refusedForNow(c.get("others", "where", "id > 0"))

			c.decoy("items", "*")
			c.awaitGone(shape)
		})
	}
}

func TestContractEvenASuperuserEditsOnlyAPublicationThatItOwns(t *testing.T) {
	needsOwnElectric(t)
	c := newSchema(t)
	c.publishByHand()
	c.Client = standin.Either(t, c.db.Admin, standin.Options{})
	c.refusedForNow(c.get("others"))
}
