//go:build tools

package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// accounts is a copy of pgbench_accounts that is fed by wal2json alone. It upserts the columns that it is sent.
type accounts map[string]map[string]string

// feed applies what the slot has, and returns the number of changes.
func (a accounts) feed(t *testing.T, db *testutil.DB) (changes int) {
	// Only what is flushed is decoded.
	db.Exec("SET LOCAL synchronous_commit = on; CREATE TEMP TABLE flush () ON COMMIT DROP")
	rows, _ := db.Pool.Query(t.Context(), `SELECT data FROM pg_logical_slot_get_changes('copy', NULL, NULL,
		'format-version', '2', 'include-types', 'off', 'include-transaction', 'off', 'actions', 'insert,update', 'add-tables', 'public.pgbench_accounts')`)
	var data []byte
	_, err := pgx.ForEachRow(rows, []any{&data}, func() error {
		var change struct {
			Columns []struct {
				Name  string
				Value json.RawMessage
			}
		}
		if err := json.Unmarshal(data, &change); err != nil || change.Columns == nil {
			return err
		}
		changes++
		key := string(change.Columns[0].Value)
		if a[key] == nil {
			a[key] = map[string]string{}
		}
		for _, column := range change.Columns {
			a[key][column.Name] = string(column.Value)
		}
		return nil
	})
	require.NoError(t, err)
	return changes
}

// wrong counts the table's rows that the copy lacks, or has other values for.
func (a accounts) wrong(db *testutil.DB) (n int) {
	for _, row := range db.Rows("SELECT aid, abalance, to_json(note) FROM pgbench_accounts") {
		key, _, _ := strings.Cut(row, "|")
		if row != key+"|"+a[key]["abalance"]+"|"+a[key]["note"] {
			n++
		}
	}
	return n
}

func TestRestreamMendsAWal2jsonCopyThroughKills(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const rows = 40_000
	db := testutil.NewDB(t)
	if !strings.HasPrefix(db.Cluster.BinDir(), "/usr/lib/postgresql/") {
		t.Skip("only Debian packages wal2json, and CI installs it there")
	}
	if db.Admin.Value("SELECT name FROM pg_settings WHERE name = 'output_plugin_libraries'") != "" {
		db.Admin.Exec("ALTER DATABASE " + db.Name + " SET output_plugin_libraries = pgoutput, wal2json")
		db.Pool.Reset()
	}
	pgbench := filepath.Join(db.Cluster.BinDir(), "pgbench")
	output, err := exec.Command(pgbench, "--initialize", "--init-steps", "dtp", db.URL).CombinedOutput()
	require.NoError(t, err, "%s", output)
	testutil.Start(t, "install", "--db", db.URL).Exits(0)
	db.Exec("SELECT pg_create_logical_replication_slot('copy', 'wal2json')")
	// Every fiftieth note is stored out of line.
	db.Exec(fmt.Sprintf(`ALTER TABLE pgbench_accounts ADD note text; INSERT INTO pgbench_branches VALUES (1, 0);
		INSERT INTO pgbench_accounts SELECT g, 1, 1, NULL, (SELECT string_agg(md5(g || '/' || n), '') FROM generate_series(1, CASE g %% 50 WHEN 0 THEN 100 ELSE 1 END) n)
		FROM generate_series(1, %d) g`, rows))
	held := accounts{}
	held.feed(t, db)
	require.Zero(t, held.wrong(db))

	db.Exec("ALTER TABLE pgbench_accounts ALTER abalance TYPE bigint USING abalance * 100, ALTER note TYPE text USING upper(note)")
	held.feed(t, db)
	require.Equal(t, rows, held.wrong(db), "with no restream, every row is wrong")

	var log bytes.Buffer
	writers := exec.CommandContext(t.Context(), pgbench, "--no-vacuum", "--builtin", "simple-update", "--client", "4", "--rate", "400", "--time", "3600", db.URL)
	writers.Stderr = &log
	require.NoError(t, writers.Start())
	db.Await("SELECT count(*) > 20 FROM pgbench_history")

	// Each kill comes at a random moment after the restream has passed a random row.
	random, landed := rand.New(rand.NewPCG(*seed, 0)), 0
	for passed := 0; passed < rows*2/3; passed += random.IntN(2 * rows / *kills) {
		victim := testutil.Start(t, "restream", "pgbench_accounts", "--db", db.URL)
		db.Await("SELECT coalesce(max(rows_sent), 0) >= $1::int8 FROM shapedrop.restreams", passed)
		time.Sleep(time.Duration(random.Int64N(int64(60 * time.Millisecond))))
		victim.Kill()
		db.Await(`SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'shapedrop'`)
		if db.Value("SELECT stage FROM shapedrop.restreams") == "finished" {
			break
		}
		landed++
	}
	require.GreaterOrEqual(t, landed, 2)
	if db.Value("SELECT stage FROM shapedrop.restreams") != "finished" {
		require.Contains(t, testutil.Start(t, "restream", "pgbench_accounts", "--db", db.URL).Exits(0).Output(), "it resumes an earlier restream")
	}

	require.Equal(t, "4", db.Value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgbench'"), "no writer failed")
	require.NoError(t, writers.Process.Kill())
	_ = writers.Wait()
	require.Empty(t, log.String())
	db.Await("SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgbench'")

	changes := held.feed(t, db)
	require.Zero(t, held.wrong(db))
	require.Len(t, held, rows)
	require.Equal(t, db.Value("SELECT sum(delta) + 100 * $1::int FROM pgbench_history WHERE aid <= $1::int", rows),
		db.Value("SELECT sum(abalance) FROM pgbench_accounts"), "no update was lost")
	// A write is sent once, and its row once more if the note is out of line. So is one row at each try to finish.
	require.Equal(t, "t", db.Value("SELECT $1::int <= $2::int + count(*) + count(*) FILTER (WHERE aid % 50 = 0) + $3::int FROM pgbench_history WHERE aid <= $2::int",
		changes, rows, landed+1), "no batch was repeated")
	t.Logf("%d kills, beside %s writes", landed, db.Value("SELECT count(*) FROM pgbench_history"))
}
