package electric

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/sql"
)

// watched is the shapes on one table whose death is awaited.
type watched struct {
	Canary *probe   `json:"canary,omitempty"`
	Named  []*probe `json:"named,omitempty"`
}

func (w watched) probes() []*probe {
	if w.Canary == nil {
		return w.Named
	}
	return append([]*probe{w.Canary}, w.Named...)
}

// attempt is the progress of one table's purge. It is stored, so that a later
// process can finish it.
type attempt struct {
	// Markers had all committed before anything below was seen or done.
	Markers []string  `json:"markers"`
	LastSeq int64     `json:"last_seq"`
	Started time.Time `json:"started"`
	// UnusedIn is the OID of the publication that the table was absent from.
	UnusedIn uint32 `json:"unused_in,omitempty"`

	// Armed says that the probes are chosen. From then on, a canary is one that
	// was alive after the markers, most recently at SeenAlive.
	Armed bool `json:"armed,omitempty"`
	watched
	SeenAlive time.Time `json:"seen_alive,omitzero"`

	// Sent is when the decoy went, from the process called Sender. Barrier is a
	// WAL position at or after its commit.
	Sent    time.Time `json:"sent,omitzero"`
	Sender  string    `json:"sender,omitempty"`
	Barrier uint64    `json:"barrier,omitempty"`
	// Busy counts the decoys that failed, most often for want of the table's lock.
	Busy int `json:"busy,omitempty"`
	// Survived says that a shape was seen alive after the slot had passed a
	// decoy. From then on the slot is no evidence.
	Survived bool `json:"survived,omitempty"`
	// Lost says that the poll on a canary failed. The slot is no evidence until
	// Electric has answered for a canary, or whatever breaks polls could confirm.
	Lost bool `json:"lost,omitempty"`

	Evidence string `json:"evidence,omitempty"`
	Note     string `json:"note,omitempty"`
}

// job is one table's markers in a batch. A dropped table and its namesake are
// two jobs, since Electric's own checks remove the shapes of one OID.
type job struct {
	attempt
	table   name
	relID   uint32
	markers []notify.Marker

	// The rest lasts for one call to Purge.
	stored  string
	place   place
	refused *refusal
	// exists and membership are about relID, whatever its name is now.
	exists     bool
	membership uint32
	// asked says that Electric was asked about what no poll could tell, and
	// stillServed is one of its answers.
	asked, stillServed bool
	failure            error
	result             notify.Result
}

func (j *job) key() string { return fmt.Sprintf("purge %d %s", j.relID, j.table) }

func preparedKey(table name) string { return "canary " + table.String() }

func (j *job) open() bool { return j.Evidence == "" }

func (j *job) sent() bool { return !j.Sent.IsZero() }

// load groups markers into jobs, and resumes the attempts that cover them.
func (t *Target) load(ctx context.Context, markers []notify.Marker) (jobs, byMarker []*job, err error) {
	byKey := map[string]*job{}
	var keys []string
	for _, m := range markers {
		j := &job{table: name{m.Schema, m.Table}, relID: m.RelID}
		if known := byKey[j.key()]; known != nil {
			j = known
		} else {
			byKey[j.key()] = j
			jobs, keys = append(jobs, j), append(keys, j.key(), preparedKey(j.table))
		}
		j.markers = append(j.markers, m)
		byMarker = append(byMarker, j)
	}
	notes, err := t.getNotes(ctx, keys)
	if err != nil {
		return nil, nil, err
	}
	for _, j := range jobs {
		j.resume(notes[j.key()], notes[preparedKey(j.table)])
		if j.Evidence == Consumed && t.options.RequireWitness {
			j.Evidence = "" // That was enough for another run, but not for this one.
		}
	}
	return jobs, byMarker, nil
}

// resume takes up a stored attempt if it covers every marker, or starts afresh.
// A note that cannot be read is as good as none.
func (j *job) resume(stored, prepared []byte) {
	var earlier attempt
	if json.Unmarshal(stored, &earlier) != nil || !earlier.sound() {
		earlier = attempt{}
	}
	covered := map[string]bool{}
	for _, id := range earlier.Markers {
		covered[id] = true
	}
	if !slices.ContainsFunc(j.markers, func(m notify.Marker) bool { return !covered[m.ID] }) {
		j.attempt = earlier
		j.stored = j.encode()
		return
	}
	j.attempt = attempt{Started: time.Now()}
	for _, m := range j.markers {
		j.Markers, j.LastSeq = append(j.Markers, m.ID), max(j.LastSeq, m.Seq)
	}
	if earlier.Evidence == "" {
		j.watched, j.Survived, j.Lost = earlier.watched, earlier.Survived, earlier.Lost
	}
	var w watched
	if json.Unmarshal(prepared, &w) == nil && w.sound() {
		j.watched = w
	}
}

// maxCovered bounds the markers that one call adds to its attempts.
const maxCovered = 20_000

// widen has each new attempt cover all that is owed on its table, in this batch
// or not. Otherwise a backlog would purge a table once for each batch, and two
// unconfirmed batches would keep starting each other over.
func (t *Target) widen(ctx context.Context, jobs []*job) error {
	fresh := map[string]*job{}
	covered := map[string]bool{}
	var relIDs []uint32
	for _, j := range jobs {
		if j.stored == "" && j.UnusedIn == 0 {
			fresh[j.key()], relIDs = j, append(relIDs, j.relID)
			for _, id := range j.Markers {
				covered[id] = true
			}
		}
	}
	if relIDs == nil {
		return nil
	}
	rows, _ := t.db.Query(ctx, `
		SELECT m.id::text, m.seq, m.schema_name, m.table_name, m.relid
		FROM shapedrop.markers m LEFT JOIN shapedrop.ledger l ON l.marker = m.id AND l.target = $1
		WHERE m.relid = ANY ($2::oid[]) AND coalesce(l.state, 'owed') = 'owed'
		ORDER BY m.seq LIMIT $3::int`, t.name, relIDs, maxCovered)
	var id string
	var seq int64
	var of job
	if _, err := pgx.ForEachRow(rows, []any{&id, &seq, &of.table.schema, &of.table.table, &of.relID}, func() error {
		if j := fresh[of.key()]; j != nil && !covered[id] {
			j.Markers, j.LastSeq = append(j.Markers, id), max(j.LastSeq, seq)
		}
		return nil
	}); err != nil {
		return fmt.Errorf("read what %s owes: %w", t.name, err)
	}
	return nil
}

func (w watched) sound() bool { return !slices.Contains(w.Named, nil) }

func (j *job) encode() string {
	encoded, _ := json.Marshal(j.attempt) // It holds nothing that can fail to encode.
	return string(encoded)
}

// save stores the attempts that have changed.
func (t *Target) save(ctx context.Context, jobs []*job) error {
	notes := map[string]any{}
	var spent []string
	for _, j := range jobs {
		// Most tables of a large batch are unused, and losing that verdict costs only a decoy.
		if j.Evidence == Unused {
			continue
		}
		if encoded := j.encode(); encoded != j.stored {
			notes[j.key()] = json.RawMessage(encoded)
			if j.Evidence == Witnessed || j.Evidence == Consumed {
				spent = append(spent, preparedKey(j.table))
			}
		}
	}
	if err := t.putNotes(ctx, t.db, notes); err != nil {
		return err
	}
	for _, j := range jobs {
		if encoded, ok := notes[j.key()].(json.RawMessage); ok {
			j.stored = string(encoded)
		}
	}
	if spent == nil {
		return nil
	}
	return notify.Notes{DB: t.db, Target: t.name}.Delete(ctx, spent...)
}

// getNotes and putNotes are notify.Notes for a whole batch in one round trip.
func (t *Target) getNotes(ctx context.Context, keys []string) (map[string][]byte, error) {
	rows, _ := t.db.Query(ctx,
		"SELECT key, value::text FROM shapedrop.notes WHERE target = $1 AND key = ANY ($2::text[])", t.name, keys)
	notes := map[string][]byte{}
	var key, value string
	if _, err := pgx.ForEachRow(rows, []any{&key, &value}, func() error {
		notes[key] = []byte(value)
		return nil
	}); err != nil {
		return nil, fmt.Errorf("read the notes of %s: %w", t.name, err)
	}
	return notes, nil
}

func (t *Target) putNotes(ctx context.Context, db sql.DB, notes map[string]any) error {
	if len(notes) == 0 {
		return nil
	}
	encoded, err := json.Marshal(notes)
	if err == nil {
		_, err = db.Exec(ctx, `
			INSERT INTO shapedrop.notes (target, key, value) SELECT $1, key, value FROM jsonb_each($2::text::jsonb)
			ON CONFLICT (target, key) DO UPDATE SET value = excluded.value`, t.name, string(encoded))
	}
	if err != nil {
		return fmt.Errorf("write the notes of %s: %w", t.name, err)
	}
	return nil
}

// tidy forgets the attempts whose markers are no longer owed. Until the ledger
// says so they are kept, in case this process dies before it has.
func (t *Target) tidy(ctx context.Context) error {
	_, err := t.db.Exec(ctx, `
		DELETE FROM shapedrop.notes n
		WHERE n.target = $1 AND starts_with(n.key, 'purge ') AND NOT EXISTS (
		  SELECT FROM jsonb_array_elements_text(n.value->'markers') AS covered (id)
		  JOIN shapedrop.markers m ON m.id = covered.id::uuid
		  LEFT JOIN shapedrop.ledger l ON l.marker = m.id AND l.target = n.target
		  WHERE coalesce(l.state, 'owed') = 'owed')`, t.name)
	if err != nil {
		return fmt.Errorf("tidy the notes of %s: %w", t.name, err)
	}
	return nil
}
