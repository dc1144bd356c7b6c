package commands_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// fedItems returns a database whose table items has a reader, and a folder with one more migration.
func fedItems(t *testing.T, rows int, migration string) (db *testutil.DB, feed *testutil.SlotReader, dir string) {
	t.Parallel()
	db = testutil.NewDB(t)
	db.Exec("CREATE TABLE items (id int PRIMARY KEY, qty int, note text); CREATE PUBLICATION pub FOR TABLE items")
	db.Exec("INSERT INTO items SELECT n, n, 'x' FROM generate_series(1, $1::int) n", rows)
	return db, testutil.NewSlotReader(t, db, "items", "pub"), testutil.Dir(t, map[string]string{"1_change.sql": "-- +goose Up\n" + migration + "\n"})
}

const inCents = "ALTER TABLE items ALTER qty TYPE bigint USING qty * 100;"

// paste runs the last command that a run printed after words, as a shell would.
func paste(t *testing.T, output, words, url string) string {
	found := regexp.MustCompile(regexp.QuoteMeta(words) + ` run (shapedrop .*)`).FindStringSubmatch(output)
	require.NotNil(t, found, output)
	shell := exec.Command("sh", "-c", found[1])
	shell.Env = append(shell.Environ(), "SAME_DB="+url, "PATH="+filepath.Dir(testutil.Binary(t)))
	said, err := shell.CombinedOutput()
	require.NoError(t, err, "%s: %s", found[1], said)
	return string(said)
}

func TestAReadersPrintedCommandsWork(t *testing.T) {
	db, feed, dir := fedItems(t, 3, inCents)
	flags := []string{"--db", db.URL, "--dir", dir, "--reader", "search=" + feed.Slot, "--reader-publication", "pub"}
	run := func(code int, args ...string) string {
		return testutil.Start(t, append(args, flags...)...).Exits(code).Output()
	}

	output := run(3, "up")
	require.False(t, feed.Right())
	require.NotContains(t, output, testutil.Password)
	require.Contains(t, paste(t, output, "may have other values:", db.URL), "search delivered")
	require.True(t, feed.Right())

	db.Exec("ALTER TABLE items DROP note")
	require.Contains(t, paste(t, run(3, "confirm", "--repair"), "by hand, then", db.URL), "waived 1 marker")
	run(0, "confirm")
}

func TestADryRunSaysWhatAReaderWouldNeed(t *testing.T) {
	testutil.Slow(t)
	db, feed, dir := fedItems(t, 3, inCents)
	dry := func(more ...string) string {
		args := append([]string{"up", "--dry-run", "--db", db.URL, "--dir", dir, "--reader", feed.Slot}, more...)
		return testutil.Start(t, args...).Exits(0).Output()
	}
	require.Regexp(t, `(?s)public.items needs a restream, since column qty may have other values: pass --repair.*exit 3`, dry())
	require.Regexp(t, `(?s)restreams public.items, since.*expected to exit 0`, dry("--repair"))
	db.Exec(`CREATE RULE quiet AS ON UPDATE TO items DO ALSO NOTIFY items`)
	require.Regexp(t, `(?s)needs a restream, but .*quiet.*exit 3`, dry("--repair"))
	require.Equal(t, "integer", db.Value("SELECT pg_typeof(qty) FROM items LIMIT 1"))
}

func TestARestreamThatOutlastsTheTimeoutGoesOnInTheNextRun(t *testing.T) {
	testutil.Slow(t)
	db, feed, dir := fedItems(t, 20_000, inCents)
	feed.Pause(true)
	flags := []string{"--db", db.URL, "--dir", dir, "--reader", feed.Slot, "--repair"}
	output := testutil.Start(t, append([]string{"up", "--max-lag", "64kB", "--confirm-timeout", "3s"}, flags...)...).Exits(3).Output()
	require.Regexp(t, `UNCONFIRMED .*the restream of public.items stopped at row \d+ .*`+feed.Slot+`.*--max-lag.* a longer --confirm-timeout`, output)
	const first = "SELECT xmin FROM items WHERE id = 2"
	sent := db.Value(first)
	require.NotEqual(t, sent, db.Value("SELECT xmin FROM items WHERE id = 19999"))

	feed.Pause(false)
	testutil.Start(t, append([]string{"confirm"}, flags...)...).Exits(0)
	require.True(t, feed.Right())
	require.Equal(t, sent, db.Value(first))
}

func TestTailMendsAReader(t *testing.T) {
	testutil.Slow(t)
	db, feed, _ := fedItems(t, 3, "")
	testutil.Start(t, "install", "--db", db.URL).Exits(0)
	tail := testutil.Start(t, "tail", "--db", db.URL, "--reader", feed.Slot, "--repair")
	db.Exec(inCents + "SELECT shapedrop.capture()")
	tail.AwaitOutput("delivered", 2)
	require.True(t, feed.Right())
}

func TestMistakesInAReadersFlags(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"--allow-reload needs --repair":            {"--reader", "feed", "--allow-reload"},
		"--repair has nothing to repair":           {"--webhook", "http://127.0.0.1:1", "--repair"},
		"a slot's name has only lower-case":        {"--reader", "name="},
		"--reader-publication is for which":        {"--reader", "one,two", "--reader-publication", "pub"},
		"--max-lag":                                {"--reader", "feed", "--max-lag", "soon"},
		"two targets are both known as feed":       {"--reader", "feed", "--reader", "feed=other"},
		"what looks like a connection string or a": {"--reader", "postgres://app:hunter2@127.0.0.1:1/db"},
	} {
		output := testutil.Start(t, append([]string{"confirm", "--db", "postgres://127.0.0.1:1/db"}, args...)...).Exits(2).Output()
		require.Contains(t, output, want)
		require.NotContains(t, output, "hunter2")
	}
}
