package resync

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// maxSamples is how many rows of each state a comparison names.
const maxSamples = 3

// Sample is one row that differs.
type Sample struct {
	// State is "missing", "wrong" or "extra", as seen on the subscriber.
	State string `json:"state"`
	// Columns and Values are its key.
	Columns []string `json:"columns"`
	Values  []string `json:"values"`
}

// IsExtra reports whether only the subscriber has the row.
func (s Sample) IsExtra() bool { return s.State == extra }

// The states of a Sample.
const (
	missing = "missing"
	wrong   = "wrong"
	extra   = "extra"
)

// tally counts the differences of a table without writing anything. Each side
// sends the key and the hash of its rows in the differing ranges, sorted, and the
// two lists are merged as they arrive.
func (j *job) tally(ctx context.Context, t *table) (difference, error) {
	source, target := j.sides(t)
	sent, held := t.listRows(ctx, source), t.listRows(ctx, target)
	defer sent.rows.Close()
	defer held.rows.Close()
	d := difference{table: t}
	sent.next()
	held.next()
	for (sent.more || held.more) && sent.err == nil && held.err == nil {
		switch {
		case !held.more || sent.more && sent.keyHash < held.keyHash:
			d.inserts++
			j.sample(t, missing, sent.key)
			sent.next()
		case !sent.more || held.keyHash < sent.keyHash:
			d.deletes++
			j.sample(t, extra, held.key)
			held.next()
		default:
			if sent.rowHash != held.rowHash {
				d.updates++
				j.sample(t, wrong, sent.key)
			}
			sent.next()
			held.next()
		}
	}
	if sent.err != nil {
		return d, source.blame(sent.err)
	} else if held.err != nil {
		return d, target.blame(held.err)
	}
	return d, nil
}

// sample names a row, unless the table has no key: a whole row may hold secrets.
func (j *job) sample(t *table, state string, key []string) {
	if j.sampled[state]++; j.sampled[state] <= maxSamples && len(t.key) > 0 {
		j.samples = append(j.samples, Sample{State: state, Columns: t.keyNames(), Values: key})
	}
}

func (t *table) keyNames() []string { return each(t.key, func(k keyColumn) string { return k.Name }) }

// keyText is SQL for the values of a key, cut to a length that a report can show.
func keyText(columns []string) string {
	return "ARRAY[" + list(columns, func(c string) string { return "left(concat(" + c + "), 100)" }) + "]::text[]"
}

// A listing is a cursor on one side's rows.
type listing struct {
	rows pgx.Rows
	err  error

	more             bool
	keyHash, rowHash int64
	key              []string
}

func (t *table) listRows(ctx context.Context, s side) *listing {
	// With no key, a row is known by all that it holds.
	identity := t.SentColumns
	if len(t.key) > 0 {
		identity = t.keyNames()
	}
	rows, _ := s.Query(ctx, fmt.Sprintf(`SELECT %s, %s, %s FROM %s WHERE %s AND %s ORDER BY 1, 2`,
		t.hashOf(identity), t.hashOf(t.SentColumns), keyText(each(t.key, func(k keyColumn) string { return ident(k.Name) })),
		s.from, s.filter, t.inDifferingRanges()))
	return &listing{rows: rows}
}

func (l *listing) next() {
	if l.more = l.rows.Next(); l.more {
		l.key = nil // a sample may have kept the last one
		l.err = l.rows.Scan(&l.keyHash, &l.rowHash, &l.key)
	} else {
		l.err = l.rows.Err()
	}
}
