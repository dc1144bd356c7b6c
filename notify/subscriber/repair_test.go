package subscriber

import (
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

const (
	seedItems = `INSERT INTO items SELECT n, n, 'note ' || n FROM generate_series(1, 40) n;`
	moods     = `CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TABLE people (id int PRIMARY KEY, m mood DEFAULT 'ok');`
	seedMoods = `INSERT INTO people VALUES (1, 'sad'), (2, 'ok');`
	events    = `CREATE TABLE events (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
		CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (0) TO (10);
		CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM (10) TO (20);`
	seedEvents = `INSERT INTO events SELECT n, n FROM generate_series(0, 19) n;`
	viaRoot    = "ALL TABLES WITH (publish_via_partition_root)"
)

// A step is a migration, and a write in the new shape that follows it.
type step struct{ name, migration, write string }

// Each story runs its steps in order on one chain, and checks after each.
var stories = []struct {
	name, ddl, seed, tables string
	steps                   []step
}{
	{"columns", items, seedItems, "ALL TABLES", []step{
		{"add with a constant default", `ALTER TABLE items ADD "it's ""odd""" text NOT NULL DEFAULT 'a\''b', ADD tags int[] DEFAULT '{1,2}'`,
			`INSERT INTO items VALUES (41, 1)`},
		{"add with a volatile default", `ALTER TABLE items ADD luck float8 DEFAULT random()`, `DELETE FROM items WHERE id = 1`},
		{"add and backfill", `ALTER TABLE items ADD w int; UPDATE items SET w = v * 2`, `UPDATE items SET w = 0 WHERE id = 2`},
		{"rename in a DO block, between writes",
			`DO $$ BEGIN UPDATE items SET w = 1; ALTER TABLE items RENAME w TO x; UPDATE items SET x = id WHERE id > 9; END $$`,
			`UPDATE items SET x = 0 WHERE id = 3`},
		{"swap", `ALTER TABLE items RENAME x TO t; ALTER TABLE items RENAME luck TO x; ALTER TABLE items RENAME t TO luck`,
			`UPDATE items SET x = 0.5, luck = 7 WHERE id = 3`},
		{"rewrite the key", `ALTER TABLE items ALTER id TYPE bigint USING id + 1`, `INSERT INTO items VALUES (2, 0)`},
		{"retype past casting, after a write",
			`UPDATE items SET note = 'x' WHERE id < 9; ALTER TABLE items ALTER note TYPE int USING length(note)`,
			`UPDATE items SET note = 0 WHERE id = 4`},
		{"replace through a spare column",
			`ALTER TABLE items ADD spare text; UPDATE items SET spare = 'v' || v; ALTER TABLE items DROP v; ALTER TABLE items RENAME spare TO v`,
			`UPDATE items SET v = 'new' WHERE id = 5`},
		{"a column that comes and goes", `ALTER TABLE items ADD brief int; UPDATE items SET brief = 1, note = 3; ALTER TABLE items DROP brief`,
			`DELETE FROM items WHERE id = 6`},
		{"drop and add again", `ALTER TABLE items DROP luck, ADD luck date, DROP "it's ""odd"""`, `UPDATE items SET luck = 'epoch' WHERE id = 7`},
	}},
	{"tables", items, seedItems, "ALL TABLES", []step{
		{"create", `CREATE SCHEMA "A b"; CREATE TABLE "A b".t (id int PRIMARY KEY, s varchar(9) NOT NULL); INSERT INTO "A b".t VALUES (1, 'a')`,
			`INSERT INTO "A b".t VALUES (2, 'b')`},
		{"create as", `CREATE TABLE twin AS SELECT * FROM items; ALTER TABLE twin REPLICA IDENTITY FULL`, `DELETE FROM twin WHERE id < 9`},
		{"gain a key", `ALTER TABLE twin ADD PRIMARY KEY (id), REPLICA IDENTITY DEFAULT`, `UPDATE twin SET v = 0 WHERE id = 9`},
		{"change the key", `ALTER TABLE twin DROP CONSTRAINT twin_pkey, ADD PRIMARY KEY (note)`, `UPDATE twin SET id = 10 WHERE id = 11`},
		{"rename between writes", `UPDATE items SET v = 0 WHERE id = 1; ALTER TABLE items RENAME TO goods; UPDATE goods SET v = 0 WHERE id = 2`,
			`DELETE FROM goods WHERE id = 3`},
		{"rename a schema", `ALTER SCHEMA "A b" RENAME TO c`, `INSERT INTO c.t VALUES (3, 'c')`},
		{"a table that comes and goes", `CREATE TABLE brief AS SELECT * FROM goods; DROP TABLE brief`, `DELETE FROM goods WHERE id = 4`},
		{"swap in a copy", `CREATE TABLE fresh (LIKE goods INCLUDING ALL); INSERT INTO fresh SELECT id, v + 1 FROM goods;
			ALTER TABLE goods RENAME TO old; ALTER TABLE fresh RENAME TO goods`, `DELETE FROM goods WHERE id = 5`},
		{"drop one and rename another over it", `DROP TABLE goods; ALTER TABLE old RENAME TO goods`, `DELETE FROM goods WHERE id = 6`},
		{"recreate", `DROP TABLE goods; CREATE TABLE goods (code text PRIMARY KEY, v text); INSERT INTO goods VALUES ('a', 'b')`,
			`UPDATE goods SET v = 'c'`},
		{"drop after a write", `DELETE FROM twin; DROP TABLE twin, c.t`, `INSERT INTO goods VALUES ('d')`},
	}},
	{"enums", moods, seedMoods, "ALL TABLES", []step{
		{"add a label", `ALTER TYPE mood ADD VALUE 'meh' BEFORE 'ok'`, `INSERT INTO people VALUES (3, 'meh')`},
		{"rename a label", `ALTER TYPE mood RENAME VALUE 'sad' TO 'it''s blue'`, `INSERT INTO people VALUES (4, 'it''s blue')`},
		{"a new enum", `CREATE TYPE size AS ENUM ('s', 'l'); ALTER TABLE people ADD s size DEFAULT 'l'`, `INSERT INTO people VALUES (5, 'ok', 's')`},
	}},
	{"partitions", events, seedEvents, "ALL TABLES", partitionSteps},
	{"partitions through their root", events, seedEvents, viaRoot, partitionSteps},
}

var partitionSteps = []step{
	{"create", `CREATE TABLE events_3 PARTITION OF events FOR VALUES FROM (20) TO (30)`, `INSERT INTO events VALUES (20, 1)`},
	{"add a column", `ALTER TABLE events ADD w int DEFAULT 4`, `INSERT INTO events VALUES (21, 1, 2)`},
	{"attach with rows", `CREATE TABLE events_4 (LIKE events INCLUDING ALL); INSERT INTO events_4 VALUES (30, 1);
		ALTER TABLE events ATTACH PARTITION events_4 FOR VALUES FROM (30) TO (40)`, `INSERT INTO events VALUES (31, 1)`},
	{"detach", `ALTER TABLE events DETACH PARTITION events_1`, `DELETE FROM events_1 WHERE id = 1`},
	{"drop", `DROP TABLE events_2`, `UPDATE events SET v = 9`},
}

func TestRepairCarriesSchemaChanges(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	ways := map[string]func(*rig, string){
		"in step":        func(r *rig, migration string) { require.NoError(r.t, r.up(dropping, migration)) },
		"after the fact": (*rig).exec,
	}
	for _, story := range stories {
		for way, migrate := range ways {
			t.Run(story.name+" "+way, func(t *testing.T) {
				t.Parallel()
				r := newChain(t, story.ddl, story.seed, story.tables)
				for _, step := range story.steps {
					t.Log(step.name)
					migrate(r, step.migration)
					r.U.Exec(step.write)
					r.requireSettled(dropping)
					r.requireAgreement()
					if way == "in step" {
						r.requireNeverStuck()
					}
				}
			})
		}
	}
}

func TestRepairCatchesUpOnSeveralMigrations(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newChain(t, items, seedItems, "ALL TABLES")
	load := r.load()
	for _, migration := range []string{
		`ALTER TABLE items ADD w text DEFAULT 'w'`,
		`ALTER TABLE items RENAME TO goods`,
		`ALTER TABLE goods ALTER w DROP DEFAULT, ALTER w TYPE int USING v * 100`,
		`ALTER TABLE goods DROP note`,
		`CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items SELECT generate_series(1, 30)`,
	} {
		r.exec(migration)
		load.Await(10)
	}
	r.requireSettled(dropping)
	load.Await(10)
	load.Stop()
	r.requireAgreement()
	require.NotEqual(t, "0", r.D.Value(`SELECT count(*) FROM goods WHERE id <> v`), "the writers moved rows")
}

func TestRepairKeepsWhatIsTheSubscribersOwn(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+`CREATE TABLE private (id int);`, seedItems, "TABLE items")
	r.F.Exec(`ALTER TABLE items ADD mine text DEFAULT 'mine'; INSERT INTO private VALUES (1)`)
	require.NoError(t, r.up(dropping, `ALTER TABLE items ALTER v TYPE bigint USING v * 100; DROP TABLE private`))
	require.Contains(t, r.requireSettled(dropping).confirmed, "F dropped private: absent")
	require.Equal(t, "200|mine", r.F.Value(`SELECT v, mine FROM items WHERE id = 2`))
	require.Equal(t, "1", r.F.Value(`SELECT * FROM private`))
}

func TestDropsNeedTheirOwnPermission(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+moods, seedItems+seedMoods, "TABLE items, people")
	require.NoError(t, r.up(repairing, `ALTER TABLE items DROP v; DROP TABLE people`))
	r.U.Exec(`INSERT INTO items VALUES (41)`)
	o := r.confirm(repairing)
	require.Len(t, o.unconfirmed, 2)
	require.Contains(t, o.String(), `ALTER TABLE "public"."items" DROP COLUMN "v"; (or pass --repair --allow-drop)`)
	require.Contains(t, o.String(), `DROP TABLE IF EXISTS "public"."people";`)
	r.catchUp()
	require.Equal(t, "41|40|2", r.F.Value(`SELECT count(*), count(v), (SELECT count(*) FROM people) FROM items`))

	err := r.up(repairing, `ALTER TABLE items DROP note, ADD note int`)
	require.ErrorContains(t, err, "pass --allow-drop")

	r.requireSettled(dropping)
	r.requireAgreement()
}

func TestLateRetryKeepsARecreatedTable(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+moods, seedItems, "TABLE items, people")
	r.exec(`DROP TABLE items`)
	r.exec(items + `INSERT INTO items VALUES (1, 7)`)
	require.Contains(t, r.confirm(dropping).String(), "no longer published")
	require.Equal(t, "40", r.F.Value(`SELECT count(*) FROM items`))

	r.exec(`ALTER PUBLICATION pub ADD TABLE items`)
	r.requireSettled(dropping)
	r.U.Exec(`INSERT INTO items VALUES (2, 8); DELETE FROM shapedrop.ledger`)
	table := r.F.Value(`SELECT 'items'::regclass::oid`)
	r.requireSettled(dropping)
	r.requireAgreement()
	require.Equal(t, table, r.F.Value(`SELECT 'items'::regclass::oid`))
}

func TestRepairLeavesOlderMarkersAlone(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+moods, seedItems+seedMoods, "TABLE items, people")
	r.U.Exec(`DELETE FROM shapedrop.targets`)
	r.exec(`DROP TABLE people; ALTER TABLE items RENAME TO goods`)
	r.U.Exec(`INSERT INTO shapedrop.targets (name) VALUES ('F')`)
	before := r.F.Rows(shapes)
	o := r.confirm(dropping)
	require.Len(t, o.unconfirmed, 2)
	require.Contains(t, o.String(), "never acts on a marker that is older than the target")
	require.Equal(t, before, r.F.Rows(shapes))
}

func TestRefusalsRollTheMigrationBack(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newChain(t, items+moods+`CREATE TYPE pair AS (a int); CREATE TABLE pairs (id int PRIMARY KEY, p pair);`,
		seedItems+seedMoods, "ALL TABLES")
	r.D.Exec(`CREATE VIEW report AS SELECT v FROM items`)
	before := r.U.Rows(shapes)
	for _, c := range []struct{ migration, want string }{
		{`ALTER TABLE items ALTER v TYPE text`, "subscriber D could not follow"},
		{`CREATE TYPE span AS RANGE (subtype = text); ALTER TABLE items ADD c span`, `type "public.span" does not exist`},
		{`UPDATE items SET v = -v; ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (v)`, "a migration of their own"},
		{`DELETE FROM people WHERE id = 1; ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'`, "a migration of their own"},
		{`ALTER TABLE items DROP CONSTRAINT items_pkey, ADD k serial PRIMARY KEY`, "contains null values"},
		{`INSERT INTO pairs VALUES (1, '(1)'); ALTER TYPE pair ADD ATTRIBUTE b int`, "a migration of their own"},
	} {
		require.ErrorContains(t, r.up(dropping, c.migration), c.want)
		require.Equal(t, before, r.U.Rows(shapes))
		r.U.Exec(`UPDATE items SET v = v + 100`)
		r.requireSettled(dropping)
		r.requireAgreement()
	}
}

func TestWhatCannotBeCarriedHasAWayOut(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "ALL TABLES")
	r.exec(`UPDATE items SET v = -v; ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (v); UPDATE items SET id = 0`)
	require.Contains(t, r.confirm(dropping).String(), "drop the table there")
	r.F.Exec(`DROP TABLE items`)
	r.requireSettled(dropping)
	r.requireAgreement()
}

func TestRepairRespectsOthers(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	subscription := r.subscription()

	r.F.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + subscription + ` DISABLE`)
	require.ErrorContains(t, r.up(dropping, `ALTER TABLE items ADD w int`), "it is disabled")
	require.NoError(t, r.up(dropping, `CREATE TABLE unpublished (id int); DROP TABLE unpublished`))
	require.Equal(t, []string{subscription}, r.F.Rows(leftovers))
	r.F.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + subscription + ` ENABLE`)

	r.F.Exec(`CREATE TABLE theirs (id int); INSERT INTO theirs VALUES (1)`)
	err := r.up(dropping, `CREATE TABLE theirs (id int PRIMARY KEY); ALTER PUBLICATION pub ADD TABLE theirs`)
	require.ErrorContains(t, err, "holds rows and is not in the subscription")
	require.Equal(t, "1", r.F.Value(`SELECT * FROM theirs`))
}

func TestRepairRevivesWhatAMigrationDisabled(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	if r.F.Version() < 15 {
		t.Skip("disable_on_error needs Postgres 15")
	}
	subscription := r.subscription()
	r.F.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + subscription + ` SET (disable_on_error = true)`)
	r.exec(`ALTER TABLE items ADD luck float8 DEFAULT random(); DELETE FROM items WHERE id = 1`)
	r.requireSettled(repairing)
	r.requireAgreement()
}

func TestRepairFollowsFiltersAndColumnLists(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	if r.F.Version() < 15 {
		t.Skip("row filters and column lists need Postgres 15")
	}
	require.NoError(t, r.up(repairing, `ALTER PUBLICATION pub SET TABLE items (id, v) WHERE (id <= 5); ALTER TABLE items ADD secret text`))
	r.requireSettled(repairing)
	require.Equal(t, "5|0", r.F.Value(`SELECT count(*), (SELECT count(*) FROM pg_attribute WHERE attname = 'secret') FROM items`))
}

func TestRepairRefusesWhatItCouldNotCopy(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	subscription := r.subscription()
	r.F.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + subscription + ` SET (binary = true)`)
	require.ErrorContains(t, r.up(repairing, `UPDATE items SET note = '1'; ALTER TABLE items ALTER note TYPE int USING note::int`), "binary = false")

	// Rows from a second publisher would be deleted as differences.
	other := r.U.Cluster.NewDB(t)
	other.Exec(items + `INSERT INTO items VALUES (100, 1); CREATE PUBLICATION pub FOR TABLE items`)
	r.F.Subscribe(other, "pub", "")
	require.ErrorContains(t, r.up(repairing, `ALTER TABLE items ALTER v TYPE bigint USING -v`), "another subscription also feeds it")
	r.exec(`ALTER TABLE items ALTER v TYPE bigint USING -v`)
	require.Contains(t, r.confirm(repairing).String(), "another subscription also feeds it")
	require.Equal(t, "41|1", r.F.Value(`SELECT count(*), min(v) FROM items`))
}

func TestRepairCarriesOnWhenRowsArriveBeforeTheCommit(t *testing.T) {
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	subscription := r.subscription()
	streaming := "on"
	if r.F.Version() >= 16 {
		streaming = "parallel"
	}
	r.U.Admin.Exec(`ALTER DATABASE ` + r.U.Name + ` SET logical_decoding_work_mem = '64kB'`)
	r.F.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + subscription + ` SET (streaming = ` + streaming + `)`)
	require.NoError(t, r.up(repairing, `ALTER TABLE items ADD w int; INSERT INTO items SELECT n, n, 'x', n FROM generate_series(41, 5000) n`))
	r.requireSettled(repairing)
	r.requireAgreement()
}

func TestASubscriberMayPartitionInItsOwnWay(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, events, seedEvents, viaRoot)
	r.F.Exec(`CREATE TABLE kept AS SELECT * FROM events; DROP TABLE events_1, events_2;
		CREATE TABLE everything PARTITION OF events DEFAULT; INSERT INTO events SELECT * FROM kept; DROP TABLE kept`)
	require.NoError(t, r.up(dropping, `DROP TABLE events_1; ALTER TABLE events ADD w int DEFAULT 1;
		CREATE TABLE events_3 PARTITION OF events FOR VALUES FROM (20) TO (30); INSERT INTO events VALUES (20, 1)`))
	r.requireSettled(dropping)
	require.Equal(t, rows(r.U, "events"), rows(r.F, "everything"))
}

func TestRepairCarriesInheritanceIdentityAndForeignKeys(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newChain(t, items+`CREATE TABLE special (extra int, PRIMARY KEY (id)) INHERITS (items);
		CREATE TABLE orders (id int PRIMARY KEY, item int REFERENCES items, code int NOT NULL, twice int GENERATED ALWAYS AS (id * 2) STORED);`,
		seedItems+`INSERT INTO special VALUES (50, 1, 'x', 1); INSERT INTO orders VALUES (1, 1, 1)`, "ALL TABLES")
	for _, step := range []struct{ migration, write string }{
		{`ALTER TABLE items ADD w int DEFAULT 3; ALTER TABLE items RENAME note TO memo`, `UPDATE items SET v = 2 WHERE id IN (1, 50)`},
		{`ALTER TABLE items ALTER w TYPE bigint, ALTER v DROP NOT NULL, DROP memo; ALTER TABLE orders ALTER item TYPE bigint`, `UPDATE items SET v = NULL WHERE id IN (1, 50)`},
		{`CREATE UNIQUE INDEX by_code ON orders (code); ALTER TABLE orders REPLICA IDENTITY USING INDEX by_code`, `UPDATE orders SET id = 2`},
		{`DROP TABLE orders, special, items`, `SELECT`},
	} {
		require.NoError(t, r.up(dropping, step.migration))
		r.U.Exec(step.write)
		r.requireSettled(dropping)
		r.requireAgreement()
		r.requireNeverStuck()
	}
}

func TestAnArchiveKeepsItsRows(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items WITH (publish = 'insert')")
	r.U.Exec(`DELETE FROM items WHERE id > 10`)
	r.exec(`ALTER TABLE items ADD w int`)
	require.Equal(t, []string{"F columns items: repaired"}, r.requireSettled(repairing).confirmed)

	r.exec(`ALTER TABLE items ALTER v TYPE int USING -v`)
	require.Contains(t, r.confirm(repairing).String(), "(0 missing, 10 wrong, 30 extra)")
	require.Equal(t, "40|1", r.F.Value(`SELECT count(*), min(v) FROM items`))
	require.NoError(t, r.up(repairing, `ALTER TABLE items RENAME w TO x`), "it holds up no other change")
}

func TestRepairLeavesAnotherPublishersSubscriberAlone(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	// Slots are unique only within a cluster, so the stranger is on F's.
	stranger := r.F.Cluster.NewDB(t)
	stranger.Exec(items)
	stranger.Exec(`SELECT pg_create_logical_replication_slot($1::name, 'pgoutput')`, r.subscription())
	stranger.Exec(`CREATE PUBLICATION pub FOR TABLE items`)
	_, err := sql.Install(t.Context(), stranger.Pool, sql.InstallOptions{})
	require.NoError(t, err)
	require.NoError(t, notify.Ledger{DB: stranger.Pool}.Register(t.Context(), "F", false))
	stranger.Exec(`DROP TABLE items; SELECT shapedrop.capture()`)

	g, err := groupOf([]string{stranger.URL, r.F.SubscriptionOwner().URL}, dropping)
	require.NoError(t, err)
	defer g.Close()
	g.options.Timeout = time.Second
	require.Error(t, g.nodes[0].repair(t.Context()))
	r.requireAgreement()
}

func TestARepairThatHasToWaitNamesTheLocksHolder(t *testing.T) {
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	holder := r.F.Conn()
	_, err := holder.Exec(t.Context(), `SELECT pg_advisory_lock($1)`, repairLock)
	require.NoError(t, err)

	g := r.group(repairing)
	g.options.Timeout = 2 * time.Second
	err = g.nodes[0].repair(t.Context())
	require.True(t, transient(err), err)
	require.ErrorContains(t, err, "wait for another repair")
	require.ErrorContains(t, err, fmt.Sprint(holder.PgConn().PID()))
}

func TestARepairThatLostItsLockCommitsNothingAndIsTriedAgain(t *testing.T) {
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	ctx, n := t.Context(), r.group(repairing).nodes[0]
	frozen := n.lockChain(ctx)
	require.NoError(t, frozen.err)
	defer frozen.lock.Release()
	require.NoError(t, frozen.pause(ctx))
	// The server does this to a process that misses its heartbeats.
	require.NoError(t, frozen.lock.Use(func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = 1`)
		testutil.Eventually(t, "the lock to end", func() bool { return r.F.Value(`SELECT pg_try_advisory_xact_lock($1)`, repairLock) == "t" })
		return err
	}))

	for _, err := range []error{frozen.transact(ctx, func(tx pgx.Tx) error { return frozen.resume(ctx, tx) }), frozen.lockResync(ctx)} {
		require.ErrorContains(t, err, "lock was lost")
		require.True(t, transient(err), err)
	}
	frozen.unlock(ctx)
	require.ErrorContains(t, frozen.err, "left disabled until the next repair")
	r.requireSettled(repairing)
	r.requireAgreement()
}
