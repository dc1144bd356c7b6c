package standin

import (
	"maps"
	"slices"
	"strings"
)

// replay holds, by key, the rows that a client has after some messages.
type replay map[string]*replayed

type replayed struct {
	values row
	// Each tag is one way for the row to be in the shape: a part for each of the
	// filter's conditions, empty where that one is not needed, joined by "/".
	tags []string
	// active says which of the conditions hold.
	active []bool
}

func (rows replay) apply(messages []message) {
	for _, m := range messages {
		switch h := m.Headers; {
		case h.Operation == "delete":
			delete(rows, m.Key)
		case h.Operation != "":
			if h.Operation == "insert" || rows[m.Key] == nil {
				rows[m.Key] = &replayed{values: row{}}
			}
			r := rows[m.Key]
			maps.Copy(r.values, m.Value)
			r.tags = append(without(r.tags, slices.Concat(h.RemovedTags, h.Tags)), h.Tags...)
			if h.ActiveConditions != nil {
				r.active = slices.Clone(h.ActiveConditions)
			}
		case h.Event != "":
			maps.DeleteFunc(rows, func(_ string, r *replayed) bool { return !r.move(h.Patterns, h.Event == "move-in") })
		}
	}
}

// move reports whether the row is still in the shape.
func (r *replayed) move(patterns []pattern, in bool) bool {
	for _, tag := range r.tags {
		for position, part := range strings.Split(tag, "/") {
			if slices.Contains(patterns, pattern{position, part}) {
				r.active[position] = in
			}
		}
	}
	return r.tags == nil || slices.ContainsFunc(r.tags, func(tag string) bool {
		for position, part := range strings.Split(tag, "/") {
			if part != "" && !r.active[position] {
				return false
			}
		}
		return true
	})
}
