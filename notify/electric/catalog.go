package electric

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// member is a table that Electric's publication lists by name.
type member struct {
	*catalog.Table
	// membership is the OID of its row in pg_publication_rel.
	membership uint32
}

// acceptsShapes reports whether one more shape on the table changes nothing in
// Postgres. Any other table Electric would publish, or lock to set its replica
// identity, so we ask for no shape on it.
func (m member) acceptsShapes() bool { return m.membership != 0 && m.Identity == "f" }

// memberOf adds its membership to a table of c, which may be nil. That is 0 for a
// table that is published only through an ancestor, or not at all.
func (t *Target) memberOf(c *catalog.Catalog, table *catalog.Table) member {
	if p := c.Publication(t.publication); p != nil && table != nil {
		return member{table, p.Members[table.OID].OID}
	}
	return member{Table: table}
}

// members lists the tables of Electric's publication, and reads no others.
func (t *Target) members(ctx context.Context) (members []member, err error) {
	c, err := catalog.Read(ctx, t.db, catalog.Publications)
	if err != nil {
		return nil, err
	}
	p := c.Publication(t.publication)
	if p == nil || len(p.Members) == 0 {
		return nil, nil
	}
	if c, err = catalog.Read(ctx, t.db, catalog.Keys, slices.Collect(maps.Keys(p.Members))...); err != nil {
		return nil, err
	}
	for _, table := range c.Tables {
		members = append(members, t.memberOf(c, table))
	}
	return members, nil
}

// readTables finds out what has become of each marked table, and of its name.
func (t *Target) readTables(ctx context.Context, purges []*tablePurge) error {
	var names []pg.Name
	for _, p := range purges {
		names = append(names, p.name)
	}
	holders, err := t.decoys.Holders(ctx, names)
	if err != nil {
		return err
	}
	var relIDs []uint32
	for i, p := range purges {
		relIDs = append(relIDs, p.relID, holders[i].OID)
	}
	c, err := catalog.Read(ctx, t.db, catalog.Keys, relIDs...)
	if err != nil {
		return err
	}
	for i, p := range purges {
		p.holder, p.current, p.marked = holders[i], t.memberOf(c, c.Named(p.name)), t.memberOf(c, c.Table(p.relID))
	}
	return nil
}

// lockedByElectric is true of a slot s if someone holds the advisory lock that an
// Electric takes on its slot's name. Any role can see that, unlike what a slot reads.
const lockedByElectric = `EXISTS (
	SELECT FROM pg_locks l
	WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND l.database = s.datoid
	  AND (l.classid::bigint << 32 | l.objid::bigint) = hashtext(s.slot_name::text))`

// slotState is the state of Electric's slot and of the publication that it reads.
type slotState struct {
	publicationOID uint32
	// problem is set if either is missing, or is not an Electric's.
	problem *notify.Problem
	// idle says that nothing is reading the slot at the moment.
	idle bool
}

func (t *Target) readSlot(ctx context.Context) (s slotState, err error) {
	var exists, locked bool
	var slots []string
	var reads *string
	err = t.db.QueryRow(ctx, `
		SELECT coalesce((SELECT oid FROM pg_publication WHERE pubname = $2), 0),
		       s.slot_name IS NOT NULL, s.active IS NOT TRUE, `+lockedByElectric+`,
		       -- Only START_REPLICATION's text names it, and only Electric's role and pg_read_all_stats see that.
		       (SELECT substring(query FROM $$publication_names '"?([^'"]+)$$) FROM pg_stat_activity WHERE pid = s.active_pid),
		       ARRAY(SELECT slot_name::text FROM pg_replication_slots
		             WHERE database = current_database() AND starts_with(slot_name, $3) ORDER BY 1)
		FROM (SELECT) AS one
		LEFT JOIN pg_replication_slots s ON s.slot_name = $1 AND s.database = current_database() AND s.plugin = 'pgoutput'`,
		t.slot, t.publication, slotPrefix).Scan(&s.publicationOID, &exists, &s.idle, &locked, &reads, &slots)
	if err != nil {
		return s, fmt.Errorf("look up slot %q: %w", t.slot, err)
	}
	fix := "check that this Electric syncs this database, and pass its ELECTRIC_REPLICATION_STREAM_ID as --electric-stream-id"
	if len(slots) > 0 {
		fix += " (slots here: " + strings.Join(slots, ", ") + ")"
	}
	switch {
	case !exists:
		s.problem = &notify.Problem{What: fmt.Sprintf("this database has no pgoutput slot %q", t.slot), Fix: fix}
	case s.publicationOID == 0:
		s.problem = &notify.Problem{What: fmt.Sprintf("this database has no publication %q", t.publication), Fix: fix}
	case !s.idle && !locked:
		s.problem = &notify.Problem{What: fmt.Sprintf("what reads slot %q is not an Electric", t.slot), Fix: fix}
	case reads != nil && !strings.EqualFold(*reads, t.publication):
		s.problem = &notify.Problem{
			What: fmt.Sprintf("slot %q reads publication %q, not %q", t.slot, *reads, t.publication),
			Fix:  "pass that name as --electric-publication",
		}
	}
	return s, nil
}

// positions returns how far Electric has confirmed its slot, and where the next
// WAL record will go.
func (t *Target) positions(ctx context.Context) (confirmed, insert pg.LSN, err error) {
	err = t.db.QueryRow(ctx, `
		SELECT coalesce((SELECT confirmed_flush_lsn FROM pg_replication_slots
		                 WHERE slot_name = $1 AND database = current_database()), '0/0')::text,
		       pg_current_wal_insert_lsn()::text`, t.slot).Scan(&confirmed, &insert)
	if err != nil {
		err = fmt.Errorf("read the position of slot %q: %w", t.slot, err)
	}
	return confirmed, insert, err
}

// exemptPublication keeps Electric's edits to its publication from being marked as
// changes. One with Electric's default prefix is exempt already.
func (t *Target) exemptPublication(ctx context.Context) error {
	if strings.HasPrefix(t.publication, publicationPrefix) {
		return nil
	}
	// A wrong name would silence the markers of someone else's publication.
	if slot, err := t.readSlot(ctx); err != nil || slot.problem != nil {
		return err
	}
	if _, err := t.db.Exec(ctx,
		"INSERT INTO shapedrop.exempt_publications (name) VALUES ($1) ON CONFLICT DO NOTHING", t.publication); err != nil {
		return fmt.Errorf("exempt publication %q from markers: %w", t.publication, err)
	}
	return nil
}
