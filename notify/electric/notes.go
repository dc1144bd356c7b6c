package electric

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/owed"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

func progressKey(relID uint32, name pg.Name) string { return fmt.Sprintf("purge %d %s", relID, name) }

// preparedKey is that of the note in which Prepare stores a table's watchedShapes.
func preparedKey(name pg.Name) string { return "canary " + name.String() }

func (p *tablePurge) key() string { return progressKey(p.relID, p.name) }

// load resumes the purges that a note already covers, and starts the others.
func (t *Target) load(ctx context.Context, purges []*tablePurge) error {
	var keys []string
	for _, p := range purges {
		keys = append(keys, p.key(), preparedKey(p.name))
	}
	var notes map[string]json.RawMessage
	err := t.db.QueryRow(ctx, "SELECT json_object_agg(key, value) FROM shapedrop.notes WHERE target = $1 AND key = ANY ($2::text[])",
		t.name, keys).Scan(&notes)
	if err != nil {
		return fmt.Errorf("read the notes of %s: %w", t.name, err)
	}
	for _, p := range purges {
		p.resume(notes[p.key()], notes[preparedKey(p.name)])
		if p.Evidence == Consumed && t.options.RequireWitness {
			p.Evidence = "" // That was enough for another run, but not for this one.
		}
	}
	return nil
}

// resume takes up the stored progress if that covers every marker, or starts afresh.
// A note that cannot be read counts as absent.
func (p *tablePurge) resume(stored, prepared []byte) {
	var earlier progress
	if json.Unmarshal(stored, &earlier) != nil || slices.Contains(earlier.Named, nil) {
		earlier = progress{}
	}
	covered := map[string]bool{}
	for _, id := range earlier.Markers {
		covered[id] = true
	}
	if !slices.ContainsFunc(p.markers, func(m notify.Marker) bool { return !covered[m.ID] }) {
		p.progress = earlier
		p.stored = p.encode()
		return
	}
	p.progress = progress{Started: time.Now()}
	for _, m := range p.markers {
		p.Markers, p.LastSeq = append(p.Markers, m.ID), max(p.LastSeq, m.Seq)
	}
	if earlier.Evidence == "" {
		p.watchedShapes, p.Survived, p.Lost = earlier.watchedShapes, earlier.Survived, earlier.Lost
	}
	var w watchedShapes
	if json.Unmarshal(prepared, &w) == nil && !slices.Contains(w.Named, nil) {
		p.watchedShapes = w
	}
}

// maxCovered bounds the markers that one call to coverOwed adds.
const maxCovered = 20_000

// coverOwed has each new purge cover every marker that is owed on its table, in this
// batch or not. Otherwise a backlog would purge a table once for each batch, and two
// unconfirmed batches would keep starting each other over.
func (t *Target) coverOwed(ctx context.Context, purges []*tablePurge) error {
	byKey, covered := map[string]*tablePurge{}, map[string]bool{}
	var relIDs []uint32
	for _, p := range purges {
		if p.stored == "" && p.UnusedIn == 0 {
			byKey[p.key()], relIDs = p, append(relIDs, p.relID)
			for _, id := range p.Markers {
				covered[id] = true
			}
		}
	}
	if relIDs == nil {
		return nil
	}
	rows, _ := t.db.Query(ctx, `
		SELECT m.id::text, m.seq, m.schema_name, m.table_name, m.relid FROM shapedrop.markers m, (SELECT $1::text AS name) t
		WHERE m.relid = ANY ($2::oid[]) AND `+owed.SQL+` ORDER BY m.seq LIMIT $3::int`, t.name, relIDs, maxCovered)
	var m notify.Marker
	if _, err := pgx.ForEachRow(rows, []any{&m.ID, &m.Seq, &m.Schema, &m.Table, &m.RelID}, func() error {
		if p := byKey[progressKey(m.RelID, pg.Name{Schema: m.Schema, Table: m.Table})]; p != nil && !covered[m.ID] {
			p.Markers, p.LastSeq = append(p.Markers, m.ID), max(p.LastSeq, m.Seq)
		}
		return nil
	}); err != nil {
		return fmt.Errorf("read what %s owes: %w", t.name, err)
	}
	return nil
}

func (p *tablePurge) encode() string {
	encoded, _ := json.Marshal(p.progress) // It holds nothing that can fail to encode.
	return string(encoded)
}

// save stores the progress that has changed. It deletes what Prepare stored for the
// tables that are now purged.
func (t *Target) save(ctx context.Context, purges []*tablePurge) error {
	notes := map[string]any{}
	var purged []string
	for _, p := range purges {
		// Most tables of a large batch are Unused, and forgetting that costs only a decoy.
		if p.Evidence != Unused && p.encode() != p.stored {
			if notes[p.key()] = p.progress; !p.open() {
				purged = append(purged, preparedKey(p.name))
			}
		}
	}
	if err := t.putNotes(ctx, t.db, notes); err != nil || purged == nil {
		return err
	}
	return notify.Notes{DB: t.db, Target: t.name}.Delete(ctx, purged...)
}

// putNotes is notify.Notes.Put for a whole batch in one round trip.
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

// deleteFinished deletes the progress of purges whose markers are no longer owed. It
// is kept until the ledger says so, in case a process dies before it writes there.
func (t *Target) deleteFinished(ctx context.Context) error {
	_, err := t.db.Exec(ctx, `
		DELETE FROM shapedrop.notes n USING shapedrop.targets t
		WHERE t.name = $1 AND n.target = t.name AND starts_with(n.key, 'purge ') AND NOT EXISTS (
		  SELECT FROM jsonb_array_elements_text(n.value->'markers') AS covered (id)
		  JOIN shapedrop.markers m ON m.id = covered.id::uuid WHERE `+owed.SQL+`)`, t.name)
	if err != nil {
		return fmt.Errorf("delete the finished notes of %s: %w", t.name, err)
	}
	return nil
}
