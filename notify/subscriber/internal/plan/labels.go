package plan

import (
	"maps"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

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
