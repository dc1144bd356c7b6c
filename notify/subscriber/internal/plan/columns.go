package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// alterTable plans the columns and the key of one copy.
func (p *planner) alterTable(c *tableCopy) {
	h := c.history
	if !c.recreated {
		p.recordNames(c.relID)
	}
	aliases := p.matchColumns(c)
	// columns holds the subscriber's columns under the names that they will have.
	columns := map[string]*catalog.Column{}
	for i, column := range c.local.Columns {
		columns[column.Name] = &c.local.Columns[i]
	}
	renamed := map[string]string{}
	for _, a := range aliases {
		if a.moves() {
			renamed[a.local] = a.now
			delete(columns, a.local)
		}
	}
	for from, to := range renamed {
		columns[to] = c.local.Column(from)
		c.swapped = c.swapped || c.local.Column(to) != nil
		if slices.Contains(c.local.IdentityColumns(), from) {
			p.Incompatible = include(p.Incompatible, c.up.Name)
		}
	}

	addKey := p.dropKey(c, renamed)
	reused := p.dropColumns(c, aliases)
	renames(aliases, func(string) string { return spareName }, func(a *alias[string], from, to string) {
		p.alterColumn(c, c.local.Column(a.local), "RENAME COLUMN %s TO %s", pg.Ident(from), pg.Ident(to))
	})
	stale := c.recreated || h.changesRows || len(reused) > 0 || c.swapped
	for _, column := range c.up.Sent() {
		local := columns[column.Name]
		if local == nil {
			p.addColumn(c, column)
		} else if (c.recreated || reused[column.Name] || h.retyped[p.sourceNum(c, column.Name)]) && local.Type != column.Type {
			p.retypeColumn(c, local, column, !c.recreated && !reused[column.Name])
			stale = stale || !onlyLength(local.TypeOID, column.TypeOID)
		}
		if column.NotNull && (local == nil || !local.NotNull || local.Type != column.Type) {
			p.SetNotNull = append(p.SetNotNull, "ALTER TABLE "+c.up.String()+" ALTER COLUMN "+pg.Ident(column.Name)+" SET NOT NULL")
		}
	}
	for _, column := range c.up.Columns {
		// A column that is no longer sent arrives as NULL.
		local := columns[column.Name]
		if local != nil && local.NotNull && !local.Withheld && (!column.NotNull || column.Withheld && h.changesRows) &&
			(addKey != nil || !slices.Contains(c.local.Key, local.Name)) {
			p.dropNotNull(c, local, column.Name)
		}
	}
	if addKey != nil {
		addKey()
	}
	if stale {
		p.markStale(c.relID, c.up)
	}
}

// matchColumns finds the subscriber's name for each column that the table has had.
func (p *planner) matchColumns(c *tableCopy) (aliases []*alias[string]) {
	for _, num := range slices.Sorted(maps.Keys(c.history.Columns)) {
		a := &alias[string]{id: uint32(num), past: c.history.Columns[num], gone: true}
		if !c.recreated {
			for _, now := range p.Source.Table(c.relID).ColumnNames([]int{num}) {
				a.now, a.gone = now, false
			}
		}
		aliases = append(aliases, a)
	}
	matchNames(aliases, func(name string) bool { return c.local.Column(name) != nil }, p.Swap)
	for _, a := range aliases {
		if a.both && c.up.Column(a.oldName) == nil {
			p.block(c.relID, "%s on the subscriber has both the old column %s and the new column %s: "+
				"drop the one that is not the copy", c.local.Name, pg.Ident(a.oldName), pg.Ident(a.now))
		}
	}
	return aliases
}

// sourceNum returns a column's number in the migrated database, or 0.
func (p *planner) sourceNum(c *tableCopy, name string) int {
	if !c.recreated {
		if column := p.Source.Table(c.relID).Column(name); column != nil {
			return column.Num
		}
	}
	return 0
}

// dropColumns plans for the columns that the publisher has dropped. It returns those that are
// kept because the publisher has added a new column of the same name.
func (p *planner) dropColumns(c *tableCopy, aliases []*alias[string]) map[string]bool {
	reused, arriving := map[string]bool{}, arrivals(aliases)
	for _, a := range aliases {
		if !a.gone || !a.found {
			continue
		}
		local := c.local.Column(a.local)
		switch inUse := c.up.Sends(a.local); {
		case !p.Drop && (inUse || arriving[a.local]):
			p.needsDrop(c.relID, "column "+pg.Ident(a.local)+" of "+c.up.String())
		case inUse && !arriving[a.local]:
			reused[a.local] = true
		case p.Drop:
			p.alterColumn(c, local, "DROP COLUMN %s", pg.Ident(a.local)).Destructive = true
		default:
			p.Known[c.relID].Columns[int(a.id)] = []string{a.local}
			if local.NotNull {
				p.dropNotNull(c, local, a.local)
			}
		}
	}
	return reused
}

// alterColumn adds a step for a column, unless it inherits the step from its parent.
func (p *planner) alterColumn(c *tableCopy, local *catalog.Column, format string, args ...any) *Step {
	if local.Inherited && !p.detached[c.local] {
		return &Step{}
	}
	return p.step(c.relID, "ALTER TABLE %s "+format, append([]any{c.up.Name}, args...)...)
}

// dropNotNull leaves the step to the parent only if the parent's column is NOT NULL too.
func (p *planner) dropNotNull(c *tableCopy, local *catalog.Column, name string) {
	if parent := c.local.Parent; parent == nil || parent.Column(local.Name) == nil || !parent.Column(local.Name).NotNull {
		local = &catalog.Column{}
	}
	p.alterColumn(c, local, "ALTER COLUMN %s DROP NOT NULL", pg.Ident(name))
}

// addColumn gives old rows the value that they have upstream, if attmissingval holds it. The
// rows then need not be copied.
func (p *planner) addColumn(c *tableCopy, column catalog.Column) {
	p.useType(column.Part, nil)
	if c.local.Partition && !p.detached[c.local] {
		return
	}
	// An inheriting table may get it from its parent first.
	step := p.step(c.relID, "ALTER TABLE %s ADD COLUMN IF NOT EXISTS %s", c.up.Name, column.Definition())
	// A label cannot be used in the transaction that adds it.
	labelled := p.Upstream.Find(column.TypeOID, func(t *catalog.Type) bool { return t.Kind == catalog.Enum }) != nil
	// A default would also fill the table's children, and each of those has a missing value of
	// its own.
	if column.Missing != nil && !labelled && c.up.Parent == nil && len(c.up.Children) == 0 {
		step.secret = fmt.Sprintf(" DEFAULT %s; ALTER TABLE %s ALTER COLUMN %s DROP DEFAULT",
			pg.Literal(*column.Missing), c.up.Name, pg.Ident(column.Name))
	}
}

// retypeColumn casts a column. same is false if the publisher's is a new column of the old
// name.
func (p *planner) retypeColumn(c *tableCopy, local *catalog.Column, column catalog.Column, same bool) {
	p.useType(column.Part, nil)
	p.Retyped = include(p.Retyped, c.up.Name)
	keep := same && c.up.MayDiffer()
	step := p.alterColumn(c, local, "ALTER COLUMN %[2]s TYPE %[3]s USING %[2]s::%[3]s", pg.Ident(column.Name), column.Type)
	step.retype = func(ctx context.Context, tx pgx.Tx, casts *Casts) error {
		return casts.Retype(ctx, tx, c.up.Name, column.Name, column.Type, keep)
	}
}

// onlyLength reports whether two types differ in no more than a length or precision.
func onlyLength(from, to uint32) bool {
	return from == to && catalog.BuiltIn(to) || from == pgtype.VarcharOID && to == pgtype.TextOID
}
