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
func (j *job) countByHash(ctx context.Context, t *table) error {
	j.report("comparing", j.counts.Rows)
	sent, stored := t.listRows(ctx, t.onPublisher), t.listRows(ctx, t.onSubscriber)
	defer sent.rows.Close()
	defer stored.rows.Close()
	for (sent.more || stored.more) && sent.err == nil && stored.err == nil {
		switch {
		case !stored.more || sent.more && sent.keyHash < stored.keyHash:
			t.inserts++
			j.sample(t, missing, sent.key)
			sent.next()
		case !sent.more || stored.keyHash < sent.keyHash:
			t.deletes++
			j.sample(t, extra, stored.key)
			stored.next()
		default:
			if sent.rowHash != stored.rowHash {
				t.updates++
				j.sample(t, wrong, sent.key)
			}
			sent.next()
			stored.next()
		}
	}
	return cmp.Or(j.snapshot.wrap(sent.err), j.work.wrap(stored.err))
}

// sample names a row, unless the table has no key: a whole row may hold secrets.
func (j *job) sample(t *table, state string, key []string) {
	if j.sampled[state]++; j.sampled[state] <= maxSamples && len(t.key) > 0 {
		j.samples = append(j.samples, Sample{State: state, Columns: t.key, Values: key})
	}
}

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

// listRows returns a listing that is at its first row.
func (t *table) listRows(ctx context.Context, s side) *listing {
	// With no key, a row is known by all that it holds.
	identity := t.SentColumns
	if len(t.key) > 0 {
		identity = t.key
	}
	rows, _ := s.reader.Query(ctx, fmt.Sprintf(`SELECT %s, %s, %s FROM %s WHERE (%s) AND %s ORDER BY 1, 2`,
		t.hashOf(identity), t.hashOf(t.SentColumns), keyText(each(t.key, pg.Ident)),
		s.from, s.filter, t.inDifferingRanges()))
	l := &listing{rows: rows}
	l.next()
	return l
}

func (l *listing) next() {
	if l.more = l.rows.Next(); l.more {
		l.key = nil // a sample may have kept the last one
		l.err = l.rows.Scan(&l.keyHash, &l.rowHash, &l.key)
	} else {
		l.err = l.rows.Err()
	}
}
