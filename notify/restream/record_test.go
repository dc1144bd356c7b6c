package restream_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/notify/restream"
	"github.com/shapedrop/shapedrop/sql"
)

const moods = `CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, v mood); INSERT INTO t SELECT g, 'sad'` + series

func TestARestreamCountsOnlyForEarlierMarkers(t *testing.T) {
	t.Parallel()
	r := newRig(t, moods).installed()
	// This marker is the older one, but commits after the restream has begun.
	commit := r.Begin("SELECT shapedrop.notify('t')")
	r.Exec("ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'")
	first := r.capture()
	require.Len(t, first, 1)
	require.False(t, r.finished(first))

	byHand := r.run(restream.Options{Progress: after(1, commit)})
	require.True(t, r.finished(first))
	again := r.run(restream.Options{Markers: first})
	require.True(t, again.Resumed)
	require.Equal(t, byHand.Position, again.Position)
	require.Equal(t, 1001, r.read().updates)

	both := r.capture()
	require.Len(t, both, 2)
	require.False(t, r.finished(both))
	require.False(t, r.run(restream.Options{Markers: both}).Resumed)
	require.True(t, r.finished(both))
	require.False(t, r.run(restream.Options{}).Resumed, "one by hand is always done")
	require.Equal(t, 3*1001, r.read().updates)
}

func TestAMarkerOfTheParentCounts(t *testing.T) {
	t.Parallel()
	r := newRig(t, partitions).installed()
	r.Exec("SELECT shapedrop.notify('t')")
	markers := r.Rows("SELECT id FROM shapedrop.markers WHERE table_name = 't'")
	for _, part := range []string{"low", "high", "none"} {
		require.False(t, r.finished(markers))
		_, err := restream.Run(t.Context(), r.Pool, r.oid(part), restream.Options{})
		require.NoError(t, err)
	}
	require.True(t, r.finished(markers))
}

func TestWhatMakesARestreamStartOver(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{
		"a marked change":    "ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'; SELECT shapedrop.capture()",
		"an unmarked change": "ALTER TABLE t ALTER v TYPE mood USING coalesce(v, 'sad')",
		"another key":        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v, id)",
		"a restored record":  "WITH dumped AS (DELETE FROM shapedrop.restreams RETURNING *) INSERT INTO shapedrop.restreams TABLE dumped",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, moods).installed()
			sent := r.interrupt(nil)
			require.Equal(t, 1000-sent, r.run(restream.Options{DryRun: true}).Rows)
			r.Exec(change)
			r.read().updates = 0
			require.False(t, r.run(restream.Options{}).Resumed)
			require.GreaterOrEqual(t, r.read().updates, 1001)
		})
	}
}

func TestThreeTargetsCauseOneRestream(t *testing.T) {
	t.Parallel()
	r := newRig(t, large).installed()
	r.Exec("SELECT shapedrop.notify('t')")
	markers, oid := r.capture(), r.oid("t")
	var targets errgroup.Group
	for range 3 {
		targets.Go(func() error {
			_, err := restream.Run(t.Context(), r.Pool, oid, restream.Options{Markers: markers})
			return err
		})
	}
	require.NoError(t, targets.Wait())
	r.requireCopied()
	require.LessOrEqual(t, r.updates, 1003)
}

func TestOtherRolesCannotReadOrForgeTheRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain)
	other, role := r.stranger("SELECT, UPDATE ON t")
	r.Exec("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC; ALTER DEFAULT PRIVILEGES GRANT INSERT, UPDATE, DELETE ON TABLES TO " + role)
	r.installed()
	require.Equal(t, "f", other.Value("SELECT has_table_privilege('shapedrop.restreams', 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')"))

	result, err := restream.Run(t.Context(), other.Pool, r.oid("t"), restream.Options{})
	require.NoError(t, err)
	require.False(t, result.Resumable)
	r.requireCopied()
	require.False(t, r.finished(nil))

	r.run(restream.Options{})
	require.Equal(t, "t", r.Value("SELECT coalesce(goal, reached) IS NULL FROM shapedrop.restreams"), "a finished one keeps no key")
}

func TestAnInstallPutsTheRecordBackForThoseWhoDump(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain).installed()
	r.Exec("DROP TABLE shapedrop.restreams")
	dumper, _ := r.stranger("SELECT ON ALL TABLES IN SCHEMA shapedrop")
	status, err := sql.Inspect(t.Context(), r.Pool)
	require.NoError(t, err)
	require.Equal(t, "table restreams", status.Missing)
	require.True(t, r.installed().run(restream.Options{}).Resumable)
	require.Equal(t, "1", dumper.Value("SELECT count(*) FROM shapedrop.restreams"))
}

// Renaming a label waits for no writer, and what one wrote before is decoded with the old label.
func TestAWriterFromBeforeATypeChangedIsAwaited(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]string{
		"an insert": "INSERT INTO t VALUES (0, 'sad')",
		"an update": "SAVEPOINT s; UPDATE t SET v = 'sad' WHERE id = 500; RELEASE s",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, moods).installed()
			commit := sync.OnceFunc(r.Begin(write))
			r.Exec("ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'")
			// A read between the two keeps the decoder from having the new label cached.
			catchUp := func() { r.read(); commit() }
			r.run(restream.Options{Markers: r.capture(), Progress: at("waiting", func(int64) { catchUp() })})
			catchUp()
			r.requireCopied()
		})
	}
}

func TestAnIgnoredTableResumesOnlyIfItsTypesCannotChange(t *testing.T) {
	t.Parallel()
	const ignore = "INSERT INTO shapedrop.ignored_tables (table_name) VALUES ('t');"
	r := newRig(t, moods).installed()
	r.Exec(ignore)
	r.interrupt(nil)
	r.Exec("ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'")
	require.Empty(t, r.capture())
	r.run(restream.Options{})
	r.requireCopied()

	r.Exec("ALTER TABLE t DROP v")
	r.interrupt(nil)
	require.True(t, r.run(restream.Options{}).Resumed)
}
