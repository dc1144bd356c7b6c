package plan

import (
	"maps"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
)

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
