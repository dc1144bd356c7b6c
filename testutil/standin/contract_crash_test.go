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

const twoParents = `
	CREATE TABLE ~.mother (id int); CREATE TABLE ~.father (price int);
	CREATE TABLE ~.child () INHERITS (~.mother, ~.father); INSERT INTO ~.child VALUES (1, 1)`

func TestContractFourRequestsForATableWithTwoParentsEndTheService(t *testing.T) {
	needsOwnElectric(t)
	c := newContract(t, standin.Options{})
	c.exec(twoParents)
	c.status(http.StatusInternalServerError, c.get("child"))
	require.Equal(t, "active", c.Health())

	query := url.Values{"secret": {c.Secret}, "table": {c.expand("~.child")}, "offset": {"-1"}}
	testutil.Eventually(t, "the service to end", func() bool {
		if response, err := http.Get(c.URL + "/v1/shape?" + query.Encode()); err == nil {
			response.Body.Close()
		}
		return c.Health() == ""
	})
}

func TestContractSomeDecoysBringReplicationDown(t *testing.T) {
	needsOwnElectric(t)
	for name, crash := range map[string]struct{ version, setup, table, columns, health string }{
		"a table with two parents":     {"", twoParents, "child", "*", ""},
		"a row without its key":        {"", "ALTER TABLE ~.items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (price)", "items", "id", "starting"},
		"a keyless row short a column": {"", "ALTER TABLE ~.items DROP CONSTRAINT items_pkey", "items", "id", "starting"},
		"any before 1.7.3":             {"1.7.2", "", "items", "*", "starting"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newContract(t, standin.Options{Version: crash.version})
			c.exec(crash.setup)
			commit := c.begin(c.decoySQL(crash.table, crash.columns))
			inside := c.value("SELECT pg_current_wal_insert_lsn()")
			commit()
			testutil.Eventually(t, "the crash", func() bool { return c.Health() == crash.health })
			c.await(fmt.Sprintf("SELECT active = %t FROM pg_replication_slots", crash.health != ""))
			require.Equal(t, "t", c.value("SELECT confirmed_flush_lsn <= '"+inside+"'::pg_lsn + 1 FROM pg_replication_slots"))
		})
	}
}

func TestContractAnUpdateWithoutItsOldRowRemovesEveryShapeOfEveryTable(t *testing.T) {
	needsOwnElectric(t)
	c := newContract(t, standin.Options{})
	other := c.subscribe("others")
	c.subscribe("items")
	c.exec("ALTER TABLE ~.items REPLICA IDENTITY DEFAULT; UPDATE ~.items SET price = 0")
	testutil.Eventually(t, "the other table's shape to go", func() bool {
		return other.Ask(http.MethodGet, "offset", "0_inf").Status == http.StatusConflict
	})
}
