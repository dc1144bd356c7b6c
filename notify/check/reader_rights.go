package check

import (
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
// It is a warning too wherever the scratch database's rights may not be the real ones.

// A reader is a role that may copy published tables.
type reader struct {
	name string
	// real is nil for a role that is known only from the SQL. slots are those that it uses.
	real  *live.Replicator
	slots []live.Slot
	// ungranted means that it could read no published table before the pending migrations.
	// It then gets its grants elsewhere, or needs none.
	ungranted bool
}

func (t *trace) findReaders() (readers []*reader) {
	var real []string
	if t.hasRealRoles() {
		real = t.live.Roles
		idle := len(t.live.Slots) == 0 || slices.ContainsFunc(t.live.Slots, func(s live.Slot) bool { return s.Role == "" })
		for _, role := range t.live.Replicators {
			slots := slices.DeleteFunc(slices.Clone(t.live.Slots), func(s live.Slot) bool { return s.Role != role.Name })
			if idle || len(slots) > 0 {
				readers = append(readers, &reader{name: role.Name, real: &role, slots: slots})
			}
		}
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
	var readings []reach.Reading
	granted := map[*reader]int{}
	for _, n := range needs {
		readings = append(readings, n.Reading)
		granted[n.reader]++
	}
	err = reach.Unreadable(ctx, conn, readings, func(i int, o reach.Obstacle) {
		n := needs[i]
		if o.Kind == reach.NoGrant {
			if granted[n.reader]--; n.ungranted {
				return
			}
		}
		o.Key += " " + n.name
		e := publisherEffect(n.Table, o)
		if n.sure {
			e.Severity = finding.Error
		}
		found = append(found, e)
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
		if r.real == nil && !slices.Contains(replicating, r.name) {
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
				n := need{t.reading(r, table), r, sure && (deployersOwn || t.realTables[table.OID] != nil)}
				if i, again := at[table.OID]; !again {
					at[table.OID], needs = len(needs), append(needs, n)
				} else if n.sure && !needs[i].sure {
					needs[i] = n
				}
			}
		}
	}
	return needs, nil
}

func (t *trace) reading(r *reader, table catalog.Published) reach.Reading {
	reading := reach.Reading{Table: table.Table, Columns: table.SentColumns, Role: r.name, Why: "has REPLICATION"}
	if len(r.slots) > 0 {
		reading.Why = "uses slot " + display.Name(r.slots[0].Name)
	}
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
		all = append(all, sent{p.Name, c.Published([]string{p.Name})})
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
	if r.real == nil {
		return true, false, false
	}
	named, possible := false, len(r.slots) == 0
	for _, slot := range r.slots {
		named = named || slices.Contains(slot.Publications, publication)
		possible = possible || slot.DecodesEverything == (publication == "") && slot.Publications == nil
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
