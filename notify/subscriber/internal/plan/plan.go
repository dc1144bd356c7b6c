// Package plan works out the DDL that gives a subscriber's tables the shape of the
// publisher's. Markers say which old name became which new one. The rest is the difference
// between two catalogs, so a plan that has been carried out, by anyone, comes out empty the
// next time.
//
//	plan.go     making a plan, running it and printing it
//	history.go  the names that each marked table, column and label has had
//	renames.go  which of those names the subscriber has, and the order of renames
//	tables.go   dropping, detaching and renaming tables
//	columns.go  adding, dropping, renaming and retyping columns
//	keys.go     primary keys and replica identities
//	create.go   new tables and partitions
//	types.go    new types, the attributes of composite types, and the labels of enums
//	casts.go    changing a column's type without the publisher's USING expression
package plan

import (
	"context"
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
	// NeverCreate holds tables that must not be created, by their OID in Source.
	NeverCreate map[uint32]bool
	// Drop allows the loss of tables and columns that the publisher has dropped.
	Drop bool
	// Swap says to assume that names which were swapped on the publisher are not yet swapped
	// on the subscriber. The catalogs cannot tell.
	Swap bool
}

// Step is one statement for the subscriber.
type Step struct {
	// RelID is the marked table that needs it, or 0.
	RelID uint32
	SQL   string
	// Destructive means that it needed Input.Drop.
	Destructive bool

	// secret is run as the end of SQL, and never shown: it may hold a column's default.
	secret string
	drop   *pg.Name
	// retype, if set, is run in place of SQL.
	retype func(context.Context, pgx.Tx, *Casts) error
}

// Finding is a disagreement that no step removes, with what a person can do about it.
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
	// Unsubscribed tables are published, but the worker skips them until a refresh.
	// Preexisting are those of them that the subscriber already has, and that may hold rows.
	Unsubscribed, Preexisting []pg.Name
	// SetNotNull holds statements that can only be run once the rows are right.
	SetNotNull []string
	// Incompatible tables get another key, enum label or composite type, so they cannot take
	// changes that were written before that. Retyped tables get another type for a column, and
	// can take such changes only as text.
	Incompatible, Retyped []pg.Name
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
	// localTypes maps each type upstream to the subscriber's, or to nil if it has none. used
	// lists the keys, each after the types that it is made of.
	localTypes map[*catalog.Type]*catalog.Type
	used       []*catalog.Type
	// schemas holds those that the subscriber has, or that schemaSteps create.
	schemas     map[string]bool
	schemaSteps []Step
}

// Make returns the plan for in.
func Make(in Input) *Plan {
	p := &planner{
		Input:  in,
		Plan:   &Plan{Stale: map[uint32][]pg.Name{}, Copies: map[uint32]bool{}, Known: Histories{}},
		copies: map[pg.Name]*catalog.Table{}, localTypes: map[*catalog.Type]*catalog.Type{},
		dropped: map[*catalog.Table]bool{}, detached: map[*catalog.Table]bool{}, schemas: map[string]bool{},
	}
	for _, t := range in.Local.Tables {
		p.schemas[t.Schema] = true
	}
	toAlter := p.tables()
	for _, up := range in.Upstream.Tables {
		if c := toAlter[up.Name]; c != nil {
			p.alterTable(c)
		}
	}
	p.create()
	// Only the tables' steps show which types and schemas are needed, and those must run first.
	tableSteps := p.Steps
	p.Steps = nil
	p.types()
	p.Steps = slices.Concat(p.schemaSteps, p.Steps, tableSteps)
	return p.Plan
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

// Run carries out the steps on the subscriber.
func (p *Plan) Run(ctx context.Context, tx pgx.Tx, casts *Casts) error {
	for i := 0; i < len(p.Steps); i++ {
		step := p.Steps[i]
		// Tables that refer to each other can only be dropped together.
		for step.drop != nil && i+1 < len(p.Steps) && p.Steps[i+1].drop != nil {
			i++
			step.secret += ", " + p.Steps[i].drop.String()
		}
		var err error
		if step.retype != nil {
			err = step.retype(ctx, tx, casts)
		} else {
			_, err = tx.Exec(ctx, step.SQL+step.secret)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", step.SQL, err)
		}
	}
	return nil
}

// Script joins steps into SQL for a person to run.
func Script(steps []Step) string {
	const most = 20
	var statements []string
	for _, step := range steps[:min(len(steps), most)] {
		statements = append(statements, step.SQL+";")
	}
	if len(steps) > most {
		statements = append(statements, fmt.Sprintf("-- and %d more", len(steps)-most))
	}
	return strings.Join(statements, " ")
}

func (p *planner) step(relID uint32, format string, args ...any) *Step {
	p.Steps = append(p.Steps, Step{RelID: relID, SQL: fmt.Sprintf(format, args...)})
	return &p.Steps[len(p.Steps)-1]
}

func (p *planner) report(relID uint32, format string, args ...any) {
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
		p.schemaSteps = append(p.schemaSteps, Step{SQL: "CREATE SCHEMA IF NOT EXISTS " + pg.Ident(name)})
	}
}

// markStale records that the copy of up may have wrong rows. A table that is not subscribed
// yet is left out, since the refresh copies it whole.
func (p *planner) markStale(relID uint32, up *catalog.Table) {
	for _, carrier := range up.Carriers() {
		if local := p.copies[carrier.Name]; local != nil && local.Streamed {
			p.Stale[relID] = include(p.Stale[relID], carrier.Name)
		}
	}
}
