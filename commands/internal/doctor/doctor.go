// Package doctor looks for what is wrong with a set-up, and says how to mend
// each thing. It changes nothing, and needs nothing installed.
package doctor

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/run"
	"github.com/shapedrop/shapedrop/sql"
)

// checkTimeout bounds each check, so that a hung one does not hide the others.
const checkTimeout = 30 * time.Second

// Options says what to check besides the database.
type Options struct {
	// Database has the targets and the rules that the run was given.
	Database *run.Database
	// Targets is what the targets' examination found.
	Targets []run.Examination
	// Slot is where the replication connection is made.
	Slot *pgx.ConnConfig
	// AllTables says that the install may go ahead under FOR ALL TABLES.
	AllTables bool
	// MaxWAL is how many bytes of WAL one slot may hold back.
	MaxWAL int64
}

// Check is the outcome of looking at one thing.
type Check struct {
	Name string `json:"name"`
	// Seen says what was found, if there is no problem and no warning.
	Seen string `json:"seen,omitempty"`
	// Skipped says that nothing could be looked at, and Seen then says why.
	Skipped  bool             `json:"skipped,omitempty"`
	Problems []notify.Problem `json:"problems"`
	// Warnings are of what stops no run and harms nobody else, such as shapedrop
	// having to do without its slot.
	Warnings []notify.Problem `json:"warnings,omitempty"`
	// Items lists what the check looked at, whatever it found.
	Items []string `json:"items,omitempty"`
}

func (c *Check) found(what, fix string) {
	c.Problems = append(c.Problems, notify.Problem{What: what, Fix: fix})
}

func (c *Check) warn(what, fix string) {
	c.Warnings = append(c.Warnings, notify.Problem{What: what, Fix: fix})
}

func (c *Check) skip(why string) { c.Seen, c.Skipped = why, true }

type doctor struct {
	Options
	db     sql.DB
	server server
}

// Run makes every check. It fails only if the server cannot be read at all.
func Run(ctx context.Context, db sql.DB, options Options) ([]Check, error) {
	d := &doctor{Options: options, db: db}
	if err := d.server.read(ctx, db); err != nil {
		return nil, err
	}
	checks := []Check{
		perform(ctx, "version", d.version),
		perform(ctx, "writable", d.writable),
		perform(ctx, "wal_level", d.walLevel),
		perform(ctx, "rights", d.rights),
		perform(ctx, "free slots", d.freeSlots),
		perform(ctx, "replication", d.replication),
		perform(ctx, "synchronous standby", d.synchronousStandby),
		perform(ctx, "held WAL", d.heldWAL),
		perform(ctx, "install", d.install),
		perform(ctx, "owed purges", d.owed),
		perform(ctx, "ignored tables", d.ignored),
		perform(ctx, "readers", d.readers),
	}
	for _, target := range d.Targets {
		checks = append(checks, targetCheck(target))
	}
	return checks, ctx.Err()
}

func targetCheck(target run.Examination) Check {
	check := Check{Name: "target " + target.Target, Problems: []notify.Problem{}}
	for _, problem := range target.Problems {
		if problem.Severity == notify.Warning {
			check.warn(problem.What, problem.Fix)
		} else {
			check.found(problem.What, problem.Fix)
		}
	}
	if !target.Examined {
		check.skip("it cannot be checked without a purge")
	} else if len(target.Problems) == 0 {
		check.Seen = "no problem found"
	}
	return check
}

// perform counts a check that could not be made as a problem, never as a pass.
func perform(ctx context.Context, name string, examine func(context.Context, *Check) error) Check {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	check := Check{Name: name, Problems: []notify.Problem{}}
	switch err := examine(ctx, &check); {
	case errors.Is(err, context.DeadlineExceeded):
		check.found("no answer came in "+checkTimeout.String(), "look in pg_stat_activity for what holds it up, and run doctor again")
	case err != nil:
		check.found("could not be checked: "+err.Error(), "mend that, and run doctor again")
	}
	if len(check.Problems)+len(check.Warnings) > 0 {
		check.Seen = ""
	}
	return check
}
