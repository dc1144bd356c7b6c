package standin

import (
	"context"
	"crypto/md5"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// subquery is `column IN (SELECT selected FROM ...)`. What it selects from is a
// shape like any other, which outlives the shape that asked for it.
type subquery struct {
	column, selected string
	inner            definition
}

// hole stands for a subquery in a definition's filter.
const hole = "\x00"

var (
	subqueryStart = regexp.MustCompile(`(?i)("[^"]+"|\w+)\s+(?:NOT\s+)?IN\s*(\()\s*SELECT\s`)
	subqueryParts = regexp.MustCompile(`(?is)^\s*SELECT\s+("[^"]+"|\w+)\s+FROM\s+((?:"[^"]+"|[\w.])+)(?:\s+WHERE\s+(.*))?\s*$`)
	notOnlyAnd    = regexp.MustCompile(`(?i)\bOR\b|\bNOT\s*(IN\b|\()`)
)

// splitSubqueries fills in d.filter and d.subqueries from d.where.
func (e *Electric) splitSubqueries(ctx context.Context, d *definition) error {
	rest := d.where
	for at := subqueryStart.FindStringSubmatchIndex(rest); at != nil; at = subqueryStart.FindStringSubmatchIndex(rest) {
		opening := at[4]
		closing := opening + closingParenthesis(rest[opening:])
		parts := subqueryParts.FindStringSubmatch(rest[opening+1 : max(closing, opening+1)])
		if parts == nil {
			return invalidError{"where", "a subquery must select one column from one table"}
		}
		inner, err := e.resolve(ctx, request{table: parts[2], columns: parts[1], where: parts[3], fullReplica: d.fullReplica, inner: true})
		if err != nil {
			return err
		}
		d.subqueries = append(d.subqueries, subquery{identifiers(rest[at[2]:at[3]], ',')[0], inner.listed[0], inner})
		d.filter += rest[:opening] + hole
		rest = rest[closing+1:]
	}
	d.filter += rest
	return nil
}

// closingParenthesis finds the match of the one that text begins with, or returns 0.
func closingParenthesis(text string) int {
	depth, quoted := 0, false
	for i, r := range text {
		switch {
		case r == '\'':
			quoted = !quoted
		case quoted:
		case r == '(':
			depth++
		case r == ')':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return 0
}

// movable reports whether one tag on each row is enough to tell a client which
// rows have left.
func (d definition) movable() bool {
	return len(d.subqueries) == 1 && !notOnlyAnd.MatchString(d.filter)
}

func (s *shape) tag(value *string) string {
	if value == nil {
		return "null"
	}
	return fmt.Sprintf("%x", md5.Sum([]byte(s.handle+*value)))
}

// view is a subquery's result as the outer shape knows it, which lags behind the
// inner shape.
type view struct {
	subquery
	source *shape
	values map[string]bool

	rows replay
	read int // messages of the source's log
}

// latest reads on in the inner shape's log.
func (v *view) latest() (values map[string]bool, grew <-chan struct{}) {
	log, grew := v.source.log.read()
	v.rows.apply(log[v.read:])
	v.read = len(log)
	values = map[string]bool{}
	for _, r := range v.rows {
		if value := r.values[v.selected]; value != nil {
			values[*value] = true
		}
	}
	return values, grew
}

// sql is the filter, with each subquery's result written out. Without views the
// results are empty.
func (d definition) sql(views []*view) string {
	if d.filter == "" {
		return "true"
	}
	filter := ""
	for i, text := range strings.Split(d.filter, hole) {
		filter += text
		if i >= len(d.subqueries) {
			continue
		}
		var values []string
		if views != nil {
			for value := range views[i].values {
				values = append(values, literal(value))
			}
		}
		q := d.subqueries[i]
		filter += fmt.Sprintf("(SELECT unnest(ARRAY[%s]::%s[]))", strings.Join(values, ", "), q.inner.table.column(q.selected).SQLType)
	}
	return "(" + filter + ")"
}

func (e *Electric) openViews(s *shape) error {
	for _, v := range s.consumer.views {
		select {
		case <-v.source.started:
		case <-e.life.Done():
			return errStopped
		}
		if v.source.failure != nil {
			return errStopped
		}
		v.rows = replay{}
		v.rows.apply(v.source.initial)
		v.values, _ = v.latest()
	}
	return nil
}

// followView passes on, late, each change of the inner shape, and its removal.
func (e *Electric) followView(s *shape, v *view) {
	for {
		values, grew := v.latest()
		if !maps.Equal(values, v.values) && e.pause(e.options.RemovalDelay) && !e.move(s, v, values) {
			e.removeLater(errStopped, s)
			return
		}
		select {
		case <-grew:
		case <-v.source.gone:
			s.stop(errStopped)
			e.removeLater(errStopped, s)
			return
		case <-s.gone:
			return
		case <-e.life.Done():
			return
		}
	}
}

// move sends the rows that enter the shape, and for those that leave only their
// tags. It reports false if the shape must go instead.
func (e *Electric) move(s *shape, v *view, values map[string]bool) bool {
	if !s.movable() {
		return e.isDeaf()
	}
	s.consumer.Lock()
	defer s.consumer.Unlock()
	old := v.values
	v.values = values
	var messages []message
	announce := func(event string, these, except map[string]bool) {
		var patterns []pattern
		for _, value := range slices.Sorted(maps.Keys(these)) {
			if !except[value] {
				patterns = append(patterns, pattern{Value: s.tag(&value)})
			}
		}
		if patterns != nil {
			messages = append(messages, message{Headers: headers{Event: event, Patterns: patterns}})
		}
	}
	announce("move-out", old, values)
	announce("move-in", values, old)
	for key, candidate := range s.consumer.mirror {
		if value := candidate[v.column]; value == nil || old[*value] || !values[*value] {
			continue
		}
		admitted, err := e.admits(e.life, s.definition, s.consumer.views, candidate)
		if err != nil {
			return false
		}
		if admitted {
			messages = append(messages, s.message("insert", key, candidate, s.columns))
		}
	}
	s.log.append(messages)
	return true
}
