package standin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
)

type relation = *pglogrepl.RelationMessage

func nameOf(r relation) name { return name{r.Namespace, r.RelationName} }

// change is an insert, update or delete or, with neither row, a TRUNCATE. It
// names its table and does not carry the OID.
type change struct {
	table          name
	before, after  row
	oldKey, newKey string
	position       uint64
}

func (c change) truncates() bool { return c.before == nil && c.after == nil }

type transaction struct {
	xid     uint32
	lsn     uint64
	changes []change
}

// collector is what the stream remembers from one connection to the next. Only
// the stream's goroutine uses it.
type collector struct {
	// relations and oids are the last Relation message of each table.
	relations map[uint32]relation
	oids      map[name]uint32
	processed uint64
	// unflushed holds the shapes that keep the slot from advancing.
	unflushed map[*shape]unflushed
	// stopped holds the shapes to remove once the transaction is acknowledged.
	stopped []*shape
}

type unflushed struct {
	lsn uint64
	due time.Time
}

func newCollector() collector {
	return collector{relations: map[uint32]relation{}, oids: map[name]uint32{}, unflushed: map[*shape]unflushed{}}
}

// track compares a Relation message with the last for that table, by the names
// and types of its columns alone.
func (c *collector) track(r relation) (affected []string, unchanged bool) {
	n, known := nameOf(r), c.relations[r.RelationID]
	same := known != nil && nameOf(known) == n && c.oids[n] == r.RelationID
	if same {
		affected = append(changedColumns(known, r), changedColumns(r, known)...)
	} else if known != nil {
		delete(c.oids, nameOf(known))
	}
	// After a decoy, this is why the real table's next message is compared with nothing.
	delete(c.relations, c.oids[n])
	c.relations[r.RelationID], c.oids[n] = r, r.RelationID
	return affected, same && affected == nil
}

// changedColumns names the columns of a that b does not have with the same type.
func changedColumns(a, b relation) (names []string) {
	for _, column := range a.Columns {
		if !slices.ContainsFunc(b.Columns, func(other *pglogrepl.RelationMessageColumn) bool {
			return other.Name == column.Name && other.DataType == column.DataType
		}) {
			names = append(names, column.Name)
		}
	}
	return names
}

func (e *Electric) collectRelation(ctx context.Context, r relation) error {
	if err := e.noteDecoy(ctx, r); err != nil {
		return err
	}
	affected, unchanged := e.collector.track(r)
	if affected == nil {
		// The entry is reloaded from today's catalog, so the reconciler will see no change.
		e.inspector.evict(r.RelationID)
	}
	if err := e.learnParent(ctx, r); err != nil || unchanged || e.isDeaf() {
		return err
	}
	for _, s := range e.matching(func(s *shape) bool { return !s.stopped.Load() && s.brokenBy(r, affected) }) {
		e.inspector.evict(s.table.oid)
		s.stop(errStopped)
		e.collector.stopped = append(e.collector.stopped, s)
	}
	return nil
}

// brokenBy does not ask whether the shape is newer than the message.
func (s *shape) brokenBy(r relation, affected []string) bool {
	sameOID, sameName := s.table.oid == r.RelationID, s.name == nameOf(r)
	if !sameOID || !sameName {
		return sameOID || sameName
	}
	return s.listed == nil && len(s.table.columns) != len(r.Columns) ||
		slices.ContainsFunc(s.columns, func(column string) bool { return slices.Contains(affected, column) })
}

// noteDecoy is for Relations. Electric does no such thing.
func (e *Electric) noteDecoy(ctx context.Context, r relation) error {
	var current bool
	err := e.pool.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		               WHERE c.oid = $1 AND nspname = $2 AND relname = $3)`,
		pgx.QueryExecModeCacheStatement, r.RelationID, r.Namespace, r.RelationName).Scan(&current)
	if err == nil && !current {
		e.locked(func() { e.decoys = append(e.decoys, nameOf(r).String()) })
	}
	return err
}

// learnParent notes whose partition a table is, and evicts that parent.
func (e *Electric) learnParent(ctx context.Context, r relation) error {
	t, err := e.inspector.byOID(ctx, r.RelationID)
	switch {
	case errors.Is(err, errNoTable) && e.before(1, 7, 3):
		return crashError{collectorProcess, "it got a Relation message for " + nameOf(r).String() + ", which is gone"}
	case errors.Is(err, errNoTable):
		return nil
	case err != nil || t.parents == nil:
		return err
	}
	e.locked(func() { e.partitions[nameOf(r)] = t.parents[0] })
	parent, err := e.inspector.byName(ctx, t.parents[0])
	if err == nil {
		e.inspector.evict(parent.oid)
	} else if !errors.Is(err, errNoTable) {
		return err
	}
	return nil
}

func (e *Electric) collectTransaction(ctx context.Context, txn transaction) error {
	c := &e.collector
	if txn.lsn <= c.processed {
		return nil
	}
	if err := e.fillKeys(ctx, txn.changes); err != nil {
		return err
	}
	byTable := e.routeChanges(txn.changes)
	for _, s := range e.matching(func(s *shape) bool { return byTable[s.name] != nil && !s.stopped.Load() }) {
		changes := byTable[s.name]
		if s.where == "false" && !slices.ContainsFunc(changes, change.truncates) {
			continue
		}
		wrote, err := e.deliver(s, transaction{txn.xid, txn.lsn, changes})
		if err != nil && !e.isDeaf() {
			// The filter failed on a row, which ends this shape and no other.
			s.stop(err)
		}
		if _, waiting := c.unflushed[s]; wrote && !waiting {
			c.unflushed[s] = unflushed{txn.lsn, time.Now().Add(e.options.FlushPeriod)}
		}
		if s.stopped.Load() {
			c.stopped = append(c.stopped, s)
		}
	}
	c.processed = txn.lsn
	e.locked(func() { e.lastLSN = txn.lsn })
	return nil
}

// fillKeys looks up each table by name, which puts whatever has that name now
// into the inspector's cache, whether or not it has shapes.
func (e *Electric) fillKeys(ctx context.Context, changes []change) (err error) {
	keys := map[name][]string{}
	for i := range changes {
		c := &changes[i]
		if _, known := keys[c.table]; !known {
			keys[c.table] = nil
			if t, err := e.inspector.byName(ctx, c.table); err == nil {
				keys[c.table] = t.key()
			} else if !errors.Is(err, errNoTable) {
				return err
			}
		}
		if c.before != nil {
			c.oldKey, err = rowKey(c.table, keys[c.table], c.before)
		}
		if c.after != nil && err == nil {
			c.newKey, err = rowKey(c.table, keys[c.table], c.after)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// routeChanges also gives a partition's changes to its parent, with keys that
// still name the partition, and a parent's TRUNCATE to its partitions.
func (e *Electric) routeChanges(changes []change) map[name][]change {
	e.mu.Lock()
	defer e.mu.Unlock()
	byTable := map[name][]change{}
	for _, c := range changes {
		byTable[c.table] = append(byTable[c.table], c)
		if parent, ok := e.partitions[c.table]; ok {
			byTable[parent] = append(byTable[parent], c)
		}
		if !c.truncates() {
			continue
		}
		e.truncated = append(e.truncated, c.table.String())
		for child, parent := range e.partitions {
			if parent == c.table {
				byTable[child] = append(byTable[child], c)
			}
		}
	}
	return byTable
}

// flushed lowers a position to just before the first transaction that some
// shape has not flushed.
func (c *collector) flushed(position uint64) uint64 {
	maps.DeleteFunc(c.unflushed, func(s *shape, u unflushed) bool {
		select {
		case <-s.started:
			return s.stopped.Load() || time.Now().After(u.due)
		default:
			return false
		}
	})
	for _, u := range c.unflushed {
		position = min(position, u.lsn-1)
	}
	return position
}

// removeStopped removes each shape by itself, so they go in any order.
func (e *Electric) removeStopped() {
	for _, s := range e.collector.stopped {
		e.removeLater(errStopped, s)
	}
	e.collector.stopped = nil
}
