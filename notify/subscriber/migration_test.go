package subscriber

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// ends describes a pair whose two ends differ.
type ends struct {
	version int
	// both runs on both ends. publisher and subscriber follow it, before the subscription.
	both, publisher, subscriber string
	// publish is what follows FOR in the publication, and defaults to table t.
	publish string
	// options are the subscription's.
	options string
}

// sample has -short skip most of a table's cases. It keeps those that need a
// newer Postgres than the one that CI runs every test on.
func (e ends) sample(t *testing.T, i int) {
	if i%20 != 0 && e.version <= 15 {
		testutil.Slow(t)
	}
}

func (e ends) start(t *testing.T) *rig {
	r := &rig{t: t}
	r.U, r.F = testutil.NewPair(t)
	r.chain = []*testutil.DB{r.F}
	r.needs(e.version)
	r.U.Exec(e.both + ";" + e.publisher + "; CREATE PUBLICATION spare; CREATE PUBLICATION pub FOR " + cmp.Or(e.publish, "TABLE t"))
	r.F.Exec(e.both + ";" + e.subscriber)
	r.F.Subscribe(r.U, "pub, spare", e.options)
	_, err := sql.Install(t.Context(), r.U.Pool, sql.InstallOptions{})
	require.NoError(t, err)
	require.NoError(t, notify.Ledger{DB: r.U.Pool}.Register(t.Context(), "F", false))
	return r
}

// deploy does what up does, and returns why it would not exit 0.
func (r *rig) deploy(options Options, migration string) (o outcome, refused error) {
	g := r.group(options)
	defer g.Close()
	notify.Confirmer{Targets: g.Targets()}.Prepare(r.t.Context())
	refused = runHooked(r.t.Context(), g, migration)
	return r.confirmWith(g), refused
}

func (r *rig) requireSame(query string) {
	r.t.Helper()
	r.catchUp()
	require.Equal(r.t, r.U.Admin.Rows(query), r.F.Admin.Rows(query))
}

const (
	keyed   = `CREATE TABLE t (id int PRIMARY KEY, v int)`
	keyless = `CREATE TABLE t (id int, v int); ALTER TABLE t REPLICA IDENTITY FULL`
	twoRows = `INSERT INTO t VALUES (1, 1), (2, 2)`
	nested  = `CREATE TYPE e AS ENUM ('a', 'b'); CREATE DOMAIN d AS e; CREATE TYPE k AS (x d[]); CREATE TABLE t (id int PRIMARY KEY, v k[])`
	fillAt  = `INSERT INTO t VALUES (1, '{"({a})"}')`
	heirs   = keyed + `; CREATE TABLE t1 (PRIMARY KEY (id)) INHERITS (t)`
	byList  = `CREATE TABLE t (id int, v int, PRIMARY KEY (id, v)) PARTITION BY LIST (v); ALTER TABLE t REPLICA IDENTITY FULL;
		CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); ALTER TABLE t1 REPLICA IDENTITY FULL`
	throughRoot = "TABLE t WITH (publish_via_partition_root)"
	newTable    = `CREATE TABLE n (id int PRIMARY KEY); INSERT INTO n VALUES (1), (2); ALTER PUBLICATION pub ADD TABLE n;`
)

// After each of these the copy is equal, and stays so through the later writes.
func TestRepairLeavesACopyThatFollows(t *testing.T) {
	t.Parallel()
	for i, c := range []struct {
		name string
		ends
		migration, later, query string
	}{
		{name: "a label renamed where the copy is text",
			ends: ends{both: `CREATE TYPE e AS ENUM ('a')`, publisher: `CREATE TABLE t (id int PRIMARY KEY, v e); INSERT INTO t VALUES (1, 'a')`,
				subscriber: `CREATE TABLE t (v text, id int PRIMARY KEY)`},
			migration: `ALTER TYPE e RENAME VALUE 'a' TO 'z'`},
		{name: "a deep label renamed", ends: ends{both: nested, publisher: fillAt},
			migration: `ALTER TYPE e RENAME VALUE 'a' TO 'z'`, later: `INSERT INTO t VALUES (2, '{"({z})"}')`},
		{name: "a deep label added", ends: ends{both: nested, publisher: fillAt},
			migration: `ALTER TYPE e ADD VALUE 'z'`, later: `INSERT INTO t VALUES (2, '{"({z})"}')`},
		{name: "attributes added and dropped", ends: ends{both: nested, publisher: fillAt},
			migration: `CREATE TYPE f AS ENUM ('f'); ALTER TYPE k ADD ATTRIBUTE y f, ADD ATTRIBUTE z int, DROP ATTRIBUTE x`,
			later:     `INSERT INTO t VALUES (2, '{"(f,1)"}')`},
		{name: "an attribute renamed", ends: ends{both: nested, publisher: fillAt},
			migration: `ALTER TYPE k RENAME ATTRIBUTE x TO y`, query: `SELECT v[1].y FROM t`},
		{name: "new types within each other", ends: ends{both: keyed, publisher: twoRows},
			migration: `CREATE TYPE e AS ENUM ('a'); CREATE DOMAIN d AS e; CREATE TYPE k AS (x d[]); ALTER TABLE t ADD w k DEFAULT '({a})'`,
			query:     `TABLE t ORDER BY id`},
		{name: "a domain's default", ends: ends{both: keyed + `; CREATE DOMAIN d AS int DEFAULT 7`, publisher: twoRows},
			migration: `ALTER TABLE t ADD w d DEFAULT NULL`, query: `TABLE t ORDER BY id`},
		{name: "a time zone added without a rewrite",
			ends: ends{both: `CREATE TABLE t (id int PRIMARY KEY, v timestamp(6))`, publisher: `INSERT INTO t VALUES (1, '2025-01-01 12:00')`,
				subscriber: `DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET timezone = ''Asia/Tokyo''', current_database()); END $$`},
			migration: `SET LOCAL timezone = 'UTC'; ALTER TABLE t ALTER v TYPE timestamptz(6)`, query: `SELECT extract(epoch FROM v) FROM t`},
		{name: "a second publication lifts a filter", ends: ends{version: 15, both: keyed, publisher: twoRows, publish: `TABLE t WHERE (id > 1)`},
			migration: `ALTER PUBLICATION spare ADD TABLE t`},
		{name: "a new table with a deferrable key", ends: ends{both: keyed},
			migration: `CREATE TABLE n (id int PRIMARY KEY DEFERRABLE); ALTER TABLE n REPLICA IDENTITY FULL;
				INSERT INTO n VALUES (1), (2); ALTER PUBLICATION pub ADD TABLE n`,
			later: `UPDATE n SET id = id + 1`, query: `TABLE n ORDER BY 1`},
		{name: "a key made deferrable", ends: ends{both: keyed, publisher: twoRows},
			migration: `ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE, REPLICA IDENTITY FULL`,
			later:     `UPDATE t SET id = id + 1`},
		{name: "a new table under a policy that hides nothing", ends: ends{both: keyed},
			migration: newTable + `ALTER TABLE n ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON n FOR SELECT TO replicator USING (true)`,
			query:     `TABLE n ORDER BY 1`},
		{name: "row-level security on a table that is copied already", ends: ends{both: keyed, publisher: twoRows},
			migration: `ALTER TABLE t ENABLE ROW LEVEL SECURITY`, later: `UPDATE t SET v = 0`},
		{name: "a check widened", ends: ends{both: keyed + `; ALTER TABLE t ADD CONSTRAINT ok CHECK (v < 5)`},
			migration: `ALTER TABLE t DROP CONSTRAINT ok, ADD CONSTRAINT ok CHECK (v < 9); INSERT INTO t VALUES (1, 7)`},
		{name: "a domain's check dropped",
			ends:      ends{both: `CREATE DOMAIN d AS int CONSTRAINT ok CHECK (VALUE < 5); CREATE TABLE t (id int PRIMARY KEY, v d[])`},
			migration: `ALTER DOMAIN d DROP CONSTRAINT ok`, later: `INSERT INTO t VALUES (1, '{7}')`},
		{name: "a unique index dropped, and its column renamed", ends: ends{both: keyed + `; CREATE UNIQUE INDEX once ON t (v)`, publisher: twoRows},
			migration: `DROP INDEX once; ALTER TABLE t RENAME v TO w`, later: `UPDATE t SET w = 0`, query: `TABLE t ORDER BY id`},
		{name: "a foreign key dropped",
			ends:      ends{both: keyed + `; CREATE TABLE o (id int PRIMARY KEY CONSTRAINT fk REFERENCES t)`, publisher: twoRows, publish: "TABLE t, o"},
			migration: `ALTER TABLE o DROP CONSTRAINT fk`, later: `TRUNCATE t`},
		{name: "a constraint lifted for a while", ends: ends{both: keyed + `; ALTER TABLE t ADD CONSTRAINT u UNIQUE (v)`, publisher: twoRows},
			migration: `ALTER TABLE t DROP CONSTRAINT u; UPDATE t SET v = v + 1; ALTER TABLE t ADD CONSTRAINT u UNIQUE (v)`},
		{name: "a NOT NULL that old rows break", ends: ends{version: 18, both: keyed, publisher: `INSERT INTO t VALUES (1)`},
			migration: `ALTER TABLE t ADD NOT NULL v NOT VALID`},
		{name: "a publication's options set as they were", ends: ends{both: keyed, publisher: twoRows},
			migration: `ALTER PUBLICATION pub SET (publish_via_partition_root = false); UPDATE t SET v = 0`},
		{name: "a new inheriting child", ends: ends{both: heirs},
			migration: `CREATE TABLE t2 (own text, PRIMARY KEY (id)) INHERITS (t1); ALTER PUBLICATION pub ADD TABLE t2`,
			later:     `INSERT INTO t2 VALUES (1, 1, 'x')`},
		{name: "children that leave and join",
			ends:      ends{both: heirs + `; CREATE TABLE t2 (LIKE t INCLUDING ALL)`, publisher: `INSERT INTO t1 VALUES (1)`, publish: "TABLE t, t2"},
			migration: `ALTER TABLE t1 NO INHERIT t; ALTER TABLE t2 INHERIT t`, later: `INSERT INTO t2 VALUES (2)`},
		{name: "a family written to in a bygone shape",
			ends: ends{both: heirs, publisher: twoRows + `; INSERT INTO t1 VALUES (3, 3)`},
			migration: `ALTER TABLE t ADD a int; UPDATE t1 SET a = 1; UPDATE t SET a = 2; ALTER TABLE t RENAME a TO b;
				ALTER TABLE t ALTER v TYPE date USING date 'epoch' + v`,
			query: `TABLE t ORDER BY id`},
		{name: "partitions written to and then gone", ends: ends{both: byList, publish: throughRoot},
			migration: `CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); INSERT INTO t VALUES (1, 1), (2, 2); DROP TABLE t1, t2`},
		{name: "a table published for a while", ends: ends{both: keyed},
			migration: newTable + `INSERT INTO n VALUES (3); ALTER PUBLICATION pub DROP TABLE n; ALTER TABLE t ADD w int`, later: twoRows},
		{name: "a bygone column in binary", ends: ends{both: keyed, publisher: twoRows, options: "binary"},
			migration: `UPDATE t SET v = 0; ALTER TABLE t RENAME v TO w`, query: `TABLE t ORDER BY id`},
		{name: "a new partition with a limit that its root had", ends: ends{
			both:       `CREATE TABLE t (id int, v int) PARTITION BY LIST (v); CREATE TABLE t1 PARTITION OF t DEFAULT; ALTER TABLE t1 REPLICA IDENTITY FULL`,
			subscriber: `ALTER TABLE t ADD own int, ALTER id TYPE smallint`},
			migration: `CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); ALTER TABLE t2 REPLICA IDENTITY FULL`, later: twoRows},
		{name: "a publication made again with no write", ends: ends{both: keyed, publisher: twoRows},
			migration: `DROP PUBLICATION pub; CREATE TABLE n (id int PRIMARY KEY); CREATE PUBLICATION pub FOR TABLE t, n`, later: `UPDATE t SET v = 0`},
		{name: "a table that was only ever inserted into", ends: ends{both: `CREATE TABLE t (id int, v int)`, publisher: twoRows},
			migration: `ALTER TABLE t ADD w int DEFAULT 1`, later: `INSERT INTO t VALUES (3)`},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.sample(t, i)
			t.Parallel()
			r := c.start(t)
			o, refused := r.deploy(dropping, c.migration)
			require.NoError(t, refused)
			require.Empty(t, o.unconfirmed)
			r.U.Exec(c.later)
			r.requireSame(cmp.Or(c.query, `SELECT id, v FROM t ORDER BY id`))
			r.requireNeverStuck()
		})
	}
}

// Each of these is rolled back, and the subscription goes on.
func TestAMigrationThatWouldStopTheCopyIsRefused(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const remade = `DROP PUBLICATION pub; %s; CREATE PUBLICATION pub FOR TABLE t`
	type refusal struct{ migration, want string }
	for name, c := range map[string]struct {
		ends
		options  Options
		refusals []refusal
	}{
		"keyed": {ends{both: keyed + `; ALTER TABLE t ADD CONSTRAINT ok CHECK (v < 50); CREATE UNIQUE INDEX tu ON t (id)`}, repairing, []refusal{
			{newTable + `ALTER TABLE n ENABLE ROW LEVEL SECURITY`, `row-level security on "public"."n" applies to role "replicator"`},
			{`ALTER TABLE t DROP CONSTRAINT ok`, `DROP CONSTRAINT IF EXISTS "ok"; (or pass --allow-drop)`},
			{`ALTER TABLE t REPLICA IDENTITY USING INDEX tu; DROP INDEX tu`, "has no replica identity, since the index"},
			{`ALTER TABLE t REPLICA IDENTITY NOTHING`, "has no replica identity"},
			{`ALTER TABLE t ALTER v TYPE int USING -v, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`, "BYPASSRLS"},
		}},
		"keyless": {ends{both: keyless}, dropping, []refusal{
			{`ALTER TABLE t ADD meta json`, `type json in column "meta" has no equality`},
			{`CREATE TYPE k AS (p point[]); ALTER TABLE t ADD place k`, `type point in column "place" has no equality`},
		}},
		"partitioned": {ends{both: `SELECT`, publisher: byList, subscriber: keyless, publish: throughRoot}, dropping, []refusal{
			{`CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2)`, `the replica identity of "public"."t2" is not FULL`},
			{`ALTER PUBLICATION pub SET (publish_via_partition_root = false)`, "are now sent under another name"},
		}},
		"filters and lists": {ends{version: 15, both: keyed}, dropping, []refusal{
			{`ALTER PUBLICATION pub SET TABLE t WHERE (v > 0)`, `has a row filter on column "v"`},
			{`ALTER PUBLICATION spare ADD TABLE t (id)`, "would send different columns of public.t"},
		}},
		"publications, with no repair": {ends{both: keyed}, looking, []refusal{
			{`DROP PUBLICATION pub`, `reads publication "pub"`},
			{`ALTER PUBLICATION spare RENAME TO other`, `reads publication "spare"`},
			{fmt.Sprintf(remade, `UPDATE t SET v = 0`), "made again"},
			{fmt.Sprintf(remade, `TRUNCATE t`), "made again"},
			{fmt.Sprintf(remade, `CREATE TABLE brief AS SELECT 1; DROP TABLE brief`), "made again"},
			{`ALTER PUBLICATION pub RENAME TO other; UPDATE t SET v = 0; ALTER PUBLICATION other RENAME TO pub;
				ALTER PUBLICATION pub SET (publish_via_partition_root)`, "made again"},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := c.start(t)
			for i, refusal := range c.refusals {
				o, refused := r.deploy(c.options, refusal.migration)
				require.ErrorContains(t, refused, "so it was not committed", refusal.migration)
				require.ErrorContains(t, refused, refusal.want)
				require.Equal(t, outcome{}, o)
				r.U.Exec(`INSERT INTO t VALUES ($1::int, 1)`, i)
				r.requireSame(`TABLE t ORDER BY id`)
			}
			r.requireNeverStuck()
		})
	}
}

func TestACopyWhoseRowsGoElsewhereIsNotConfirmed(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{publisher: byList + `; INSERT INTO t VALUES (1, 1)`, subscriber: keyless, publish: throughRoot}.start(t)
	r.exec(`ALTER PUBLICATION pub SET (publish_via_partition_root = false)`)
	require.Contains(t, r.confirm(dropping).String(), "are now sent under another name")
	require.Contains(t, r.verify(notify.VerifyOptions{}), "F t unreadable 0 "+errAbandoned.Error())
	r.F.Exec(`CREATE TABLE t1 (id int, v int)`)
	r.F.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + r.subscription() + ` REFRESH PUBLICATION`)
	require.Contains(t, r.confirm(dropping).String(), "keeps its old rows")
	r.F.Exec(`DROP TABLE t`)
	r.requireSettled(dropping)
}

func TestAPublicationIsGuardedOutsideGoosesTransaction(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{both: keyed}.start(t)
	const statements = "DROP PUBLICATION pub;\n%s\nINSERT INTO t VALUES (1);\nCREATE PUBLICATION pub FOR TABLE t;"
	for _, file := range []string{
		"-- +goose NO TRANSACTION\n-- +goose Up\n" + fmt.Sprintf(statements, ""),
		"-- +goose Up\n" + fmt.Sprintf(statements, "/* done */ COMMIT;"),
		"-- +goose NO TRANSACTION\n-- +goose Up\nDROP /* unused? */ PUBLICATION pub;",
	} {
		require.ErrorContains(t, runFile(t.Context(), r.group(looking), file), `reads publication "pub"`)
	}
	require.NoError(t, runFile(t.Context(), r.group(looking), "-- +goose NO TRANSACTION\n-- +goose Up\nALTER PUBLICATION spare ADD TABLE t;"))
	r.U.Exec(twoRows)
	r.requireSame(`TABLE t ORDER BY id`)
}

func TestColumnListsMustAgreeAtEachWrite(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{version: 15, both: keyed, publisher: twoRows}.start(t)
	r.U.Exec(`ALTER PUBLICATION spare ADD TABLE t`)
	const file = "-- +goose Up\nALTER PUBLICATION pub SET TABLE t (id);\n%s\nALTER PUBLICATION spare SET TABLE t (id);"
	require.ErrorContains(t, runFile(t.Context(), r.group(looking), fmt.Sprintf(file, "DELETE FROM t;")), "for a while its subscription reads")
	require.NoError(t, runFile(t.Context(), r.group(looking), fmt.Sprintf(file, "")))
}

func TestATableThatIsSubscribedByHandIsCompared(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{both: keyed}.start(t)
	r.requireSettled(looking)
	r.exec(newTable)
	r.F.Exec(`CREATE TABLE n (id int PRIMARY KEY)`)
	r.F.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + r.subscription() + ` REFRESH PUBLICATION WITH (copy_data = false)`)
	for range 2 {
		require.Contains(t, r.confirm(looking).String(), `is new to the subscription, and the rows of "public"."n" differ (2 missing`)
	}
	r.requireSettled(repairing)
	r.requireSame(`TABLE n ORDER BY 1`)
}

// It runs under -short, since pg_publication_tables would wait only from Postgres 16.
func TestAnotherTablesLockHoldsUpNoMigration(t *testing.T) {
	t.Parallel()
	r := ends{both: keyed + `; CREATE TABLE o (id int PRIMARY KEY CHECK (id > 0))`, publish: "TABLE t, o"}.start(t)
	defer r.U.Begin(`LOCK o`)()
	defer r.F.Begin(`LOCK o`)()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	require.NoError(t, runHooked(ctx, r.group(repairing), `ALTER TABLE t ADD w int DEFAULT 1`))
	require.Empty(t, r.F.Rows(`SELECT w FROM t`))
}

// readAsNobody has the subscription log in as a role that does not read all data.
func (r *rig) readAsNobody() (role string) {
	reader := "reader_" + r.U.Name
	r.U.Admin.Exec(`CREATE ROLE ` + reader + ` LOGIN REPLICATION PASSWORD '` + testutil.Password + `'`)
	r.F.SubscriptionOwner().Exec(r.F.Admin.Value(`SELECT format('ALTER SUBSCRIPTION %I CONNECTION %L', subname, replace(subconninfo, 'replicator', $2))
		FROM pg_subscription WHERE subname = $1`, r.subscription(), reader))
	r.U.Admin.Await(`SELECT EXISTS (SELECT FROM pg_stat_replication WHERE usename = $1)`, reader)
	return reader
}

func TestARefreshNeedsGrantsOnOurTablesToo(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "ALL TABLES")
	reader := r.readAsNobody()
	r.exec(`CREATE TABLE n (id int PRIMARY KEY); GRANT SELECT ON n TO ` + reader)
	grant := regexp.MustCompile(`GRANT SELECT ON .* TO \S+`).FindString(r.confirm(repairing).String())
	require.Contains(t, grant, `"shapedrop"."markers"`)
	r.requireNeverStuck()
	r.U.Exec(grant)
	r.requireSettled(repairing)
	r.requireAgreement()
}

func TestANewTableNeedsItsGrant(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{both: keyed}.start(t)
	reader := r.readAsNobody()
	grant := `GRANT SELECT ON "public"."n" TO "` + reader + `"`

	_, refused := r.deploy(repairing, newTable+"SELECT")
	require.ErrorContains(t, refused, grant)
	r.exec(newTable)
	require.Contains(t, r.confirm(repairing).String(), grant)
	r.U.Exec(grant)
	r.requireSettled(repairing)
	r.requireSame(`TABLE n ORDER BY 1`)
	r.requireNeverStuck()
}

// These limit what may be written, and leave the copy right.
func TestANewLimitIsNotConfirmedUntilItIsAccepted(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{both: keyed + `; CREATE TABLE log (at int) PARTITION BY LIST (at); CREATE TABLE log_1 PARTITION OF log DEFAULT`,
		publish: "TABLE t, log"}.start(t)
	// That one was there before, and a new partition makes it no worse.
	o, _ := r.deploy(dropping, `CREATE TABLE log_2 PARTITION OF log FOR VALUES IN (2)`)
	require.Empty(t, o.unconfirmed)
	require.Len(t, r.group(looking).Targets()[0].(notify.Examiner).Examine(t.Context()), 2)
	for migration, want := range map[string]string{
		`CREATE TABLE n (id int); ALTER PUBLICATION pub ADD TABLE n`: `"public"."n" has no replica identity`,
		`CREATE TABLE heir () INHERITS (t)`:                          `ALTER PUBLICATION "pub" ADD TABLE "public"."heir"`,
	} {
		o, refused := r.deploy(dropping, migration)
		require.NoError(t, refused)
		require.Contains(t, o.String(), want)
		require.Contains(t, r.confirm(dropping).String(), want)
		r.requireSettled(Options{AcceptLimits: true})
		r.requireSettled(looking)
	}
	require.Empty(t, r.group(looking).Targets()[0].(notify.Examiner).Examine(t.Context()))
}

func TestALostIdentityIsNotTakenAsMeant(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{both: keyed}.start(t)
	r.exec(`ALTER TABLE t REPLICA IDENTITY NOTHING`)
	require.Contains(t, r.confirm(dropping).String(), `F key t: "public"."t" has no replica identity`)
}

func TestTheSubscribersOwnConstraintIsNeverDropped(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{both: keyed, subscriber: `ALTER TABLE t ADD CONSTRAINT mine CHECK (v > 0)`}.start(t)
	o, refused := r.deploy(dropping, `ALTER TABLE t ADD w int`)
	require.NoError(t, refused)
	require.Empty(t, o.confirmed)
	require.Contains(t, o.String(), `constraint "mine"`)
	require.Equal(t, "1", r.F.Value(`SELECT count(*) FROM pg_constraint WHERE conname = 'mine'`))
	r.follow(o)
	r.requireSettled(looking)
}

func TestAConstraintThatOnlyFollowedFromThePublishersIsNeverDropped(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{both: keyed, publisher: `ALTER TABLE t ADD CONSTRAINT theirs UNIQUE (v)`, subscriber: `CREATE UNIQUE INDEX mine ON t (v, abs(v))`}.start(t)
	_, refused := r.deploy(dropping, `ALTER TABLE t DROP CONSTRAINT theirs`)
	require.ErrorContains(t, refused, `constraint "mine"`)

	r.exec(`ALTER TABLE t DROP CONSTRAINT theirs`)
	require.Contains(t, r.confirm(dropping).String(), "--accept-limits")
	r.requireSettled(Options{AcceptLimits: true})
	r.requireSettled(dropping)
	require.Equal(t, "mine", r.F.Value(`SELECT to_regclass('mine')`))
}

func TestATableThatIsFilledAndThenAttachedReachesAFlatCopy(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, events, seedEvents, viaRoot)
	r.F.Exec(`CREATE TABLE flat (LIKE events INCLUDING ALL); DROP TABLE events; ALTER TABLE flat RENAME TO events`)
	r.F.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + r.subscription() + ` REFRESH PUBLICATION`)
	r.requireSettled(looking)
	o, refused := r.deploy(dropping, `CREATE TABLE events_3 (LIKE events INCLUDING ALL); INSERT INTO events_3 VALUES (20, 1);
		ALTER TABLE events ATTACH PARTITION events_3 FOR VALUES FROM (20) TO (30)`)
	require.NoError(t, refused)
	require.Empty(t, o.unconfirmed)
	r.requireSame(`TABLE events ORDER BY id`)
}

func TestAConstraintIsDroppedAllDownAChain(t *testing.T) {
	t.Parallel()
	r := newChain(t, items+`ALTER TABLE items ADD CONSTRAINT ok CHECK (v > 0);`, seedItems, "TABLE items")
	r.F.Exec(`ALTER TABLE items DROP CONSTRAINT ok`)
	o, refused := r.deploy(dropping, `ALTER TABLE items DROP CONSTRAINT ok; UPDATE items SET v = -v`)
	require.NoError(t, refused)
	require.Empty(t, o.unconfirmed)
	r.requireAgreement()
	r.requireNeverStuck()
}

func TestRenamingSomethingElseIsNoRenamedPublication(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	require.NoError(t, r.up(looking, `DO $$ BEGIN
		ALTER INDEX items_pkey RENAME TO items_key;
		ALTER PUBLICATION pub SET (publish_via_partition_root);
		UPDATE items SET v = 0;
	END $$`))
}
