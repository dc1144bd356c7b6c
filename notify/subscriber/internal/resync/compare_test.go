package resync_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
	"github.com/shapedrop/shapedrop/testutil"
)

func (p *pair) compareAs(publisher, subscriber *testutil.DB, options resync.Options) (resync.Comparison, error) {
	comparer := resync.Comparer{Publisher: config(publisher), Subscriber: config(subscriber), Options: options}
	defer comparer.Close(p.t.Context())
	return comparer.Compare(p.t.Context(), "public", "t")
}

func (p *pair) compare() resync.Comparison {
	p.t.Helper()
	c, err := p.compareAs(p.u, p.f, resync.Options{})
	require.NoError(p.t, err)
	return c
}

// reader returns the way in of a role that may only read t, and make no table.
func reader(t testing.TB, db *testutil.DB) *testutil.DB {
	role := "reader_" + db.Name
	db.Admin.Exec(fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD '%s'; GRANT SELECT ON t TO %[1]s; REVOKE TEMP ON DATABASE %[3]s FROM PUBLIC`,
		role, testutil.Password, db.Name))
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	address.User = url.UserPassword(role, testutil.Password)
	return testutil.Open(t, address.String())
}

func set(db *testutil.DB, settings ...string) {
	for _, setting := range settings {
		db.Admin.Exec("ALTER DATABASE " + db.Name + " SET " + setting)
	}
}

func TestAComparisonDependsOnNoSettingAndWritesNothing(t *testing.T) {
	t.Parallel()
	p := newPair(t, setup{
		both: `CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE k AS (at timestamptz, b bytea)`,
		publisher: `CREATE TABLE t (s text COLLATE "C", at timestamptz, d date, i interval, f float8, k k[], r tstzrange, m mood, n int, PRIMARY KEY (s, at));
			INSERT INTO t SELECT s, '2020-03-04 05:06+01', '2020-03-04', '-1 day -2 hours', 0.1::float8 + 0.2, ARRAY[(now(), 'é\001')::k],
			                     tstzrange(now(), NULL), 'ok', 1 FROM unnest('{a,B,é}'::text[]) s`,
		subscriber: `CREATE TABLE t (own int, n bigint, m text, r tstzrange, k k[], f float8, i interval, d date, at timestamptz,
			s varchar(9) COLLATE "POSIX", PRIMARY KEY (at, s))`,
	})
	set(p.u, `TimeZone = 'Asia/Kolkata'`, `DateStyle = 'German'`, `extra_float_digits = -3`, `bytea_output = escape`)
	set(p.f, `TimeZone = 'America/Lima'`, `DateStyle = 'SQL, MDY'`, `IntervalStyle = sql_standard`, `default_transaction_read_only = on`)
	u, f := reader(t, p.u), reader(t, p.f)
	c, err := p.compareAs(u, f, resync.Options{})
	require.NoError(t, err)
	require.Equal(t, "+0 ~0 -0", changes(c.Counts))
	require.EqualValues(t, 3, c.Rows)

	p.f.Exec(`SET TRANSACTION READ WRITE; UPDATE t SET f = 0.3 WHERE s = 'é'`)
	c, err = p.compareAs(u, f, resync.Options{})
	require.NoError(t, err)
	require.Equal(t, "+0 ~1 -0", changes(c.Counts))
	require.Equal(t, []resync.Sample{{State: "wrong", Columns: []string{"at", "s"}, Values: []string{"2020-03-04 04:06:00+00", "é"}}}, c.Samples)
}

func TestAComparisonConvertsAsTheWorkerDoes(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{
		publisher: `CREATE TABLE t (id int PRIMARY KEY, j json, at timestamp); INSERT INTO t SELECT i, '{"b":1,"a":2}', '2020-01-01' FROM generate_series(1, 3) i`,
		subscriber: `CREATE TABLE t (id numeric(5, 2) PRIMARY KEY, j jsonb, at timestamptz);
			DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET TimeZone = ''Asia/Tokyo''', current_database()); END $$`,
	})
	require.Equal(t, "+0 ~0 -0", changes(p.compare().Counts))
	p.f.Exec(`UPDATE t SET j = '{}' WHERE id = 2`)
	require.Equal(t, []resync.Sample{{State: "wrong", Columns: []string{"id"}, Values: []string{"2.00"}}}, p.compare().Samples)
}

func TestAComparisonSeesWhatASimplerHashWouldMiss(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: `CREATE TABLE t (a text, b text, n numeric); ALTER TABLE t REPLICA IDENTITY FULL`,
		publisher: `INSERT INTO t VALUES ('x', 'y', 1), ('x', 'y', 1), ('', NULL, 2)`})
	for rows, want := range map[string]string{
		`('x', 'y', 1), ('x', 'y', 1), ('', NULL, 2)`:    "+0 ~0 -0",
		`('p', 'q', 1), ('p', 'q', 1), ('', NULL, 2)`:    "+2 ~0 -2",
		`('x', 'y', 1), ('', NULL, 2), ('', NULL, 2)`:    "+1 ~0 -1",
		`('x', 'y', 1), ('x', 'y', 1), (NULL, '', 2)`:    "+1 ~0 -1",
		`('x', 'y', 2), ('x', 'y', 1), ('', NULL, 1)`:    "+2 ~0 -2",
		`('x', 'y', 1), ('y', 'x', 1), ('', NULL, 2)`:    "+1 ~0 -1",
		`('x', 'y', 1), ('xy', '', 1), ('', NULL, 2)`:    "+1 ~0 -1",
		`('x', 'y', -1), ('x', 'y', 1.0), ('', NULL, 2)`: "+2 ~0 -2",
	} {
		p.f.Exec(`TRUNCATE t; INSERT INTO t VALUES ` + rows)
		c := p.compare()
		require.Equal(t, want, changes(c.Counts), rows)
		require.Empty(t, c.Samples, "a row with no key is not shown")
	}
}

func TestOnlyTheRangesThatDifferAreCopied(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	// Few rows on many pages, so that the publisher's are read in several steps.
	p := newPair(t, setup{both: plain, publisher: `ALTER TABLE t SET (fillfactor = 10);
		INSERT INTO t SELECT i, repeat('v', 500) FROM generate_series(1, 17000) i`})
	p.f.Exec(`DELETE FROM t WHERE id = 1; UPDATE t SET v = '' WHERE id = 9000; UPDATE t SET id = -1 WHERE id = 17000`)
	require.Equal(t, "+2 ~1 -1", changes(p.compare().Counts))
	var hashed, copied []int64
	counts := p.resync("t", resync.Options{Progress: func(at resync.Progress) {
		switch at.Stage {
		case "hashing":
			hashed = append(hashed, at.Rows)
		case "copying":
			copied = append(copied, at.Rows)
		}
	}})
	require.Equal(t, "+2 ~1 -1", changes(counts))
	require.Len(t, hashed, 4)
	require.EqualValues(t, 17000, hashed[3])
	require.Equal(t, []int64{0}, copied, "too few rows for a report")
	p.requireEqual("t")
}

func TestWritersCauseNoFalseDifference(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain, publisher: fill})
	u := reader(t, p.u)
	writers := p.u.Write(2, func(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
		_, err := conn.Exec(ctx, fmt.Sprintf(`UPDATE t SET v = '%d' WHERE id = %d`, random.Int(), 2+random.IntN(19)))
		return err
	})
	defer writers.Stop()
	for range 5 {
		writers.Await(10)
		require.Equal(t, "+0 ~0 -0", changes(p.compare().Counts))
		// A role that cannot pause them either sees the copy equal, or says so.
		c, err := p.compareAs(u, p.f, resync.Options{})
		if err != nil {
			require.ErrorContains(t, err, "GRANT SELECT, UPDATE")
		}
		require.Equal(t, "+0 ~0 -0", changes(c.Counts))
	}
	p.f.Exec(`DELETE FROM t WHERE id = 1`)
	require.Equal(t, "+1 ~0 -0", changes(p.compare().Counts))
}

func TestAComparisonGoesOnBesideAnIndexBuild(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain, publisher: fill})
	p.f.Exec(drift)
	defer p.u.Begin(`LOCK t IN SHARE UPDATE EXCLUSIVE MODE`)()
	require.Equal(t, "+3 ~2 -1", changes(p.compare().Counts))
}

func TestAComparisonHoldsNoWriterWhileItReads(t *testing.T) {
	t.Parallel()
	p := newPair(t, setup{both: plain, publisher: fill})
	c, err := p.compareAs(p.u, p.f, resync.Options{Progress: func(at resync.Progress) {
		if at.Stage == "hashing" {
			p.u.Exec(`SET LOCAL lock_timeout = '1min'; DELETE FROM t`)
			p.f.CatchUp(p.u)
		}
	}})
	require.NoError(t, err)
	require.Equal(t, "+0 ~0 -0", changes(c.Counts))
	require.EqualValues(t, 20, c.Rows)
	p.requireClean()
}
