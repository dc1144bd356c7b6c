package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

var (
	kills = flag.Int("kills", 12, "how many times TestRandomKills kills")
	seed  = flag.Uint64("kills.seed", 1, "the seed of TestRandomKills")
)

// gate is a statement that waits for as long as the test holds the same lock.
const gate = "SELECT pg_advisory_xact_lock(1);"

func TestKillUpAtEachStage(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, stage := range []struct {
		name, migration string
		// hold is what the test does, in an open transaction, to stop up there.
		hold string
		// dropped says whether t1 is gone once up has been killed.
		dropped bool
	}{
		{"waiting for its slot", "DROP TABLE IF EXISTS t1;", "INSERT INTO t2 VALUES (1)", false},
		{"inside the transaction", "DROP TABLE IF EXISTS t1;\n" + gate, gate, false},
		{"after a COMMIT in the file", "DROP TABLE IF EXISTS t1;\nCOMMIT;\n" + gate, gate, true},
		{"between statements with no transaction", "-- +goose NO TRANSACTION\nDROP TABLE IF EXISTS t1;\n" + gate, gate, true},
		{"between a commit and its capture", "-- +goose NO TRANSACTION\n-- +goose StatementBegin\n" +
			"DO $$ BEGIN DROP TABLE IF EXISTS t1; COMMIT; PERFORM pg_advisory_xact_lock(1); END $$;\n-- +goose StatementEnd", gate, true},
		// The ledger's foreign key has to wait for the target's row.
		{"between the purge and the ledger", "DROP TABLE IF EXISTS t1;", "SELECT FROM shapedrop.targets FOR UPDATE", true},
	} {
		t.Run(stage.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, testutil.NewDB(t), 2)
			dir := testutil.Dir(t, map[string]string{"1_drop.sql": "-- +goose Up\n" + stage.migration + "\n"})
			r.start("install").Exits(0)
			release := r.db.Begin(stage.hold)
			up := r.start("up", "--dir", dir)
			if stage.name == "between the purge and the ledger" {
				r.receiver.Await(t, "t1", "dropped")
			}
			r.awaitBlocked()

			up.Kill()
			release()

			r.requireHonest()
			if stage.dropped {
				require.Empty(t, r.db.Value("SELECT to_regclass('t1')"))
			}
			r.start("up", "--dir", dir).Exits(0)
			require.Empty(t, r.db.Value("SELECT to_regclass('t1')"))
			r.requireWhole()
		})
	}
}

func TestKillWhileTheTargetHangs(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, command := range []string{"up", "confirm", "tail"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, testutil.NewDB(t), 2)
			dir := testutil.Dir(t, map[string]string{"1_drop.sql": "-- +goose Up\nDROP TABLE t1;\n"})
			r.start("install").Exits(0)
			r.db.Exec("DROP TABLE t2")
			r.hang.Store(true)
			victim := r.start(command, "--dir", dir)
			testutil.Eventually(t, "a request", func() bool { return r.hung.Load() > 0 })

			victim.Kill()
			r.hang.Store(false)

			require.Equal(t, "0", r.db.Value("SELECT count(*) FROM shapedrop.ledger WHERE state = 'confirmed'"))
			r.start("confirm").Exits(0)
			r.requireWhole()
		})
	}
}

// TestRandomKills kills up, confirm and tail at random moments of a deploy, from
// the first install on, and then lets up finish it.
func TestRandomKills(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const tables = 24
	files := map[string]string{}
	for i := 1; i <= tables; i++ {
		swap := fmt.Sprintf("DROP TABLE IF EXISTS t%d;\nCREATE TABLE t%[1]d (id int PRIMARY KEY);\n", i)
		files[fmt.Sprintf("%d_swap.sql", i)] = "-- +goose Up\n" + []string{"", "-- +goose NO TRANSACTION\n", "COMMIT;\n"}[i%3] + swap
	}
	dir := testutil.Dir(t, files)
	random := rand.New(rand.NewPCG(*seed, 0))

	// The first deploy is left alone, to learn how long one takes here.
	var span time.Duration
	for landed, deploy := 0, 0; landed < *kills; deploy++ {
		ok := t.Run(fmt.Sprint("deploy ", deploy), func(t *testing.T) {
			r := newRig(t, testutil.NewDB(t), tables)
			r.delay.Store(int64(20 * time.Millisecond))
			testutil.Binary(t)
			for round := 0; round < 4 && span > 0; round++ {
				command := "up"
				if round > 0 {
					command = []string{"up", "confirm", "tail"}[random.IntN(3)]
				}
				victim := r.start(command, "--dir", dir)
				select {
				case <-victim.Done():
				case <-time.After(time.Duration(random.Int64N(int64(span))) / time.Duration(1+round)):
					victim.Kill()
					landed++
				}
				r.requireHonest()
				// A statement outlives its client, and this deploy repeats it.
				r.db.Await(`SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'shapedrop'`)
			}
			start := time.Now()
			r.start("up", "--dir", dir).Exits(0)
			if span == 0 {
				span = time.Since(start)
			}
			r.requireWhole()
			require.Equal(t, fmt.Sprint(tables+1), r.db.Value("SELECT count(*) FROM goose_db_version"))
		})
		require.True(t, ok)
	}
}
