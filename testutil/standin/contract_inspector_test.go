package standin_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestContractADecoyLeavesATableWithNoShapesInTheCache(t *testing.T) {
	for _, decoy := range []bool{true, false} {
		t.Run(fmt.Sprint("decoy=", decoy), func(t *testing.T) {
			c := newContract(t, standin.Options{})
			if decoy {
				c.decoy("items", "*")
			}
			c.sync()
			c.exec("ALTER TABLE ~.items ADD note text")
			schema := c.status(http.StatusOK, c.get("items")).Header.Get("Electric-Schema")
			require.Equal(t, !decoy, strings.Contains(schema, "note"), schema)
		})
	}
}

func TestContractATruncateLeavesItsTableInTheCache(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.subscribe("items")
	c.exec("TRUNCATE ~.items")
	c.awaitUnpublished("items")
	c.exec("DROP TABLE ~.items")
	c.cache("items")
}

func TestContractARelationMessageThatRemovesNothingRenewsTheCache(t *testing.T) {
	c := newContract(t, standin.Options{})
	shape := c.subscribe("items")
	notNull := func() bool {
		schema := c.status(http.StatusOK, c.get("items", "where", "id = 1")).Header.Get("Electric-Schema")
		return strings.Count(schema, `"not_null":true`) == 2
	}
	c.exec("ALTER TABLE ~.items ALTER price SET NOT NULL")
	c.exec("INSERT INTO ~.items VALUES (3, 3)")
	c.sync()
	require.True(t, notNull())
	require.True(t, shape.Served())
}

func TestContractThePrimaryKeyHasItsIncludeColumns(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.exec("CREATE TABLE ~.covered (note text, id int, PRIMARY KEY (id) INCLUDE (note)); INSERT INTO ~.covered VALUES ('a/b', 1)")
	require.Contains(t, c.status(http.StatusBadRequest, c.get("covered", "columns", "id")).Body, "missing: note")
	require.Equal(t, `"`+c.schema+`"."covered"/"1"/"a//b"`, c.messages(c.get("covered", "columns", "id,note"))[0].Key)
}

func TestContractGeneratedColumnsNeedPostgres18(t *testing.T) {
	c := newSchemaEvenIfShort(t)
	c.Client = standin.Either(t, c.db, standin.Options{})
	c.exec("ALTER TABLE ~.items ADD twice int GENERATED ALWAYS AS (2 * price) STORED")
	want := http.StatusBadRequest
	if c.db.Version() >= 18 {
		want = http.StatusOK
	}
	c.status(want, c.get("items"))
	c.status(want, c.get("items", "columns", "id,twice"))
	c.status(http.StatusOK, c.get("items", "columns", "id,price"))
}

func TestContractAnOldNameOutlivesItsTablesEviction(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.cache("items")
	c.exec("ALTER TABLE ~.items RENAME TO old; CREATE TABLE ~.items (id int PRIMARY KEY, price int)")
	c.cache("old")
	for range 10 {
		c.status(http.StatusConflict, c.get("items"))
	}
	require.Empty(t, c.membership("items"))
}
