package check

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

const synced = `CREATE TABLE items (id int PRIMARY KEY, qty int, code text UNIQUE, old int); CREATE TABLE private (id int PRIMARY KEY, qty int);`

// Each is a file of its own, so that each has its own markers.
var readersChanges = []string{
	"ALTER TABLE items ADD note text;",
	"ALTER TABLE items ADD rank int DEFAULT 1;",
	"ALTER TABLE items ALTER qty TYPE int USING qty * 2;",
	"ALTER TABLE items ALTER code TYPE text USING upper(code);",
	"ALTER TABLE items DROP old;",
	"ALTER TABLE private ALTER qty TYPE int USING qty * 2;",
}

// needsOf returns what one kind of reader needs after each file, with - for no word on it.
func needsOf(report finding.Report, of func(finding.Readers) finding.Need) string {
	var all []string
	for _, f := range report.Findings {
		if f.Marker != "" {
			all = append(all, cmp.Or(string(of(f.Readers)), "-"))
		}
	}
	return strings.Join(all, " ")
}

func zeros(r finding.Readers) finding.Need      { return r.Zero }
func powerSyncs(r finding.Readers) finding.Need { return r.PowerSync }
func others(r finding.Readers) finding.Need     { return r.Other }

func TestReadersThatAreNamedAreTakenToSyncEveryTable(t *testing.T) {
	t.Parallel()
	options := Options{Dir: folder(t, append([]string{synced}, readersChanges...)...), Since: "1"}
	require.Equal(t, "- - - - - -", needsOf(run(t, options), func(r finding.Readers) finding.Need { return r.Zero + r.PowerSync + r.Other }))

	options.Zero, options.PowerSync, options.OtherReaders = true, true, true
	report := run(t, options)
	require.Equal(t, "none none restream reload none restream", needsOf(report, zeros))
	require.Equal(t, "none restream restream restream reload restream", needsOf(report, powerSyncs))
	require.Equal(t, "none restream restream restream reload restream", needsOf(report, others))
}

func TestReadersAreFoundByTheirSlots(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, synced+`CREATE PUBLICATION powersync FOR TABLE items; CREATE PUBLICATION app FOR TABLE items, private;
		CREATE PUBLICATION for_zero FOR TABLE items;
		CREATE SCHEMA shop_0; CREATE TABLE shop_0."shardConfig" AS SELECT '{for_zero}'::text[] AS publications`)
	for _, slot := range []string{"shop_0_a", "powersync_1_ab12", "debezium"} {
		db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", slot)
	}
	options := Options{DB: config(t, db.URL), Dir: folder(t, append([]string{synced}, readersChanges...)...)}
	report := run(t, options)
	require.Equal(t, "reload reload restream reload reload -", needsOf(report, zeros), "with no event triggers")
	require.Equal(t, "none restream restream restream reload -", needsOf(report, powerSyncs))
	require.Equal(t, "none restream restream restream reload restream", needsOf(report, others))
	require.NotContains(t, advice(report), "subscri")

	db.Admin.Exec(`CREATE FUNCTION shop_0.emit_ddl_end() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
		CREATE EVENT TRIGGER shop_ddl_end_0 ON ddl_command_end EXECUTE FUNCTION shop_0.emit_ddl_end()`)
	require.Equal(t, "none none restream reload none -", needsOf(run(t, options), zeros))
}
