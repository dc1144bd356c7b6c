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
	var items []string
	for _, label := range up.Labels {
		items = append(items, pg.Literal(label.Name))
	}
	for _, part := range up.Parts {
		items = append(items, field(part))
	}
	var statement string
	switch up.Kind {
	case catalog.Enum:
		statement = "CREATE TYPE " + up.Name + " AS ENUM (" + strings.Join(items, ", ") + ")"
	case catalog.Composite:
		statement = "CREATE TYPE " + up.Name + " AS (" + strings.Join(items, ", ") + ")"
	case catalog.Domain:
		statement = "CREATE DOMAIN " + up.Name + " AS " + up.Parts[0].Type
	}
	if statement != "" && up.Standalone {
		p.schema(up.Schema)
		p.step(0, "%s", statement)
	}
}

func field(part catalog.Part) string { return pg.Ident(part.Name) + " " + part.Type }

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
		p.step(users[0], "ALTER TYPE %s ADD ATTRIBUTE %s", local.Name, field(now))
	}
	for _, relID := range users {
		p.Incompatible = append(p.Incompatible, p.Known[relID].Names...)
	}
}
