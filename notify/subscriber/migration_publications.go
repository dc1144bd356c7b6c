package subscriber

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql"
)

// A publicationCheck keeps a migration from committing what no repair could undo. A slot
// decodes each row by the publications as they were when the row was written. So the slot
// fails at that row for good, whatever is put right afterwards. Postgres 18 gets past a
// missing publication, but by leaving its rows out.
//
//	of a subscription's publications                 the migration is refused
//	one is dropped or renamed                        always
//	one is dropped or renamed, and then made again   if it also writes rows
//	two send different columns of a table            always
//	two do so only between two statements            if it also writes rows
type publicationCheck struct {
	*Group
	// readers is nil until the first migration.
	readers []publicationReader
	// mayAlter and mayRename mean that the text of a statement in this transaction suggests
	// so. They only decide when to look at the catalog, and how closely.
	mayAlter, mayRename bool
	// conflict is set if column lists disagreed after some statement of this transaction.
	conflict error
}

// A publicationReader is one subscription of a node that reads from the publisher. If the
// node is unreachable, guessed is set and it is taken to read every publication.
type publicationReader struct {
	node         *node
	publications []string
	guessed      bool
}

func (c *publicationCheck) reset() { c.mayAlter, c.mayRename, c.conflict = false, false, nil }

func (c *publicationCheck) before(ctx context.Context) error {
	if c.reset(); c.readers != nil {
		return nil
	}
	c.readers = []publicationReader{}
	for _, n := range c.nodes {
		if subscriptions, err := n.readSubscriptions(ctx); err != nil {
			all, err := publicationVersions(ctx, c.publisher)
			if err != nil {
				return err
			}
			c.readers = append(c.readers, publicationReader{n, slices.Sorted(maps.Keys(all)), true})
		} else if n.parent == nil {
			for _, s := range subscriptions {
				c.readers = append(c.readers, publicationReader{n, s.Publications, false})
			}
		}
	}
	return nil
}

// statement covers what a check before goose's COMMIT would miss: a statement outside any
// transaction, a file's own COMMIT, and a conflict that a later statement puts right.
func (c *publicationCheck) statement(ctx context.Context, conn *pgx.Conn, statement migrate.Statement, run func() error) (err error) {
	alters := sqltext.Contains(statement.SQL, "alter|drop publication")
	// Splitting at every semicolon also parts the statements of a DO block.
	c.mayRename = c.mayRename || alters && slices.ContainsFunc(strings.Split(statement.SQL, ";"), func(sql string) bool {
		return sqltext.Contains(sql, "publication") && sqltext.Contains(sql, "rename")
	})
	switch {
	case alters && !pg.InTransaction(conn):
		err = c.try(ctx, conn, statement.SQL)
	case c.mayAlter && inOpenTransaction(conn) && sqltext.Starts(statement.SQL, "commit|end"):
		err = c.beforeCommit(ctx, conn)
		c.reset()
	}
	if err != nil {
		return err
	}
	if err := run(); err != nil || !alters || !inOpenTransaction(conn) {
		return err
	}
	c.mayAlter = true
	return c.withMigration(ctx, conn, nil, func(m *migration) error {
		for _, r := range c.readers {
			if why, err := r.conflictingLists(ctx, m); err != nil {
				return err
			} else if why != "" {
				c.conflict = refusal(r.node, errors.New("for a while "+why+", and move the writes to a migration of their own"))
			}
		}
		return nil
	})
}

// try checks a statement that would commit at once, by running it and rolling it back. It
// uses the extended protocol, which refuses several statements in one: one might be a COMMIT.
func (c *publicationCheck) try(ctx context.Context, conn *pgx.Conn, statement string) error {
	if _, err := conn.Exec(ctx, "BEGIN"); err != nil {
		return err
	}
	_, err := conn.PgConn().ExecParams(ctx, statement, nil, nil, nil, nil).Close()
	if pg.ServerError(err) != nil {
		err = nil // the real run will say so, if it fails too
	} else if err == nil {
		err = c.beforeCommit(ctx, conn)
	}
	_, undo := conn.Exec(ctx, "ROLLBACK")
	return errors.Join(err, undo)
}

// beforeCommit fails if the transaction that is open on conn must not commit.
func (c *publicationCheck) beforeCommit(ctx context.Context, conn *pgx.Conn) error {
	if !inOpenTransaction(conn) || len(c.readers) == 0 {
		return nil
	}
	return c.withMigration(ctx, conn, nil, func(m *migration) error {
		before, err := publicationVersions(ctx, m.committed)
		if err != nil {
			return err
		}
		now, err := publicationVersions(ctx, m.db)
		if err != nil {
			return err
		}
		for _, r := range c.readers {
			if why, err := c.breaks(ctx, m, r, before, now); err != nil {
				return fmt.Errorf("see what the migration did to the publications: %w", err)
			} else if why != "" {
				return refusal(r.node, errors.New(why))
			}
		}
		if !m.wroteRows {
			return nil
		}
		return c.conflict
	})
}

// A publicationVersion tells one row version of pg_publication from another. Package catalog
// has no xmin, which is the only trace of a publication that is renamed and renamed back.
type publicationVersion struct{ OID, Xmin string }

func publicationVersions(ctx context.Context, db sql.DB) (byName map[string]publicationVersion, _ error) {
	err := db.QueryRow(ctx, `SELECT json_object_agg(pubname, json_build_object('oid', oid::text, 'xmin', xmin::text))
		FROM pg_catalog.pg_publication`).Scan(&byName)
	if err != nil {
		return nil, fmt.Errorf("read the publications: %w", err)
	}
	return byName, nil
}

// breaks says how the transaction breaks the slot of r, or returns "".
func (c *publicationCheck) breaks(ctx context.Context, m *migration, r publicationReader, before, now map[string]publicationVersion,
) (string, error) {
	reads := "its subscription reads"
	if r.guessed {
		reads = "it could not be asked whether it reads"
	}
	for _, name := range r.publications {
		was, existed := before[name]
		is, exists := now[name]
		switch {
		case !existed || is == was:
		case !exists:
			return fmt.Sprintf("%s publication %s, and its slot would never get past a write made while that is gone: "+
				"first take it out of the subscription with ALTER SUBSCRIPTION … SET PUBLICATION, or change it with ALTER PUBLICATION",
				reads, pg.Ident(name)), nil
		case m.wroteRows && (is.OID != was.OID || c.mayRename):
			return fmt.Sprintf("%s publication %s, which is dropped or renamed and then made again beside writes, and its slot would "+
				"never get past one made in between: use ALTER PUBLICATION … SET, or move the writes to a migration of their own",
				reads, pg.Ident(name)), nil
		}
	}
	return r.conflictingLists(ctx, m)
}

// conflictingLists says of which table the publications of r send different columns, or
// returns "". It looks only at tables that the migration has altered or published.
func (r publicationReader) conflictingLists(ctx context.Context, m *migration) (string, error) {
	if r.guessed || len(r.publications) < 2 {
		return "", nil
	}
	// Publishing a schema takes no lock on its tables, so then they all count.
	var addedSchema bool
	err := m.db.QueryRow(ctx, `SELECT coalesce(pg_stat_get_xact_tuples_inserted(to_regclass('pg_publication_namespace')) > 0, false)`).Scan(&addedSchema)
	if err != nil {
		return "", err
	}
	source, err := catalog.Read(ctx, m.db, catalog.Columns)
	if err != nil {
		return "", err
	}
	// ALTER PUBLICATION takes a ShareUpdateExclusiveLock on each table that it names.
	touched := func(t *catalog.Table) bool {
		return addedSchema || m.altered(t.OID) || slices.Contains(m.locks[t.OID], "ShareUpdateExclusiveLock")
	}
	for _, t := range source.Tables {
		if !slices.ContainsFunc(t.Lineage(), touched) {
			continue
		}
		names, lists := []string{}, map[string]bool{}
		for _, p := range source.Publications {
			if slices.Contains(r.publications, p.Name) && p.Lists(t) {
				names, lists[pg.Idents(p.Sends(t))] = append(names, pg.Ident(p.Name)), true
			}
		}
		if len(lists) > 1 {
			return fmt.Sprintf("its subscription reads publications %s, which would send different columns of %s, and its slot would never "+
				"get past a write to that: give the table the same column list in each", strings.Join(names, " and "), t.Label), nil
		}
	}
	return "", nil
}
