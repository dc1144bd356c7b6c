package electric

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
)

const (
	// Electric publishes a table before it serves a shape on it, so looking
	// this often sees nearly any table that could have been served.
	lookInterval = 50 * time.Millisecond
	// maxBlind is the longest gap between looks that leaves them worth anything.
	maxBlind = 10 * time.Second
)

// lookout remembers every table that Electric has published since Prepare. One
// look would not do: a client can subscribe while a migration runs, and a DROP
// then removes the only sign of it.
type lookout struct {
	// publication is the OID of the instance's own.
	publication uint32
	// Markers up to afterSeq, and tables in vanished, changed before the first look.
	afterSeq int64
	vanished []uint32

	mu          sync.Mutex
	looked      time.Time
	fingerprint string
	relIDs      map[uint32]bool
	names       map[name]bool
	// blind says that any table may have been published.
	blind bool
}

// suspects lists the publications that might be this instance's. Nothing in
// Postgres ties a URL to one, so a mistaken stream id is ruled out by counting
// every Electric's; and every publication, if an Electric's slot has a name that
// gives no hint of its publication.
const suspects = `
	SELECT p.oid, p.puballtables FROM pg_publication p
	WHERE p.pubname = ANY ($1::text[]::name[]) OR starts_with(p.pubname, '` + publicationPrefix + `')
	   OR p.pubname <> 'shapedrop' AND EXISTS (
	        SELECT FROM pg_replication_slots s
	        WHERE s.database = current_database()
	          AND CASE WHEN starts_with(s.slot_name, '` + slotPrefix + `')
	                   THEN NOT EXISTS (SELECT FROM pg_publication
	                                    WHERE pubname = replace(s.slot_name, '` + slotPrefix + `', '` + publicationPrefix + `'))
	                   WHEN starts_with(s.slot_name, 'shapedrop_') THEN false
	                   ELSE ` + lockedByElectric + ` END)`

// startLookout begins to look, unless a lookout that can see is at it already.
func (t *Target) startLookout(ctx context.Context, publication uint32) error {
	if l := t.currentLookout(); l != nil && l.publication == publication && t.look(ctx, l) {
		return nil
	}
	l := &lookout{publication: publication, looked: time.Now(), relIDs: map[uint32]bool{}, names: map[name]bool{}}
	// In this order, a table dropped in between is either seen or vanished.
	if !t.look(ctx, l) {
		return nil
	}
	err := t.db.QueryRow(ctx, `
		SELECT (SELECT coalesce(max(seq), 0) FROM shapedrop.markers),
		       ARRAY(SELECT relid FROM shapedrop.baseline WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = relid) ORDER BY 1)`,
	).Scan(&l.afterSeq, &l.vanished)
	if err != nil {
		return fmt.Errorf("read the baseline: %w", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lookout = l
	t.background.Go(func() {
		for watching := true; watching; {
			watching = pause(t.life, lookInterval) && t.currentLookout() == l && t.look(t.life, l)
		}
	})
	return nil
}

func (t *Target) currentLookout() *lookout {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lookout
}

// Glance notes what Electric publishes at this moment. Call it just before a
// migration commits: its locks keep Electric from publishing the tables that it
// changed, and other connections still see the ones that it dropped, so nothing
// can slip between this look and the change. It never fails, but may leave
// Purge in doubt.
func (t *Target) Glance(ctx context.Context) {
	if l := t.currentLookout(); l != nil {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		t.look(ctx, l)
	}
}

// look adds what is published now, and reports whether l can still be relied on.
func (t *Target) look(ctx context.Context, l *lookout) bool {
	ctx, cancel := context.WithTimeout(ctx, maxBlind)
	defer cancel()
	l.mu.Lock()
	known, blind := l.fingerprint, l.blind
	l.mu.Unlock()
	if blind {
		return false
	}
	_, publications := t.named()
	// The first row is a summary. The members follow only if it has changed.
	rows, _ := t.db.Query(ctx, `
		WITH RECURSIVE suspect AS (`+suspects+`),
		direct AS (SELECT oid, prrelid FROM pg_publication_rel WHERE prpubid IN (SELECT oid FROM suspect)),
		summary AS (
		  SELECT concat_ws(' ', count(*), sum(oid::bigint), (SELECT count(*) || ' ' || sum(inhrelid::bigint + inhparent::bigint) FROM pg_inherits)) AS fingerprint
		  FROM direct),
		member AS (
		  SELECT prrelid FROM direct WHERE (TABLE summary) <> $2
		  UNION SELECT inhrelid FROM pg_inherits JOIN member ON inhparent = prrelid)
		SELECT 0::oid, fingerprint, '', EXISTS (
		         SELECT FROM suspect WHERE puballtables OR EXISTS (
		           SELECT FROM pg_depend WHERE refclassid = 'pg_publication'::regclass AND refobjid = suspect.oid
		                                   AND classid = to_regclass('pg_catalog.pg_publication_namespace')))
		FROM summary
		UNION ALL
		SELECT c.oid, nspname::text, relname::text, false
		FROM member JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace`, publications, known)
	type sighting struct {
		RelID         uint32
		Schema, Table string
		Everything    bool
	}
	sightings, err := pgx.CollectRows(rows, pgx.RowToStructByPos[sighting])

	l.mu.Lock()
	defer l.mu.Unlock()
	l.blind = l.blind || err != nil || time.Since(l.looked) > maxBlind
	l.looked = time.Now()
	for _, seen := range sightings {
		if seen.RelID == 0 {
			l.fingerprint, l.blind = seen.Schema, l.blind || seen.Everything
		} else {
			l.relIDs[seen.RelID], l.names[name{seen.Schema, seen.Table}] = true, true
		}
	}
	return !l.blind
}

// neverSaw reports whether the marker's change came after the first look, and
// its table was published at none of them.
func (l *lookout) neverSaw(m notify.Marker) bool {
	change, err := m.Change()
	if err != nil || change.Before == nil {
		return false
	}
	_, vanished := slices.BinarySearch(l.vanished, m.RelID)
	// A manual marker can be about a table whose end was marked long ago.
	if m.Seq <= l.afterSeq || vanished || m.Kind == notify.Manual && change.After == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	published := func(relID uint32) bool { return l.relIDs[relID] }
	return !l.blind && !published(m.RelID) && !l.names[name{m.Schema, m.Table}] &&
		!slices.ContainsFunc(change.Before.Parents, published)
}
