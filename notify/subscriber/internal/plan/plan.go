// Package plan works out the DDL that gives a subscriber's tables the shape of
// the publisher's. Markers say which old name became which new one; the rest is
// the difference between two catalogs, so a plan that has been carried out, by
// anyone, comes out empty the next time.
package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Input is what a plan is made from.
type Input struct {
	// Source is the migrated database, whose OIDs the histories use. Upstream is
	// the subscriber's own publisher: Source, or a forwarder that has followed it.
	Source, Upstream, Local *catalog.Catalog
	Histories               Histories
	// Publications are those of Source through which rows reach the subscriber.
	Publications []string
	// Shunned holds tables that must not be created.
	Shunned map[uint32]bool
	// Drop allows the loss of tables and columns that the publisher has dropped.
	Drop bool
	// Swap says to carry out swaps of names. See pair.
	Swap bool
}

// Step is one statement for the subscriber.
type Step struct {
	// RelID is the marked table that needs it, or 0.
	RelID uint32
	SQL   string
	// Destructive means that it needed Input.Drop.
	Destructive bool

	// private is run as the rest of SQL, and never shown: a default may be a secret.
	private string
	drop    *pg.Name
	retype  *retype
}

// Finding is a disagreement that no step mends, and what a person can do.
type Finding struct {
	RelID uint32
	Text  string
	// Blocks means that the steps must not be run while it stands.
	Blocks bool
}

// Plan is what a subscriber needs. Names are those after the steps.
type Plan struct {
	Steps    []Step
	Findings []Finding
	// Stale lists, for each marked table, the subscribed tables whose rows are likely
	// to be wrong after the steps, so that new changes could collide with them.
	// That a table is not listed says nothing about its rows.
	Stale map[uint32][]pg.Name
	// Unsubscribed tables are published, and skipped until a refresh. Strangers
	// are those of them that were already there, and may hold rows.
	Unsubscribed, Strangers []pg.Name
	// Tighten holds SET NOT NULL statements, for when the rows are right.
	Tighten []string
	// Rekeyed, Relabelled and Retyped tables can no longer take changes that were
	// written in their old form.
	Rekeyed, Relabelled, Retyped []pg.Name
	// Copies says which marked tables the subscriber has, or should have.
	Copies map[uint32]bool
	// Known is the histories as they stand after the steps.
	Known Histories
}

type planner struct {
	Input
	*Plan
	// copies holds the subscriber's table for each name upstream.
	copies map[pg.Name]*catalog.Table
	// dropped and detached hold the copies that the steps drop and detach.
	dropped, detached map[*catalog.Table]bool
	// twins pairs each type upstream with the subscriber's, or with nil. used lists
	// the former, each after the types that it is made of.
	twins   map[*catalog.Type]*catalog.Type
	used    []*catalog.Type
	schemas map[string]bool
}

// Make returns the plan for in.
func Make(in Input) *Plan {
	p := &planner{
		Input:  in,
		Plan:   &Plan{Stale: map[uint32][]pg.Name{}, Copies: map[uint32]bool{}, Known: Histories{}},
		copies: map[pg.Name]*catalog.Table{}, twins: map[*catalog.Type]*catalog.Type{},
		dropped: map[*catalog.Table]bool{}, detached: map[*catalog.Table]bool{}, schemas: map[string]bool{},
	}
	for _, t := range in.Local.Tables {
		p.schemas[t.Schema] = true
	}
	jobs := p.tables()
	for _, up := range in.Upstream.Tables {
		if job := jobs[up.Name]; job != nil {
			p.reshape(job)
		}
	}
	p.create()
	// Types are found last and needed first, and schemas before them.
	tableSteps := p.Steps
	p.Steps = nil
	p.types()
	p.Steps = append(p.Steps, tableSteps...)
	slices.SortStableFunc(p.Steps, func(a, b Step) int { return b.rank() - a.rank() })
	return p.Plan
}

const createSchema = "CREATE SCHEMA IF NOT EXISTS "

func (s Step) rank() int {
	if strings.HasPrefix(s.SQL, createSchema) {
		return 1
	}
	return 0
}

// Blocked returns why the steps must not be run, or nil.
func (p *Plan) Blocked() error {
	var reasons []string
	for _, finding := range p.Findings {
		if finding.Blocks {
			reasons = append(reasons, finding.Text)
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	return errors.New(strings.Join(reasons, "; "))
}

// StaleTables returns every stale table once.
func (p *Plan) StaleTables() []pg.Name {
	var names []pg.Name
	for _, relID := range slices.Sorted(maps.Keys(p.Stale)) {
		for _, name := range p.Stale[relID] {
			names = include(names, name)
		}
	}
	return names
}

func (p *planner) step(relID uint32, format string, args ...any) *Step {
	p.Steps = append(p.Steps, Step{RelID: relID, SQL: fmt.Sprintf(format, args...)})
	return &p.Steps[len(p.Steps)-1]
}

func (p *planner) note(relID uint32, format string, args ...any) {
	p.Findings = append(p.Findings, Finding{RelID: relID, Text: fmt.Sprintf(format, args...)})
}

func (p *planner) block(relID uint32, format string, args ...any) {
	p.Findings = append(p.Findings, Finding{RelID: relID, Text: fmt.Sprintf(format, args...), Blocks: true})
}

func (p *planner) needsDrop(relID uint32, what string) {
	p.block(relID, "the publisher dropped %s and uses the name again, so the subscriber's would be lost: "+
		"pass --allow-drop, or rename it on the subscriber", what)
}

func (p *planner) schema(name string) {
	if !p.schemas[name] {
		p.schemas[name] = true
		p.step(0, "%s%s", createSchema, ident(name))
	}
}

// doubt notes that the rows of up may differ. A table that is not subscribed
// yet is copied whole by the refresh.
func (p *planner) doubt(relID uint32, up *catalog.Table) {
	for _, carrier := range up.Carriers() {
		if local := p.copies[carrier.Name]; local != nil && local.Streamed {
			p.Stale[relID] = include(p.Stale[relID], carrier.Name)
		}
	}
}

func ident(name string) string { return pgx.Identifier{name}.Sanitize() }

func idents(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = ident(name)
	}
	return strings.Join(quoted, ", ")
}

// Literal quotes text for SQL, whatever standard_conforming_strings is.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}
