package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/journal"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/reach"
)

// The evidence for a marker. Each also means that the subscriber has passed its commit.
const (
	// The subscriber holds no copy of the table.
	evidenceAbsent = "absent"
	// Its copy has the table's shape, and the change is harmless to rows.
	evidencePassed = "passed"
	// Its copy has the table's shape and, row by row, its contents.
	evidenceCompared = "compared"
	// One of the two above holds, after a repair.
	evidenceRepaired = "repaired"
)

// lookPatience is the wait for a subscriber that lags. It is asked again later.
const lookPatience = 15 * time.Second

var unfinished = notify.Problem{What: "a repair of this subscriber did not finish", Fix: "run shapedrop confirm --repair"}

// Purge implements notify.Target. A repair may take as long as copying its tables.
func (n *node) Purge(ctx context.Context, markers []notify.Marker) ([]notify.Result, error) {
	defer n.memory.dropVerdicts(markers)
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
	behind error
	// obstacles are what keeps the next changes from reaching the copies.
	obstacles []obstacle
}

// view changes nothing. extra are markers to take in although n does not owe them.
func (n *node) view(ctx context.Context, extra []notify.Marker) (_ *view, err error) {
	v := &view{node: n}
	if v.survey, err = n.survey(ctx, n.group.publisher); err != nil {
		return nil, err
	}
	v.patient = true
	owed := map[string]bool{}
	for _, marker := range v.markers {
		owed[marker.ID] = true
	}
	v.markers = append(slices.DeleteFunc(slices.Clone(extra), func(m notify.Marker) bool { return owed[m.ID] }), v.markers...)
	subscriptions := v.survey.subscriptions
	if v.journal, err = readJournal(ctx, n, subscriptions); err != nil {
		return nil, err
	}
	v.draft, err = v.toAgree(ctx, n.db, v.journal)
	return v, err
}

// findObstacles comes after any fence, so that the worker has been seen running.
func (v *view) findObstacles(ctx context.Context) (err error) {
	v.obstacles, err = v.node.obstacles(ctx, v.survey, v.db, v.local)
	return err
}

// weighObstacles also finds out which of them are meant, and notes how a new target stands.
func (v *view) weighObstacles(ctx context.Context) error {
	if err := v.findObstacles(ctx); err != nil {
		return err
	}
	if _, err := v.followed(ctx, v.local); err != nil {
		return err
	}
	return v.acceptLimits(ctx)
}

// fence finds out whether the node has passed all that is committed upstream, and
// whether it will get past what comes next.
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
	if behind := (*link.BehindError)(nil); v.behind == nil || errors.As(v.behind, &behind) {
		return v.weighObstacles(ctx)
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
	cs := n.comparisons()
	defer cs.Close(ctx)
	results := make([]notify.Result, len(markers))
	for i, marker := range markers {
		if results[i], err = v.judge(ctx, marker, cs); err != nil {
			return nil, err
		}
	}
	return results, nil
}

func (v *view) judge(ctx context.Context, marker notify.Marker, cs *comparisons) (notify.Result, error) {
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
	carriers := v.carriers(marker)
	for _, o := range v.obstacles {
		if slices.Contains(carriers, o.Table) && o.unconfirms() && (o.Cause != reach.Shape || len(v.Steps) == 0) {
			return notify.Result{Note: o.What + ": " + o.problem().Fix, Stuck: true}, nil
		}
	}
	if v.behind != nil {
		note := v.behind.Error()
		if len(v.Steps) > 0 {
			note += "; the subscriber also needs: " + plan.Script(v.Steps)
		}
		return notify.Result{Note: note, Stuck: halted(v.behind)}, nil
	}
	for _, name := range carriers {
		if local := v.local.Named(name); local != nil && local.Copying {
			return notify.Result{Note: fmt.Sprintf("the initial copy of %s has not finished", name)}, nil
		}
	}
	result, err := v.rows(ctx, marker, cs)
	if known := v.journal.Known[marker.RelID]; result.Evidence != "" && known != nil && slices.Contains(known.Seen, marker.ID) {
		result.Evidence = evidenceRepaired
	}
	return result, err
}

// rows judges the rows of a marker's copies, once they have the right shape.
func (v *view) rows(ctx context.Context, marker notify.Marker, cs *comparisons) (notify.Result, error) {
	verdict, judged := v.memory.verdict(marker)
	names := v.copiesOf(marker, v.draft)
	switch {
	case verdict.Evidence != "":
		return verdict, nil
	case len(names) == 0:
		return notify.Result{Evidence: evidenceAbsent}, nil
	case v.harmless(marker, v.draft):
		return notify.Result{Evidence: evidencePassed}, nil
	}
	for _, name := range names {
		result, differs, err := cs.of(ctx, name, marker.Kind)
		if differs && judged {
			// It also says why the repair could not mend them.
			return verdict, nil
		} else if err != nil || result.Evidence == "" {
			return result, err
		}
	}
	return notify.Result{Evidence: evidenceCompared}, nil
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
	if slices.ContainsFunc(v.carriers(marker), func(name pg.Name) bool { return slices.Contains(v.Unsubscribed, name) }) {
		steps = append(steps, v.refreshes()...)
	}
	if len(steps) == 0 {
		return ""
	}
	mend := "on the subscriber, run: " + plan.Script(steps)
	if names := v.copiesOf(marker, v.draft); len(names) > 0 && !v.harmless(marker, v.draft) {
		mend += " then, if its rows differ: " + v.resyncCommand(names[0])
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
