package standin

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
)

type row map[string]*string

func (r row) only(columns []string) row {
	kept := row{}
	for _, column := range columns {
		if value, ok := r[column]; ok {
			kept[column] = value
		}
	}
	return kept
}

type message struct {
	Key      string  `json:"key,omitempty"`
	Value    row     `json:"value,omitempty"`
	OldValue row     `json:"old_value,omitempty"`
	Headers  headers `json:"headers"`

	offset offset
}

type headers struct {
	Operation string   `json:"operation,omitempty"`
	Relation  []string `json:"relation,omitempty"`

	// Only a change from the stream has these.
	Txids         []uint32 `json:"txids,omitempty"`
	LSN           string   `json:"lsn,omitempty"`
	Position      *uint64  `json:"op_position,omitempty"`
	Last          bool     `json:"last,omitempty"`
	KeyChangeTo   string   `json:"key_change_to,omitempty"`
	KeyChangeFrom string   `json:"key_change_from,omitempty"`

	// Only a shape with a subquery has these.
	Tags             []string  `json:"tags,omitempty"`
	RemovedTags      []string  `json:"removed_tags,omitempty"`
	ActiveConditions []bool    `json:"active_conditions,omitempty"`
	Event            string    `json:"event,omitempty"`
	Patterns         []pattern `json:"patterns,omitempty"`

	Control  string   `json:"control,omitempty"`
	LastSeen string   `json:"global_last_seen_lsn,omitempty"`
	Xmin     string   `json:"xmin,omitempty"`
	Xmax     string   `json:"xmax,omitempty"`
	Running  []string `json:"xip_list,omitzero"`
}

// pattern picks the rows that have a tag with this value at this position.
type pattern struct {
	Position int    `json:"pos"`
	Value    string `json:"value"`
}

func (s *shape) message(operation, key string, values row, columns []string) message {
	m := message{Key: key, Value: values.only(columns)}
	m.Headers = headers{Operation: operation, Relation: []string{s.name.schema, s.name.table}}
	if s.movable() {
		m.Headers.Tags, m.Headers.ActiveConditions = []string{s.tag(values[s.subqueries[0].column])}, []bool{true}
	}
	return m
}

// rowKey takes every value if no columns are given.
func rowKey(n name, columns []string, values row) (string, error) {
	if columns == nil {
		columns = slices.Sorted(maps.Keys(values))
	}
	escape := func(part string) string { return strings.ReplaceAll(strings.ReplaceAll(part, "/", "//"), ".", "..") }
	key := `"` + escape(n.schema) + `"."` + escape(n.table) + `"`
	for _, column := range columns {
		switch value, present := values[column]; {
		case !present:
			return "", crashError{collectorProcess, fmt.Sprintf("a change to %s lacks the key column %q", n, column)}
		case value == nil:
			key += "/_"
		default:
			key += `/"` + strings.ReplaceAll(*value, "/", "//") + `"`
		}
	}
	return key, nil
}

// offset is a commit's LSN and a position in its transaction, or 0 and the
// number of a chunk of the snapshot.
type offset struct{ lsn, position uint64 }

var afterSnapshot = offset{0, math.MaxUint64}

func parseOffset(text string) (o offset, ok bool) {
	first, second, _ := strings.Cut(text, "_")
	lsn, err := strconv.ParseUint(first, 10, 64)
	if second == "inf" {
		return offset{lsn, math.MaxUint64}, err == nil
	}
	position, other := strconv.ParseUint(second, 10, 64)
	return offset{lsn, position}, err == nil && other == nil
}

func (o offset) String() string {
	if o.position == math.MaxUint64 {
		return fmt.Sprintf("%d_inf", o.lsn)
	}
	return fmt.Sprintf("%d_%d", o.lsn, o.position)
}

func (o offset) compare(other offset) int {
	return cmp.Or(cmp.Compare(o.lsn, other.lsn), cmp.Compare(o.position, other.position))
}

func (o offset) next() offset {
	if o.position == math.MaxUint64 {
		return offset{o.lsn + 1, 0}
	}
	return offset{o.lsn, o.position + 1}
}

// changeLog holds a shape's messages since its snapshot.
type changeLog struct {
	mu       sync.Mutex
	messages []message
	grew     chan struct{}
}

// read also returns a channel that is closed when there is more.
func (l *changeLog) read() ([]message, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.grew == nil {
		l.grew = make(chan struct{})
	}
	return slices.Clip(l.messages), l.grew
}

// append gives a message with no offset the next one.
func (l *changeLog) append(messages []message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range messages {
		if m.offset == (offset{}) {
			m.offset = lastOffset(l.messages).next()
		}
		l.messages = append(l.messages, m)
	}
	if l.grew != nil && len(messages) > 0 {
		close(l.grew)
		l.grew = nil
	}
}

func lastOffset(log []message) offset {
	if len(log) == 0 {
		return afterSnapshot
	}
	return log[len(log)-1].offset
}
