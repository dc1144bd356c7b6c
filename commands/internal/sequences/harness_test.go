package sequences

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// TestHarness checks the test itself, without shapedrop.
func TestHarness(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	servers := startServers(t)
	t.Run("judge", func(t *testing.T) { testJudge(t, servers) })
	t.Run("generator", func(t *testing.T) { testGenerator(t, servers) })
}

// testJudge shows that the judge can fail. In shapedrop's place is a tool that
// commits the migration, repairs nothing, and exits as the case says.
func testJudge(t *testing.T, servers *servers) {
	const tables = createSentinel + "CREATE TABLE t (id int PRIMARY KEY, v float8 CONSTRAINT small CHECK (v < 9));"
	start := setup{
		superuser: true, publisher: tables, subscriber: tables, settings: []string{"extra_float_digits = -3"},
		rows: "INSERT INTO t VALUES (1, 0.3)",
		publications: `CREATE PUBLICATION main FOR TABLE t; CREATE PUBLICATION sentinel FOR TABLE sentinel;
			CREATE PUBLICATION second; CREATE PUBLICATION wide`,
	}
	for name, c := range map[string]struct {
		migration, onSubscriber, writes string
		exit                            int
		want                            outcome
		cause                           string
	}{
		"a harmless change": {migration: "CREATE INDEX ON t (v)", writes: "UPDATE t SET v = 1", want: repaired},
		"a rewrite of the last digit": {migration: "ALTER TABLE t ALTER v TYPE float8 USING v + 5e-17",
			want: falselyConfirmed, cause: "at once, the rows differ"},
		"a stricter copy": {migration: "ALTER TABLE t DROP CONSTRAINT small", writes: "UPDATE t SET v = 10",
			want: falselyConfirmed, cause: "after writes, a worker is stuck"},
		"a lost identity": {migration: "ALTER TABLE t REPLICA IDENTITY NOTHING", writes: "DELETE FROM t",
			want: falselyConfirmed, cause: "refuses writes"},
		"a stale table":  {migration: "DROP TABLE t", want: falselyConfirmed, cause: "not published"},
		"a stale column": {migration: "ALTER TABLE t DROP v", want: falselyConfirmed, cause: "a column that is gone"},
		"a fair warning": {migration: "ALTER TABLE t DROP CONSTRAINT small", writes: "UPDATE t SET v = 10", exit: 3, want: unconfirmed},
		"a subscriber stopped for good": {migration: "ALTER TABLE t ADD w int; UPDATE t SET w = 1", exit: 3,
			want: leftBroken, cause: "nothing helps"},
		"a subscription left disabled": {migration: "SELECT", exit: 3, onSubscriber: "DISABLE", want: leftBroken, cause: "disabled"},
		"a refusal that committed":     {migration: "DROP TABLE t", exit: 1, want: leftBroken, cause: "1 of 1 migrations committed"},
	} {
		t.Run(name, func(t *testing.T) {
			p := servers.newPair(t, start)
			s := sequence{migrations: []migration{{sql: c.migration}}, stages: []stage{{}, {writes: c.writes}}}
			v := p.judge(s, func(command string) (int, string) {
				if command == "up" {
					p.migrator.Exec(c.migration + "; CREATE TABLE goose_db_version AS SELECT 1 AS version_id")
					if c.onSubscriber != "" {
						p.operator.Exec("ALTER SUBSCRIPTION " + p.subscription + " " + c.onSubscriber)
					}
				}
				return c.exit, ""
			})
			require.Equal(t, c.want, v.outcome, v.cause)
			require.Contains(t, v.cause, c.cause)
		})
	}
}

// testGenerator runs a sequence for each hostile change, which TestSequences has no
// time for, on a publisher alone. Postgres must accept it, and its seed must repeat.
func testGenerator(t *testing.T, servers *servers) {
	db := servers.publisher.NewDB(t).Admin
	first, last, step := uint64(0), uint64(hostileEvery*len(hostile)), uint64(hostileEvery)
	if *freshFlag > 0 {
		first, last = seedRange(t)
		step = 1
	}
	for seed := first; seed <= last; seed += step {
		s := generate(seed, servers.platform)
		require.Equal(t, s, generate(seed, servers.platform))
		steps := []string{emptyDatabase, s.publisher, s.publications, s.rows}
		steps = append(steps, each(s.migrations, func(m migration) string { return m.sql })...)
		for _, sql := range append(steps, s.stages[len(s.migrations)].writes, emptyDatabase, s.subscriber) {
			if _, err := db.Pool.Exec(t.Context(), sql); err != nil && !lacksIdentity(err) {
				t.Errorf("seed %d: %v\nin: %s", seed, err, sql)
				break
			}
		}
	}
}
