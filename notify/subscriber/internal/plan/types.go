package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/catalog"
)

// useEnum notes that the subscriber needs the labels of a column's enum. local
// is the column's copy, if it has one: its enum may go by another name.
func (p *planner) useEnum(column catalog.Column, local *catalog.Column) {
	if column.Enum == 0 {
		return
	}
	up := p.Upstream.Type(column.Enum)
	if _, known := p.enums[up]; known || up == nil {
		return
	}
	switch named := p.Local.TypeNamed(up.Name); {
	case named != nil || local == nil:
		p.enums[up] = named
	case local.Enum != 0:
		p.enums[up] = p.Local.Type(local.Enum)
	}
}

// types brings enums into line, and refuses changes to composite types.
func (p *planner) types() {
	for _, relID := range slices.Sorted(maps.Keys(p.Histories)) {
		if !p.Copies[relID] {
			continue
		}
		for _, oid := range p.Histories[relID].composites {
			if source := p.Source.Type(oid); source != nil {
				if local := p.Local.TypeNamed(source.Name); local != nil && local.Fields != source.Fields {
					p.block(relID, "changes to composite types are not carried: with ALTER TYPE, give %s "+
						"the attributes (%s) on the subscriber", source.Name, source.Fields)
				}
			}
		}
	}
	byName := func(a, b *catalog.Type) int { return cmp.Compare(a.Name, b.Name) }
	for _, up := range slices.SortedFunc(maps.Keys(p.enums), byName) {
		if local := p.enums[up]; local != nil {
			p.addLabels(up, local, p.renameLabels(up, local))
			continue
		}
		var labels []string
		for _, label := range up.Labels {
			labels = append(labels, Literal(label.Name))
		}
		p.schema(up.Schema)
		p.step(0, "CREATE TYPE %s AS ENUM (%s)", up.Name, strings.Join(labels, ", "))
	}
}

// renameLabels returns the labels that local has afterwards.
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
				p.Known[relID].label(label)
			}
		}
		aliases = append(aliases, a)
	}
	pair(aliases, func(name string) bool { return present[name] }, p.Swap)
	renames(aliases, func(string) string { return spareName }, func(_ *alias[string], from, to string) {
		delete(present, from)
		present[to] = true
		p.step(users[0], "ALTER TYPE %s RENAME VALUE %s TO %s", local.Name, Literal(from), Literal(to))
		for _, relID := range users {
			p.Relabelled = append(p.Relabelled, p.Known[relID].Names...)
		}
	})
	return present
}

func (h *History) label(label catalog.Label) {
	if h.Labels == nil {
		h.Labels = map[uint32][]string{}
	}
	h.Labels[label.OID] = []string{label.Name}
}

func (p *planner) addLabels(up, local *catalog.Type, present map[string]bool) {
	for i, label := range up.Labels {
		if present[label.Name] {
			continue
		}
		place := ""
		if next := slices.IndexFunc(up.Labels[i:], func(l catalog.Label) bool { return present[l.Name] }); next >= 0 {
			place = " BEFORE " + Literal(up.Labels[i+next].Name)
		}
		p.step(0, "ALTER TYPE %s ADD VALUE %s%s", local.Name, Literal(label.Name), place)
	}
}
