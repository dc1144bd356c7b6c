package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// useType records that the subscriber is sent values of a type, and so of each type within it.
// local is the type of the column or attribute that receives them, which may have another
// name. If it is nil, the subscriber needs the publisher's type itself.
func (p *planner) useType(use catalog.Part, local *catalog.Part) {
	up := p.Upstream.Type(use.TypeOID)
	if _, known := p.localTypes[up]; known || up == nil || catalog.BuiltIn(up.OID) {
		return
	}
	copied := p.Local.TypeNamed(up.Name)
	if copied == nil && local != nil {
		if up.Kind == catalog.Domain {
			p.useType(up.Parts[0], local)
			return
		}
		base, _ := p.Local.Unwrap(*local)
		// A type of another kind, such as text, is the subscriber's own choice.
		if copied = p.Local.Type(base.TypeOID); copied == nil || copied.Kind != up.Kind {
			return
		}
	}
	for i, part := range up.Parts {
		if copied != nil && i < len(copied.Parts) && (len(copied.Parts) == len(up.Parts) || copied.Parts[i].Name == part.Name) {
			p.useType(part, &copied.Parts[i])
		} else {
			p.useType(part, nil)
		}
	}
	p.localTypes[up], p.used = copied, append(p.used, up)
}

// types creates the types that the subscriber lacks, and brings the others into line.
func (p *planner) types() {
	for _, up := range p.used {
		switch copied := p.localTypes[up]; {
		case copied == nil:
			p.createType(up)
		case copied.Kind != up.Kind:
		case up.Kind == catalog.Enum:
			p.addLabels(up, copied, p.renameLabels(up, copied))
		case up.Kind == catalog.Composite && up.Standalone:
			p.alterFields(up, copied)
		}
	}
}

// createType leaves out a domain's constraints and default, as createTable does a table's. It
// does not create a range, a base type or an extension's type, which need functions, so a step
// that uses one fails with its name.
func (p *planner) createType(up *catalog.Type) {
	if !up.Standalone || up.Kind != catalog.Enum && up.Kind != catalog.Composite && up.Kind != catalog.Domain {
		return
	}
	var items []string
	for _, label := range up.Labels {
		items = append(items, pg.Literal(label.Name))
	}
	for _, part := range up.Parts {
		items = append(items, part.Definition())
	}
	p.schema(up.Schema)
	switch up.Kind {
	case catalog.Enum:
		p.step(0, "CREATE TYPE %s AS ENUM (%s)", up.Name, strings.Join(items, ", "))
	case catalog.Composite:
		p.step(0, "CREATE TYPE %s AS (%s)", up.Name, strings.Join(items, ", "))
	default:
		p.step(0, "CREATE DOMAIN %s AS %s", up.Name, up.Parts[0].Type)
	}
}

// alterFields follows a marked change to a composite type. The stream sends its attributes by
// position, and a new one always comes last.
func (p *planner) alterFields(up, local *catalog.Type) {
	source := p.Source.TypeNamed(up.Name)
	users := slices.DeleteFunc(slices.Sorted(maps.Keys(p.Histories)), func(relID uint32) bool {
		return source == nil || p.Known[relID] == nil || !slices.Contains(p.Histories[relID].composites, source.OID)
	})
	if len(users) == 0 {
		return
	}
	has := func(t *catalog.Type, name string) bool {
		return slices.ContainsFunc(t.Parts, func(part catalog.Part) bool { return part.Name == name })
	}
	if slices.EqualFunc(up.Parts, local.Parts, func(now, was catalog.Part) bool {
		return now.Name == was.Name || now.Type == was.Type && !has(local, now.Name)
	}) {
		for i, now := range up.Parts {
			if was := local.Parts[i]; was.Name != now.Name {
				p.step(users[0], "ALTER TYPE %s RENAME ATTRIBUTE %s TO %s", local.Name, pg.Ident(was.Name), pg.Ident(now.Name))
			}
		}
		return
	}
	// The fields that stay are those that come first upstream, in the same order.
	kept := 0
	for _, was := range local.Parts {
		switch {
		case kept < len(up.Parts) && up.Parts[kept].Name == was.Name:
			kept++
		case p.Drop:
			p.step(users[0], "ALTER TYPE %s DROP ATTRIBUTE %s", local.Name, pg.Ident(was.Name)).Destructive = true
		default:
			p.block(users[0], "type %s has lost attribute %s, and the subscriber cannot take its values while it keeps that: "+
				"pass --allow-drop", up.Name, pg.Ident(was.Name))
		}
	}
	for _, now := range up.Parts[kept:] {
		p.step(users[0], "ALTER TYPE %s ADD ATTRIBUTE %s", local.Name, now.Definition())
	}
	for _, relID := range users {
		p.Incompatible = append(p.Incompatible, p.Known[relID].Names...)
	}
}

// renameLabels plans the renames of an enum's labels, and returns the labels that local then
// has.
func (p *planner) renameLabels(up, local *catalog.Type) map[string]bool {
	present := map[string]bool{}
	for _, label := range local.Labels {
		present[label.Name] = true
	}
	source := p.Source.TypeNamed(up.Name)
	if source == nil {
		return present
	}
	var aliases []*alias[string]
	var users []uint32
	relIDs := slices.Sorted(maps.Keys(p.Histories))
	for _, label := range source.Labels {
		a := &alias[string]{now: label.Name}
		for _, relID := range relIDs {
			if past := p.Histories[relID].Labels[label.OID]; past != nil && p.Known[relID] != nil {
				a.past, users = append(a.past, past...), include(users, relID)
				known := p.Known[relID]
				if known.Labels == nil {
					known.Labels = map[uint32][]string{}
				}
				known.Labels[label.OID] = []string{label.Name}
			}
		}
		aliases = append(aliases, a)
	}
	matchNames(aliases, func(name string) bool { return present[name] }, p.Swap)
	renames(aliases, func(string) string { return spareName }, func(_ *alias[string], from, to string) {
		delete(present, from)
		present[to] = true
		p.step(users[0], "ALTER TYPE %s RENAME VALUE %s TO %s", local.Name, pg.Literal(from), pg.Literal(to))
		for _, relID := range users {
			p.Incompatible = append(p.Incompatible, p.Known[relID].Names...)
		}
	})
	return present
}

// addLabels plans the labels that are not present, in the publisher's order.
func (p *planner) addLabels(up, local *catalog.Type, present map[string]bool) {
	for i, label := range up.Labels {
		if present[label.Name] {
			continue
		}
		position := ""
		if next := slices.IndexFunc(up.Labels[i:], func(l catalog.Label) bool { return present[l.Name] }); next >= 0 {
			position = " BEFORE " + pg.Literal(up.Labels[i+next].Name)
		}
		p.step(0, "ALTER TYPE %s ADD VALUE %s%s", local.Name, pg.Literal(label.Name), position)
	}
}
