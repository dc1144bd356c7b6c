package run_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/run"
	"github.com/shapedrop/shapedrop/notify/subscriber"
	"github.com/shapedrop/shapedrop/notify/webhook"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

// Every kind of target passes the tests in this file. A new kind adds its
// downstream to this map, under the name of its package, from a file of its own.
var downstreams = map[string]func(*testing.T) *downstream{
	"webhook": webhookDownstream, "electric": electricDownstream, "subscriber": subscriberDownstream,
}

// A downstream holds a copy of the table items.
type downstream struct {
	db *testutil.DB
	// open returns its target. An idle downstream is up and answers, but leaves its copy as it is.
	open func(pool *pgxpool.Pool, idle bool) ([]notify.Target, error)
	// stale looks at the copy itself, and reports whether it is still as it was before the rewrite.
	stale func() bool
	// misbehave has it fail from now on, as indiscreetly as it can.
	misbehave func()
	// die has it stop answering.
	die     func()
	secrets []string

	// said collects the progress, the errors and the outcomes.
	mu   sync.Mutex
	said strings.Builder
}

const (
	items   = `CREATE TABLE items (id int PRIMARY KEY, qty int)`
	rows    = `; INSERT INTO items VALUES (1, 10), (2, 20)`
	rewrite = `ALTER TABLE items ALTER qty TYPE bigint USING qty * 100;`
)

func echoRequest(w http.ResponseWriter, r *http.Request) {
	conn, _, _ := http.NewResponseController(w).Hijack()
	_ = r.Write(conn)
	_ = conn.Close()
}

func webhookDownstream(t *testing.T) *downstream {
	db, receiver := testutil.NewDB(t), testutil.NewReceiver(t)
	db.Exec(items + rows)
	var handler http.Handler = receiver
	var mu sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	const key = "c2lnbmluZy1rZXktb2YtdGhlLWNvbnRyYWN0"
	address := strings.Replace(server.URL, "//", "//hook:hook-password@", 1) + "/purge?token=hook-token"
	return &downstream{
		db: db,
		open: func(_ *pgxpool.Pool, idle bool) ([]notify.Target, error) {
			receiver.Answer(map[bool]int{true: http.StatusAccepted, false: http.StatusOK}[idle])
			target, err := webhook.New(webhook.Config{URL: address, Secret: key})
			return []notify.Target{target}, err
		},
		stale: func() bool { return len(receiver.Purged()) == 0 },
		misbehave: func() {
			mu.Lock()
			defer mu.Unlock()
			handler = http.HandlerFunc(echoRequest)
		},
		die:     server.Close,
		secrets: []string{key, "hook-password", "hook-token"},
	}
}

func electricDownstream(t *testing.T) *downstream {
	db := testutil.NewDB(t)
	db.Exec(items + rows)
	standIn := standin.Start(t, db, standin.Options{})
	shape := standIn.Subscribe("items")
	return &downstream{
		db: db,
		open: func(pool *pgxpool.Pool, idle bool) ([]notify.Target, error) {
			standIn.SetDeaf(idle)
			targets, err := electric.New(pool, []electric.Instance{{URL: standIn.URL + "?token=proxy-token", Secret: standin.Secret}}, electric.Options{})
			if err != nil {
				return nil, err
			}
			return []notify.Target{targets[0]}, nil
		},
		stale: func() bool { return standIn.Has(shape) },
		misbehave: func() {
			standIn.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { echoRequest(w, r) })
		},
		die:     standIn.Stop,
		secrets: []string{standin.Secret, url.QueryEscape(standin.Secret), "proxy-token"},
	}
}

func subscriberDownstream(t *testing.T) *downstream {
	db, copied := testutil.NewPair(t)
	db.Exec(items + rows + "; CREATE PUBLICATION pub FOR TABLE items")
	copied.Exec(items)
	subscription := copied.Subscribe(db, "pub", "")
	endpoint := subscriber.Endpoint{Name: "replica", Config: copied.Admin.Pool.Config().ConnConfig}
	return &downstream{
		db: db,
		open: func(_ *pgxpool.Pool, idle bool) ([]notify.Target, error) {
			group, err := subscriber.New(db.Pool.Config().ConnConfig, []subscriber.Endpoint{endpoint}, subscriber.Options{Repair: !idle})
			if err != nil {
				return nil, err
			}
			return group.Targets(), nil
		},
		stale:     func() bool { return copied.Checksum("items") != db.Checksum("items") },
		misbehave: func() { endpoint.Config.Database = "absent" },
		die:       func() { copied.SubscriptionOwner().Exec("ALTER SUBSCRIPTION " + subscription + " DISABLE") },
		secrets:   []string{endpoint.Config.Password},
	}
}

func (d *downstream) say(words ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fmt.Fprintln(&d.said, words...)
}

// start opens the database as a new process would.
func (d *downstream) start(t *testing.T, idle bool) (context.Context, *run.Database) {
	db := open(t, d.db, run.Options{Targets: func(pool *pgxpool.Pool) ([]notify.Target, error) { return d.open(pool, idle) }})
	return notify.WithProgress(t.Context(), func(message string) { d.say(message) }), db
}

// confirm ends a run, and stops it once the target has twice been asked in vain.
func (d *downstream) confirm(ctx context.Context, db *run.Database, r *run.Run, patient bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	retries := 0
	report, err := r.Confirm(notify.WithProgress(ctx, func(message string) {
		if d.say(message); strings.HasSuffix(message, "trying again") && !patient {
			if retries++; retries == 2 {
				cancel()
			}
		}
	}), nil)
	d.say(report.Targets, err)
	db.Close()
	return err
}

// owe leaves the rewrite marked, and owed by a target that was prepared for it.
func (d *downstream) owe(t *testing.T) {
	ctx, db := d.start(t, true)
	r := db.NewRun()
	up(ctx, t, r, rewrite)
	require.ErrorIs(t, d.confirm(ctx, db, r, false), run.ErrUnconfirmed, "%s", &d.said)
	require.True(t, d.stale())
	require.Equal(t, "owed|t", d.db.Value("SELECT DISTINCT state, attempts > 0 FROM shapedrop.ledger"))
}

func (d *downstream) finish(t *testing.T) {
	ctx, db := d.start(t, false)
	require.NoError(t, d.confirm(ctx, db, db.NewRun(), true), "%s", &d.said)
	require.False(t, d.stale())
	require.Equal(t, "confirmed", d.db.Value("SELECT DISTINCT state FROM shapedrop.ledger"))
}

func markers(t *testing.T, db *run.Database) (all []notify.Marker) {
	require.NoError(t, db.Ledger.History(t.Context(), notify.Filter{}, func(entry notify.Entry) error {
		all = append(all, entry.Marker)
		return nil
	}))
	require.NotEmpty(t, all)
	return all
}

func forEachTarget(t *testing.T, test func(*testing.T, *downstream)) {
	t.Parallel()
	for name, start := range downstreams {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// A downstream that runs the test in a process of its own returns nil once that has passed.
			if d := start(t); d != nil {
				test(t, d)
			}
		})
	}
}

func TestADownstreamThatDidNothingIsNotConfirmed(t *testing.T) {
	forEachTarget(t, func(t *testing.T, d *downstream) {
		d.owe(t)
		d.finish(t)
	})
}

func TestThePreflightPassesALiveDownstreamAndRefusesADeadOne(t *testing.T) {
	forEachTarget(t, func(t *testing.T, d *downstream) {
		strict := func(verb run.Verb) (run.Report, error) {
			options := strictly()
			options.Targets = func(pool *pgxpool.Pool) ([]notify.Target, error) { return d.open(pool, false) }
			db := open(t, d.db, options)
			defer db.Close()
			return deploy(t.Context(), db, rewrite+"\n-- +goose Down\n"+rewrite, verb)
		}
		// Nothing is installed yet.
		report, err := strict((*migrate.Migrator).Up)
		require.NoError(t, err, "%v", report.Targets)
		require.Empty(t, report.Problems)
		require.False(t, d.stale())

		d.db.Exec("DROP SCHEMA shapedrop CASCADE")
		d.die()
		const catalog = "SELECT oid, xmin FROM pg_class UNION ALL SELECT oid, xmin FROM pg_namespace ORDER BY 1"
		before := d.db.Rows(catalog)
		_, err = strict((*migrate.Migrator).Down)
		require.ErrorIs(t, err, run.ErrPreflight)
		require.Equal(t, before, d.db.Rows(catalog))
		for _, secret := range d.secrets {
			require.NotContains(t, err.Error(), secret)
		}
	})
}

func TestAPurgeIsSafeToRepeat(t *testing.T) {
	testutil.Slow(t)
	forEachTarget(t, func(t *testing.T, d *downstream) {
		ctx, db := d.start(t, false)
		r := db.NewRun()
		up(ctx, t, r, rewrite)
		require.NoError(t, d.confirm(ctx, db, r, true), "%s", &d.said)

		// A process that dies before it has recorded its evidence leaves just this.
		for range 2 {
			d.db.Exec("DELETE FROM shapedrop.ledger")
			d.finish(t)
		}
		require.Equal(t, []string{"1|1000", "2|2000"}, d.db.Rows("SELECT * FROM items ORDER BY id"))
	})
}

func TestAPurgeSurvivesACancel(t *testing.T) {
	testutil.Slow(t)
	forEachTarget(t, func(t *testing.T, d *downstream) {
		d.owe(t)
		ctx, db := d.start(t, false)
		owed := markers(t, db)
		// Each try gets further, until one ends by itself.
		for after, cancelled := time.Duration(0), true; cancelled; after = 2*after + time.Millisecond {
			ctx, cancel := context.WithTimeout(ctx, after)
			results, err := db.Targets[0].Purge(ctx, owed)
			cancelled = ctx.Err() != nil
			cancel()
			if err == nil && slices.ContainsFunc(results, func(r notify.Result) bool { return r.Evidence != "" }) {
				require.False(t, d.stale(), "cancelled after %s: %v", after, results)
			}
		}
		db.Close()
		d.finish(t)
	})
}

func TestATargetLeaksNoSecret(t *testing.T) {
	testutil.Slow(t)
	forEachTarget(t, func(t *testing.T, d *downstream) {
		d.owe(t)
		stored := func() string {
			return d.db.Value("SELECT l::text FROM shapedrop.ledger l UNION ALL SELECT n::text FROM shapedrop.notes n")
		}
		d.say(stored())
		d.misbehave()
		ctx, db := d.start(t, false)
		if examiner, ok := db.Targets[0].(notify.Examiner); ok {
			d.say(examiner.Examine(ctx))
		}
		r := db.NewRun()
		require.NoError(t, r.Mark(ctx, "", "items"))
		require.ErrorIs(t, d.confirm(ctx, db, r, false), run.ErrUnconfirmed)

		d.say(stored())
		for _, secret := range append(d.secrets, testutil.Password) {
			require.NotContains(t, d.said.String(), secret)
		}
	})
}

func TestEveryTargetIsHeldToTheContract(t *testing.T) {
	files, err := filepath.Glob("../*/*.go")
	require.NoError(t, err)
	targets := map[string]bool{}
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		if !strings.HasSuffix(file, "_test.go") && strings.Contains(string(source), ") Purge(ctx context.Context") {
			targets[filepath.Base(filepath.Dir(file))] = true
		}
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(targets)), slices.Collect(maps.Keys(downstreams)))
}
