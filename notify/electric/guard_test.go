package electric_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestNoDecoyWhereItCouldDoHarm(t *testing.T) {
	t.Parallel()
	slot := func(prefix, plugin string) func(*world) {
		return func(w *world) {
			w.db.Exec("SELECT pg_create_logical_replication_slot($1, $2)", prefix+w.db.Name, plugin)
		}
	}
	for name, c := range map[string]struct {
		version string
		set     func(*world)
		why     string
	}{
		"idle slot":                {set: slot("idle_", "pgoutput"), why: `slot "idle_`},
		"other plugin":             {set: slot("cdc_", "test_decoding"), why: `slot "cdc_`},
		"unnamed Electric":         {set: slot("electric_slot_x", "pgoutput"), why: `slot "electric_slot_x`},
		"lasting slot in our name": {set: slot("shapedrop_", "pgoutput"), why: `slot "shapedrop_`},
		"old version":              {version: "1.7.2", why: "runs 1.7.2"},
		"version with no POST":     {version: "1.3.0", why: "runs 1.3.0"},
		"unknown version":          {version: "canary", why: "an unknown version"},
		"all tables": {
			set: func(w *world) { w.db.Admin.Exec("CREATE PUBLICATION wide FOR ALL TABLES") },
			why: `publication "wide"`,
		},
		"tables in schema": {
			set: func(w *world) {
				if w.db.Version() < 15 {
					w.Skip("TABLES IN SCHEMA came in Postgres 15")
				}
				w.db.Admin.Exec("CREATE PUBLICATION wide FOR TABLES IN SCHEMA public")
			},
			why: `publication "wide"`,
		},
		"published by an event trigger": {
			set: func(w *world) {
				w.db.Exec(`CREATE PUBLICATION eager; CREATE FUNCTION publish() RETURNS event_trigger LANGUAGE plpgsql AS $$
					BEGIN EXECUTE (SELECT 'ALTER PUBLICATION eager ADD TABLE ' || object_identity FROM pg_event_trigger_ddl_commands()); END $$`)
				w.db.Admin.Exec("CREATE EVENT TRIGGER publish ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION publish()")
			},
			why: `publication "eager"`,
		},
		"no truncates": {
			set: func(w *world) {
				w.db.Exec("ALTER PUBLICATION " + w.electric.Publication + " SET (publish = 'insert, update, delete')")
			},
			why: "does not publish truncates",
		},
		"another's publication": {
			set: func(w *world) {
				w.db.Admin.Exec("ALTER PUBLICATION " + w.electric.Publication + " OWNER TO CURRENT_USER")
			},
			why: "does not own publication",
		},
		"another's table": {
			set: func(w *world) {
				w.db.Admin.Exec("ALTER TABLE items OWNER TO CURRENT_USER; GRANT SELECT ON items TO app")
			},
			why: "does not own the table",
		},
		"turned off": {set: func(w *world) { w.restart(electric.Options{NoDecoy: true}) }, why: "turned off"},
	} {
		t.Run(name, func(t *testing.T) {
			if name != "tables in schema" { // The one whose SQL depends on the version.
				testutil.Slow(t)
			}
			t.Parallel()
			w := newWorldOn(t, testutil.NewDB(t), standin.Options{Version: c.version}, electric.Options{})
			shape := w.electric.Subscribe("items")
			markers := w.change(rewrite)
			if c.set != nil {
				c.set(w)
			}
			w.sticks(markers, c.why)
			w.sticks(markers, "never notices")

			// A write shows that the stream has carried all that came before it.
			others := w.electric.Subscribe("items", "where", "id = 3")
			w.db.Admin.Exec("INSERT INTO items VALUES (3, 3)")
			testutil.Eventually(t, "the write", func() bool { return len(others.Rows("id")) == 1 })
			require.Empty(t, w.electric.Truncated())
			require.True(t, w.electric.Has(shape))
		})
	}
}

func TestASlotMadeAtTheLastMomentStopsTheDecoy(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	markers := w.change(rewrite)
	// The canary is taken after the first check and before the decoy's transaction.
	w.whenCanaryIsTaken(func() {
		w.db.Exec("SELECT pg_create_logical_replication_slot($1, 'test_decoding')", "late_"+w.db.Name)
	})
	w.sticks(markers, `slot "late_`)
	require.Empty(t, w.db.Rows("SELECT data FROM pg_logical_slot_get_changes($1, NULL, NULL) WHERE data LIKE '%TRUNCATE%'",
		"late_"+w.db.Name))
}

func TestVouching(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	w.db.Exec("SELECT pg_create_logical_replication_slot($1, 'test_decoding')", "audit_"+w.db.Name)
	_, err := w.db.Conn().Exec(t.Context(), "SELECT pg_create_logical_replication_slot($1, 'pgoutput', true)", "shapedrop_"+w.db.Name)
	require.NoError(t, err)
	markers := w.change(rewrite)
	w.sticks(markers, `--electric-vouch "audit_`)
	w.restart(electric.Options{Vouched: []string{"audit_" + w.db.Name}})
	w.confirms(markers, electric.Witnessed)
}

func TestStandbys(t *testing.T) {
	t.Parallel()
	// A physical slot would outlast the database.
	db := testutil.NewCluster(t, nil).NewDB(t)
	w := newWorldOn(t, db, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	db.Exec("SELECT pg_create_physical_replication_slot('away')")
	connectStandby(t, db, "replica")
	markers := w.change(rewrite)
	// Before Postgres 16 a standby cannot decode.
	if db.Version() >= 16 {
		w.restart(electric.Options{Vouched: []string{"replica"}})
		w.sticks(markers, `standby "away"`)
		w.restart(electric.Options{Vouched: []string{"away"}})
		w.sticks(markers, `standby "replica"`)
		w.restart(electric.Options{Vouched: []string{"away", "replica"}})
	}
	w.confirms(markers, electric.Witnessed)
}

func TestSeveralInstances(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	second := standin.Start(t, w.db, standin.Options{StreamID: w.db.Name + "b"})
	here, there := w.electric.Subscribe("items"), second.Subscribe("items")
	targets := w.restart(electric.Options{}, electric.Instance{URL: second.URL, Secret: standin.Secret, StreamID: w.db.Name + "B"})
	markers := w.change(rewrite)

	w.confirms(markers, electric.Witnessed)
	require.False(t, w.electric.Has(here))
	require.True(t, second.Has(there))
	w.target = targets[1]
	w.confirms(markers, electric.Witnessed)
	require.False(t, second.Has(there))
}

func TestASubscriberThatIsSentTheDecoyStopsAndKeepsItsRows(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	publisher, subscriber := testutil.NewPair(t)
	w := newWorldOn(t, publisher, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	subscriber.Exec("CREATE TABLE items (id int PRIMARY KEY, price int)")
	slot := subscriber.Subscribe(publisher, w.electric.Publication, "")
	worker := subscriber.Admin.Value("SELECT pid FROM pg_stat_subscription WHERE subname = $1 AND relid IS NULL", slot)

	w.restart(electric.Options{Vouched: []string{slot}})
	w.confirms(w.change(rewrite), electric.Witnessed)
	testutil.Eventually(t, "the worker to stop", func() bool {
		return subscriber.Admin.Value("SELECT count(*) FROM pg_stat_activity WHERE pid = $1::int", worker) == "0"
	})
	require.Equal(t, []string{"1|1", "2|2"}, subscriber.Rows("TABLE items ORDER BY 1"))
}

func TestExamine(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	require.Empty(t, w.target.Examine(t.Context()))
	require.Equal(t, []string{""}, w.electric.Filters("public.items"))

	problems := func() (text string) {
		for _, problem := range w.target.Examine(t.Context()) {
			require.NotEmpty(t, problem.Fix)
			text += problem.What + ": " + problem.Fix + "\n"
		}
		return text
	}
	w.electric.Reconcile()
	w.electric.Stop()
	w.db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", "other_"+w.db.Name)
	w.db.Exec("ALTER PUBLICATION " + w.electric.Publication + " ADD TABLE shapedrop.ledger")
	w.db.Admin.Exec("ALTER TABLE items OWNER TO CURRENT_USER")
	for _, want := range []string{"cannot reach Electric", `slot "other_`, `holds "shapedrop"."ledger"`, "such as public.items"} {
		require.Contains(t, problems(), want)
	}
	w.instance.StreamID = "mistaken"
	w.restart(electric.Options{})
	require.Contains(t, problems(), "slots here: "+w.electric.Slot)
}
