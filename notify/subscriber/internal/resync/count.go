package resync

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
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

// countByHash counts the differences of a table without writing anything. Each side
// sends the key and the hash of its rows in the differing ranges, sorted, and the
// two lists are merged as they arrive.
func (j *job) countByHash(ctx context.Context, t *table) (difference, error) {
	publisher, subscriber := j.rowSets(t)
	sent, stored := t.listRows(ctx, publisher), t.listRows(ctx, subscriber)
	defer sent.rows.Close()
	defer stored.rows.Close()
	d := difference{table: t}
	sent.next()
	stored.next()
	for (sent.more || stored.more) && sent.err == nil && stored.err == nil {
		switch {
		case !stored.more || sent.more && sent.keyHash < stored.keyHash:
			d.inserts++
			j.sample(t, missing, sent.key)
			sent.next()
		case !sent.more || stored.keyHash < sent.keyHash:
			d.deletes++
			j.sample(t, extra, stored.key)
			stored.next()
		default:
			if sent.rowHash != stored.rowHash {
				d.updates++
				j.sample(t, wrong, sent.key)
			}
			sent.next()
			stored.next()
		}
	}
	return d, cmp.Or(publisher.wrap(sent.err), subscriber.wrap(stored.err))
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

func (t *table) listRows(ctx context.Context, s rowSet) *listing {
	// With no key, a row is known by all that it holds.
	identity := t.SentColumns
	if len(t.key) > 0 {
		identity = t.keyNames()
	}
	rows, _ := s.Query(ctx, fmt.Sprintf(`SELECT %s, %s, %s FROM %s WHERE %s AND %s ORDER BY 1, 2`,
		t.hashOf(identity), t.hashOf(t.SentColumns), keyText(each(t.key, func(k keyColumn) string { return pg.Ident(k.Name) })),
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
