package subscriber

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
)

type comparison struct {
	resync.Counts
	err error
}

// doubtful returns the tables whose rows must be compared to confirm a marker.
func (v *view) doubtful(marker notify.Marker) []catalog.Name {
	unequal := slices.DeleteFunc(v.carriers(marker), func(name catalog.Name) bool {
		table := v.local.Named(name)
		return table == nil || !slices.Contains(v.journal.Unequal, table.OID)
	})
	return append(unequal, v.Stale[marker.RelID]...)
}

// compare compares a table's rows with the publisher's, on behalf of a marker.
func (v *view) compare(ctx context.Context, marker notify.Marker, name catalog.Name) (notify.Result, error) {
	c, done := v.compared[name]
	if !done {
		notify.Progress(ctx, fmt.Sprintf("%s: comparing the rows of %s", v.name, name))
		c.Counts, c.err = v.resync(ctx, name, resync.Options{DryRun: true})
		v.compared[name] = c
	}
	up, mend := v.survey.upstream.Named(name), v.resyncCommand(name)
	if up.Partial {
		mend += " --mirror"
	}
	// Where no deletes are sent extra rows are the point, unless rows were changed.
	if up.Archived && slices.Contains([]notify.Kind{notify.Columns, notify.Renamed, notify.Key}, marker.Kind) {
		c.Deleted = 0
	}
	switch {
	case ctx.Err() != nil:
		return notify.Result{}, fmt.Errorf("comparing the rows of %s takes longer: raise --confirm-timeout: %w", name, ctx.Err())
	case c.err != nil:
		//nolint:nilerr // it concerns this marker alone, and is its note
		return notify.Result{Note: "its rows could not be compared: " + c.err.Error(), Stuck: !transient(c.err)}, nil
	case c.Approximate:
		return notify.Result{Note: fmt.Sprintf("the worker stopped while the rows of %s were compared", name)}, nil
	case c.Inserted+c.Updated+c.Deleted > 0:
		return notify.Result{Stuck: true, Note: fmt.Sprintf("the rows of %s differ (%d missing, %d wrong, %d extra): run %s",
			name, c.Inserted, c.Updated, c.Deleted, mend)}, nil
	default:
		return notify.Result{Evidence: evidenceCompared}, nil
	}
}

func (v *view) resyncCommand(name catalog.Name) string {
	command := "shapedrop resync " + shellQuote(name.String())
	if v.parent != nil {
		command += " --db " + v.parent.address()
	}
	return command + " --subscriber " + v.address()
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
