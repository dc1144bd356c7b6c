package check

import (
	"context"
	"slices"

	"github.com/shapedrop/shapedrop/notify/check/finding"
)

// start is what the scratch server is given ahead of the history. Neither the real database nor
// the files say for sure what was made by hand, so a start that fails is corrected and tried again.
type start struct {
	// misjudged holds the real roles of which historyRoles has proved wrong.
	misjudged []string
	// A command's base starts with the real roles and with no publication, unless these say otherwise.
	withoutRoles, withPublications bool

	// The rest is what came of it. again says why another start may do better, and
	// rolesMirrored that the history has run.
	again                     string
	rolesMirrored, baseFailed bool
}

// replay runs the migrations, and starts over for as long as a failure shows how to do better.
func (a *analysis) replay(ctx context.Context) error {
	for {
		larger := a.lockTableFull
		if err := a.replayOnce(ctx); err != nil {
			return err
		}
		switch {
		case a.start.baseFailed:
			return a.tryOtherStarts(ctx)
		case a.lockTableFull && !larger && a.ScratchDB == nil:
			a.Progress("a transaction needs many locks: starting over on a larger server")
		case a.start.again != "":
			a.Progress(a.start.again)
		default:
			return nil
		}
		a.report, a.start = finding.Report{}, start{misjudged: a.start.misjudged}
	}
}

// tryOtherStarts follows a command's failure at the base. Its error is not visible, so each start
// that differs from the first is tried in turn. If none works, the first failure stands.
func (a *analysis) tryOtherStarts(ctx context.Context) error {
	if a.live == nil {
		return nil
	}
	first := a.report
	roles := a.ScratchDB == nil && slices.ContainsFunc(a.live.Roles, func(role string) bool { return role != a.live.Deployer && role != "postgres" })
	for _, next := range []struct {
		start
		with string
	}{
		{start{withPublications: true}, "with the publications of --db"},
		{start{withoutRoles: true}, "without the roles of --db"},
		{start{withoutRoles: true, withPublications: true}, "with the publications of --db, and without its roles"},
	} {
		if next.withoutRoles && !roles || next.withPublications && len(a.live.Publications) == 0 {
			continue
		}
		a.Progress(a.Command.Name + " fails at " + a.git.ref + ": starting over " + next.with)
		a.report, a.start = finding.Report{}, next.start
		if err := a.replayOnce(ctx); err != nil || a.start.rolesMirrored {
			return err
		}
	}
	a.report = first
	return nil
}
