package testutil

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"testing"
)

// Topology is four empty databases, each on a cluster of its own, for native
// replication: publisher U feeds forwarder F, which feeds D, and U also feeds
// sibling S. No other test uses those clusters until this one ends.
type Topology struct {
	U, F, D, S *DB
}

// NewTopology creates the four databases. See Replicate.
func NewTopology(t testing.TB) Topology {
	t.Helper()
	dbs := NewNodes(t, 4)
	return Topology{U: dbs[0], F: dbs[1], D: dbs[2], S: dbs[3]}
}

// NewPair creates only U and F of a Topology. See DB.Subscribe.
func NewPair(t testing.TB) (publisher, subscriber *DB) {
	t.Helper()
	dbs := NewNodes(t, 2)
	return dbs[0], dbs[1]
}

// NewNodes creates only the first n of a Topology's U, F, D and S.
func NewNodes(t testing.TB, n int) []*DB {
	t.Helper()
	dbs := make([]*DB, n)
	for i := range dbs {
		dbs[i] = nodePools[i].lease(t, (*Cluster).AllowSubscriptions).NewDB(t)
	}
	return dbs
}

// AllowSubscriptions readies a cluster for either end of DB.Subscribe. It adds
// the role that subscriptions log in as, and grants app what the version lets a
// subscriber's operator have without being a superuser.
func (c *Cluster) AllowSubscriptions(ctx context.Context) error {
	return c.admin(ctx, `
		CREATE ROLE replicator LOGIN REPLICATION PASSWORD '`+scramSecret(Password)+`' IN ROLE pg_read_all_data;
		DO $$ BEGIN
			IF current_setting('server_version_num')::int >= 150000 THEN
				EXECUTE 'GRANT SET ON PARAMETER session_replication_role TO app';
			END IF;
			IF current_setting('server_version_num')::int >= 160000 THEN
				GRANT pg_create_subscription TO app;
			END IF;
		END $$`)
}

// Replicate runs ddl on all four databases, publishes tables on U and F as
// "pub", subscribes F, S and D, and waits for their initial copies. tables is
// what follows FOR in CREATE PUBLICATION, such as "TABLE a, b" or "ALL TABLES".
func (n Topology) Replicate(ddl, tables string) {
	n.U.t.Helper()
	if ddl != "" {
		for _, db := range []*DB{n.U, n.F, n.D, n.S} {
			db.Exec(ddl)
		}
	}
	for _, db := range []*DB{n.U, n.F} {
		if strings.HasPrefix(tables, "TABLE ") {
			db.Exec("CREATE PUBLICATION pub FOR " + tables)
		} else {
			db.Admin.Exec("CREATE PUBLICATION pub FOR " + tables)
		}
	}
	n.F.Subscribe(n.U, "pub", "")
	n.S.Subscribe(n.U, "pub", "")
	n.D.Subscribe(n.F, "pub", "")
}

// CatchUp waits until F, S and D have applied all that U has committed.
func (n Topology) CatchUp() {
	n.U.t.Helper()
	n.F.CatchUp(n.U)
	n.S.CatchUp(n.U)
	n.D.CatchUp(n.F)
}

// SubscriptionOwner returns the way in of the role that owns the subscriptions
// made by Subscribe: app from Postgres 16, and the superuser before that.
func (db *DB) SubscriptionOwner() *DB {
	db.t.Helper()
	if db.Version() >= 16 {
		return db
	}
	return db.Admin
}

// Subscribe subscribes db to publications, a list as SQL spells it, waits for
// the initial copies, and returns the subscription's name. options go into the
// WITH clause, and may be empty. The databases must be on different clusters.
func (db *DB) Subscribe(publisher *DB, publications, options string) string {
	db.t.Helper()
	source, err := url.Parse(publisher.URL)
	if err != nil {
		db.t.Fatal(err)
	}
	source.User = url.UserPassword("replicator", Password)
	// The slot takes this name, so it must be unique on the publisher's cluster.
	name := "sub_" + db.Value(`SELECT concat_ws('_', current_setting('port'), current_database(), count(*))
		FROM pg_subscription WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())`)
	if options != "" {
		options = " WITH (" + options + ")"
	}
	db.SubscriptionOwner().Exec(fmt.Sprintf("CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION %s%s",
		name, source, publications, options))
	Eventually(db.t, "the initial copies of "+name, func() bool {
		// The worker only moves a table on to ready when the stream moves.
		publisher.Exec(`SELECT pg_logical_emit_message(true, 'test', '')`)
		return db.Value(`SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'`) == "0"
	})
	return name
}

// CatchUp waits until each of db's subscriptions has applied all that publisher
// has committed.
func (db *DB) CatchUp(publisher *DB) {
	db.t.Helper()
	fence := publisher.Value(`SELECT pg_logical_emit_message(true, 'test', '')`)
	Eventually(db.t, "the subscriber to catch up", func() bool {
		return db.Value(`
			SELECT bool_and(EXISTS (SELECT FROM pg_stat_subscription w
			                        WHERE w.subid = s.oid AND w.relid IS NULL AND w.latest_end_lsn >= $1::pg_lsn))
			FROM pg_subscription s
			WHERE s.subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())`, fence) == "t"
	})
}

// Checksum returns the count and a hash of the rows of from, in any order. from
// is a table, or a query in parentheses.
func (db *DB) Checksum(from string) string {
	db.t.Helper()
	return db.Value(`SELECT count(*), sum(hashtextextended(checksummed::text, 0)::numeric) FROM ` + from + ` checksummed`)
}
