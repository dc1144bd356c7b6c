package resync_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

const chainRows = 5000

func resyncCommand(t testing.TB, publisher, subscriber string, flags ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), testutil.Binary(t), append([]string{"resync", "t", "--db", publisher, "--subscriber", subscriber}, flags...)...)
}

// stage is a point in a resync: just after it has sent these texts.
type stage struct {
	name  string
	texts []string
}

var (
	guarding  = stage{"adding the guard", []string{"CREATE TRIGGER"}}
	guarded   = stage{"with the guard in place", []string{"CREATE TRIGGER", "COMMIT"}}
	reserving = stage{"taking the quiet locks", []string{"IN SHARE UPDATE EXCLUSIVE MODE"}}
	pausing   = stage{"pausing the writers", []string{"IN SHARE MODE"}}
	fencing   = stage{"writing the fence", []string{"IN SHARE MODE", "pg_logical_emit_message"}}
	pinning   = stage{"locking the subscriber", []string{"IN EXCLUSIVE MODE"}}
	suspended = stage{"with the subscription disabled", []string{"Disabled by shapedrop", "COMMIT"}}
	copying   = stage{"copying", []string{"FROM STDIN", "row 1"}}
	comparing = stage{"comparing", []string{"pg_temp.shapedrop_diff"}}
	applying  = stage{"applying", []string{"UPDATE ONLY"}}
	committed = stage{"committing", []string{"UPDATE ONLY", "COMMIT"}}
	cleaning  = stage{"dropping the guard", []string{"DROP TRIGGER"}}
)

// chain is U -> F -> D, with drift on F.
type chain struct {
	U, F, D *testutil.DB
}

func newChain(t *testing.T, options string) chain {
	t.Helper()
	testutil.Slow(t)
	dbs := testutil.NewNodes(t, 3)
	n := chain{dbs[0], dbs[1], dbs[2]}
	if options != "" && n.F.Version() < 15 {
		t.Skip("needs Postgres 15")
	}
	for _, db := range dbs {
		db.Exec(`CREATE TABLE t (id bigserial PRIMARY KEY, n int NOT NULL, v text); CREATE TABLE o (id bigserial PRIMARY KEY);
		         CREATE PUBLICATION pub FOR TABLE t, o`)
	}
	n.U.Exec(`INSERT INTO t (n, v) SELECT 0, 'row ' || i FROM generate_series(1, $1::int) i`, chainRows)
	n.F.Subscribe(n.U, "pub", options)
	n.D.Subscribe(n.F, "pub", "")
	return n
}

func (c chain) drift(stuck bool) {
	c.F.Exec(`DELETE FROM t WHERE id % 100 = 0; UPDATE t SET v = 'drift' WHERE id % 100 = 1; INSERT INTO t VALUES (-1, 0)`)
	if stuck {
		id := c.U.Value(`SELECT nextval('t_id_seq')`)
		c.F.Exec(`INSERT INTO t VALUES (` + id + `, -1)`)
		c.U.Exec(`INSERT INTO o DEFAULT VALUES; INSERT INTO t VALUES (` + id + `, 0); INSERT INTO o DEFAULT VALUES`)
	}
}

// write starts a light load on the publisher: it runs for as long as a stuck worker is
// waited for, and all three servers pay for each write.
func (c chain) write() *testutil.Writers {
	write := churn(chainRows)
	return c.U.Write(2, func(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
		time.Sleep(10 * time.Millisecond)
		return write(ctx, conn, random)
	})
}

// runInto starts a resync, and returns once it has come to the trap.
func (c chain) runInto(t *testing.T, p *trap, flags ...string) (command *exec.Cmd, output *bytes.Buffer, exited chan error) {
	t.Helper()
	command = resyncCommand(t, p.before(t, c.U), p.before(t, c.F.SubscriptionOwner()), flags...)
	output, exited = &bytes.Buffer{}, make(chan error, 1)
	command.Stdout, command.Stderr = output, output
	require.NoError(t, command.Start())
	go func() { exited <- command.Wait() }()
	select {
	case <-p.sprung:
	case err := <-exited:
		t.Fatalf("resync ended before the stage: %v\n%s", err, output)
	}
	return command, output, exited
}

// finish runs resync again, stops the load, and checks that all is well.
func (c chain) finish(t *testing.T, writers *testutil.Writers) {
	t.Helper()
	out, err := resyncCommand(t, c.U.URL, c.F.SubscriptionOwner().URL).CombinedOutput()
	require.NoError(t, err, "%s", out)
	writers.Await(20)
	writers.Stop()

	require.Empty(t, c.F.Admin.Rows(`
		SELECT tgname FROM pg_trigger WHERE tgname LIKE '%shapedrop%'
		UNION ALL SELECT proname FROM pg_proc WHERE proname LIKE 'shapedrop%'
		UNION ALL SELECT subname FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid
		          WHERE datname = current_database() AND (NOT subenabled OR obj_description(s.oid, 'pg_subscription') IS NOT NULL)`))
	c.F.CatchUp(c.U)
	c.D.CatchUp(c.F)
	for _, db := range []*testutil.DB{c.U, c.F, c.D} {
		require.Equal(t, c.U.Checksum("t"), db.Checksum("t"))
		require.Equal(t, c.U.Checksum("o"), db.Checksum("o"))
		testutil.Eventually(t, "every session, and so every lock, to be gone", func() bool {
			return db.Admin.Value(`SELECT count(*) FROM pg_stat_activity
				WHERE datname = current_database() AND application_name = 'shapedrop resync'`) == "0"
		})
	}
}

func TestKilledAtEachStage(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, options string
		stuck         bool
		flags         []string
		stages        []stage
	}{
		{name: "healthy", stages: []stage{reserving, pausing, fencing, pinning, copying, comparing, applying, committed}},
		{name: "stuck", stuck: true, stages: []stage{guarding, guarded, fencing, applying, committed, cleaning}},
		{name: "disable_on_error", options: "disable_on_error", stages: []stage{suspended, applying, committed}},
		{name: "disabled by an error", options: "disable_on_error", stuck: true, flags: []string{"--enable"}, stages: []stage{guarded, pausing, comparing}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			chain := newChain(t, c.options)
			for _, at := range c.stages {
				t.Log("killed", at.name)
				chain.drift(c.stuck)
				writers := chain.write()
				p := newTrap(at.texts...)
				command, _, exited := chain.runInto(t, p, c.flags...)
				require.NoError(t, command.Process.Kill())
				require.Error(t, <-exited)
				p.cut = true
				close(p.opened)

				// No rerun is needed for the publisher to go on, and no repair is half done.
				writers.Await(20)
				require.Contains(t, []string{"t|t", "f|f"}, chain.F.Value(`SELECT bool_or(id = -1), bool_or(v = 'drift') FROM t`))
				chain.finish(t, writers)
			}
		})
	}
}

func TestHangingWithWritersPaused(t *testing.T) {
	t.Parallel()
	chain := newChain(t, "")
	chain.drift(false)
	writers := chain.write()
	p := newTrap(pinning.texts...)
	_, output, exited := chain.runInto(t, p, "--max-pause", "5s")

	// The server ends the pause. The snapshot is then of no use, and resync must know.
	writers.Await(20)
	close(p.opened)
	require.Error(t, <-exited)
	require.Contains(t, output.String(), "run resync again")
	require.Equal(t, "1", chain.F.Value(`SELECT count(*) FROM t WHERE id = -1`))
	chain.finish(t, writers)
}

func TestCtrlCCleansUp(t *testing.T) {
	t.Parallel()
	chain := newChain(t, "disable_on_error")
	chain.drift(false)
	writers := chain.write()
	p := newTrap(copying.texts...)
	command, output, exited := chain.runInto(t, p)
	before := p.connections.Load()
	require.NoError(t, command.Process.Signal(os.Interrupt))
	testutil.Eventually(t, "a request to cancel the copy", func() bool { return p.connections.Load() > before })
	close(p.opened)
	require.Error(t, <-exited)

	// With no rerun, the subscription is running again and the rows are as they were.
	chain.F.CatchUp(chain.U)
	require.Equal(t, "1", chain.F.Value(`SELECT count(*) FROM t WHERE id = -1`), output)
	chain.finish(t, writers)
}
