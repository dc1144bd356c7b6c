package reader_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/reader"
	"github.com/shapedrop/shapedrop/notify/restream"
	"github.com/shapedrop/shapedrop/notify/run"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestWithoutRepairItWritesNothingAndTakesARestreamByHand(t *testing.T) {
	db, feed := fed(t, items+publish)
	opened := open(t, db, reader.Config{Slot: feed.Slot}, reader.Options{})
	byHand := func() {
		_, err := restream.Run(t.Context(), opened.Pool, oidOf(t, db, "items"), restream.Options{})
		require.NoError(t, err)
	}
	require.NoError(t, opened.EnsureInstalled(t.Context()))
	byHand() // One from before the change counts for nothing.
	db.Exec(`ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'`)
	before := versions(db)
	outcome, err := confirm(t, opened, "")
	require.ErrorIs(t, err, run.ErrUnconfirmed)
	require.Contains(t, outcome.Trouble, "public.items needs a restream, since column mood may have other values: run shapedrop confirm --repair")
	require.Equal(t, before, versions(db))

	byHand()
	before = versions(db)
	_, err = confirm(t, opened, "")
	require.NoError(t, err)
	require.Equal(t, reader.Delivered, evidence(db))
	require.Equal(t, before, versions(db))
	require.True(t, feed.Right())
}

func TestASlotThatNobodyReadsIsNeverConfirmed(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{
		"values": rewrite, "no value": `ALTER TABLE items ADD extra text;`, "no rows": `DELETE FROM items; ` + rewrite,
	} {
		t.Run(name, func(t *testing.T) {
			db, feed := fed(t, items+publish)
			feed.Pause(true)
			opened := open(t, db, reader.Config{Slot: feed.Slot}, repair)
			outcome, err := confirm(t, opened, change)
			require.ErrorIs(t, err, run.ErrUnconfirmed)
			require.Contains(t, outcome.Trouble, "nothing is reading it now")
			require.Equal(t, "owed", evidence(db))

			// The restream is not run again for a reader that comes back.
			before := versions(db)
			feed.Pause(false)
			catchUp(db, feed)
			outcome, err = confirm(t, opened, "")
			require.NoError(t, err, outcome.Trouble)
			require.Equal(t, before, versions(db))
		})
	}
}

// A new slot starts past every restream so far.
func TestANewSlotThatNobodyReadsIsNotConfirmed(t *testing.T) {
	db, feed := fed(t, items+publish)
	_, err := confirm(t, open(t, db, reader.Config{Slot: feed.Slot}, repair), rewrite)
	require.NoError(t, err)
	db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", feed.Slot+"_new")
	outcome, err := confirm(t, open(t, db, reader.Config{Slot: feed.Slot + "_new"}, repair), "")
	require.ErrorIs(t, err, run.ErrUnconfirmed)
	require.Contains(t, outcome.Trouble, "has not been seen to send anything")
}

// Any rewrite writes the catalog row of a column that was added with a default.
func TestAnOldDefaultDoesNotExplainNewStorage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ change, want string }{
		"unlogged for a while": {`ALTER TABLE items SET UNLOGGED; DELETE FROM items WHERE id = 1; ALTER TABLE items SET LOGGED;`, "owed"},
		"another type":         {`ALTER TABLE items ALTER extra TYPE bigint;`, reader.Delivered},
		"the same type":        {`ALTER TABLE items ALTER extra TYPE int USING extra + 1;`, reader.Delivered},
		"another column":       {`ALTER TABLE items ALTER qty TYPE int USING qty + 1;`, reader.Delivered},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testutil.NewDB(t)
			db.Exec(items + `ALTER TABLE items ADD extra int DEFAULT 1`)
			db.Admin.Exec(`CREATE PUBLICATION pub FOR ALL TABLES`)
			feed := testutil.NewSlotReader(t, db, "items", "pub")
			_, err := sql.Install(t.Context(), db.Pool, sql.InstallOptions{AllTables: true})
			require.NoError(t, err)
			outcome, _ := confirm(t, open(t, db, reader.Config{Slot: feed.Slot}, repair), c.change)
			require.Equal(t, c.want, evidence(db), outcome.Trouble)
			require.Equal(t, c.want == reader.Delivered, feed.Right())
		})
	}
}

func TestWhichTablesASlotIsSent(t *testing.T) {
	t.Parallel()
	const (
		other      = `CREATE TABLE other (id int PRIMARY KEY, qty int); INSERT INTO other VALUES (1, 1);`
		elsewhere  = `CREATE PUBLICATION elsewhere FOR TABLE other;`
		insertOnly = `CREATE PUBLICATION log FOR TABLE other WITH (publish = 'insert');`
		change     = `ALTER TABLE other ALTER qty TYPE bigint;`
		exempt     = `INSERT INTO shapedrop.exempt_publications VALUES ('elsewhere');`
	)
	for name, c := range map[string]struct {
		given, change, plugin string
		publications          []string
		want                  string
	}{
		"in no publication":               {"", change, "", nil, reader.Absent},
		"dropped from no publication":     {"", `DROP TABLE other;`, "", nil, reader.Absent},
		"only in Electric's":              {`CREATE PUBLICATION electric_publication_x FOR TABLE other;`, change, "", nil, reader.Absent},
		"in one that it does not read":    {elsewhere, change, "", []string{"pub"}, reader.Absent},
		"in one that it may read":         {elsewhere, change, "", nil, reader.Delivered},
		"in an exempt one":                {elsewhere, exempt + change, "", nil, reader.Delivered},
		"dropped from one":                {elsewhere, `DROP TABLE other;`, "", nil, "owed"},
		"it may read one with no updates": {elsewhere + insertOnly, change, "", nil, "owed"},
		"it reads one with no updates":    {elsewhere + insertOnly, change, "", []string{"pub", "log"}, "owed"},
		"it reads one with updates too":   {elsewhere + insertOnly, change, "", []string{"elsewhere", "log"}, reader.Delivered},
		"its plugin ignores publications": {"", `DROP TABLE other;`, "test_decoding", nil, "owed"},
	} {
		t.Run(name, func(t *testing.T) {
			db, feed := fed(t, items+publish+other+c.given)
			config := reader.Config{Slot: feed.Slot, Publications: c.publications}
			if c.plugin != "" {
				config.Slot += "_all"
				db.Exec("SELECT pg_create_logical_replication_slot($1, $2)", config.Slot, c.plugin)
			}
			outcome, err := confirm(t, open(t, db, config, repair), c.change)
			require.Equal(t, c.want, evidence(db), outcome.Trouble)
			require.Equal(t, c.want == "owed", err != nil)
		})
	}
}

func TestADroppedTableMayHaveBeenInAnExemptPublication(t *testing.T) {
	db, feed := fed(t, items+publish)
	opened := open(t, db, reader.Config{Slot: feed.Slot}, repair)
	require.NoError(t, opened.EnsureInstalled(t.Context()))
	db.Exec(`INSERT INTO shapedrop.exempt_publications VALUES ('pub'); ALTER TABLE items ADD extra text`)
	_, err := confirm(t, opened, "")
	require.NoError(t, err)
	_, err = confirm(t, opened, `DROP TABLE items;`)
	require.ErrorIs(t, err, run.ErrUnconfirmed)
}

func TestAMarkerThatSaysTooLittleStaysOwed(t *testing.T) {
	t.Parallel()
	for name, statements := range map[string]string{
		"manual":         `SELECT shapedrop.notify('items');`,
		"from version 1": rewrite + `SELECT shapedrop.capture(); UPDATE shapedrop.markers SET detail = detail - 'altered';`,
		"a later kind":   rewrite + `SELECT shapedrop.capture(); UPDATE shapedrop.markers SET kind = 'novel';`,
	} {
		t.Run(name, func(t *testing.T) {
			db, feed := fed(t, items+publish)
			outcome, err := confirm(t, open(t, db, reader.Config{Slot: feed.Slot}, repair), statements)
			require.ErrorIs(t, err, run.ErrUnconfirmed)
			require.Contains(t, outcome.Trouble, "does not say")
		})
	}
}

// Someone who only dropped the column from the copy, and waived, would keep the old values.
func TestWhatStaysOwedNamesTheRestreamThatItAlsoNeeds(t *testing.T) {
	db, feed := fed(t, items+publish)
	outcome, err := confirm(t, open(t, db, reader.Config{Slot: feed.Slot}, repair), rewrite+`ALTER TABLE items DROP note;`)
	require.ErrorIs(t, err, run.ErrUnconfirmed)
	require.Contains(t, outcome.Trouble, "since values changed too, run shapedrop restream public.items")
}

func TestARefusedRestreamStaysOwedWithItsFix(t *testing.T) {
	db, feed := fed(t, items+publish+`CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.qty := 0; RETURN NEW; END';
		CREATE TRIGGER touch BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION touch();`)
	outcome, err := confirm(t, open(t, db, reader.Config{Slot: feed.Slot}, repair), rewrite)
	require.ErrorIs(t, err, run.ErrUnconfirmed)
	require.Contains(t, outcome.Trouble, "session_replication_role")
	require.Equal(t, []string{"1000", "2000"}, db.Rows("SELECT qty FROM items ORDER BY id"))
}

func TestASlotThatCanGiveNoEvidenceIsNamed(t *testing.T) {
	db, feed := fed(t, items+publish)
	stranger := testutil.NewDB(t)
	stranger.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", "far_"+db.Name)
	db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", "electric_slot_"+db.Name)
	for i, c := range []struct {
		config reader.Config
		want   string
	}{
		{reader.Config{Slot: "missing"}, "this database has no logical slot missing"},
		{reader.Config{Slot: "far_" + db.Name}, "this database has no logical slot far_"},
		{reader.Config{Slot: "electric_slot_" + db.Name}, "is Electric's"},
		{reader.Config{Slot: feed.Slot, Publications: []string{"pub", "pubb"}}, "no publication pubb"},
	} {
		opened := open(t, db, c.config, repair)
		problems := opened.Targets[0].(notify.Examiner).Examine(t.Context())
		require.Len(t, problems, 1)
		require.Contains(t, problems[0].What, c.want)
		outcome, err := confirm(t, opened, []string{rewrite, "", "", ""}[i])
		require.ErrorIs(t, err, run.ErrUnconfirmed)
		require.Equal(t, problems[0].What+": "+problems[0].Fix, outcome.Trouble)
	}
	_, err := reader.New(nil, reader.Config{Slot: "My-Slot"}, repair)
	require.ErrorContains(t, err, "lower-case")
}

// A restore renumbers the tables, and leaves the markers as they were.
func TestAMarkerWhoseOIDIsAnotherTablesIsNotConfirmed(t *testing.T) {
	db, feed := fed(t, items+publish+`CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1); ALTER PUBLICATION pub ADD TABLE other;`)
	outcome, err := confirm(t, open(t, db, reader.Config{Slot: feed.Slot}, repair),
		rewrite+`SELECT shapedrop.capture(); UPDATE shapedrop.markers SET relid = 'other'::regclass;`)
	require.ErrorIs(t, err, run.ErrUnconfirmed)
	require.Contains(t, outcome.Trouble, "since a restore")
}
