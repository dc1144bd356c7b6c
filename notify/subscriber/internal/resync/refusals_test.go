package resync_test

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
	"github.com/shapedrop/shapedrop/testutil"
)

func hold(t testing.TB, db *testutil.DB, statements string) (release func()) {
	t.Helper()
	conn := db.Conn()
	_, err := conn.Exec(t.Context(), "BEGIN;"+statements)
	require.NoError(t, err)
	return func() {
		_, err := conn.Exec(context.Background(), "COMMIT")
		require.NoError(t, err)
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	onPublisher := func(sql string) func(*pair) { return func(p *pair) { p.u.Exec(sql) } }
	onSubscriber := func(sql string) func(*pair) { return func(p *pair) { p.operator = p.f; p.f.Exec(sql) } }
	for _, c := range testutil.Sample([]struct {
		name string
		setup
		prepare     func(*pair)
		table, want string
		timeout     time.Duration
	}{
		{name: "unknown table", table: "nope", want: "the publisher has no such table"},
		{name: "unpublished", prepare: onPublisher(`CREATE TABLE n ()`), table: "n", want: `not in the subscription: add it to publication "pub"`},
		{name: "not refreshed", prepare: onPublisher(`CREATE TABLE n (id int); ALTER PUBLICATION pub ADD TABLE n`), table: "n", want: "REFRESH PUBLICATION"},
		{
			name: "partition of a published root", table: "low", want: `part of "public"."t": resync that table`,
			setup: setup{both: partitioned, publish: `TABLE t WITH (publish_via_partition_root)`},
		},
		{name: "missing column", prepare: onPublisher(`ALTER TABLE t ADD extra int`), want: `lacks the published column "extra"`},
		{name: "cannot lock", prepare: onPublisher(`REVOKE UPDATE, DELETE, TRUNCATE ON t FROM app`), want: "GRANT SELECT, UPDATE ON"},
		{name: "cannot write", prepare: onSubscriber(`REVOKE DELETE ON t FROM app`), want: "GRANT SELECT, INSERT, UPDATE, DELETE ON"},
		{name: "policy on the publisher", prepare: onPublisher(`ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`), want: "on the publisher: connect as a role with BYPASSRLS"},
		{name: "policy on the subscriber", prepare: onSubscriber(`ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`), want: "on the subscriber: connect as a role with BYPASSRLS"},
		{name: "value that does not fit", prepare: onSubscriber(`DELETE FROM t WHERE id > 9; ALTER TABLE t ALTER v TYPE varchar(2) USING left(v, 2)`), want: "value too long"},
		{name: "deletes are not published", setup: setup{publish: `TABLE t WITH (publish = 'insert, update')`}, want: "--mirror to delete rows"},
		{
			name: "key that is not the publisher's", want: "check that its key is unique on the publisher too",
			prepare: func(p *pair) {
				p.u.Exec(`ALTER TABLE t DROP CONSTRAINT t_pkey; ALTER TABLE t ALTER id TYPE int USING CASE id WHEN 4 THEN 3 ELSE id END;
				          ALTER TABLE t ALTER v TYPE text USING 'v' || id`)
			},
		},
		{
			name: "replica trigger that drops rows", want: "only 0 of 3 rows took the change",
			prepare: onSubscriber(`
				CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
				CREATE TRIGGER nothing BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION nothing();
				ALTER TABLE t ENABLE ALWAYS TRIGGER nothing`),
		},
		{
			name: "foreign key, and no right to act as a replica", want: "must be able to set session_replication_role",
			prepare: func(p *pair) {
				p.f.Exec(`CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE)`)
				p.operator = newRole(p)
			},
		},
		{
			name: "second publisher", want: "also feeds it",
			prepare: func(p *pair) {
				other := p.u.Cluster.NewDB(p.t)
				other.Exec(plain + `; CREATE PUBLICATION pub FOR TABLE t`)
				p.f.Subscribe(other, "pub", "")
			},
		},
		{
			name: "two-way", want: "replicates back to the publisher",
			prepare: func(p *pair) {
				p.f.Exec(`CREATE PUBLICATION back FOR TABLE t`)
				p.u.Subscribe(p.f, "back", "copy_data = false")
			},
		},
		{name: "local writer", prepare: func(p *pair) { hold(p.t, p.f, `INSERT INTO t VALUES (77)`) }, want: "is writing to it on the subscriber"},
		{
			name: "open write on the publisher", timeout: time.Second, want: "keeps a write to it open",
			prepare: func(p *pair) { hold(p.t, p.u, `INSERT INTO t VALUES (77)`) },
		},
		{
			name: "blocked worker", timeout: time.Second, want: "is behind", setup: setup{both: plain + `; CREATE TABLE o (id int)`, publish: "TABLE t, o"},
			prepare: func(p *pair) { hold(p.t, p.f, `LOCK o`); p.u.Exec(`INSERT INTO o VALUES (1)`) },
		},
		{
			name: "row locks on the subscriber", timeout: time.Second, want: "could not line the subscriber up",
			prepare: func(p *pair) { hold(p.t, p.f, `SELECT FROM t FOR UPDATE`) },
		},
	}, 16) {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.both, c.publisher = cmp.Or(c.both, plain), fill
			p := newPair(t, c.setup)
			p.f.Exec(drift)
			if c.prepare != nil {
				c.prepare(p)
			}
			before := p.f.Admin.Checksum("t")
			_, err := p.try(cmp.Or(c.table, "t"), resync.Options{Timeout: c.timeout, MaxPause: 2 * time.Second})
			require.ErrorContains(t, err, c.want)
			require.NotContains(t, err.Error(), testutil.Password)
			require.Equal(t, before, p.f.Admin.Checksum("t"))
			p.requireClean()
		})
	}
}

// newRole returns a role that may do no more than read and write t.
func newRole(p *pair) *testutil.DB {
	role := "writer_" + p.f.Name
	p.f.Admin.Exec(`CREATE ROLE ` + role + ` LOGIN PASSWORD '` + testutil.Password + `'; GRANT SELECT, INSERT, UPDATE, DELETE ON t TO ` + role)
	return testutil.Open(p.t, p.f.URL+"&user="+role)
}

func TestGrantsOnTheTableAreEnough(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain, publisher: fill})
	p.f.Exec(drift)
	p.operator = newRole(p)
	require.Equal(t, "+3 ~2 -1", changes(p.resync("t", resync.Options{})))
	p.requireEqual("t")
}

func TestMirrorMakesUnpublishedChanges(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain, publisher: fill, publish: `TABLE t WITH (publish = 'insert')`})
	p.f.Exec(`DELETE FROM t WHERE id = 1`)
	require.Equal(t, "+1 ~0 -0", changes(p.resync("t", resync.Options{})))

	p.u.Exec(`DELETE FROM t WHERE id > 15`)
	require.Contains(t, p.resync("t", resync.Options{DryRun: true}).Warnings[0], "--mirror")
	require.Equal(t, "+0 ~0 -5", changes(p.resync("t", resync.Options{Mirror: true})))
	p.requireEqual("t")
}

func TestWriterThatArrivesDuringTheCopyIsCaught(t *testing.T) {
	t.Parallel()
	p := newPair(t, setup{both: plain, publisher: fill})
	p.f.Exec(`INSERT INTO t VALUES (77, 'local')`)
	written := make(chan error, 1)
	_, err := p.try("t", resync.Options{Progress: func(at resync.Progress) {
		if at.Stage == "comparing" {
			go func() { _, err := p.f.Pool.Exec(t.Context(), `INSERT INTO t VALUES (78, 'local')`); written <- err }()
			testutil.Eventually(t, "the writer to wait", func() bool {
				return p.f.Value(`SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted`) == "1"
			})
		}
	}})
	require.ErrorContains(t, err, "it has other writers")
	require.NoError(t, <-written)
	require.Equal(t, "2", p.f.Value(`SELECT count(*) FROM t WHERE v = 'local'`))
}
