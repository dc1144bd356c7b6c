package sequences

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// A pair is one sequence's two databases, with a subscription between them.
type pair struct {
	t *testing.T
	*servers
	// source and copy are the superuser's ways in.
	source, copy *testutil.DB
	// migrator owns the publisher's tables, and operator the subscription.
	migrator, operator *testutil.DB
	subscription       string
	sentinels          int
	// story is what has been done since the set-up.
	story strings.Builder
}

// A database is a name on both clusters. Emptying one costs far less than creating
// one, whose WAL every other sequence's slot would also have to read.
type database struct {
	name string
	uses int
}

// usesBetweenVacuums keeps dead rows from slowing down the catalogs.
const usesBetweenVacuums = 15

func (s *servers) database(t *testing.T) database {
	select {
	case db := <-s.spare:
		return db
	default:
	}
	db := database{name: fmt.Sprint("pair", s.serial.Add(1))}
	for _, cluster := range []*testutil.Cluster{s.publisher, s.subscriber} {
		testutil.Open(t, cluster.URL("postgres")).Exec("CREATE DATABASE " + db.name + " OWNER app")
	}
	return db
}

func (s *servers) newPair(t *testing.T, setup setup) *pair {
	db := s.database(t)
	address := func(cluster *testutil.Cluster, role string) string {
		parsed, err := url.Parse(cluster.URL(db.name))
		require.NoError(t, err)
		parsed.User = url.UserPassword(role, testutil.Password)
		return parsed.String()
	}
	p := &pair{t: t, servers: s, subscription: fmt.Sprint("subscription", s.serial.Add(1))}
	p.source, p.copy = testutil.Open(t, address(s.publisher, "root")), testutil.Open(t, address(s.subscriber, "root"))
	p.migrator, p.operator = p.source, p.copy
	if !setup.superuser {
		p.migrator = testutil.Open(t, address(s.publisher, "app"))
	}
	if s.version >= 16 {
		p.operator = testutil.Open(t, address(s.subscriber, "app"))
	}
	t.Cleanup(func() { p.release(db) })

	// A superuser installs for app, whose tables FOR ALL TABLES then publishes too.
	p.source.Exec(emptyDatabase + "; ALTER DEFAULT PRIVILEGES FOR ROLE app GRANT SELECT ON TABLES TO reader")
	p.migrator.Exec(setup.publisher)
	p.source.Exec(setup.publications)
	p.copy.Exec(emptyDatabase)
	p.operator.Exec(setup.subscriber + script(setup.settings, func(setting string) string {
		return fmt.Sprintf("ALTER DATABASE %s SET %s;\n", db.name, setting)
	}))
	// The first rows come through the stream, which is quicker than a worker for each table.
	p.operator.Exec(fmt.Sprintf("CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION %s WITH (copy_data = false, binary = %t)",
		p.subscription, address(s.publisher, "reader"), strings.Join(subscribed, ", "), setup.binary))
	p.migrator.Exec(setup.rows)
	return p
}

// emptyDatabase removes all that a sequence or shapedrop made. Event triggers go
// with their functions' schema.
const emptyDatabase = `DO $$ DECLARE statement text; BEGIN
	FOR statement IN
		SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication
		UNION ALL
		SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)'
	LOOP
		EXECUTE statement;
	END LOOP;
	EXECUTE format('ALTER DATABASE %I RESET ALL', current_database());
	CREATE SCHEMA public AUTHORIZATION app;
	GRANT USAGE ON SCHEMA public TO PUBLIC;
END $$`

// release ends the subscription and frees its slots, in whatever state they are.
func (p *pair) release(db database) {
	if p.copy.Value("SELECT count(*) FROM pg_subscription WHERE subname = $1", p.subscription) == "1" {
		p.copy.Exec(fmt.Sprintf("ALTER SUBSCRIPTION %s DISABLE; ALTER SUBSCRIPTION %[1]s SET (slot_name = NONE); DROP SUBSCRIPTION %[1]s",
			p.subscription))
	}
	testutil.Eventually(p.t, "the slots to be free", func() bool {
		// This fails for a slot that is still in use, and is then tried again.
		_, _ = p.source.Pool.Exec(context.Background(), `SELECT pg_drop_replication_slot(slot_name)
			FROM pg_replication_slots WHERE database = current_database()`)
		return len(p.source.Rows(`SELECT pg_terminate_backend(active_pid)
			FROM pg_replication_slots WHERE database = current_database()`)) == 0
	})
	if db.uses++; db.uses%usesBetweenVacuums == 0 {
		p.source.Exec("VACUUM")
		p.copy.Exec("VACUUM")
	}
	p.spare <- db
}
