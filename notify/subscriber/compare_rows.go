package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
)

// A rowComparer compares the rows of a node's copies, each copy only once.
// The caller must call Close.
type rowComparer struct {
	*resync.Comparer
	node *node
	done map[pg.Name]comparison
	// repairer, if set, resyncs the copies that differ.
	repairer *repairer
}

// A comparison is the outcome for one copy. counts and err are what resync found,
// and Result what they mean for one kind of change.
type comparison struct {
	notify.Result
	counts resync.Comparison
	err    error
	// differs means that the copy was seen to differ, so that a resync may help.
	differs bool
}

func (n *node) rowComparer() *rowComparer {
	return &rowComparer{node: n, done: map[pg.Name]comparison{}, Comparer: &resync.Comparer{
		Publisher: n.upstream().Config().ConnConfig, Subscriber: n.db.Config().ConnConfig,
		Options: resync.Options{Timeout: n.group.options.Timeout, MaxPause: n.group.options.MaxPause},
	}}
}

// compareAll returns the comparison of the first copy to fail. If none does, the
// evidence says whether any had to be repaired.
func (rows *rowComparer) compareAll(ctx context.Context, kind notify.Kind, names ...pg.Name) (all comparison, _ error) {
	for _, name := range names {
		c, err := rows.compare(ctx, name, kind)
		if c.differs && rows.repairer != nil {
			c, err = rows.makeEqual(ctx, name, kind, c)
		}
		if err != nil || c.Evidence == "" {
			return c, err
		} else if all.Evidence != evidenceRepaired {
			all = c
		}
	}
	return all, nil
}

// compare compares one copy after a change of some kind. A failure that concerns only
// this copy is the result's note, and no error.
func (rows *rowComparer) compare(ctx context.Context, name pg.Name, kind notify.Kind) (comparison, error) {
	c, done := rows.done[name]
	if !done {
		rows.node.progress(ctx, "comparing the rows of %s", name)
		c.counts, c.err = rows.Compare(ctx, name.Schema, name.Table)
		rows.done[name] = c
	}
	missing, wrong, extra := c.counts.Inserted, c.counts.Updated, c.counts.Deleted
	if c.counts.KeepsExtra != "" && removesNoRows(kind) {
		extra = 0
	}
	switch {
	case ctx.Err() != nil:
		return c, fmt.Errorf("comparing the rows of %s takes longer: raise --confirm-timeout: %w", name, ctx.Err())
	case c.err != nil:
		c.Note, c.Stuck = fmt.Sprintf("the rows of %s could not be compared: %v", name, c.err), !transient(c.err)
	case c.counts.Approximate:
		c.Note = fmt.Sprintf("the worker stopped while the rows of %s were compared", name)
	case missing+wrong+extra > 0:
		c.differs, c.Stuck = true, true
		c.Note = fmt.Sprintf("the rows of %s differ (%d missing, %d wrong, %d extra): run %s",
			name, missing, wrong, extra, rows.node.resyncCommand(name, c.counts.Partial))
	default:
		c.Evidence = evidenceCompared
	}
	return c, nil
}

// removesNoRows reports whether a kind of change cannot explain extra rows in a copy.
func removesNoRows(kind notify.Kind) bool {
	return kind == notify.Columns || kind == notify.Renamed || kind == notify.Key
}

// copiesOf returns the subscribed tables whose rows a marker may have made wrong.
func (s *sourceState) copiesOf(marker notify.Marker, d schemaDiff) []pg.Name {
	return append(slices.DeleteFunc(s.carriers(marker), func(name pg.Name) bool { return !streamed(d.local, name) }), d.Stale[marker.RelID]...)
}

// needsNoComparison reports whether a marker may be confirmed without comparing rows.
// It is the only place that reasons about rows, and its list is closed:
//
//	change                                      provided that
//	a column is dropped
//	a table, its schema or a column is renamed  a repair does the same, in step
//	a column is added that is NULL in old rows  a repair does the same, in step
//
// In step means that the subscriber was stopped at the migration's commit, with every
// change in the old shape and none in the new. At any other time someone may have got
// the worker going by hand, with a new column beside the old one, say. d is the plan
// that is about to be carried out.
func (s *sourceState) needsNoComparison(marker notify.Marker, d schemaDiff) bool {
	change, err := marker.Change()
	if err != nil || change.Before == nil || change.After == nil || len(d.Stale[marker.RelID]) > 0 {
		return false
	}
	before, after, inStep := change.Before, change.After, s.inStep[marker.ID]
	if marker.Kind == notify.Renamed {
		return inStep
	}
	// If the columns look the same, something else changed, such as a label.
	if marker.Kind != notify.Columns || slices.Equal(before.Columns, after.Columns) {
		return false
	}
	for oid, was := range before.Types {
		if now, kept := after.Types[oid]; kept && !reflect.DeepEqual(was, now) {
			return false
		}
	}
	for _, now := range after.Columns {
		i := slices.IndexFunc(before.Columns, func(was notify.Column) bool { return was.Num == now.Num })
		if i < 0 {
			if !inStep || !nullInOldRows(s.source.Table(marker.RelID), d.local.Named(pg.Name{Schema: before.Schema, Table: before.Name}), now.Name) {
				return false
			}
			continue
		}
		was := before.Columns[i]
		if inStep {
			was.Name = now.Name
		}
		if was != now {
			return false
		}
	}
	return true
}

// nullInOldRows reports whether a column that is new to source, and that local is yet to
// be given, has no default anywhere. A user's type might bring one, on either side.
func nullInOldRows(source, local *catalog.Table, name string) bool {
	if source == nil || local == nil || slices.ContainsFunc(local.Tree(), func(t *catalog.Table) bool { return t.Column(name) != nil }) {
		return false
	}
	return !slices.ContainsFunc(source.Tree(), func(t *catalog.Table) bool {
		c := t.Column(name)
		return c == nil || c.NotNull || c.Defaulted || c.Missing != nil || !catalog.BuiltIn(c.TypeOID)
	})
}

// followedNote holds the OIDs of the subscriber's copies that were there when the target
// was first inspected, or have been compared since. A new table leaves no marker, and its
// initial copy can leave rows out without any error.
const followedNote = "followed tables"

// followedTables reads followedNote, and writes it from local if there is none.
func (n *node) followedTables(ctx context.Context, local *catalog.Catalog) (map[uint32]bool, error) {
	followed := map[uint32]bool{}
	if noted, err := n.notes().Get(ctx, followedNote, &followed); noted || err != nil {
		return followed, err
	}
	for _, t := range local.Tables {
		if t.Streamed {
			followed[t.OID] = true
		}
	}
	return followed, n.notes().Put(ctx, followedNote, followed)
}

// compareNewTables compares each copy that is new to the subscription, once its initial
// copy is over, and adds those that are equal to followedNote.
func (rows *rowComparer) compareNewTables(ctx context.Context, s *sourceState, local *catalog.Catalog) (failure error) {
	n := rows.node
	before, err := n.followedTables(ctx, local)
	if err != nil {
		return err
	}
	now := map[uint32]bool{}
	for _, t := range local.Tables {
		switch {
		case !t.Streamed:
		case before[t.OID] || t.Schema == ourSchema || n.group.options.AcceptLimits:
			now[t.OID] = true
		case t.Copying || !streamed(s.upstream, t.Name) || failure != nil:
		default:
			if failure = rows.compareUnmarked(ctx, s.upstream.Named(t.Name)); failure == nil {
				now[t.OID] = true
			} else {
				failure = fmt.Errorf("%s is new to the subscription, and %w%s", t.Name, failure, orAccept)
			}
		}
	}
	if maps.Equal(now, before) {
		return failure
	}
	return cmp.Or(failure, n.notes().Put(ctx, followedNote, now))
}

// compareUnmarked fails unless the copy of a table that has no marker is equal. One that
// is not sent every kind of change only has to have every row.
func (rows *rowComparer) compareUnmarked(ctx context.Context, up *catalog.Table) error {
	// No change is known to have removed rows, as with a change of columns.
	c, err := rows.compareAll(ctx, notify.Columns, up.Name)
	if err != nil || c.Evidence != "" || up.Partial && c.err == nil && c.counts.Inserted == 0 {
		return err
	}
	return errors.New(c.Note)
}

// resyncCommand returns the command that makes a copy equal, for a person to paste.
// partial means that the copy is not sent every kind of change.
func (n *node) resyncCommand(name pg.Name, partial bool) string {
	command := "shapedrop resync " + display.Shell(name.String())
	if n.parent != nil {
		command += " --db " + n.parent.address()
	}
	if command += " --subscriber " + n.address(); partial {
		command += " --mirror"
	}
	return command
}

// address stands for the node's URL in advice.
func (n *node) address() string {
	if strings.Contains(n.name, "://") {
		return n.name
	}
	return "<URL of " + n.name + ">"
}
