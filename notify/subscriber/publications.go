package subscriber

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql"
)

// A slotGuard keeps a migration from committing what no repair could undo. A slot
// decodes each row by the publications as they were when the row was written. So
// if one is missing for a single write, or two disagree on a table's columns, the
// slot fails there for good, whatever is put right afterwards. Postgres 18 gets past
// a missing publication, but by leaving its rows out.
type slotGuard struct {
	*Group
	// readings are nil until the first migration.
	readings []reading
	// suspect means that a statement of this transaction spoke of a publication, and
	// renamed that it spoke of renaming one.
	suspect, renamed bool
	// passing is how a statement of this transaction left a slot unable to decode.
	passing error
}

// A reading is the publications of one subscription. If its subscriber is out of
// reach, they are all that there are.
type reading struct {
	node         *node
	publications []string
	guessed      bool
}

// These only decide where to look more closely.
var (
	altersPublication  = regexp.MustCompile(`(?i)\b(ALTER|DROP)\s+PUBLICATION\b`)
	renamesPublication = regexp.MustCompile(`(?is)\bPUBLICATION\b[^;]*\bRENAME\b`)
	commits            = regexp.MustCompile(`(?is)^(\s|--[^\n]*\n|/\*.*?\*/)*(COMMIT|END)\b`)
)

func (g *slotGuard) reset() { g.suspect, g.renamed, g.passing = false, false, nil }

func (g *slotGuard) before(ctx context.Context) error {
	if g.reset(); g.readings != nil {
		return nil
	}
	g.readings = []reading{}
	for _, n := range g.nodes {
		subscriptions, err := n.subscriptions(ctx)
		if err != nil {
			unknown := reading{node: n, guessed: true}
			err := g.publisher.QueryRow(ctx, `SELECT ARRAY(SELECT pubname::text FROM pg_catalog.pg_publication)`).Scan(&unknown.publications)
			if err != nil {
				return fmt.Errorf("list the publications: %w", err)
			}
			g.readings = append(g.readings, unknown)
		} else if n.parent == nil {
			for _, s := range subscriptions {
				g.readings = append(g.readings, reading{node: n, publications: s.Publications})
			}
		}
	}
	return nil
}

// statement covers a file's own COMMIT, statements outside any transaction, and
// states that a later statement puts right.
func (g *slotGuard) statement(ctx context.Context, conn *pgx.Conn, statement migrate.Statement, run func() error) error {
	alters := altersPublication.MatchString(statement.SQL)
	g.renamed = g.renamed || renamesPublication.MatchString(statement.SQL)
	var err error
	switch status := conn.PgConn().TxStatus(); {
	case status == 'I' && alters:
		err = g.try(ctx, conn, statement.SQL)
	case status == 'T' && g.suspect && commits.MatchString(statement.SQL):
		err = g.refuse(ctx, conn)
		g.reset()
	}
	if err != nil {
		return err
	}
	if err := run(); err != nil || !alters || conn.PgConn().TxStatus() != 'T' {
		return err
	}
	g.suspect = true
	return pg.WithRollback(ctx, conn, func(db sql.DB) error {
		for _, r := range g.readings {
			why, err := conflictingLists(ctx, db, r)
			if err != nil {
				return err
			} else if why != "" {
				g.passing = refusal(r.node, errors.New("for a while "+why+", and move the writes to a migration of their own"))
			}
		}
		return nil
	})
}

// try runs a statement that would commit at once, and rolls it back. The extended
// protocol refuses several statements in one, of which one might be a COMMIT.
func (g *slotGuard) try(ctx context.Context, conn *pgx.Conn, statement string) error {
	if _, err := conn.Exec(ctx, "BEGIN"); err != nil {
		return err
	}
	_, err := conn.PgConn().ExecParams(ctx, statement, nil, nil, nil, nil).Close()
	if _, failed := errors.AsType[*pgconn.PgError](err); failed {
		err = nil // the real run will say so, if it fails too
	} else if err == nil {
		err = g.refuse(ctx, conn)
	}
	_, undo := conn.Exec(ctx, "ROLLBACK")
	return errors.Join(err, undo)
}

// refuse looks at the transaction that is open on conn.
func (g *slotGuard) refuse(ctx context.Context, conn *pgx.Conn) error {
	if conn.PgConn().TxStatus() != 'T' || len(g.readings) == 0 {
		return nil
	}
	committed, err := readPublications(ctx, g.publisher)
	if err != nil {
		return err
	}
	return pg.WithRollback(ctx, conn, func(db sql.DB) error {
		now, err := readPublications(ctx, db)
		if err != nil {
			return err
		}
		for _, r := range g.readings {
			why, err := g.breaks(ctx, db, r, committed, now)
			if err != nil {
				return fmt.Errorf("see what the migration did to the publications: %w", err)
			} else if why != "" {
				return refusal(r.node, errors.New(why))
			}
		}
		if g.passing == nil {
			return nil
		}
		if wrote, err := g.wrote(ctx, db); err != nil || !wrote {
			return err
		}
		return g.passing
	})
}

// publication is a row of pg_publication.
type publication struct{ oid, version string }

func readPublications(ctx context.Context, db sql.DB) (map[string]publication, error) {
	found := map[string]publication{}
	var name string
	var p publication
	rows, _ := db.Query(ctx, `SELECT pubname::text, oid::text, xmin::text FROM pg_catalog.pg_publication`)
	if _, err := pgx.ForEachRow(rows, []any{&name, &p.oid, &p.version}, func() error { found[name] = p; return nil }); err != nil {
		return nil, fmt.Errorf("read the publications: %w", err)
	}
	return found, nil
}

// breaks says how the transaction breaks the slot of a reading, if it does.
func (g *slotGuard) breaks(ctx context.Context, db sql.DB, r reading, committed, now map[string]publication) (string, error) {
	reads := "its subscription reads"
	if r.guessed {
		reads = "it could not be asked whether it reads"
	}
	for _, name := range r.publications {
		was, existed := committed[name]
		is, exists := now[name]
		switch {
		case !existed || is == was:
		case !exists:
			return fmt.Sprintf("%s publication %s, and its slot would never get past a write made while that is gone: "+
				"first take it out of the subscription with ALTER SUBSCRIPTION … SET PUBLICATION, or change it with ALTER PUBLICATION",
				reads, pgx.Identifier{name}.Sanitize()), nil
		// The row is another publication's, or may have been renamed and renamed back.
		case is.oid != was.oid || g.renamed:
			if wrote, err := g.wrote(ctx, db); wrote || err != nil {
				return fmt.Sprintf("%s publication %s, which is dropped or renamed and then made again beside writes, and its slot would "+
					"never get past one made in between: use ALTER PUBLICATION … SET, or move the writes to a migration of their own",
					reads, pgx.Identifier{name}.Sanitize()), err
			}
		}
	}
	return conflictingLists(ctx, db, r)
}

// wrote reports whether the transaction has put any row of a user's in the stream.
// goose writes its version last, and so do we our markers.
func (g *slotGuard) wrote(ctx context.Context, db sql.DB) (wrote bool, err error) {
	var (
		name            pg.Name
		oid, filenode   uint32
		written         bool
		oids, filenodes []uint32
	)
	// CREATE TABLE AS takes no lock for its rows, and a dropped table has no name.
	rows, _ := db.Query(ctx, `
		SELECT coalesce(n.nspname, '')::text, coalesce(c.relname, '')::text, l.relation, coalesce(c.relfilenode, 0),
		       l.mode = 'RowExclusiveLock' OR pg_stat_get_xact_tuples_inserted(l.relation) > 0
		FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE l.pid = pg_backend_pid() AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND l.relation >= 16384
		  AND (c.oid IS NULL OR c.relkind = 'r' AND c.relpersistence = 'p')`)
	_, err = pgx.ForEachRow(rows, []any{&name.Schema, &name.Table, &oid, &filenode, &written}, func() error {
		if name.Schema != ourSchema && !g.options.isVersionTable(name) {
			wrote, oids, filenodes = wrote || written, append(oids, oid), append(filenodes, filenode)
		}
		return nil
	})
	if err != nil || wrote {
		return wrote, err
	}
	// A TRUNCATE shows only as new storage, and a table that came and went not at all.
	err = g.publisher.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM unnest($1::oid[], $2::oid[]) t (oid, filenode) LEFT JOIN pg_catalog.pg_class c USING (oid)
		               WHERE CASE t.filenode WHEN 0 THEN c.oid IS NULL ELSE t.filenode <> c.relfilenode END)`, oids, filenodes).Scan(&wrote)
	return wrote, err
}

// conflictingLists looks at the tables that the transaction has altered or published.
func conflictingLists(ctx context.Context, db sql.DB, r reading) (string, error) {
	if r.guessed || len(r.publications) < 2 {
		return "", nil
	}
	var table string
	var names []string
	// Through jsonb, since Postgres 14 has no column lists. Before 18 a generated
	// column may be listed, and is never sent.
	err := db.QueryRow(ctx, `
		SELECT c.oid::regclass::text, array_agg(quote_ident(t.pubname) ORDER BY t.pubname)
		FROM pg_publication_tables t JOIN pg_namespace n ON n.nspname = t.schemaname
		JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
		WHERE t.pubname = ANY ($1::text[]) AND (pg_stat_get_xact_tuples_inserted(to_regclass('pg_publication_namespace')) > 0 OR
		      c.oid IN (SELECT unnest(relation || ARRAY(SELECT relid::oid FROM pg_partition_tree(relation))) FROM pg_locks
		                WHERE pid = pg_backend_pid() AND mode IN ('ShareUpdateExclusiveLock', 'AccessExclusiveLock') AND locktype = 'relation'))
		GROUP BY c.oid
		HAVING count(DISTINCT ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND to_jsonb(t) -> 'attnames' ? attname
		                            AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000) ORDER BY 1)) > 1
		LIMIT 1`, r.publications).Scan(&table, &names)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", nil
	}
	return fmt.Sprintf("its subscription reads publications %s, which would send different columns of %s, and its slot would never "+
		"get past a write to that: give the table the same column list in each", strings.Join(names, " and "), table), err
}
