package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
)

// useType notes that the subscriber takes values of a type, and so of each type
// within it. local is what it takes them as, which may go by other names. If that
// is nil, it needs the type itself.
func (p *planner) useType(use catalog.Part, local *catalog.Part) {
	up := p.Upstream.Type(use.TypeOID)
	if _, known := p.twins[up]; known || up == nil || catalog.BuiltIn(up.OID) {
		return
	}
	twin := p.Local.TypeNamed(up.Name)
	if twin == nil && local != nil {
		if up.Kind == catalog.Domain {
			p.useType(up.Parts[0], local)
			return
		}
		base, _ := p.Local.Unwrap(*local)
		// A copy in text takes any value.
		if twin = p.Local.Type(base.TypeOID); twin == nil || twin.Kind != up.Kind {
			return
		}
	}
	for i, part := range up.Parts {
		if twin != nil && i < len(twin.Parts) && (len(twin.Parts) == len(up.Parts) || twin.Parts[i].Name == part.Name) {
			p.useType(part, &twin.Parts[i])
		} else {
			p.useType(part, nil)
		}
	}
	p.twins[up], p.used = twin, append(p.used, up)
}

// types creates the types that the subscriber lacks, and brings the others into line.
func (p *planner) types() {
	for _, up := range p.used {
		switch twin := p.twins[up]; {
		case twin == nil:
			p.createType(up)
		case twin.Kind != up.Kind:
		case up.Kind == catalog.Enum:
			p.addLabels(up, twin, p.renameLabels(up, twin))
		case up.Kind == catalog.Composite && up.Standalone:
			p.alterFields(up, twin)
		}
	}
}

// createType leaves out a domain's constraints and default, as createTable does a
// table's. A range, a base type or an extension's type needs code that is not ours
// to carry, so a step that uses one fails with its name.
func (p *planner) createType(up *catalog.Type) {
	var items []string
	for _, label := range up.Labels {
		items = append(items, Literal(label.Name))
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

func field(part catalog.Part) string { return ident(part.Name) + " " + part.Type }

// alterFields follows a marked change to a composite. The stream sends its fields
// by place, and a new one always comes last.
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
				p.step(users[0], "ALTER TYPE %s RENAME ATTRIBUTE %s TO %s", local.Name, ident(was.Name), ident(now.Name))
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
			p.step(users[0], "ALTER TYPE %s DROP ATTRIBUTE %s", local.Name, ident(was.Name)).Destructive = true
		default:
			p.block(users[0], "type %s has lost attribute %s, and the subscriber cannot take its values while it keeps that: "+
				"pass --allow-drop", up.Name, ident(was.Name))
		}
	}
	for _, now := range up.Parts[kept:] {
		p.step(users[0], "ALTER TYPE %s ADD ATTRIBUTE %s", local.Name, field(now))
	}
	for _, relID := range users {
		p.Relabelled = append(p.Relabelled, p.Known[relID].Names...)
	}
}
