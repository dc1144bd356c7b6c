package resync_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
	"github.com/shapedrop/shapedrop/testutil"
)

// The walsender evaluates a row filter's stored tree. We print it and parse it again,
// once to hash rows and once to copy them, and must pick the same rows.
func TestARowFilterPicksTheWalsendersRows(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		column, setting string
		// The filter lets through values above limit.
		below, limit, above string
	}{
		"time zone": {"timestamptz", `TimeZone = 'Asia/Kolkata'`, `'2020-03-04 04:59+00'`, `'2020-03-04 05:00+00'`, `'2020-03-04 05:01+00'`},
		"money":     {"money", `lc_monetary = 'de_DE.UTF-8'`, `'1'`, `'2'`, `'3'`},
	} {
		// With jsonb on the subscriber, rows are copied under the server's own settings.
		for _, document := range []string{"json", "jsonb"} {
			t.Run(name+" "+document, func(t *testing.T) {
				testutil.Slow(t)
				t.Parallel()
				u, f := testutil.NewPair(t)
				if _, err := u.Pool.Exec(t.Context(), "SET LOCAL "+c.setting); err != nil || u.Version() < 15 {
					t.Skipf("needs Postgres 15 and %s: %v", c.setting, err)
				}
				set(u, c.setting)
				set(f, c.setting)
				u.Exec(`CREATE TABLE t (v ` + c.column + ` PRIMARY KEY, j json); CREATE PUBLICATION pub FOR TABLE t WHERE (v > ` + c.limit + `)`)
				f.Exec(`CREATE TABLE t (v ` + c.column + ` PRIMARY KEY, j ` + document + `)`)
				f.Subscribe(u, "pub", "")
				u.Exec(`INSERT INTO t VALUES (` + c.below + `, '[ ]'), (` + c.above + `, '[ ]')`)
				f.CatchUp(u)
				streamed := f.Rows(`TABLE t`)
				require.Len(t, streamed, 1)

				f.Exec(`TRUNCATE t`)
				p := &pair{t: t, u: u, f: f, operator: f}
				require.Equal(t, "+1 ~0 -0", changes(p.resync("t", resync.Options{})))
				require.Equal(t, streamed, f.Rows(`TABLE t`))
			})
		}
	}
}

func TestTriggersAndForeignKeysSeeTheSubscribersTimeZone(t *testing.T) {
	t.Parallel()
	p := newPair(t, setup{both: `CREATE TABLE t (at timestamptz PRIMARY KEY)`, publisher: `INSERT INTO t VALUES ('2020-01-01 00:00+00')`})
	set(p.f, `TimeZone = 'Asia/Tokyo'`)
	p.f.Exec(`
		SET LOCAL TimeZone = 'Asia/Tokyo';
		CREATE TABLE child (at timestamp REFERENCES t); INSERT INTO child VALUES ('2020-01-01 09:00');
		INSERT INTO t VALUES (now());
		CREATE TABLE seen (zone text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
		AS $$ BEGIN INSERT INTO public.seen VALUES (current_setting('TimeZone')); RETURN NULL; END $$;
		CREATE TRIGGER note AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION note();
		ALTER TABLE t ENABLE REPLICA TRIGGER note`)
	require.Empty(t, p.resync("t", resync.Options{}).Warnings)
	require.Equal(t, "Asia/Tokyo", p.f.Value(`TABLE seen`))
}
