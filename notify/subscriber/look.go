package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/journal"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
)

// The evidence for a marker. Each also means that the subscriber has passed its commit.
const (
	// The subscriber holds no copy of the table.
	evidenceAbsent = "absent"
	// Its copy has the table's shape, and the change left the rows as they were.
	evidencePassed = "passed"
	// Its copy has the table's shape and, row by row, its contents.
	evidenceCompared = "compared"
	// A repair gave its copy the table's shape, and whatever rows it lacked.
	evidenceRepaired = "repaired"
)

// lookPatience is the wait for a subscriber that lags. It is asked again later.
const lookPatience = 15 * time.Second

var unfinished = notify.Problem{What: "a repair of this subscriber did not finish", Fix: "run shapedrop confirm --repair"}

// Purge implements notify.Target. A repair may take as long as copying its tables.
func (n *node) Purge(ctx context.Context, markers []notify.Marker) ([]notify.Result, error) {
	var failure error
	if n.group.options.Repair {
		if failure = n.repair(ctx); failure != nil && ctx.Err() != nil {
			return nil, fmt.Errorf("the repair was cut short: run shapedrop confirm --repair, with a longer --confirm-timeout "+
				"if it was copying: %w", failure)
		}
	}
	results, err := n.lookDown(ctx, markers)
	if err != nil {
		return nil, errors.Join(failure, err)
	}
	for i, result := range results {
		if failure != nil && result.Evidence == "" {
			results[i] = notify.Result{Note: "not repaired: " + failure.Error(), Stuck: !transient(failure)}
		}
	}
	return results, nil
}

// lookDown looks at each node from the publisher down to n. Agreeing with a
// forwarder is worth nothing unless the forwarder agrees too.
func (n *node) lookDown(ctx context.Context, markers []notify.Marker) ([]notify.Result, error) {
	if err := n.place(ctx); err != nil {
		return nil, err
	}
	if n.parent == nil {
		return n.look(ctx, markers)
	}
	above, err := n.parent.lookDown(ctx, markers)
	if err != nil {
		return nil, fmt.Errorf("it is fed by %s: %w", n.parent.name, err)
	}
	results, err := n.look(ctx, markers)
	for i := range results {
		if above[i].Evidence == "" {
			results[i] = notify.Result{Note: "it is fed by " + n.parent.name + ": " + above[i].Note, Stuck: above[i].Stuck}
		}
	}
	return results, err
}

// A view is all that one look has found out about a node.
type view struct {
	*node
	*survey
	draft
	journal *journal.Journal
	// behind is why the node has not passed the markers' commits, if it has not.
	behind  error
	copying []catalog.Name
	// compared keeps a table from being compared once for each of its markers.
	compared map[catalog.Name]comparison
}

// view changes nothing. extra are markers to take in although n does not owe them.
func (n *node) view(ctx context.Context, extra []notify.Marker) (_ *view, err error) {
	v := &view{node: n, compared: map[catalog.Name]comparison{}}
	if v.survey, err = n.survey(ctx, n.group.publisher); err != nil {
		return nil, err
	}
	owed := map[string]bool{}
	for _, marker := range v.markers {
		owed[marker.ID] = true
	}
	v.markers = append(slices.DeleteFunc(slices.Clone(extra), func(m notify.Marker) bool { return owed[m.ID] }), v.markers...)
	subscriptions := v.survey.subscriptions
	if v.journal, err = readJournal(ctx, n, subscriptions); err != nil {
		return nil, err
	}
	if v.draft, err = v.toAgree(ctx, n.db, v.journal); err != nil {
		return nil, err
	}
	v.copying, err = n.unready(ctx, subscriptions)
	return v, err
}

// fence finds out whether the node has passed all that is committed upstream.
func (v *view) fence(ctx context.Context) error {
	patience := min(lookPatience, v.group.options.Timeout)
	if deadline, ok := ctx.Deadline(); ok {
		// Leave the time to say what the trouble is.
		patience = min(patience, time.Until(deadline)/2)
	}
	if len(v.Steps) > 0 {
		patience = min(patience, time.Second)
	}
	_, v.behind = v.catchUp(ctx, v.survey.subscriptions, patience)
	if behind := (*link.BehindError)(nil); errors.As(v.behind, &behind) {
		return nil
	}
	return v.behind
}

func (n *node) look(ctx context.Context, markers []notify.Marker) ([]notify.Result, error) {
	v, err := n.view(ctx, markers)
	if err != nil {
		return nil, err
	}
	if err := v.fence(ctx); err != nil {
		return nil, err
	}
	results := make([]notify.Result, len(markers))
	for i, marker := range markers {
		if results[i], err = v.judge(ctx, marker); err != nil {
			return nil, err
		}
	}
	return results, nil
}

func (v *view) judge(ctx context.Context, marker notify.Marker) (notify.Result, error) {
	change, err := marker.Change()
	if err != nil {
		return notify.Result{}, err
	}
	tables := []uint32{marker.RelID}
	for _, child := range change.Children {
		tables = append(tables, child.RelID)
	}
	if v.journal.Unfinished {
		return notify.Result{Note: unfinished.What + ": " + unfinished.Fix, Stuck: true}, nil
	}
	if mend := v.disagreement(marker, tables); mend != "" {
		if halted(v.behind) {
			mend += " (" + v.behind.Error() + ")"
		}
		return notify.Result{Note: mend, Stuck: true}, nil
	}
	if v.behind != nil {
		note := v.behind.Error()
		if len(v.Steps) > 0 {
			note += "; the subscriber also needs: " + plan.Script(v.Steps)
		}
		return notify.Result{Note: note, Stuck: halted(v.behind)}, nil
	}
	for _, name := range v.carriers(marker) {
		if slices.Contains(v.copying, name) {
			return notify.Result{Note: fmt.Sprintf("the initial copy of %s has not finished", name)}, nil
		}
	}
	evidence := evidencePassed
	if known := v.journal.Known[marker.RelID]; known != nil && slices.Contains(known.Seen, marker.ID) {
		evidence = evidenceRepaired
	} else if !v.Copies[marker.RelID] {
		evidence = evidenceAbsent
	}
	for _, name := range v.doubtful(marker) {
		if result, err := v.compare(ctx, marker, name); err != nil || result.Evidence == "" {
			return result, err
		}
		evidence = evidenceCompared
	}
	return notify.Result{Evidence: evidence}, nil
}

// carriers returns the published tables that now hold a marked table's rows, or
// its name.
func (v *view) carriers(marker notify.Marker) []catalog.Name {
	name := catalog.Name{Schema: marker.Schema, Table: marker.Table}
	if source := v.source.Table(marker.RelID); source != nil {
		name = source.Name
	}
	var names []catalog.Name
	if up := v.survey.upstream.Named(name); up != nil {
		for _, carrier := range up.Carriers() {
			names = append(names, carrier.Name)
		}
	}
	return names
}

// disagreement says what would give the copies of tables the right shape, or
// nothing if they have it.
func (v *view) disagreement(marker notify.Marker, tables []uint32) string {
	for _, finding := range v.Findings {
		if slices.Contains(tables, finding.RelID) {
			return finding.Text
		}
	}
	steps := slices.DeleteFunc(slices.Clone(v.Steps), func(s plan.Step) bool { return !slices.Contains(tables, s.RelID) })
	if slices.ContainsFunc(v.carriers(marker), func(name catalog.Name) bool { return slices.Contains(v.Unsubscribed, name) }) {
		steps = append(steps, v.refreshes()...)
	}
	if len(steps) == 0 {
		return ""
	}
	mend := "on the subscriber, run: " + plan.Script(steps)
	for _, name := range v.Stale[marker.RelID][:min(len(v.Stale[marker.RelID]), 1)] {
		mend += " then, if its rows differ: " + v.resyncCommand(name)
	}
	return mend + v.offer(marker, slices.ContainsFunc(steps, func(s plan.Step) bool { return s.Destructive }))
}

func (v *view) refreshes() []plan.Step {
	var steps []plan.Step
	for _, s := range v.survey.subscriptions {
		steps = append(steps, plan.Step{SQL: refresh(s)})
	}
	return steps
}

// offer names the flags that would have it done, if any would.
func (v *view) offer(marker notify.Marker, destructive bool) string {
	switch {
	case slices.ContainsFunc(v.old, func(m notify.Marker) bool { return m.ID == marker.ID }):
		return " (--repair never acts on a marker that is older than the target)"
	case destructive || marker.Kind == notify.Dropped:
		return " (or pass --repair --allow-drop)"
	default:
		return " (or pass --repair)"
	}
}
