package electric

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

const (
	// Electric publishes a table before it serves a shape on it, so samples this
	// frequent see nearly any table that could have been served.
	sampleInterval = 50 * time.Millisecond
	// maxSampleGap is the longest gap between samples that leaves a history usable.
	maxSampleGap = 10 * time.Second
)

// history remembers every table that Electric has published since Prepare. One
// sample would not do: a client can subscribe while a migration runs, and a DROP
// then removes the only sign of it.
type history struct {
	publicationOID uint32
	// Markers up to afterSeq, and the tables in dropped, changed before the first sample.
	afterSeq int64
	dropped  []uint32

	mu          sync.Mutex
	sampled     time.Time
	fingerprint string
	relIDs      map[uint32]bool
	names       map[pg.Name]bool
	// incomplete says that any table may have been published: a sample failed or
	// came late, or a publication takes in tables without listing them.
	incomplete bool
}

//go:embed history.sql
var historySQL string

// startHistory begins to sample, unless there is a complete history already.
func (t *Target) startHistory(ctx context.Context, publicationOID uint32) error {
	if h := t.history.Load(); h != nil && h.publicationOID == publicationOID && t.sample(ctx, h) {
		return nil
	}
	h := &history{publicationOID: publicationOID, sampled: time.Now(), relIDs: map[uint32]bool{}, names: map[pg.Name]bool{}}
	// In this order, a table that is dropped in between is in the sample or in dropped.
	if !t.sample(ctx, h) {
		return nil
	}
	err := t.db.QueryRow(ctx, `
		SELECT (SELECT coalesce(max(seq), 0) FROM shapedrop.markers),
		       ARRAY(SELECT relid FROM shapedrop.baseline WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = relid) ORDER BY 1)`,
	).Scan(&h.afterSeq, &h.dropped)
	if err != nil {
		return fmt.Errorf("read the baseline: %w", err)
	}
	t.history.Store(h)
	t.background.Go(func() {
		for pg.Sleep(t.life, sampleInterval) == nil && t.history.Load() == h && t.sample(t.life, h) {
		}
	})
	return nil
}

// Glance notes what Electric publishes at this moment. Call it just before a
// migration commits. The migration's locks then keep Electric from publishing the
// tables that it changed, and other connections still see those that it dropped, so
// no subscription is missed. If it fails, Purge finds no table Unused.
func (t *Target) Glance(ctx context.Context) {
	if h := t.history.Load(); h != nil {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		t.sample(ctx, h)
	}
}

// sample adds what is published now, and reports whether h is still complete.
func (t *Target) sample(ctx context.Context, h *history) bool {
	h.mu.Lock()
	known, incomplete := h.fingerprint, h.incomplete
	h.mu.Unlock()
	if incomplete {
		return false
	}
	var publications []string
	for _, instance := range t.instances {
		publications = append(publications, instance.stream().Publication)
	}
	var fingerprint string
	var unlisted bool
	var relIDs []uint32
	var schemas, tables []string
	ctx, cancel := context.WithTimeout(ctx, maxSampleGap)
	defer cancel()
	err := t.db.QueryRow(ctx, fmt.Sprintf(historySQL, electricdb.SlotLocked), publications, known, electricdb.SlotPrefix, electricdb.PublicationPrefix).
		Scan(&fingerprint, &unlisted, &relIDs, &schemas, &tables)

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.incomplete = h.incomplete || err != nil || unlisted || time.Since(h.sampled) > maxSampleGap; h.incomplete {
		return false
	}
	h.sampled, h.fingerprint = time.Now(), fingerprint
	for i, relID := range relIDs {
		h.relIDs[relID], h.names[pg.Name{Schema: schemas[i], Table: tables[i]}] = true, true
	}
	return true
}

// mayHavePublished is false only if the marker's change came after the first sample,
// and its table was in no sample: not by OID, and not by name.
func (h *history) mayHavePublished(m notify.Marker) bool {
	change, err := m.Change()
	_, dropped := slices.BinarySearch(h.dropped, m.RelID)
	// A manual marker can be about a table that was dropped long ago.
	if err != nil || change.Before == nil || m.Seq <= h.afterSeq || dropped || m.Kind == notify.Manual && change.After == nil {
		return true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.incomplete || h.relIDs[m.RelID] || h.names[pg.Name{Schema: m.Schema, Table: m.Table}]
}
