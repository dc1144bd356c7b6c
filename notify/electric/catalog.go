package electric

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
)

// No query here takes a lock on a user's table, as pg_publication_tables would.

// place is what holds a table's name now.
type place struct {
	name         name
	schemaExists bool
	// relID is the relation with the name, or 0. relKind is its pg_class.relkind,
	// or "T" for a type that is no relation, or "" if the name is free.
	relID   uint32
	relKind string
	// membership is the OID of its own row in Electric's publication, or 0.
	membership   uint32
	fullIdentity bool
	key          []string
	// ours says that this role may put a decoy there.
	ours bool
}

func (p place) isTable() bool { return p.relKind == "r" || p.relKind == "p" }

// published reports whether one more shape on the table changes nothing in
// Postgres. Being published through an ancestor is not enough for that.
func (p place) published() bool { return p.membership != 0 && p.fullIdentity }

// locate returns the place of each name, in order.
func (t *Target) locate(ctx context.Context, names []name) ([]place, error) {
	schemas, tables := make([]string, len(names)), make([]string, len(names))
	for i, n := range names {
		schemas[i], tables[i] = n.schema, n.table
	}
	rows, _ := t.db.Query(ctx, `
		SELECT wanted.schema, wanted.name, n.oid IS NOT NULL, coalesce(c.oid, 0),
		       coalesce(c.relkind::text,
		                (SELECT 'T' FROM pg_type WHERE typnamespace = n.oid AND typname = wanted.name
		                 -- CREATE TABLE moves an array type out of its way by itself.
		                 AND (typelem = 0 OR typtype = 'd')), ''),
		       coalesce((SELECT m.oid FROM pg_publication_rel m JOIN pg_publication p ON p.oid = m.prpubid
		                 WHERE m.prrelid = c.oid AND p.pubname = $3), 0),
		       coalesce(c.relreplident = 'f', false),
		       ARRAY(SELECT a.attname::text FROM pg_constraint k
		             JOIN pg_attribute a ON a.attrelid = k.conrelid AND a.attnum = ANY (k.conkey)
		             WHERE k.conrelid = c.oid AND k.contype = 'p' ORDER BY a.attnum),
		       coalesce(pg_has_role(c.relowner, 'USAGE'), true)
		       AND coalesce(has_schema_privilege(n.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE'))
		FROM unnest($1::text[]::name[], $2::text[]::name[]) WITH ORDINALITY AS wanted (schema, name, position)
		LEFT JOIN pg_namespace n ON n.nspname = wanted.schema
		LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name
		ORDER BY wanted.position`, schemas, tables, t.publication)
	places, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (p place, err error) {
		err = row.Scan(&p.name.schema, &p.name.table, &p.schemaExists, &p.relID, &p.relKind,
			&p.membership, &p.fullIdentity, &p.key, &p.ours)
		return p, err
	})
	if err != nil {
		return nil, fmt.Errorf("look up tables: %w", err)
	}
	return places, nil
}

// memberships maps those of the tables that still exist to the OID of their row
// in Electric's publication, or to 0.
func (t *Target) memberships(ctx context.Context, relIDs []uint32) (map[uint32]uint32, error) {
	rows, _ := t.db.Query(ctx, `
		SELECT c.oid, coalesce((SELECT m.oid FROM pg_publication_rel m JOIN pg_publication p ON p.oid = m.prpubid
		                        WHERE m.prrelid = c.oid AND p.pubname = $2), 0)
		FROM pg_class c WHERE c.oid = ANY ($1::oid[])`, relIDs, t.publication)
	found := map[uint32]uint32{}
	var relID, membership uint32
	_, err := pgx.ForEachRow(rows, []any{&relID, &membership}, func() error {
		found[relID] = membership
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read publication %q: %w", t.publication, err)
	}
	return found, nil
}

// lockedByElectric is true of a slot s if someone holds the advisory lock that
// an Electric takes on its slot's name. Unlike what a slot reads, any role can see it.
const lockedByElectric = `EXISTS (
	SELECT FROM pg_locks l
	WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND l.database = s.datoid
	  AND (l.classid::bigint << 32 | l.objid::bigint) = hashtext(s.slot_name::text))`

// link is the state of Electric's slot and publication.
type link struct {
	// publication is its OID, or 0.
	publication uint32
	// fault is set if they are not there, or are not an Electric's.
	fault *notify.Problem
	// idle says that nothing is reading the slot at the moment.
	idle bool
}

func (t *Target) survey(ctx context.Context) (link, error) {
	var l link
	var exists, locked bool
	var slots []string
	var reads *string
	err := t.db.QueryRow(ctx, `
		SELECT coalesce((SELECT oid FROM pg_publication WHERE pubname = $2), 0),
		       s.slot_name IS NOT NULL, s.active IS NOT TRUE, `+lockedByElectric+`,
		       -- Shown only to Electric's own role, and to pg_read_all_stats.
		       (SELECT substring(query FROM $$publication_names '"?([^'"]+)$$) FROM pg_stat_activity WHERE pid = s.active_pid),
		       ARRAY(SELECT slot_name::text FROM pg_replication_slots
		             WHERE database = current_database() AND starts_with(slot_name, $3) ORDER BY 1)
		FROM (SELECT) AS one
		LEFT JOIN pg_replication_slots s ON s.slot_name = $1 AND s.database = current_database() AND s.plugin = 'pgoutput'`,
		t.slot, t.publication, slotPrefix).Scan(&l.publication, &exists, &l.idle, &locked, &reads, &slots)
	if err != nil {
		return l, fmt.Errorf("look up slot %q: %w", t.slot, err)
	}
	fix := "check that this Electric syncs this database, and pass its ELECTRIC_REPLICATION_STREAM_ID as --electric-stream-id"
	if len(slots) > 0 {
		fix += " (slots here: " + strings.Join(slots, ", ") + ")"
	}
	switch {
	case !exists:
		l.fault = &notify.Problem{What: fmt.Sprintf("this database has no pgoutput slot %q", t.slot), Fix: fix}
	case l.publication == 0:
		l.fault = &notify.Problem{What: fmt.Sprintf("this database has no publication %q", t.publication), Fix: fix}
	case !l.idle && !locked:
		l.fault = &notify.Problem{What: fmt.Sprintf("what reads slot %q is not an Electric", t.slot), Fix: fix}
	case reads != nil && !strings.EqualFold(*reads, t.publication):
		l.fault = &notify.Problem{
			What: fmt.Sprintf("slot %q reads publication %q, not %q", t.slot, *reads, t.publication),
			Fix:  "pass that name as --electric-publication",
		}
	}
	return l, nil
}

// positions returns how far Electric has confirmed its slot, and where the next
// WAL record will go.
func (t *Target) positions(ctx context.Context) (confirmed, insert uint64, err error) {
	err = t.db.QueryRow(ctx, `
		SELECT coalesce((SELECT confirmed_flush_lsn FROM pg_replication_slots
		                 WHERE slot_name = $1 AND database = current_database()), '0/0') - '0/0',
		       pg_current_wal_insert_lsn() - '0/0'`, t.slot).Scan(&confirmed, &insert)
	if err != nil {
		err = fmt.Errorf("read the position of slot %q: %w", t.slot, err)
	}
	return confirmed, insert, err
}

// named lists the slots and publications of all the instances.
func (t *Target) named() (slots, publications []string) {
	for _, instance := range t.instances {
		slots, publications = append(slots, instance.slot), append(publications, instance.publication)
	}
	return slots, publications
}
