package check

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestSubscriber(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const history = orders + "CREATE TABLE private (id int PRIMARY KEY);"
	db := deployed(t, history+"CREATE PUBLICATION shop FOR TABLE orders")
	replica := testutil.NewDB(t)
	replica.Exec("CREATE TABLE orders (id int PRIMARY KEY, total int, ready text)")
	db.Exec("SELECT pg_create_logical_replication_slot('replica', 'pgoutput')")
	replica.Admin.Exec(fmt.Sprintf("CREATE SUBSCRIPTION replica CONNECTION '%s' PUBLICATION shop WITH (create_slot = false, copy_data = false)", db.Admin.URL))
	options := Options{Subscribers: []Subscriber{{Name: "replica", Config: config(t, replica.URL)}}, Dir: folder(t, history,
		"ALTER TABLE orders ADD ready text;\nALTER TABLE orders ADD note text;\nALTER TABLE private ADD note text;")}

	want := []string{"2:2 note column-added public.orders", "2:3 note column-added public.orders",
		"2:3 error subscriber-missing-column public.orders", "2:4 note column-added public.private"}
	options.Since = "1"
	require.Equal(t, want, brief(run(t, options).Findings), "without --db")
	options.DB = config(t, db.URL)
	require.Equal(t, want, brief(run(t, options).Findings))

	options.Dir = folder(t, history, "ALTER TABLE orders RENAME TO purchases;")
	missing := only(t, run(t, options), finding.SubscriberMissingTable)
	require.Equal(t, "subscriber replica has no table public.purchases", missing.Message)
	require.Equal(t, []string{"replica"}, missing.Reach.Slots)

	options.Subscribers[0].Config = options.DB
	_, err := Run(t.Context(), options)
	require.ErrorContains(t, err, "it has no subscription")
}

func TestSubscriberStopsAtWhatIsThereOnlyForAWhile(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const events = "CREATE TABLE events (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE all_events PARTITION OF events DEFAULT;"
	const history = orders + events + "CREATE PUBLICATION shop FOR ALL TABLES;"
	replica := testutil.NewDB(t)
	replica.Exec(events + "CREATE TABLE orders (id int PRIMARY KEY, total int, doubled int GENERATED ALWAYS AS (total * 2) STORED)")
	subscribe(replica, "shop")
	for _, c := range []struct {
		name          string
		pending, want []string
	}{
		{"a work table", []string{"CREATE TABLE work (id int);\nINSERT INTO public.work SELECT id FROM orders;\nDROP TABLE work;"},
			[]string{"2:2 error subscriber-missing-table public.work"}},
		{"one filled as it is created", []string{"CREATE TABLE work AS TABLE orders;\nDROP TABLE work;"},
			[]string{"2:2 error subscriber-missing-table public.work"}},
		{"one filled by code, in a later file", []string{"CREATE TABLE work (id int);", "DO 'BEGIN INSERT INTO work VALUES (1); END';\nDROP TABLE work;"},
			[]string{"2:2 error subscriber-missing-table public.work"}},
		{"a column swap", []string{"ALTER TABLE orders ADD cents int;\nUPDATE orders SET cents = total * 100;\n" +
			"ALTER TABLE orders DROP total;\nALTER TABLE orders RENAME cents TO total;"},
			[]string{"2:2 error subscriber-missing-column public.orders"}},
		{"a column filled through the parent", []string{"ALTER TABLE events ADD v int;\nUPDATE events SET v = 1;\nALTER TABLE events DROP v;"},
			[]string{"2:2 error subscriber-missing-column public.all_events"}},
		{"a column filled by a function", []string{"CREATE FUNCTION fill() RETURNS void LANGUAGE sql AS 'UPDATE orders SET total = 0';\n" +
			"ALTER TABLE orders ADD v int;\nSELECT fill();\nALTER TABLE orders DROP v;"},
			[]string{"2:3 error subscriber-missing-column public.orders"}},
		{"a column that the application can meet", []string{"ALTER TABLE orders ADD note text;", "ALTER TABLE orders DROP note;"},
			[]string{"2:2 error subscriber-missing-column public.orders"}},
		{"one that stays is reported once", []string{"ALTER TABLE orders ADD note text;\nUPDATE orders SET note = '';"},
			[]string{"2:2 error subscriber-missing-column public.orders"}},
		{"one that the subscriber generates", []string{"ALTER TABLE orders ADD doubled int;"},
			[]string{"2:2 error subscriber-missing-column public.orders"}},
		{"tables that stream nothing", []string{"CREATE UNLOGGED TABLE work (id int);\nINSERT INTO work VALUES (1);\nCREATE TABLE idle (id int);",
			"ALTER TABLE orders RENAME TO old;\n" + orders + "INSERT INTO orders SELECT * FROM old;\nDROP TABLE old, work, idle;"}, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			report := run(t, Options{Dir: folder(t, append([]string{history}, c.pending...)...), Since: "1",
				Subscribers: []Subscriber{{Name: "replica", Config: config(t, replica.URL)}}})
			require.True(t, report.Complete(), "%v", report.Findings)
			require.Equal(t, c.want, brief(slices.DeleteFunc(report.Findings, func(f finding.Finding) bool { return !needsSubscriber(f.Rule) })))
		})
	}
}

func TestAVirtualColumnIsNeverSent(t *testing.T) {
	t.Parallel()
	if testutil.Shared(t).Version(t) < 18 {
		t.Skip("needs Postgres 18")
	}
	replica := testutil.NewDB(t)
	replica.Exec(orders)
	subscribe(replica, "shop")
	report := run(t, Options{Since: "1", Subscribers: []Subscriber{{Name: "replica", Config: config(t, replica.URL)}}, Dir: folder(t,
		orders+"CREATE PUBLICATION shop FOR TABLE orders WITH (publish_generated_columns = stored);",
		"ALTER TABLE orders ADD v int GENERATED ALWAYS AS (id) VIRTUAL;\nALTER TABLE orders ADD s int GENERATED ALWAYS AS (id) STORED;")})
	require.Equal(t, 3, only(t, report, finding.SubscriberMissingColumn).Line)
}

// The fixes are run on a real subscriber, which must then take the rows that the migration allows.
func TestSubscriberObstaclesAndTheirFixes(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const history = `CREATE TYPE mood AS ENUM ('a');
		CREATE TABLE t (id int PRIMARY KEY, m mood[], v int CONSTRAINT small CHECK (v < 9), w int NOT NULL, x int NOT NULL, n int CONSTRAINT wide CHECK (n < 9));
		CREATE UNIQUE INDEX once ON t (v);`
	const pending = `ALTER TYPE mood ADD VALUE 'it''s';
		ALTER TABLE t DROP CONSTRAINT small;
		DROP INDEX once;
		ALTER TABLE t ALTER w DROP NOT NULL;
		ALTER TABLE t DROP x;
		ALTER TABLE t ADD "New" text;
		ALTER TABLE t DROP CONSTRAINT wide;
		UPDATE t SET n = 1;
		ALTER TABLE t ADD CONSTRAINT narrow CHECK (n < 5);
		ALTER TABLE t ALTER id TYPE bigint;`
	db, replica := testutil.NewPair(t)
	db.Exec(history + "CREATE PUBLICATION shop FOR TABLE t")
	replica.Exec(history)
	replica.Subscribe(db, "shop", "")
	options := Options{Since: "1", Dir: folder(t, history, pending), Subscribers: []Subscriber{{Name: "replica", Config: config(t, replica.URL)}}}
	found := unmarked(run(t, options))
	require.Equal(t, []string{"2:2 error subscriber-missing-label public.t", "2:3 error subscriber-constraint public.t",
		"2:4 error subscriber-constraint public.t", "2:5 error subscriber-constraint public.t", "2:6 error subscriber-constraint public.t",
		"2:7 error subscriber-missing-column public.t", "2:11 warning subscriber-obstacle public.t"}, brief(found), "%v", found)

	db.Exec(pending)
	db.Exec(`INSERT INTO t (id, m, v) VALUES (1, '{it''s}', 10), (2, NULL, 10)`)
	if replica.Version() >= 15 {
		replica.Await("SELECT sum(apply_error_count) > 0 FROM pg_stat_subscription_stats")
	}
	replica.Exec(fixSQL(t, found[:6]...) + "ALTER TABLE t ALTER id TYPE bigint")
	require.Empty(t, unmarked(run(t, options)))
	replica.Await("SELECT count(*) = 2 FROM t")
}

func TestAPublicationKnownOnlyFromItsSubscriber(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db, replica := testutil.NewPair(t)
	db.Exec(orders + "CREATE PUBLICATION shop FOR TABLE orders")
	replica.Exec(orders)
	replica.Subscribe(db, "shop", "")
	// It is the same, once, if the migrations do create it.
	for _, history := range []string{orders, orders + "CREATE PUBLICATION shop FOR TABLE orders;"} {
		report := run(t, Options{Since: "1", Subscribers: []Subscriber{{Name: "replica", Config: config(t, replica.URL)}}, Dir: folder(t, history,
			"CREATE TABLE k () INHERITS (orders);\nALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (id) DEFERRABLE;")})
		require.Equal(t, 2, only(t, report, finding.ChildUnpublished).Line)
		require.Equal(t, 3, only(t, report, finding.NoReplicaIdentity).Line)
	}
}

func TestALockedSubscriberIsNoPass(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const history = orders + "ALTER TABLE orders ADD CONSTRAINT positive CHECK (total > 0);"
	replica := testutil.NewDB(t)
	replica.Exec(history)
	subscribe(replica, "shop")
	_, err := replica.Conn().Exec(t.Context(), "BEGIN; LOCK orders")
	require.NoError(t, err)
	_, err = Run(t.Context(), Options{Since: "1", Subscribers: []Subscriber{{Name: "replica", Config: config(t, replica.URL)}},
		Dir: folder(t, history+"CREATE PUBLICATION shop FOR TABLE orders;", "ALTER TABLE orders DROP CONSTRAINT positive;")})
	require.ErrorContains(t, err, `subscriber replica: another session has locked "public"."orders"`)
}
