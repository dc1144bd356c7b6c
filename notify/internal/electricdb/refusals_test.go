package electricdb_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/testutil"
)

const published = "CREATE PUBLICATION " + electricPublication + " FOR TABLE t; "

// reasons returns why a table may have no decoy, one reason a line.
func reasons(t *testing.T, db *testutil.DB, name string, vouched ...string) (all string) {
	t.Helper()
	s, table := survey(t, db, electricdb.Sender{Vouched: vouched}, name)
	for _, refusal := range s.Refusals(table) {
		all += refusal.What + "\n"
	}
	return all
}

func TestOnlyAReaderThatIsNotVouchedForIsAReason(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(ranged + published)
	db.Admin.Exec("CREATE PUBLICATION other FOR " + viaRoot)
	db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput'), pg_create_logical_replication_slot('audit', 'test_decoding')", electricSlot)
	require.Empty(t, reasons(t, db, "leaf"))

	db.Exec("SELECT pg_create_logical_replication_slot(name, 'pgoutput') FROM unnest('{feed_1,feed_2}'::text[]) name")
	for vouched, lifted := range map[string]bool{
		"": false, "other": true, "oth*": true, "oth": false, "*": true, "*er": false,
		"feed_1": false, "feed_1 feed_2": true, "feed_*": true, "feed_": false,
	} {
		for _, table := range []string{"t", "leaf"} {
			require.Equal(t, lifted, reasons(t, db, table, strings.Fields(vouched)...) == "", "%s, vouching for %q", table, vouched)
		}
	}

	db.Admin.Exec("CREATE PUBLICATION second FOR " + viaRoot)
	require.Contains(t, reasons(t, db, "t", "other"), `"second"`)
}

func TestZeroIsKnownByItsPublicationsAndSlot(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(plain + published + "CREATE PUBLICATION _zero_metadata_0")
	db.Admin.Exec("CREATE PUBLICATION chosen FOR ALL TABLES")
	db.Exec("SELECT pg_create_logical_replication_slot('warehouse', 'pgoutput')")
	require.Empty(t, reasons(t, db, "t"), "Zero has no slot")

	db.Exec("SELECT pg_create_logical_replication_slot('zero_0_1700000000000', 'pgoutput')")
	require.Contains(t, reasons(t, db, "t"), `"chosen" would send the decoy to Zero`)
	require.Empty(t, reasons(t, db, "t", "chosen"))
	require.Empty(t, reasons(t, db, "t", "zero_0_*"))

	db.Admin.Exec("CREATE PUBLICATION _zero_public_0 FOR ALL TABLES")
	require.Contains(t, reasons(t, db, "t"), `"_zero_public_0" would send the decoy to Zero`)
	require.NotContains(t, reasons(t, db, "t"), "chosen")
}

func TestTablesThatCanHaveNoDecoy(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(`CREATE TABLE a (id int); CREATE TABLE b (); CREATE TABLE t () INHERITS (a, b);
		CREATE TABLE derived (n int, id int GENERATED ALWAYS AS (n + 1) STORED PRIMARY KEY);
		CREATE TABLE keyless (n int, m int GENERATED ALWAYS AS (n + 1) STORED);` + published)
	for table, reason := range map[string]string{
		"t": "two parents", "b": "needs a column", "derived": "part of its primary key", "keyless": "part of its primary key",
	} {
		require.Contains(t, reasons(t, db, table, "*"), reason)
	}
}

func TestEachFixForAMissingRightWorks(t *testing.T) {
	t.Parallel()
	// DEPLOY sends the decoy, and starts out as the owner of everything. ELECTRIC reads the slot.
	const (
		electricOwns = "ALTER PUBLICATION " + electricPublication + " OWNER TO ELECTRIC; "
		anotherOwns  = "ALTER TABLE t OWNER TO ANOTHER; "
	)
	cases := []struct {
		name, setup, what, fix string
		since                  int
	}{
		{name: "Electric's publication", setup: electricOwns, what: "does not own publication", fix: "GRANT"},
		{name: "a publication that Electric does not edit", setup: "ALTER PUBLICATION " + electricPublication + " OWNER TO ANOTHER", what: "does not own publication", fix: "ALTER PUBLICATION"},
		{name: "Electric is a member", setup: electricOwns + "GRANT DEPLOY TO ELECTRIC", what: "does not own publication", fix: "SET role"},
		{name: "Electric is a superuser", setup: electricOwns + "ALTER ROLE ELECTRIC SUPERUSER", what: "does not own publication", fix: "become a superuser"},
		{name: "the role inherits nothing", setup: electricOwns + "ALTER ROLE DEPLOY NOINHERIT", what: "does not own publication", fix: "INHERIT"},
		{
			name: "the role created Electric's", since: 16, what: "does not own publication", fix: "INHERIT",
			setup: electricOwns + "GRANT ELECTRIC TO DEPLOY WITH ADMIN TRUE, INHERIT FALSE, SET FALSE",
		},
		{name: "another's table", setup: anotherOwns, what: "table's owner", fix: "GRANT"},
		{name: "a member's table", setup: anotherOwns + "GRANT DEPLOY TO ANOTHER", what: "table's owner", fix: "ALTER TABLE"},
		{name: "a superuser's table", setup: anotherOwns + "ALTER ROLE ANOTHER SUPERUSER", what: "table's owner", fix: "ALTER TABLE"},
		{name: "the schema", setup: "REVOKE CREATE ON SCHEMA public FROM DEPLOY, PUBLIC", what: "may not create a table", fix: "GRANT CREATE"},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			db := testutil.NewDB(t)
			if db.Version() < c.since {
				t.Skipf("needs Postgres %d", c.since)
			}
			roles := strings.NewReplacer("DEPLOY", `"Deploy `+db.Name+`"`, "ELECTRIC", `"Electric `+db.Name+`"`, "ANOTHER", `"Another `+db.Name+`"`)
			db.Admin.Exec(roles.Replace(`CREATE ROLE DEPLOY LOGIN PASSWORD 'p'; CREATE ROLE ELECTRIC; CREATE ROLE ANOTHER;
				GRANT CREATE ON SCHEMA public TO DEPLOY;` + plain + published + `ALTER TABLE t OWNER TO DEPLOY;
				ALTER PUBLICATION ` + electricPublication + ` OWNER TO DEPLOY;` + c.setup))
			deploy := testutil.Open(t, strings.Replace(db.URL, "app:"+testutil.Password, "Deploy%20"+db.Name+":p", 1))
			deploy.Admin = db.Admin

			sender := electricdb.Sender{Stream: electricdb.Stream{Slot: electricdb.Slot{Role: "Electric " + db.Name}}}
			s, table := survey(t, deploy, sender, "t")
			refusals := s.Refusals(table)
			require.Len(t, refusals, 1)
			require.Contains(t, refusals[0].What, c.what)
			require.ErrorAs(t, s.Plan(table, nil).Send(t.Context(), deploy.Pool, recordNothing), new(*electricdb.Refusal), "Postgres refuses it too")

			sender.Role = "Deploy " + db.Name
			s, table = survey(t, db, sender, "t")
			require.Equal(t, refusals, s.Refusals(table), "as another role foresees them")

			_, fix, _ := strings.Cut(refusals[0].Fix, "run ")
			db.Admin.Exec(fix)
			_, err := send(t, deploy, "t", nil)
			require.NoError(t, err)
			require.Contains(t, refusals[0].Fix, c.fix)
		})
	}
}
