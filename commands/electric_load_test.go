package commands_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

var decoys = flag.Int("decoys", 15, "how many decoys TestElectricDecoysUnderLoad sends")

// Decoys go out under a write load, beside a subscriber to all tables that shapedrop is not
// told of, and every third run is killed.
func TestElectricDecoysUnderLoad(t *testing.T) {
	testutil.Slow(t)
	if standin.Shared() {
		t.Skip("it needs an Electric of its own")
	}
	t.Parallel()
	const schema = "CREATE TABLE counters (id int PRIMARY KEY, n int NOT NULL)"
	db, subscriber := testutil.NewPair(t)
	db.Exec(schema + "; INSERT INTO counters VALUES (1, 0), (2, 0)")
	subscriber.Exec(schema)
	db.Admin.Exec("CREATE PUBLICATION everything FOR ALL TABLES")
	subscriber.Subscribe(db, "everything", "")
	electric := standin.Either(t, db, standin.Options{StreamID: db.Name, FlushPeriod: 20 * time.Millisecond})
	s := &shop{t: t, db: db}
	s.connect(electric.URL)
	s.run(0, "install", "--subscriber", subscriber.SubscriptionOwner().URL)
	// It counts the echoes, which are the updates that change nothing.
	subscriber.Admin.Exec(`CREATE TABLE echoes (); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN INSERT INTO public.echoes DEFAULT VALUES; RETURN NULL; END';
		CREATE TRIGGER note AFTER UPDATE ON counters FOR EACH ROW WHEN (OLD = NEW) EXECUTE FUNCTION note();
		ALTER TABLE counters ENABLE REPLICA TRIGGER note;
		CREATE TABLE setbacks (); CREATE FUNCTION setback() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN INSERT INTO public.setbacks DEFAULT VALUES; RETURN NULL; END';
		CREATE TRIGGER setback AFTER UPDATE ON counters FOR EACH ROW WHEN (NEW.n < OLD.n) EXECUTE FUNCTION setback();
		ALTER TABLE counters ENABLE REPLICA TRIGGER setback`)
	shape := electric.Subscribe("counters")

	// Each write is in flight for a moment, adds a row, and moves a counter that an echo may be of.
	var next, written atomic.Int64
	next.Store(2)
	writers := db.Write(4, func(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
		_, err := conn.Exec(ctx, fmt.Sprintf("INSERT INTO counters VALUES (%d, 0); SELECT pg_sleep(%f); UPDATE counters SET n = n + 1 WHERE id = %d",
			next.Add(1), 0.04*math.Pow(random.Float64(), 3), 1+random.IntN(2)))
		written.Add(1)
		return err
	})
	// A client refetches the moment that its shape goes.
	following, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for following.Err() == nil {
			shape.Ask("GET", "offset", "now")
			time.Sleep(10 * time.Millisecond)
		}
	}()

	random := rand.New(rand.NewPCG(1, 2))
	echoes := func() int {
		count, _ := strconv.Atoi(subscriber.Admin.Value("SELECT count(*) FROM echoes"))
		return count
	}
	took, kills := 100*time.Millisecond, 0
	for run := 0; echoes() < *decoys; run++ {
		began, notify := time.Now(), s.start("notify", "counters")
		if run%3 != 2 {
			require.NotContains(t, s.finish(notify, 0), "upgrade Electric")
			took = time.Since(began)
		} else {
			time.Sleep(time.Duration(random.Int64N(int64(min(took, 200*time.Millisecond)))))
			_ = notify.Process.Kill()
			_ = notify.Wait()
			s.run(0, "confirm")
			kills++
		}
		// The next decoy would hide a write that this one's shape lacks. The stream is in order,
		// so a shape that has a later row should have all of these.
		writers.Await(8)
		ids := db.Rows("SELECT id::text FROM counters")
		later := db.Value("INSERT INTO counters VALUES ($1, 0) RETURNING id", -run)
		var has []string
		testutil.Eventually(t, "the shape to catch up", func() bool {
			has = shape.Rows("id")
			return slices.Contains(has, later)
		})
		require.Empty(t, missing(ids, has), "writes that the shape lacks after run %d", run)
	}
	stop()
	<-stopped
	writers.Stop()
	subscriber.CatchUp(db)
	t.Logf("%d decoys, %d kills, %d writes; the longest write took %s", echoes(), kills, written.Load(), writers.Longest())

	require.Equal(t, fmt.Sprintf("%d|%d", written.Load()+2, written.Load()), db.Value("SELECT count(*), sum(n) FROM counters WHERE id > 0"))
	require.Equal(t, db.Checksum("counters"), subscriber.Checksum("counters"))
	require.Empty(t, subscriber.Admin.Rows("TABLE setbacks"))
	require.Empty(t, db.Rows("SELECT relname FROM pg_class WHERE relname ~ '^(shapedrop_decoy|scratch)_'"))
}

func missing(want, has []string) []string {
	present := map[string]bool{}
	for _, id := range has {
		present[id] = true
	}
	return slices.DeleteFunc(want, func(id string) bool { return present[id] })
}

// BenchmarkCommitToWitnessed times, by the database's clock, from a migration's last marker
// being written, just ahead of its commit, to its last evidence entering the ledger.
func BenchmarkCommitToWitnessed(b *testing.B) {
	for _, tables := range []int{1, 200} {
		for name, sql := range map[string]string{
			"rewrite":  "ALTER TABLE t%d ALTER v TYPE int USING v + 1",
			"recreate": "DROP TABLE t%d; CREATE TABLE t%[1]d (id int PRIMARY KEY, v int)",
		} {
			b.Run(fmt.Sprint(name, "/", tables), func(b *testing.B) {
				s := &shop{t: b, db: testutil.NewDB(b)}
				electric := standin.Either(b, s.db, standin.Options{StreamID: s.db.Name})
				s.connect(electric.URL)
				var changes []string
				for i := range tables {
					s.db.Exec(fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY, v int); INSERT INTO t%[1]d VALUES (1, 1)", i))
					changes = append(changes, fmt.Sprintf(sql, i))
				}
				for b.Loop() {
					for i := range tables {
						// Like a client, it asks again if it is told to refetch.
						for electric.Ask("GET", url.Values{"table": {fmt.Sprint("t", i)}, "offset": {"-1"}}).Status == http.StatusConflict {
						}
					}
					s.migration(strings.Join(changes, ";\n"))
					s.run(0, "up", "--require", "witnessed")
				}
				var median, worst float64
				require.NoError(b, s.db.Pool.QueryRow(b.Context(), `
					SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY ms), max(ms) FROM (
					  SELECT 1000 * extract(epoch FROM max(l.updated_at) - max(m.created_at))::float8
					  FROM shapedrop.markers m JOIN shapedrop.ledger l ON l.marker = m.id AND l.evidence = 'witnessed'
					  GROUP BY m.migration) AS took (ms)`).Scan(&median, &worst))
				b.ReportMetric(median, "median-ms")
				b.ReportMetric(worst, "max-ms")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
