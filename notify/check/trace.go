package check

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/sql"
)

// trace follows the pending migrations as they run, and reports what they do. What
// they mark is decided by up's own capture alone. trace also observes the database
// between statements, but only to learn which line to report.
type trace struct {
	*replayer

	// start is the scratch database before the first pending file, previous before
	// this one, and now at the last observation.
	start, previous, now *catalog.Catalog
	// stale is set once this file has run a statement that may have made a hazard.
	stale bool
	// published is set once there is, or may be, a publication or a subscriber. Until
	// then no hazard is about a table, and the catalogs above are left empty.
	published bool
	// old holds the keys of the hazards that start already had.
	old       map[string]bool
	hazards   []effect
	hazardsBy attribution
	// streamed holds the hazards that have stopped a subscriber, even if they end later.
	streamed []effect
	// readers are the roles whose rights on published tables are judged.
	readers []*reader

	// catches is set if any of the SQL has an exception handler, and rolledBack once a
	// statement has rolled DDL back, until more DDL follows.
	catches    bool
	rolledBack *rollback
	// standing holds the statements so far, less those that were rolled back. They show what
	// the scratch database cannot, such as the loss of rows that it never had.
	standing []*statement
	// blank holds the new columns that began as NULL in every row, with the statement that added each.
	blank map[columnID]*statement
	// columnsAtStart is the result of columnCounts before a command runs.
	columnsAtStart string

	// seq is the last marker of the files before this one, and markers and parts are of those since.
	seq       int64
	markers   []notify.Marker
	parts     []markerPart
	markersBy attribution
	// changed holds the tables that the files so far have marked, by their real OIDs.
	changed map[uint32]*changedTable
	// partlyCommitted is set if the file has committed something ahead of its last capture.
	partlyCommitted bool
	// last is the latest statement, and uncommitted those that may have marked
	// something since the transaction began.
	last        *statement
	uncommitted []*statement
}

// begin runs ahead of the first pending file.
func (t *trace) begin(ctx context.Context) error {
	if t.live != nil && len(t.live.Exempt) > 0 {
		if _, err := t.conn.Exec(ctx, "INSERT INTO shapedrop.exempt_publications SELECT unnest($1::text[]) ON CONFLICT DO NOTHING", t.live.Exempt); err != nil {
			return err
		}
	}
	if t.dry != nil {
		if _, err := sql.Ignore(ctx, t.conn, t.ignoreRules()...); err != nil {
			return err
		}
	}
	if err := t.conn.QueryRow(ctx, "SELECT coalesce(max(seq), 0) FROM shapedrop.markers").Scan(&t.seq); err != nil {
		return err
	}
	t.published, t.now = t.live != nil || len(t.subscribers) > 0, &catalog.Catalog{}
	if _, err := t.readCatalog(ctx, t.conn); err != nil {
		return err
	}
	t.start, t.previous, t.old = t.now, t.now, map[string]bool{}
	t.readers, t.catches = t.findReaders(), t.anyHandler()
	t.blank = map[columnID]*statement{}
	if t.Command != nil && t.live != nil {
		if err := t.conn.QueryRow(ctx, columnCounts).Scan(&t.columnsAtStart); err != nil {
			return err
		}
	}
	old, err := t.findHazards(ctx, t.conn)
	for _, hazard := range old {
		t.old[hazard.key] = true
	}
	return err
}

// beforeStatement observes what the statements so far have done, if the next one could
// be taken for the cause. Both then read the catalog, so the observation cannot break
// a SET TRANSACTION that would have worked.
func (t *trace) beforeStatement(ctx context.Context, conn *pgx.Conn, next *statement) error {
	if f, ok := recognise(next.Statement); ok {
		t.add(next.locate(f))
	}
	if t.last != nil && t.last.file == next.file {
		next.previous = t.last
	}
	endangers, marks := mayCauseHazard(next.Statement, t.published), mayMark(next.Statement)
	endangers = endangers || t.published && len(t.readers) > 0 && mayChangeRights(next.Statement)
	streams := len(t.subscribers) > 0 && mayWrite(next.Statement)
	if (endangers || streams) && t.hazardsBy.candidate != nil {
		if err := observe(ctx, conn, t.observeHazards); err != nil {
			return err
		}
	}
	if streams {
		t.keepStreamed(func(table *catalog.Table, _ *statement) bool { return t.writes(next.Statement, table) })
	}
	// A rewrite by CLUSTER is excused, so one by a trigger must not be put down to it.
	besideCluster := next.previous != nil && (next.Starts("cluster") || next.previous.Starts("cluster"))
	if marks && t.markersBy.candidate != nil || besideCluster {
		if err := observe(ctx, conn, t.observeMarkers); err != nil {
			return err
		}
	}
	if endangers {
		t.hazardsBy.candidate, t.stale = next, true
		t.published = t.published || next.Starts("create publication")
	}
	if marks {
		t.markersBy.candidate, t.uncommitted = next, append(t.uncommitted, next)
	}
	t.last = next
	t.noteStatement(next)
	return nil
}

// watch returns run with what has to be observed on both sides of its one statement.
func (t *trace) watch(ctx context.Context, conn *pgx.Conn, at *statement, run func() error) func() error {
	return func() error {
		return t.watchColumns(ctx, conn, at, func() error { return t.watchRollbacks(ctx, conn, at, run) })
	}
}

// committed notes that the statements so far have committed, and whether a
// capture went with them.
func (t *trace) committed(captured bool) {
	for _, s := range t.uncommitted {
		s.committedUnmarked = !captured
	}
	t.uncommitted, t.partlyCommitted = nil, true
}

// beforeCapture runs in the file's transaction, after its last statement.
func (t *trace) beforeCapture(ctx context.Context, conn *pgx.Conn) error {
	if !t.stale {
		return nil
	}
	return observe(ctx, conn, t.observeHazards)
}

// afterFile runs once a file has committed or failed.
func (t *trace) afterFile(ctx context.Context, failure error) error {
	if t.last == nil || errors.Is(failure, errSchemaGone) {
		return nil
	}
	// Some of what was last observed may have been rolled back.
	if failure != nil {
		if err := t.observeHazards(ctx, t.conn); err != nil {
			return err
		}
	}
	return t.reportMarkers(ctx)
}

// afterAll finds what only up's last, full capture marked, and any hazard that came
// from a statement which did not seem able to cause one.
func (t *trace) afterAll(ctx context.Context) error {
	if t.last == nil {
		return nil
	}
	if err := t.observeHazards(ctx, t.conn); err != nil && !errors.Is(err, errSchemaGone) {
		return err
	}
	if err := t.reportCommandsColumns(ctx); err != nil {
		return err
	}
	return t.reportMarkers(ctx)
}

// reportMarkers reports a file's markers, and ends the file.
func (t *trace) reportMarkers(ctx context.Context) (err error) {
	before := t.seq
	if t.seq, err = t.recordMarkers(ctx, t.conn); err == nil && t.dry != nil {
		err = t.dry.collect(ctx, t, before)
	}
	if err != nil {
		return err
	}
	needs, err := t.readersNeeds(ctx)
	if err != nil {
		return err
	}
	var reported []finding.Finding
	for _, part := range t.parts {
		part.Readers = needs[part.table]
		for _, at := range t.causes(part) {
			t.noteChange(part, at)
			found, err := t.explain(ctx, part, at.statement)
			if err != nil {
				return err
			}
			for _, f := range found {
				if f = at.locate(f); !slices.Contains(reported, f) {
					reported = append(reported, f)
					t.add(t.withConsumers(f, part.table, t.previous))
				}
			}
		}
	}
	// Between two files, the application writes to the tables that it knows.
	t.keepStreamed(func(table *catalog.Table, _ *statement) bool {
		old := t.start.Table(table.OID)
		return old != nil && old.Name == table.Name
	})
	t.previous, t.markersBy, t.uncommitted, t.stale, t.partlyCommitted = t.now, attribution{}, nil, false, false
	return nil
}

// reportHazards reports those that the last file left, and those that ended too late.
func (t *trace) reportHazards() {
	for _, hazard := range t.hazards {
		t.add(t.hazardFinding(hazard))
	}
	for _, hazard := range t.streamed {
		if !slices.ContainsFunc(t.hazards, hazard.same) {
			t.add(hazard.Finding)
		}
	}
}

// hazardFinding gives a hazard of the last observation its line and its consumers.
func (t *trace) hazardFinding(hazard effect) finding.Finding {
	return t.withConsumers(t.hazardsBy.first(hazard.key).locate(hazard.Finding), hazard.table, t.start)
}
