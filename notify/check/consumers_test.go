package check

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

func advice(report finding.Report) (all string) {
	for _, f := range report.Findings {
		all += f.Downstream + " " + f.Fix + "\n"
	}
	return strings.ToLower(all)
}

func TestSeverityAndAdviceFollowTheReaders(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const (
		history = "CREATE TABLE people (id int PRIMARY KEY, name varchar(10) NOT NULL, old int);"
		pending = "ALTER TABLE people ALTER name TYPE varchar(20);\nALTER TABLE people ALTER name DROP NOT NULL;\nALTER TABLE people DROP old;"
		slot    = "SELECT pg_create_logical_replication_slot('%s', 'pgoutput')"
	)
	for name, c := range map[string]struct {
		publication, slot string
		want              string
		subscribers       bool
	}{
		"nobody":                    {"CREATE PUBLICATION shop", "warehouse", "note note note", false},
		"a slot that may subscribe": {"CREATE PUBLICATION shop FOR TABLE people", "warehouse", "warning warning error", true},
		"PowerSync":                 {"CREATE PUBLICATION powersync FOR TABLE people", "powersync_1_ab12", "note note error", false},
		"Electric with a shape": {"CREATE PUBLICATION electric_publication_a FOR TABLE people; ALTER TABLE people REPLICA IDENTITY FULL",
			"electric_slot_a", "note note error", false},
		"Electric with no shape": {"CREATE PUBLICATION electric_publication_b", "electric_slot_b", "note note error", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := deployed(t, history+c.publication)
			db.Exec(fmt.Sprintf(slot, c.slot))
			report := run(t, Options{DB: config(t, db.URL), Dir: folder(t, history, pending)})
			var severities []string
			for _, f := range report.Findings {
				severities = append(severities, string(f.Severity))
			}
			require.Equal(t, c.want, strings.Join(severities, " "), "%q", brief(report.Findings))
			require.Equal(t, c.subscribers, strings.Contains(advice(report), "subscri"), advice(report))
		})
	}
	t.Run("unknown", func(t *testing.T) {
		t.Parallel()
		report := after(t, history, pending)
		require.Equal(t, []string{"2:2 note column-retyped public.people", "2:3 note column-nullability public.people",
			"2:4 error column-dropped public.people"}, brief(report.Findings))
		require.NotContains(t, advice(report), "subscri")
	})
}

func TestNoRuleSpeaksOfSubscribersThatDoNotExist(t *testing.T) {
	t.Parallel()
	for _, about := range finding.Rules() {
		require.NotContains(t, about.Downstream+about.Fix, "[", about.Rule)
		alone := about.For(false, false)
		if text := strings.ToLower(alone.Downstream + alone.Fix); !strings.HasPrefix(string(about.Rule), "subscriber-") {
			require.NotRegexp(t, `subscri|resync|shapedrop up|  |[,;]\.`, text, about.Rule)
		}
	}
}

func TestAColumnThatNobodyIsSent(t *testing.T) {
	t.Parallel()
	const history = "CREATE TABLE people (id int PRIMARY KEY, name text, secret text, old text);"
	db := deployed(t, history)
	if db.Version() < 15 {
		t.Skip("needs Postgres 15")
	}
	db.Exec("CREATE PUBLICATION shop FOR TABLE people (id, name)")
	options := Options{DB: config(t, db.URL), Dir: folder(t, history,
		"ALTER TABLE people RENAME secret TO hidden;\nALTER TABLE people DROP old;\nALTER TABLE people RENAME name TO full_name;")}
	require.Equal(t, []string{"2:2 note column-renamed public.people", "2:3 note column-dropped public.people",
		"2:4 error column-renamed public.people"}, brief(run(t, options).Findings))

	db.Exec("CREATE PUBLICATION everything FOR TABLE people")
	require.Equal(t, finding.Error, only(t, run(t, options), finding.ColumnDropped).Severity)
}

func TestTheVerdictDoesNotTurnOnShapes(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const history = "CREATE TABLE keyless (id int NOT NULL);" + orders
	var verdicts [][]string
	for _, shapes := range []string{"", `ALTER PUBLICATION electric_publication_default ADD TABLE keyless, orders, by_hand;
		ALTER TABLE keyless REPLICA IDENTITY FULL; ALTER TABLE orders REPLICA IDENTITY FULL`} {
		db := deployed(t, history+"CREATE TABLE by_hand (id int PRIMARY KEY)")
		db.Admin.Exec("CREATE PUBLICATION electric_publication_default;" + shapes)
		db.Exec("SELECT pg_create_logical_replication_slot('electric_slot_default', 'pgoutput')")
		verdicts = append(verdicts, brief(run(t, Options{DB: config(t, db.URL), Dir: folder(t, history,
			"ALTER TABLE keyless ADD PRIMARY KEY (id);\nALTER TABLE orders DROP total;\nDROP TABLE IF EXISTS by_hand;")}).Findings))
		db.Exec("SELECT pg_drop_replication_slot('electric_slot_default')")
	}
	require.Equal(t, []string{
		"2:1 note schema-drift", "2:2 warning key-changed public.keyless", "2:2 warning electric-unconfirmable public.keyless",
		"2:3 error column-dropped public.orders", "2:4 error could-not-analyse public.by_hand",
	}, verdicts[0])
	require.Equal(t, verdicts[0], verdicts[1])
}

// Postgres agrees that each widening needs no rewrite, and that each other change is one,
// or alters how a value reads.
func TestWidenings(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	for _, c := range []struct {
		from, to, value string
		want            bool
	}{
		{"varchar(9)", "varchar(10)", "a", true}, {"varchar(10)", "varchar", "a", true}, {"varchar(10)", "text", "a", true},
		{"text", "varchar", "a", true}, {"numeric(5,2)", "numeric(12,2)", "1.5", true}, {"numeric(5,2)", "numeric", "1.5", true},
		{"timestamptz(3)", "timestamptz", "2020-01-01", true}, {"time(0)", "time(3)", "12:00", true}, {"varbit(2)", "varbit(4)", "1", true},
		{"varchar(10)", "varchar(9)", "a", false}, {"text", "varchar(10)", "a", false}, {"char(2)", "char(3)", "a", false},
		{"numeric(5,2)", "numeric(12,3)", "1.5", false}, {"numeric", "numeric(12,0)", "1.5", false}, {"int", "bigint", "1", false},
		{"timestamp", "timestamptz", "2020-01-01", false}, {"timestamp(3)", "time(3)", "2020-01-01", false}, {"numeric", "text", "1", false},
	} {
		db.Exec(fmt.Sprintf("DROP TABLE IF EXISTS t; CREATE TABLE t (c %s); INSERT INTO t VALUES ('%s')", c.from, c.value))
		const spelled = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum = 1"
		const stored = "SELECT concat(pg_relation_filenode('t'), c) FROM t"
		from, before := db.Value(spelled), db.Value(stored)
		db.Exec("ALTER TABLE t ALTER c TYPE " + c.to)
		require.Equal(t, c.want, widens(from, db.Value(spelled)), c)
		require.Equal(t, c.want, before == db.Value(stored), c)
	}
}
