package resync_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// pair is a publisher, u, and its subscriber, f.
type pair struct {
	t    testing.TB
	u, f *testutil.DB
	// operator is the role that resync uses on the subscriber.
	operator     *testutil.DB
	subscription string
}

// setup describes a pair. Publication pub holds table t unless publish is set.
type setup struct {
	both, publisher, subscriber, publish, options string
	// since is the first version of Postgres that has what the pair needs.
	since int
}

func newPair(t testing.TB, s setup) *pair {
	t.Helper()
	p := &pair{t: t}
	p.u, p.f = testutil.NewPair(t)
	if s.since > 0 && p.u.Version() < s.since {
		t.Skipf("needs Postgres %d", s.since)
	}
	p.operator = operator(p.f)
	if s.publish == "" {
		s.publish = "TABLE t"
	}
	p.u.Exec(s.both + ";" + s.publisher + "; CREATE PUBLICATION pub FOR " + s.publish)
	p.f.Exec(s.both + ";" + s.subscriber)
	p.subscription = p.f.Subscribe(p.u, "pub", s.options)
	return p
}

// operator is no superuser, except where nobody else can act as a replica.
func operator(subscriber *testutil.DB) *testutil.DB {
	if subscriber.Version() < 15 {
		return subscriber.Admin
	}
	return subscriber
}

func config(db *testutil.DB) *pgx.ConnConfig { return db.Pool.Config().ConnConfig }

func (p *pair) try(table string, options resync.Options) (resync.Counts, error) {
	return resync.Run(p.t.Context(), config(p.u), config(p.operator), "public", table, options)
}

func (p *pair) resync(table string, options resync.Options) resync.Counts {
	p.t.Helper()
	counts, err := p.try(table, options)
	require.NoError(p.t, err)
	return counts
}

func changes(c resync.Counts) string {
	return fmt.Sprintf("+%d ~%d -%d", c.Inserted, c.Updated, c.Deleted)
}

func (p *pair) requireEqual(from string) {
	p.t.Helper()
	p.f.CatchUp(p.u)
	require.Equal(p.t, p.u.Checksum(from), p.f.Checksum(from))
}

// leftovers lists all that a resync may leave in a database.
func leftovers(db *testutil.DB) []string {
	return db.Admin.Rows(`
		SELECT 'trigger ' || tgname FROM pg_trigger WHERE tgname LIKE '%shapedrop%'
		UNION ALL SELECT 'function ' || proname FROM pg_proc WHERE proname LIKE 'shapedrop%'
		UNION ALL SELECT 'table ' || relname FROM pg_class WHERE relname LIKE 'shapedrop%'
		UNION ALL SELECT 'session ' || query FROM pg_stat_activity
		          WHERE datname = current_database() AND application_name = 'shapedrop resync'
		UNION ALL SELECT 'subscription ' || subname FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid
		          WHERE datname = current_database()
		            AND (NOT subenabled OR obj_description(s.oid, 'pg_subscription') LIKE '%shapedrop%')`)
}

func (p *pair) requireClean() {
	p.t.Helper()
	testutil.Eventually(p.t, "nothing to be left behind", func() bool { return len(leftovers(p.u))+len(leftovers(p.f)) == 0 })
}
