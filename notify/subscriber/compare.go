package subscriber

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
)

// comparisons compares a node's copies on behalf of markers, each copy only once.
// The caller must call Close.
type comparisons struct {
	*resync.Comparer
	node *node
	done map[pg.Name]comparison
}

type comparison struct {
	resync.Comparison
	err error
}

func (n *node) comparer() *resync.Comparer {
	return &resync.Comparer{
		Publisher: n.upstream().Config().ConnConfig, Subscriber: n.db.Config().ConnConfig,
		Options: resync.Options{Timeout: n.group.options.Timeout, MaxPause: n.group.options.MaxPause},
	}
}

func (n *node) comparisons() *comparisons {
	return &comparisons{Comparer: n.comparer(), node: n, done: map[pg.Name]comparison{}}
}

// of compares one copy, after a change of some kind. differs means that it was seen
// to differ, so that a resync may help.
func (cs *comparisons) of(ctx context.Context, name pg.Name, kind notify.Kind) (_ notify.Result, differs bool, _ error) {
	c, done := cs.done[name]
	if !done {
		notify.Progress(ctx, fmt.Sprintf("%s: comparing the rows of %s", cs.node.name, name))
		c.Comparison, c.err = cs.Compare(ctx, name.Schema, name.Table)
		cs.done[name] = c
	}
	if c.KeepsExtra != "" && removesNoRows(kind) {
		c.Deleted = 0
	}
	switch {
	case ctx.Err() != nil:
		return notify.Result{}, false, fmt.Errorf("comparing the rows of %s takes longer: raise --confirm-timeout: %w", name, ctx.Err())
	case c.err != nil:
		//nolint:nilerr // it concerns this marker alone, and is its note
		return notify.Result{Note: fmt.Sprintf("the rows of %s could not be compared: %v", name, c.err), Stuck: !transient(c.err)}, false, nil
	case c.Approximate:
		return notify.Result{Note: fmt.Sprintf("the worker stopped while the rows of %s were compared", name)}, false, nil
	case c.Inserted+c.Updated+c.Deleted > 0:
		return notify.Result{Stuck: true, Note: fmt.Sprintf("the rows of %s differ (%d missing, %d wrong, %d extra): run %s",
			name, c.Inserted, c.Updated, c.Deleted, cs.node.mendCommand(name, c.Comparison))}, true, nil
	default:
		return notify.Result{Evidence: evidenceCompared}, false, nil
	}
}

// removesNoRows reports whether a kind of change cannot be why a copy has rows that
// its table does not.
func removesNoRows(kind notify.Kind) bool {
	return kind == notify.Columns || kind == notify.Renamed || kind == notify.Key
}

// carriers returns the published tables that now hold the rows of a marked table
// and of the children that the marker names, or that have taken their names.
func (s *survey) carriers(marker notify.Marker) []pg.Name {
	var names []pg.Name
	add := func(relID uint32, name pg.Name) {
		if source := s.source.Table(relID); source != nil {
			name = source.Name
		}
		if up := s.upstream.Named(name); up != nil {
			for _, carrier := range up.Carriers() {
				names = append(names, carrier.Name)
			}
		}
	}
	add(marker.RelID, pg.Name{Schema: marker.Schema, Table: marker.Table})
	// A detail that cannot be read has already failed the plan.
	change, _ := marker.Change()
	for _, child := range change.Children {
		add(child.RelID, pg.Name{Schema: child.Schema, Table: child.Table})
	}
	return names
}

// copiesOf returns the subscribed tables that a marker puts in doubt.
func (s *survey) copiesOf(marker notify.Marker, d draft) []pg.Name {
	return append(slices.DeleteFunc(s.carriers(marker), func(name pg.Name) bool { return !streamed(d.local, name) }), d.Stale[marker.RelID]...)
}

// mendCommand returns the command that makes a copy equal.
func (n *node) mendCommand(name pg.Name, c resync.Comparison) string {
	if c.Partial {
		return n.resyncCommand(name) + " --mirror"
	}
	return n.resyncCommand(name)
}

func (n *node) resyncCommand(name pg.Name) string {
	command := "shapedrop resync " + shellQuote(name.String())
	if n.parent != nil {
		command += " --db " + n.parent.address()
	}
	return command + " --subscriber " + n.address()
}

// address stands for the node's URL in advice. Its name may be just a name.
func (n *node) address() string {
	if strings.Contains(n.name, "://") {
		return n.name
	}
	return "<URL of " + n.name + ">"
}

// shellQuote makes text one word of a command that a person may paste.
func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
