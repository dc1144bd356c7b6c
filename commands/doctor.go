package commands

import (
	"cmp"
	"context"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/doctor"
	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/display"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:        "doctor",
		Usage:       "check the database and the targets, and print the fix for each problem",
		Description: "Changes nothing, and needs nothing installed. Exits 4 if it finds a problem; a warning alone gives 0.",
		Category:    categorySetUp,
		Flags: append(targetFlags(),
			intFlag("max-wal", 1024, "report a slot that holds back more than `MB` of WAL"),
			stringFlag("fail-on", "exit 4 from this `LEVEL` up: note, warning, error (the default) or never")),
		Action: withDB(0, 0, runDoctor),
	}
}

func runDoctor(ctx context.Context, s *session) error {
	threshold, err := finding.ParseSeverity(cmp.Or(s.flags.String("fail-on"), string(finding.Error)))
	if err != nil {
		return usagef("--fail-on: %w", err)
	}
	checks, err := doctor.Run(ctx, s.Pool, doctor.Options{
		Database:  s.Database,
		Targets:   s.Examine(ctx),
		Slot:      s.direct,
		AllTables: s.AllowsAllTables(ctx),
		MaxWAL:    int64(min(s.flags.Int("max-wal"), 1<<30)) << 20,
	})
	if err != nil {
		return err
	}
	problems, warnings := 0, 0
	for _, check := range checks {
		switch {
		case check.Skipped:
			s.out.Line("skipped  %s: %s", check.Name, check.Seen)
		case len(check.Problems)+len(check.Warnings) == 0:
			s.out.Line("ok       %s: %s", check.Name, check.Seen)
		}
		problems += s.printProblems("PROBLEM", check.Name, check.Problems)
		warnings += s.printProblems("warning", check.Name, check.Warnings)
		for _, item := range check.Items {
			s.out.Line("listed   %s: %s", check.Name, item)
		}
	}
	s.summary = display.Count(problems, "problem")
	if warnings > 0 {
		s.summary += ", " + display.Count(warnings, "warning")
	}
	s.out.Line("%s", s.summary)
	if err := s.out.JSON(map[string]any{"checks": checks, "problems": problems, "warnings": warnings}); err != nil {
		return err
	}
	// A problem is what check calls an error, and doctor has no notes.
	if threshold == finding.Never || problems == 0 && (warnings == 0 || threshold == finding.Error) {
		return nil
	}
	return exitWith(exitFound)
}

func (s *session) printProblems(level, check string, problems []notify.Problem) int {
	for _, problem := range problems {
		s.out.Line("%s  %s: %s", level, check, problem.What)
		s.out.Line("         fix: %s", problem.Fix)
	}
	return len(problems)
}
