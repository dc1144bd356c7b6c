package check

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/check/internal/scratchdb"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/reach"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// Postgres records neither which role a slot is for nor which publications it reads, and a
// role with REPLICATION may serve a physical standby or a consumer that never queries. So a
// role's need to read what a publication carries is inferred:
//
//	the role                                            finding
//	uses a slot that is known to read the publication   error
//	uses a slot, and can read all that it carries       error
//	can read some of that, and may be using a slot      warning
//	is created with REPLICATION by the SQL under check  warning
//
// It is a warning too wherever the scratch database's rights may not be the real ones, and
// for a table that Electric reads only if it is asked to.

// A reader is a role that may copy published tables.
type reader struct {
	name string
	// real is nil for a superuser, and for a role that is known only from the SQL. slots are
	// those that it uses.
	real      *live.Replicator
	slots     []live.Slot
	superuser bool
	// ungranted means that it could read no published table before the pending migrations.
	// It then gets its grants elsewhere, or needs none.
	ungranted bool
	// atStart is the scratch tables' row security before the pending migrations, on a borrowed server.
	atStart map[uint32]rowSecurity
}

// realReaders returns the roles of the real database that use a slot, or may.
func (r *replayer) realReaders() (readers []*reader) {
	if r.live == nil {
		return nil
	}
	for _, role := range r.live.Roles {
		if slots := slices.DeleteFunc(slices.Clone(r.live.Slots), func(s live.Slot) bool { return s.Role != role }); len(slots) > 0 {
			// A superuser is no Replicator, and has every right.
			real := r.live.Replicator(role)
			readers = append(readers, &reader{name: role, real: real, slots: slots, superuser: real == nil})
		}
	}
	if len(r.live.Slots) == 0 || slices.ContainsFunc(r.live.Slots, func(s live.Slot) bool { return s.Role == "" }) {
		for _, role := range r.live.Unattached() {
			readers = append(readers, &reader{name: role.Name, real: &role})
		}
	}
	return readers
}

func (t *trace) findReaders() []*reader {
	readers := t.realReaders()
	var real []string
	if t.hasRealRoles() {
		real = t.live.Roles
	}
	// Whether these have REPLICATION is asked at each observation. Other roles of a borrowed
	// server are none of ours.
	scripts := t.scripts(t.migrations)
	if slices.ContainsFunc(scripts, func(script string) bool { return sqltext.Contains(script, "replication") }) {
		created := without(scratchdb.CreatedRoles(strings.Join(scripts, "\n;\n")), real)
		slices.Sort(created)
		for _, name := range slices.Compact(created) {
			readers = append(readers, &reader{name: name})
		}
	}
	return readers
}

// A need is a reading, with how sure it is that the role makes it.
type need struct {
	reach.Reading
	*reader
	sure bool
	// ifGranted means that the role is not meant to read the table unless it has a grant on it.
	ifGranted bool
}

// readerHazards finds the published tables that a reader cannot read in full.
func (t *trace) readerHazards(ctx context.Context, conn *pgx.Conn) (found []effect, err error) {
	if len(t.readers) == 0 {
		return nil, nil
	}
	needs, err := t.needs(ctx, conn)
	if err != nil {
		return nil, err
	}
	report := func(n need, o reach.Obstacle) {
		o.Key += " " + n.name
		e := publisherEffect(n.Table, o)
		if n.sure {
			e.Severity = finding.Error
		}
		found = append(found, e)
	}
	if found, err = t.lostLogins(ctx, conn); err != nil {
		return nil, err
	}
	if t.scratch.Borrowed() {
		if err := t.hiddenFromRealRoles(ctx, conn, needs, report); err != nil {
			return nil, err
		}
		needs = slices.DeleteFunc(needs, func(n need) bool { return n.real != nil })
	}
	var readings []reach.Reading
	granted := map[*reader]int{}
	for _, n := range needs {
		readings = append(readings, n.Reading)
		granted[n.reader]++
	}
	// A reading's missing grant comes ahead of its hidden rows.
	unread := map[int]bool{}
	err = reach.Unreadable(ctx, conn, readings, func(i int, o reach.Obstacle) {
		n := needs[i]
		if o.Kind == reach.NoGrant {
			granted[n.reader]--
			if unread[i] = n.ifGranted; n.ungranted {
				return
			}
		}
		if !unread[i] {
			report(n, o)
		}
	})
	// The first observation is of the start.
	if t.now == t.start {
		for r, tables := range granted {
			r.ungranted = r.real == nil && tables == 0
		}
	}
	return found, err
}

// needs returns one for each reader and each table that it may have to read.
func (t *trace) needs(ctx context.Context, conn *pgx.Conn) (needs []need, err error) {
	var replicating []string
	if err := conn.QueryRow(ctx, "SELECT ARRAY(SELECT rolname::text FROM pg_roles WHERE rolreplication AND NOT rolsuper)").Scan(&replicating); err != nil {
		return nil, err
	}
	sent, err := t.sentTables(ctx, conn)
	if err != nil {
		return nil, err
	}
	for _, r := range t.readers {
		if r.superuser || r.real == nil && !slices.Contains(replicating, r.name) {
			continue
		}
		at := map[uint32]int{}
		for _, s := range sent {
			reads, sure, deployersOwn := t.reads(r, s.publication)
			if !reads {
				continue
			}
			for _, table := range s.tables {
				// Who will own a new table, and so whose default privileges count, is inferred too.
				n := need{Reading: t.reading(r, table), reader: r, sure: sure && (deployersOwn || t.realTables[table.OID] != nil)}
				n.ifGranted = slices.Contains(t.shapeless, s.publication) && !t.couldRead(r, table.Table)
				if i, again := at[table.OID]; !again {
					at[table.OID], needs = len(needs), append(needs, n)
				} else if n.sure && !needs[i].sure || needs[i].ifGranted {
					needs[i] = n
				}
			}
		}
	}
	return needs, nil
}

// couldRead reports whether a real role has a grant on the table, or on the one that had its name.
func (t *trace) couldRead(r *reader, table *catalog.Table) bool {
	real := cmp.Or(t.realTables[table.OID], t.live.Named(table.Name))
	return real != nil && r.real.Reads[real.OID]
}

// why completes "role x, which".
func (r *reader) why() string {
	switch {
	case len(r.slots) == 0:
		return "has REPLICATION"
	case r.slots[0].Presumed:
		return "is taken to use slot " + display.Name(r.slots[0].Name)
	}
	return "uses slot " + display.Name(r.slots[0].Name)
}

func (t *trace) reading(r *reader, table catalog.Published) reach.Reading {
	reading := reach.Reading{Table: table.Table, Columns: table.SentColumns, Role: r.name, Why: r.why()}
	if r.real != nil && r.name == t.live.Deployer {
		reading.StandIn = deployerStandIn
	}
	return reading
}

// sent is the tables that a publication sends. With no publication, it is those that a
// plugin such as wal2json does.
type sent struct {
	publication string
	tables      []catalog.Published
}

func (t *trace) sentTables(ctx context.Context, conn *pgx.Conn) (all []sent, err error) {
	// A grant on the columns of a list is enough, and only then are the columns needed.
	c := t.now
	for _, p := range c.Publications {
		for _, member := range p.Members {
			if member.ColumnList != nil && c == t.now {
				if c, err = live.ReadCatalog(ctx, conn, catalog.Columns, t.historyTable); err != nil {
					return nil, err
				}
			}
		}
	}
	for _, p := range c.Publications {
		if slices.Contains(t.shapeless, p.Name) {
			all = append(all, sent{p.Name, decoded(c)})
		} else {
			all = append(all, sent{p.Name, c.Published([]string{p.Name})})
		}
	}
	if len(t.decoders()) > 0 {
		all = append(all, sent{tables: decoded(c)})
	}
	return all, nil
}

// decoded returns the tables that a consumer of every table would query.
func decoded(c *catalog.Catalog) (tables []catalog.Published) {
	for _, table := range c.Tables {
		if !table.Unlogged && !table.Partition && !table.FromExtension {
			tables = append(tables, catalog.Published{Table: table})
		}
	}
	return tables
}

// reads applies the table above to one publication, or with "" to the slots that ignore them.
// deployersOwn means that the deployer owns all that it carries in the real database.
func (t *trace) reads(r *reader, publication string) (reads, sure, deployersOwn bool) {
	onRequest := slices.Contains(t.shapeless, publication)
	if r.real == nil {
		return !onRequest, false, false
	}
	named, possible := false, len(r.slots) == 0
	for _, slot := range r.slots {
		named = named || slices.Contains(slot.Publications, publication)
		possible = possible || slot.DecodesEverything == (publication == "") && slot.Publications == nil
	}
	if onRequest {
		known := slices.ContainsFunc(t.live.Slots, func(s live.Slot) bool { return s.Role != "" && slices.Contains(s.Publications, publication) })
		return named || possible && !known, false, false
	}
	carried := t.live.Published([]string{publication})
	if publication == "" {
		carried = decoded(t.live.Catalog)
	}
	readable := 0
	deployersOwn = t.live.Deployer != ""
	for _, table := range carried {
		if r.real.Reads[table.OID] {
			readable++
		}
		deployersOwn = deployersOwn && t.live.DeployerOwns[table.OID]
	}
	// Of a publication that carries nothing yet, any role that reads tables may be the reader.
	reads = named || possible && (readable > 0 || len(carried) == 0 && len(r.real.Reads) > 0)
	sure = named || len(r.slots) > 0 && readable > 0 && readable == len(carried)
	return reads, sure && t.hasSameMigrations(), deployersOwn
}
