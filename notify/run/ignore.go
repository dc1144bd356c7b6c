package run

import (
	"context"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/sql"
)

// storeIgnoreRules says which rules are new, since from then on a run exits 0 whatever
// happens to their tables.
func (d *Database) storeIgnoreRules(ctx context.Context) error {
	added, err := sql.Ignore(ctx, d.Pool, d.options.Ignore...)
	for _, rule := range d.options.Ignore {
		if tables, isNew := added[rule]; isNew {
			delete(added, rule)
			notify.Progress(ctx, fmt.Sprintf("ignoring %s in this and every later run, which covers %s now\nto undo that, run %s",
				ruleSubject(rule), display.Count(tables, "table"), rule.Removal()))
		}
	}
	return err
}

func ruleSubject(rule sql.IgnoreRule) string {
	switch {
	case rule.Table == "":
		return "schema " + display.Name(rule.Schema)
	case rule.Schema == "":
		return "table " + display.Name(rule.Table) + " of any schema"
	}
	return "table " + display.Name(rule.Schema, rule.Table)
}

func isIgnored(rules []sql.IgnoreRule, t *catalog.Table) bool {
	return slices.ContainsFunc(rules, func(rule sql.IgnoreRule) bool { return rule.Covers(t.Schema, t.Table) })
}

// Ignored is a rule, and what it covers.
type Ignored struct {
	Rule sql.IgnoreRule
	// Subject is the rule in words, such as "schema jobs".
	Subject string
	// Stored is false for a rule of Options.Ignore that the next run will store.
	Stored bool
	Tables []IgnoredTable
}

// IgnoredTable is a table that is never marked.
type IgnoredTable struct {
	Schema, Table string
	// Publications names those that carry it.
	Publications []string
}

// Ignored returns the database's rules, and then those of Options.Ignore that it lacks.
// It changes nothing, and needs nothing installed.
func (d *Database) Ignored(ctx context.Context) (all []Ignored, _ error) {
	var stored []sql.IgnoreRule
	status, err := sql.Inspect(ctx, d.Pool)
	if err == nil && status.Version > 0 {
		stored, err = sql.IgnoreRules(ctx, d.Pool)
	}
	rules := slices.Concat(stored, d.options.Ignore)
	if err != nil || len(rules) == 0 {
		return nil, err
	}
	c, err := catalog.Read(ctx, d.Pool, catalog.Tables)
	if err != nil {
		return nil, err
	}
	for i, rule := range rules {
		if slices.Index(rules, rule) < i {
			continue
		}
		ignored := Ignored{Rule: rule, Subject: ruleSubject(rule), Stored: i < len(stored)}
		for _, t := range c.Tables {
			if t.Schema == "shapedrop" || !rule.Covers(t.Schema, t.Table) {
				continue
			}
			table := IgnoredTable{Schema: t.Schema, Table: t.Table}
			for _, p := range c.Carrying(t) {
				table.Publications = append(table.Publications, p.Name)
			}
			ignored.Tables = append(ignored.Tables, table)
		}
		all = append(all, ignored)
	}
	return all, nil
}
