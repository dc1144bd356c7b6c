package commands

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/run"
)

// report prints how a run ended, and returns the command's error.
func (s *session) report(ctx context.Context, report run.Report, failure error) error {
	warnOfOmitted(ctx, report.Omitted)
	for _, o := range report.Obstacles {
		notify.Progress(ctx, "warning: "+o.What+"\nfix: "+o.Fix)
	}
	printed := render.Report{Report: report, ExitCode: exitCode(failure), TargetFlags: strings.Join(targetFlagNames(), ", ")}
	printed.Entries = func(visit func(notify.Entry) error) error { return explainConnection(report.Markers(ctx, visit)) }
	if failure != nil {
		printed.Error = explainConnection(failure).Error()
	}
	return errors.Join(failure, s.out.Report(printed))
}

func warnOfOmitted(ctx context.Context, debts []notify.Debt) {
	for _, debt := range debts {
		notify.Progress(ctx, fmt.Sprintf("%s owes %s, and was not given as a target: pass it to shapedrop confirm, "+
			"or if it is gone for good run shapedrop markers --forget %s",
			debt.Target, display.Count(debt.Owed, "purge"), display.Shell(debt.Target)))
	}
}
