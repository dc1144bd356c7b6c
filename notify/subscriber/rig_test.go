package subscriber

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) {
	if job := os.Getenv(victimVariable); job != "" {
		victim(job)
	}
	testutil.Main(m)
}

var (
	looking   = Options{}
	repairing = Options{Repair: true}
	dropping  = Options{Repair: true, AllowDrop: true}
)

const items = `CREATE TABLE items (id int PRIMARY KEY, v int NOT NULL, note text);`

// A rig is a publisher with shapedrop installed, and a chain of subscribers.
type rig struct {
	t       *testing.T
	U, F, D *testutil.DB
	chain   []*testutil.DB
	// pools is the group whose connections up and confirm use.
	pools *Group
}

// newPair runs ddl on U and F and seed on U, and subscribes F to tables.
func newPair(t *testing.T, ddl, seed, tables string) *rig {
	r := &rig{t: t}
	r.U, r.F = testutil.NewPair(t)
	r.chain = []*testutil.DB{r.F}
	r.start(ddl, seed, tables)
	return r
}

// newChain also subscribes D to F.
func newChain(t *testing.T, ddl, seed, tables string) *rig {
	dbs := testutil.NewNodes(t, 3)
	r := &rig{t: t, U: dbs[0], F: dbs[1], D: dbs[2], chain: dbs[1:]}
	r.start(ddl, seed, tables)
	return r
}

func (r *rig) start(ddl, seed, tables string) {
	r.U.Exec(ddl + seed)
	upstream := r.U
	for _, db := range r.chain {
		db.Exec(ddl)
		upstream.Admin.Exec("CREATE PUBLICATION pub FOR " + tables)
		if strings.HasPrefix(tables, "TABLE ") {
			upstream.Admin.Exec("ALTER PUBLICATION pub OWNER TO app")
		}
		db.Subscribe(upstream, "pub", "")
		upstream = db
	}
	_, err := sql.Install(r.t.Context(), r.U.Pool, sql.InstallOptions{AllTables: true, BeforeCommit: r.group(looking).Mirror})
	require.NoError(r.t, err)
	for i := range r.chain {
		require.NoError(r.t, notify.Ledger{DB: r.U.Pool}.Register(r.t.Context(), nodeName(i), false))
	}
}

func (r *rig) needs(version int) {
	if r.U.Version() < version {
		r.t.Skipf("needs Postgres %d", version)
	}
}

func nodeName(i int) string { return []string{"F", "D"}[i] }

// subscription returns the name of F's.
func (r *rig) subscription() string {
	return r.F.Value(`SELECT subname FROM pg_subscription JOIN pg_database d ON d.oid = subdbid WHERE datname = current_database()`)
}

func (r *rig) urls() []string {
	urls := []string{r.U.URL}
	for _, db := range r.chain {
		urls = append(urls, db.SubscriptionOwner().URL)
	}
	return urls
}

func (r *rig) group(options Options) *Group {
	g, err := groupOf(r.urls(), options)
	require.NoError(r.t, err)
	r.t.Cleanup(g.Close)
	return g
}

// warmGroup returns a group that knows nothing, as in a new process, but that reuses
// the rig's connections. A new backend costs more than most of these steps do.
func (r *rig) warmGroup(options Options) *Group {
	if r.pools == nil {
		r.pools = r.group(looking)
	}
	g := r.group(options)
	g.Close()
	g.publisher = r.pools.publisher
	for i, n := range g.nodes {
		n.db = r.pools.nodes[i].db
	}
	return g
}

func groupOf(urls []string, options Options) (*Group, error) {
	var endpoints []Endpoint
	for i, url := range urls {
		config, err := pgx.ParseConfig(url)
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, Endpoint{Name: nodeName(max(i-1, 0)), Config: config})
	}
	options.Timeout = time.Minute
	return New(endpoints[0].Config, endpoints[1:], options)
}

// up runs a migration with the group's hook.
func (r *rig) up(options Options, migration string) error {
	return runHooked(r.t.Context(), r.warmGroup(options), migration)
}

func runHooked(ctx context.Context, g *Group, migration string) error {
	return runFile(ctx, g, "-- +goose Up\n-- +goose StatementBegin\n"+migration+";\n-- +goose StatementEnd\n")
}

func runFile(ctx context.Context, g *Group, file string) error {
	m, err := migrate.Open(ctx, g.publisher.Config().ConnConfig, migrate.Options{
		FS: fstest.MapFS{"1_test.sql": {Data: []byte(file)}}, NoVersioning: true, Pool: g.publisher, Hooks: []migrate.Hook{g.Hook()},
	})
	if err != nil {
		return err
	}
	defer m.Close()
	_, err = m.Up(ctx)
	return err
}

// exec commits a migration with no hook, as another tool would.
func (r *rig) exec(migration string) {
	r.U.Exec(migration)
	r.U.Exec("SELECT shapedrop.capture()")
}

// An outcome has a line for each marker and target, and for each failure to settle.
type outcome struct {
	confirmed, unconfirmed []string
}

func (o outcome) String() string { return strings.Join(o.unconfirmed, "\n") }

// confirm has the targets confirm side by side, until each is done or stuck.
func (r *rig) confirm(options Options) outcome {
	return r.confirmWith(r.warmGroup(options))
}

func (r *rig) confirmWith(g *Group) (o outcome) {
	var mu sync.Mutex
	last := map[string]string{}
	confirmer := notify.Confirmer{Ledger: notify.Ledger{DB: r.U.Pool}, Targets: g.Targets()}
	confirmer.Observe = func(target string, marker notify.Marker, result notify.Result) {
		mu.Lock()
		defer mu.Unlock()
		key, line := target+" "+marker.ID, fmt.Sprintf("%s %s %s: ", target, marker.Kind, marker.Table)
		if last[key] = line + result.Note; result.Evidence != "" {
			o.confirmed = append(o.confirmed, line+result.Evidence)
			delete(last, key)
		}
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*time.Minute)
	defer cancel()
	outcomes := confirmer.Confirm(ctx)
	o.unconfirmed = slices.Sorted(maps.Values(last))
	for _, outcome := range outcomes {
		if !outcome.Done && len(last) == 0 {
			o.unconfirmed = append(o.unconfirmed, outcome.Target+": "+outcome.Trouble)
		}
	}
	return o
}

const (
	shapes = `
		SELECT format('%s %s key(%s) %s', c.oid::regclass,
		       (SELECT string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN '!' END),
		                          ', ' ORDER BY attname)
		        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
		       (SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
		       pg_get_expr(relpartbound, 0))
		FROM pg_class c WHERE ` + userTables + ` ORDER BY 1`
	userTables = `relkind IN ('r', 'p') AND relname <> 'goose_db_version' AND relnamespace::regnamespace::text !~ '^(pg_|information_schema|shapedrop$)'`
	// leftovers lists all that a repair must not leave behind.
	leftovers = `
		SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'shapedrop\_%'
		UNION ALL SELECT tgname FROM pg_trigger WHERE tgname LIKE '%shapedrop%'
		UNION ALL SELECT subname FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid
		          WHERE datname = current_database() AND NOT subenabled`
)

func (r *rig) catchUp() {
	upstream := r.U
	for _, db := range r.chain {
		db.CatchUp(upstream)
		upstream = db
	}
}

// rows sums a table up, whatever the order of its columns.
func rows(db *testutil.DB, table string) string {
	return db.Admin.Checksum("(SELECT to_jsonb(t) FROM " + table + " t)")
}

// requireAgreement checks, with none of the code under test, that the workers run
// and every subscriber has exactly the publisher's tables and rows.
func (r *rig) requireAgreement() {
	r.t.Helper()
	for _, db := range r.chain {
		require.Empty(r.t, db.Rows(leftovers))
	}
	r.catchUp()
	for _, db := range r.chain {
		require.Equal(r.t, r.U.Admin.Rows(shapes), db.Admin.Rows(shapes))
		for _, table := range r.U.Admin.Rows(`SELECT oid::regclass FROM pg_class WHERE ` + userTables) {
			require.Equal(r.t, rows(r.U, table), rows(db, table), table)
		}
	}
}

// requireNeverStuck checks that no worker has ever failed, where Postgres counts that.
func (r *rig) requireNeverStuck() {
	r.t.Helper()
	for _, db := range r.chain {
		if db.Version() >= 15 {
			require.Equal(r.t, "0", db.Value(`SELECT apply_error_count + sync_error_count FROM pg_stat_subscription_stats
				JOIN pg_subscription s ON s.oid = subid JOIN pg_database d ON d.oid = subdbid WHERE datname = current_database()`))
		}
	}
}

// requireSettled confirms, and expects nothing to be left over.
func (r *rig) requireSettled(options Options) outcome {
	r.t.Helper()
	o := r.confirm(options)
	require.Empty(r.t, o.unconfirmed)
	return o
}

// load keeps writing to every table that has an integer id, whatever it is called
// and whatever its other columns are just now.
func (r *rig) load() *testutil.Writers {
	return r.U.Write(2, func(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
		// Flat out, these writes and their replication would take up both cores.
		time.Sleep(20 * time.Millisecond)
		_, err := conn.Exec(ctx, fmt.Sprintf(`
			DO $$ DECLARE t regclass; BEGIN
				FOR t IN SELECT attrelid FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
				         WHERE attname = 'id' AND %s ORDER BY random() LIMIT 1 LOOP
					EXECUTE format('WITH gone AS (DELETE FROM %%1$s t WHERE id = %[2]d RETURNING t)
						INSERT INTO %%1$s SELECT (jsonb_populate_record(t, ''{"id": %[3]d}'')).* FROM gone', t);
				END LOOP;
			EXCEPTION WHEN undefined_table OR unique_violation OR syntax_error OR deadlock_detected THEN
			END $$`, userTables, random.IntN(60), random.IntN(60)))
		return err
	})
}
