package sql_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// installed returns a database that had setup in it when shapedrop was installed.
func installed(t *testing.T, setup string) *testutil.DB {
	t.Helper()
	db := testutil.NewDB(t)
	db.Exec(setup)
	_, err := sql.Install(t.Context(), db.Pool, sql.InstallOptions{})
	require.NoError(t, err)
	return db
}

func capture(t *testing.T, db *testutil.DB) []string {
	t.Helper()
	_, err := sql.Capture(t.Context(), db.Pool, sql.CaptureOptions{Source: "test"})
	require.NoError(t, err)
	return db.Markers()
}

// eachCase runs the cases that are one transaction of plain SQL. They go one at
// a time, since another test's open transaction would make every row look new.
func eachCase(t *testing.T, run func(t *testing.T, db *testutil.DB, c testutil.Case)) {
	for _, c := range testutil.Cases() {
		if c.Fails || strings.Contains(c.Migration, "NO TRANSACTION") {
			continue
		}
		t.Run(c.Name, func(t *testing.T) {
			if testutil.Shared(t).Version(t) < c.Since {
				t.Skipf("needs Postgres %d", c.Since)
			}
			run(t, installed(t, c.Setup), c)
		})
	}
}

func TestTransactionCaptureFindsEverything(t *testing.T) {
	eachCase(t, func(t *testing.T, db *testutil.DB, c testutil.Case) {
		db.Exec("BEGIN;" + c.Migration + "; SELECT shapedrop.capture_transaction('test'); COMMIT; RESET ALL")
		require.Equal(t, c.Markers, db.Markers(), "in the migration's own transaction")
		require.Equal(t, c.Markers, capture(t, db), "after a second capture")
	})
}

func TestLaterCaptureMarksTheSameTables(t *testing.T) {
	eachCase(t, func(t *testing.T, db *testutil.DB, c testutil.Case) {
		db.Exec("BEGIN;" + c.Migration + "; COMMIT; RESET ALL")
		want := c.Markers
		switch c.Name {
		// With the transaction's locks gone, all that is left to see is new storage.
		case "unlogged for a bulk load":
			want = []string{"public.items rewritten"}
		case "harmless: TRUNCATE and refill":
			want = []string{"public.keyless rewritten"}
		}
		require.Equal(t, want, capture(t, db))
	})
}

func TestEventTriggersMarkTheSameTables(t *testing.T) {
	eachCase(t, func(t *testing.T, db *testutil.DB, c testutil.Case) {
		_, err := sql.Install(t.Context(), db.Admin.Pool, sql.InstallOptions{EventTriggers: true})
		require.NoError(t, err)
		db.Exec("BEGIN;" + c.Migration + "; COMMIT; RESET ALL")
		marked := db.Markers()
		// TRUNCATE and CLUSTER fire no event trigger, and are left to the next capture.
		if strings.Contains(c.Migration, "TRUNCATE") || strings.Contains(c.Migration, "CLUSTER") {
			marked = capture(t, db)
		}
		// Each statement is captured by itself, so there can be more.
		for _, want := range c.Markers {
			if c.Name != "unlogged for a bulk load" || strings.HasSuffix(want, "persistence") {
				require.Contains(t, marked, want)
			}
		}
		if c.Markers == nil && c.Name != "harmless: TRUNCATE and refill" {
			require.Empty(t, marked)
		}
		require.Equal(t, marked, capture(t, db), "nothing is left for a later capture")
	})
}
