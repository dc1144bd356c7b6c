package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
)

// reshape gives one copy its columns and key.
func (p *planner) reshape(j *job) {
	h := j.history
	if !j.recreated {
		p.know(j.relID)
	}
	aliases := p.pairColumns(j)
	// columns holds the subscriber's columns under the names that they will have.
	columns := map[string]*catalog.Column{}
	for i, column := range j.local.Columns {
		columns[column.Name] = &j.local.Columns[i]
	}
	renamed := map[string]string{}
	for _, a := range aliases {
		if a.moves() {
			renamed[a.local] = a.now
			delete(columns, a.local)
		}
	}
	for from, to := range renamed {
		columns[to] = j.local.Column(from)
		j.swapped = j.swapped || j.local.Column(to) != nil
		if slices.Contains(j.local.IdentityColumns(), from) {
			p.Rekeyed = include(p.Rekeyed, j.up.Name)
		}
	}

	addKey := p.dropKey(j, renamed)
	reused := p.dropColumns(j, aliases)
	renames(inOrder(aliases), func(string) string { return spareName }, func(a *alias[string], from, to string) {
		p.alter(j, j.local.Column(a.local), "RENAME COLUMN %s TO %s", ident(from), ident(to))
	})
	stale := j.recreated || h.suspect || len(reused) > 0 || j.swapped
	for _, column := range j.up.Sent() {
		local := columns[column.Name]
		if local == nil {
			p.addColumn(j, column)
		} else if (j.recreated || reused[column.Name] || h.retyped[p.sourceNum(j, column.Name)]) && local.Type != column.Type {
			p.retypeColumn(j, local, column, !j.recreated && !reused[column.Name])
			stale = stale || !onlyLength(local.TypeOID, column.TypeOID)
		}
		if column.NotNull && (local == nil || !local.NotNull || local.Type != column.Type) {
			p.Tighten = append(p.Tighten, "ALTER TABLE "+j.up.String()+" ALTER COLUMN "+ident(column.Name)+" SET NOT NULL")
		}
	}
	for _, column := range j.up.Columns {
		// A column that is no longer sent arrives as NULL.
		local := columns[column.Name]
		if local != nil && local.NotNull && !local.Withheld && (!column.NotNull || column.Withheld && h.suspect) &&
			(addKey != nil || !slices.Contains(j.local.Key, local.Name)) {
			p.loosen(j, local, column.Name)
		}
	}
	if addKey != nil {
		addKey()
	}
	if stale {
		p.doubt(j.relID, j.up)
	}
}

func inOrder(aliases map[int]*alias[string]) []*alias[string] {
	var list []*alias[string]
	for _, num := range slices.Sorted(maps.Keys(aliases)) {
		list = append(list, aliases[num])
	}
	return list
}

// pairColumns finds the subscriber's name for each column that the table had.
func (p *planner) pairColumns(j *job) map[int]*alias[string] {
	aliases := map[int]*alias[string]{}
	for num, past := range j.history.Columns {
		aliases[num] = &alias[string]{past: past, gone: true}
	}
	if !j.recreated {
		for _, column := range p.Source.Table(j.relID).Columns {
			if a := aliases[column.Num]; a != nil {
				a.now, a.gone = column.Name, false
			}
		}
	}
	pair(inOrder(aliases), func(name string) bool { return j.local.Column(name) != nil }, p.Swap)
	for _, a := range inOrder(aliases) {
		if a.torn && j.up.Column(a.left) == nil {
			p.block(j.relID, "%s on the subscriber has both the old column %s and the new column %s: "+
				"drop the one that is not the copy", j.local.Name, ident(a.left), ident(a.now))
		}
	}
	return aliases
}

func (p *planner) sourceNum(j *job, name string) int {
	if !j.recreated {
		if column := p.Source.Table(j.relID).Column(name); column != nil {
			return column.Num
		}
	}
	return 0
}

// dropColumns returns the columns that stay, to stand for new ones of their name.
func (p *planner) dropColumns(j *job, aliases map[int]*alias[string]) map[string]bool {
	reused, arriving := map[string]bool{}, arrivals(inOrder(aliases))
	for _, num := range slices.Sorted(maps.Keys(aliases)) {
		a := aliases[num]
		if !a.gone || !a.found {
			continue
		}
		local, up := j.local.Column(a.local), j.up.Column(a.local)
		switch inUse := up != nil && !up.Withheld; {
		case !p.Drop && (inUse || arriving[a.local]):
			p.needsDrop(j.relID, "column "+ident(a.local)+" of "+j.up.String())
		case inUse && !arriving[a.local]:
			reused[a.local] = true
		case p.Drop:
			p.alter(j, local, "DROP COLUMN %s", ident(a.local)).Destructive = true
		default:
			p.Known[j.relID].Columns[num] = []string{a.local}
			if local.NotNull {
				p.loosen(j, local, a.local)
			}
		}
	}
	return reused
}

// alter adds a step for a column, unless the step for its parent covers it.
func (p *planner) alter(j *job, local *catalog.Column, format string, args ...any) *Step {
	if local.Inherited && !p.detached[j.local] {
		return &Step{}
	}
	return p.step(j.relID, "ALTER TABLE %s "+format, append([]any{j.up.Name}, args...)...)
}

func (p *planner) loosen(j *job, local *catalog.Column, name string) {
	if parent := j.local.Parent; parent == nil || parent.Column(local.Name) == nil || !parent.Column(local.Name).NotNull {
		local = &catalog.Column{}
	}
	p.alter(j, local, "ALTER COLUMN %s DROP NOT NULL", ident(name))
}

// addColumn gives old rows the value that they have upstream, where the catalog
// tells it. That spares them a copy.
func (p *planner) addColumn(j *job, column catalog.Column) {
	p.useType(column.Part, nil)
	if j.local.Partition && !p.detached[j.local] {
		return
	}
	// An inheriting table may get it from its parent first.
	step := p.step(j.relID, "ALTER TABLE %s ADD COLUMN IF NOT EXISTS %s %s", j.up.Name, ident(column.Name), column.Type)
	// A label cannot be used in the transaction that adds it.
	labelled := p.Upstream.Find(column.TypeOID, func(t *catalog.Type) bool { return t.Kind == catalog.Enum }) != nil
	// Each table of a family has a value of its own for old rows.
	if column.Missing != nil && !labelled && j.up.Parent == nil && len(j.up.Children) == 0 {
		step.private = fmt.Sprintf(" DEFAULT %s; ALTER TABLE %s ALTER COLUMN %s DROP DEFAULT",
			Literal(*column.Missing), j.up.Name, ident(column.Name))
	}
}

// retypeColumn casts a column. same means that it is the column that it was, and
// no new one of its name.
func (p *planner) retypeColumn(j *job, local *catalog.Column, column catalog.Column, same bool) {
	p.useType(column.Part, nil)
	p.Retyped = include(p.Retyped, j.up.Name)
	r := &retype{table: j.up.Name, column: column.Name, to: column.Type, keep: same && j.up.MayDiffer()}
	p.alter(j, local, "ALTER COLUMN %s TYPE %s USING %s::%s", ident(r.column), r.to, ident(r.column), r.to).retype = r
}

// onlyLength reports whether two types differ in no more than a length or precision.
func onlyLength(from, to uint32) bool {
	return from == to && catalog.BuiltIn(to) || from == pgtype.VarcharOID && to == pgtype.TextOID
}
