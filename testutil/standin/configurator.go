package standin

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// publishTimeout limits both an edit of the publication and a shape's wait for it.
const publishTimeout = 5 * time.Second

// runConfigurator handles one set of tables at a time. While it waits for a
// table's lock, no other table is published, unpublished or found to be gone.
func (e *Electric) runConfigurator() {
	for {
		select {
		case <-e.life.Done():
			return
		case <-e.tracker.queued:
		}
		var wanted tableSet
		e.locked(func() { wanted, e.tracker.next, e.tracker.busy = e.tracker.next, nil, true })
		if wanted != nil {
			if err := e.configure(wanted); err != nil {
				e.locked(func() { e.tracker.failedAll(err) })
			}
		}
		e.locked(func() { e.tracker.busy = false })
	}
}

// listing is what the catalog says of a table that is wanted or published.
type listing struct {
	oid          uint32
	name         name
	member, full bool
}

// configure is the publication check. It decides everything first, so an edit is
// made even if a later set has made it wrong by then.
//
//	table                    if it may edit          if not
//	dropped or renamed       remove its shapes       remove its shapes
//	wanted, not published    ADD TABLE               remove its shapes
//	wanted, not FULL         REPLICA IDENTITY FULL   remove its shapes
//	published, not wanted    DROP TABLE              nothing
func (e *Electric) configure(wanted tableSet) error {
	editable, err := e.checkPublication()
	if err != nil {
		return err
	}
	listings, err := e.list(wanted)
	if err != nil {
		return err
	}
	gone := maps.Clone(wanted)
	var edits []listing
	for _, l := range listings {
		valid := wanted[l.oid] == l.name
		if valid {
			delete(gone, l.oid)
		}
		if valid && l.member && l.full {
			e.locked(func() { e.tracker.configured(l.oid, l.name) })
		} else if valid || l.member {
			edits = append(edits, l)
		}
	}
	for oid := range gone {
		e.failTable(oid, errSchemaChanged)
	}
	for _, l := range edits {
		switch valid := wanted[l.oid] == l.name; {
		case editable && valid:
			e.publish(l)
		case editable:
			e.unpublish(l)
		case valid && !l.member:
			e.failTable(l.oid, knownError(fmt.Sprintf(
				"Database table %q is missing from the publication %q, which Electric may not edit", l.name, e.Publication)))
		case valid:
			e.failTable(l.oid, knownError(fmt.Sprintf("Database table %q lacks replica identity FULL", l.name)))
		}
	}
	return nil
}

// checkPublication reports whether Electric will edit the publication. Being a
// superuser or a member of the owner is not enough.
func (e *Electric) checkPublication() (editable bool, err error) {
	var owned, complete, generated bool
	err = e.pool.QueryRow(e.life, `
		SELECT pg_get_userbyid(pubowner) = current_role, pubinsert AND pubupdate AND pubdelete AND pubtruncate,
		       to_jsonb(p) @> '{"pubgencols": "s"}' -- a column since Postgres 18
		FROM pg_publication p WHERE pubname = $1`, pgx.QueryExecModeCacheStatement, e.Publication).Scan(&owned, &complete, &generated)
	if errors.Is(err, pgx.ErrNoRows) || err == nil && !complete {
		return false, knownError("The publication " + e.Publication + " is missing, or leaves out some operations")
	} else if err != nil {
		return false, err
	}
	e.locked(func() { e.tracker.generated = generated })
	return owned && !e.options.Manual, nil
}

func (e *Electric) list(wanted tableSet) ([]listing, error) {
	rows, _ := e.pool.Query(e.life, `
		WITH member AS (
		  SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1)
		SELECT c.oid, nspname, relname, c.oid IN (TABLE member), relreplident = 'f'
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE c.oid = ANY ($2::oid[] || ARRAY(TABLE member))
		ORDER BY c.oid`, pgx.QueryExecModeCacheStatement, e.Publication, slices.Collect(maps.Keys(wanted)))
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (l listing, err error) {
		err = row.Scan(&l.oid, &l.name.schema, &l.name.table, &l.member, &l.full)
		return l, err
	})
}

// publish works by name. Up to 1.7.12 nothing makes it wait for the writers of a
// table that is FULL already, so what they wrote before it is in no shape.
func (e *Electric) publish(l listing) {
	var statements []string
	if !l.member && !e.before(1, 7, 13) {
		statements = append(statements, "LOCK TABLE "+l.name.quoted()+" IN SHARE MODE")
	}
	if !l.member {
		statements = append(statements, e.alterPublication("ADD", l.name))
	}
	identity := "ALTER TABLE " + l.name.quoted() + " REPLICA IDENTITY FULL"
	if !l.full {
		statements = append(statements, identity)
	}
	err := e.edit(statements...)
	added := err == nil && !l.member
	if sqlState(err) == duplicateObject {
		// Somebody else added it since the check.
		if err = nil; !l.full {
			err = e.edit(identity)
		}
	}
	if err != nil {
		e.failTable(l.oid, err)
		return
	}
	e.locked(func() {
		if _, known := e.tracker.committed[l.oid]; added && (!known || e.tracker.waiters[l.oid] != nil) {
			e.published = append(e.published, l.name.String())
		}
		e.tracker.configured(l.oid, l.name)
	})
}

func (e *Electric) unpublish(l listing) {
	if err := e.edit(e.alterPublication("DROP", l.name)); err != nil && sqlState(err) != undefinedObject {
		e.failTable(l.oid, err)
		return
	}
	e.locked(func() { e.tracker.dropped(l.oid) })
}

func (e *Electric) alterPublication(verb string, n name) string {
	return "ALTER PUBLICATION " + pgx.Identifier{e.Publication}.Sanitize() + " " + verb + " TABLE " + n.quoted()
}

// edit runs statements in one transaction.
func (e *Electric) edit(statements ...string) error {
	_, err := e.pool.Exec(e.life, fmt.Sprintf("SET LOCAL statement_timeout = %d; %s",
		publishTimeout.Milliseconds(), strings.Join(statements, "; ")))
	return err
}

// failTable fails the shapes that wait for a table and, unless the cause is a
// timeout, removes its other shapes too. It evicts nothing from the inspector.
func (e *Electric) failTable(oid uint32, err error) {
	e.locked(func() { e.tracker.failed(oid, err) })
	if sqlState(err) != queryCanceled {
		e.purgeTables(err, oid)
	}
}
