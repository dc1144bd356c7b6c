//go:build electricclient

package commands_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

// These tests need Node.js, and are run by .ci/electric-client.

// clientView is one line from follow.ts.
type clientView struct {
	Handle string
	Rows   []map[string]any
	Status int
}

func (v clientView) rows() string {
	rows := slices.SortedFunc(slices.Values(v.Rows), func(a, b map[string]any) int {
		return cmp.Compare(a["id"].(float64), b["id"].(float64))
	})
	encoded, _ := json.Marshal(rows)
	return string(encoded)
}

// realClient is @electric-sql/client, following one shape.
type realClient struct {
	t    *testing.T
	last atomic.Pointer[clientView]
}

func follow(t *testing.T, electric standin.Client, shape ...string) *realClient {
	t.Helper()
	node := exec.CommandContext(t.Context(), "node",
		append([]string{"../testutil/standin/client/dist/follow.js", electric.URL}, shape...)...)
	node.Env, node.Stderr = append(os.Environ(), "ELECTRIC_SECRET="+standin.Secret), os.Stderr
	_, err := node.StdinPipe()
	require.NoError(t, err)
	output, err := node.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, node.Start())
	t.Cleanup(func() { _ = node.Wait() })

	c := &realClient{t: t}
	go func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			var view clientView
			if json.Unmarshal(lines.Bytes(), &view) == nil {
				c.last.Store(&view)
			}
		}
	}()
	c.await("its first rows", func(v clientView) bool { return v.Handle != "" })
	return c
}

func (c *realClient) await(what string, done func(clientView) bool) {
	c.t.Helper()
	testutil.Eventually(c.t, "the client to show "+what, func() bool {
		view := c.last.Load()
		return view != nil && done(*view)
	})
}

func (c *realClient) awaitRows(rows string) {
	c.t.Helper()
	c.await(rows, func(v clientView) bool { return v.rows() == rows })
}

func TestElectricClientShowsTheRightRows(t *testing.T) {
	testutil.Slow(t)
	for name, change := range shopChanges {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			all, some, other := follow(t, s.electric.Client, change.table), follow(t, s.electric.Client, change.table, "id = 2"), follow(t, s.electric.Client, "others")
			filtered, untouched := some.last.Load().Handle, other.last.Load().Handle
			s.migration(change.sql)
			s.run(0, "up", "--require", "witnessed")

			if change.rows == "" {
				for _, client := range []*realClient{all, some} {
					client.await("that the table is gone", func(v clientView) bool { return v.Status == http.StatusBadRequest })
					require.Empty(t, client.last.Load().Rows)
				}
			} else {
				all.awaitRows(change.rows)
				last := clientView{Rows: slices.DeleteFunc(slices.Clone(all.last.Load().Rows),
					func(row map[string]any) bool { return row["id"] != 2.0 })}
				some.await("a new shape", func(v clientView) bool { return v.Handle != filtered && v.rows() == last.rows() })
			}
			if name == "rename" {
				follow(t, s.electric.Client, "goods").awaitRows(`[{"id":1,"mood":"ok","price":1},{"id":2,"mood":"ok","price":2}]`)
			}
			s.db.Exec("INSERT INTO others VALUES (7)")
			other.awaitRows(`[{"id":7}]`)
			require.Equal(t, untouched, other.last.Load().Handle)
		})
	}
}

func init() {
	followWithClient = func(t *testing.T, electric standin.Client, table string) func(string) {
		client := follow(t, electric, table)
		return func(rows string) {
			if rows != "" {
				client.awaitRows(rows)
				return
			}
			client.await("that the table is gone", func(v clientView) bool { return v.Status == http.StatusBadRequest && len(v.Rows) == 0 })
		}
	}
}

func TestElectricClientStaysWrongWithoutAPurge(t *testing.T) {
	testutil.Slow(t)
	s := newShop(t)
	client := follow(t, s.electric.Client, "items")
	s.db.Exec(shopChanges["rewrite"].sql)
	s.electric.Reconcile()
	s.db.Exec("DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (3, 3); UPDATE items SET price = 300 WHERE id = 3")
	client.awaitRows(`[{"id":1,"mood":"ok","price":1},{"id":3,"mood":"ok","price":300}]`)
}
