package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/reach"
)

// maxProblems is how many a run names. Doctor lists them all.
const maxProblems = 3

// Prepare implements notify.Preparer. A repair that starts from a subscriber in
// good order has only one migration to carry. And a new target's tables and limits
// are noted before any migration can add to them.
func (n *node) Prepare(ctx context.Context) error {
	if n.group.options.Repair {
		if err := n.repair(ctx); err != nil {
			return err
		}
	}
	if noted, err := n.notes().Get(ctx, limitsNote, new(map[string]bool)); noted || err != nil {
		return cmp.Or(err, n.place(ctx))
	}
	v, err := n.view(ctx, nil)
	if err != nil {
		return err
	}
	return v.weighObstacles(ctx)
}

// Settle implements notify.Settler. No marker announces a new table, a new enum
// label, a dropped constraint or a worker that is stuck.
func (n *node) Settle(ctx context.Context) error {
	if n.group.options.Repair {
		if err := n.repair(ctx); err != nil {
			return err
		}
	}
	v, err := n.view(ctx, nil)
	if err != nil {
		return err
	}
	if err := v.fence(ctx); err != nil {
		return err
	}
	if problems := v.problems(obstacle.unconfirms); len(problems) > 0 {
		var text []string
		for _, problem := range problems[:min(len(problems), maxProblems)] {
			text = append(text, problem.What+": "+problem.Fix)
		}
		return errors.New(strings.Join(text, "\nand "))
	}
	if err := n.awaitReady(ctx, v.survey.subscriptions); err != nil {
		return err
	}
	for _, table := range v.local.Tables {
		table.Copying = false
	}
	cs := n.comparisons()
	defer cs.Close(ctx)
	err = n.welcome(ctx, v.survey, v.local, func(name pg.Name) error {
		result, _, err := cs.of(ctx, name, notify.Columns)
		return cmp.Or(err, unequal(result, v.survey.upstream.Named(name), cs))
	})
	if err != nil {
		return err
	}
	if !n.group.options.Repair || !v.journal.Stored() && n.parent == nil {
		return nil
	}
	return n.root().forget(ctx)
}

// forget erases the journals of a chain once none of it owes anything. They are
// only there to keep owed markers from being acted on twice.
func (n *node) forget(ctx context.Context) error {
	top := n.take(ctx)
	defer top.release(ctx)
	for _, t := range top.all() {
		_, recent, err := t.owed(ctx, n.group.publisher)
		if err != nil || len(recent) > 0 {
			return err
		}
	}
	for _, t := range top.all() {
		if t.err == nil && t.journal.Stored() && !t.journal.Unfinished {
			if err := t.journal.Erase(ctx, t.db); err != nil {
				return err
			}
		}
	}
	return nil
}

// problems returns what is wrong with a node, apart from its copies' rows. Of the
// obstacles, it takes those that count.
func (v *view) problems(counts func(obstacle) bool) []notify.Problem {
	if v.journal.Unfinished {
		return []notify.Problem{unfinished}
	}
	var problems []notify.Problem
	steps := v.Steps
	if len(v.unsubscribed(v.group.options)) > 0 {
		steps = append(steps[:len(steps):len(steps)], v.refreshes()...)
	}
	if len(steps) > 0 {
		problems = append(problems, notify.Problem{
			What: "the subscriber lacks something that is published",
			Fix:  "pass --repair, or run there: " + plan.Script(steps),
		})
	}
	for _, finding := range v.Findings {
		problems = append(problems, notify.Problem{What: "the subscriber disagrees with the publisher", Fix: finding.Text})
	}
	for _, o := range v.obstacles {
		// Steps that are still to be run say better what the shape lacks.
		if counts(o) && (o.Cause != reach.Shape || len(v.Steps) == 0) {
			problems = append(problems, o.problem())
		}
	}
	if halted(v.behind) {
		problems = append(problems, notify.Problem{What: "the subscriber has stopped", Fix: v.behind.Error()})
	}
	return problems
}

// Examine implements notify.Examiner.
func (n *node) Examine(ctx context.Context) []notify.Problem {
	problems, err := n.examine(ctx)
	if err != nil {
		problems = append(problems, notify.Problem{What: err.Error(), Fix: "check the --subscriber URL and its role's rights"})
	}
	return problems
}

func (n *node) examine(ctx context.Context) ([]notify.Problem, error) {
	v, err := n.view(ctx, nil)
	if err != nil {
		return nil, err
	}
	if err := v.findObstacles(ctx); err != nil {
		return nil, err
	}
	// With nothing installed there is no note, and no limit has been accepted.
	var accepted map[string]bool
	_, _ = n.notes().Get(ctx, limitsNote, &accepted)
	problems := v.problems(func(o obstacle) bool { return !o.acceptable() || !accepted[o.Key] })
	for _, s := range v.survey.subscriptions {
		// No fence is written: the publisher may be open to us for reading only.
		status, err := n.link().Status(ctx, s)
		if err != nil {
			return problems, err
		}
		if trouble := status.Trouble(s); trouble != "" {
			problems = append(problems, notify.Problem{What: fmt.Sprintf("subscription %s is not applying changes", s.Ident()), Fix: trouble})
		} else if n.group.options.Repair {
			if err := (&turn{node: n, journal: v.journal}).mayPause(ctx, s); err != nil {
				problems = append(problems, notify.Problem{What: "--repair cannot work here", Fix: err.Error()})
			}
		}
	}
	return problems, nil
}
