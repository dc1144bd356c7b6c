package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/commands/internal/project"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/run"
	"github.com/shapedrop/shapedrop/sql"
)

// ignored lists the rules, warns of those that may hide a wrong copy, and suggests those
// for other programs' tables.
func (d *doctor) ignored(ctx context.Context, c *Check) error {
	all, err := d.Database.Ignored(ctx)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == "42501" {
		c.skip("this role may not read the rules")
		return nil
	} else if err != nil {
		return err
	}
	programs, err := project.FindPrograms(ctx, d.db)
	if err != nil {
		return err
	}
	// A program may publish its own tables, and FOR ALL TABLES publishes goose's. Neither is the user's data.
	versionTables, err := project.VersionTables(ctx, d.db)
	if err != nil {
		return err
	}
	var expected []sql.IgnoreRule
	for _, t := range versionTables {
		expected = append(expected, sql.IgnoreRule{Schema: t.Schema, Table: t.Table})
	}
	for _, program := range programs {
		expected = append(expected, program.Rules...)
		suggest(c, program, all)
	}
	for _, ignored := range all {
		rule := ignored.Subject + " (" + display.Count(len(ignored.Tables), "table") + ")"
		if !ignored.Stored {
			rule += ", once a run has stored that"
		}
		c.Items = append(c.Items, rule)
		warnIfPublished(c, ignored, expected)
	}
	c.Seen = display.Count(len(all), "rule")
	return nil
}

func suggest(c *Check, program project.Program, all []run.Ignored) {
	lacking := slices.DeleteFunc(slices.Clone(program.Rules), func(rule sql.IgnoreRule) bool {
		return slices.ContainsFunc(all, func(ignored run.Ignored) bool { return ignored.Rule.Covers(rule.Schema, rule.Table) })
	})
	if len(lacking) > 0 {
		c.warn(program.Name+" keeps tables of its own here, and every target is asked to purge one when it changes",
			"run shapedrop install "+project.Flags(lacking))
	}
}

func warnIfPublished(c *Check, ignored run.Ignored, expected []sql.IgnoreRule) {
	published := slices.DeleteFunc(slices.Clone(ignored.Tables), func(t run.IgnoredTable) bool {
		return len(t.Publications) == 0 || slices.ContainsFunc(expected, func(rule sql.IgnoreRule) bool { return rule.Covers(t.Schema, t.Table) })
	})
	if len(published) == 0 {
		return
	}
	first := published[0]
	what := fmt.Sprintf("%s is ignored and is in %s, so a copy of it can go wrong unnoticed",
		display.Name(first.Schema, first.Table), display.Names("publication", first.Publications))
	if len(published) > 1 {
		what += fmt.Sprintf("; the same goes for %s under that rule", display.Count(len(published)-1, "more table"))
	}
	fix := "if anything keeps a copy, take the rule out of your settings"
	if ignored.Stored {
		fix += ", and run " + ignored.Rule.Removal()
	}
	c.warn(what, fix)
}
