package demo

import (
	"bytes"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func TestReplicaFollowsEveryRowChange(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(setUp)
	r, err := follow(t.Context(), db.URL)
	require.NoError(t, err)
	defer r.conn.Close(t.Context())

	for _, step := range []struct {
		sql  string
		want rows
	}{
		{"INSERT INTO products VALUES ('mug', 4)", rows{"kettle": "30", "teapot": "18", "mug": "4"}},
		{"UPDATE products SET sku = 'cup', price = 5 WHERE sku = 'mug'", rows{"kettle": "30", "teapot": "18", "cup": "5"}},
		{"DELETE FROM products WHERE price > 10", rows{"cup": "5"}},
		{"TRUNCATE products", rows{}},
	} {
		db.Exec(step.sql)
		require.NoError(t, r.catchUp(t.Context()))
		require.Equal(t, step.want, r.rows, step.sql)
	}
}

func TestCacheRefusesUnsignedPurge(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(setUp)
	c, err := startCache(t.Context(), db.URL)
	require.NoError(t, err)
	defer c.close()
	db.Exec("ALTER TABLE products ALTER price TYPE numeric USING 0")

	response, err := http.Post(c.url+"/purge", "application/json", strings.NewReader(`{"markers":[{"table":"products"}]}`))
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusUnauthorized, response.StatusCode)
	served, err := c.read(t.Context())
	require.NoError(t, err)
	require.Equal(t, "30", served["kettle"], "it copied the table afresh")
}

func TestDemoFailsIfNothingIsMended(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	idle, err := exec.LookPath("true")
	require.NoError(t, err)
	var out bytes.Buffer
	require.ErrorContains(t, Run(t.Context(), &out, idle, nil), "the cache should equal the table")
	require.Contains(t, out.String(), "<- wrong")
	require.NotContains(t, out.String(), "right again")
}
