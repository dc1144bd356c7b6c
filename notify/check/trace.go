package check

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/catalog"
)

// errSchemaGone ends the analysis: without our schema nothing can be captured.
var errSchemaGone = errors.New("the schema shapedrop is dropped")

// schemaGone is the key of that hazard.
const schemaGone = "schema"

// trace watches the pending migrations run. What they mark is decided by up's
// own capture alone; trace looks between statements, and undoes each look, only
// to learn which line to blame.
type trace struct {
	*analysis
	audience
	// conn is a session of our own, which no migration's SET can reach.
	conn *pgx.Conn
	// versionTable is goose's, by OID.
	versionTable uint32

	// start is the sandbox before the first pending file, previous before this
	// one, and now at the last look.
	start, previous, now *catalog.Catalog
	// old holds the keys of the hazards that start already had.
	old       map[string]bool
	hazards   []symptom
	hazardsBy blame
	// streamed holds the hazards that have done their harm, each on its line.
	streamed []symptom
	// published is set once there is, or may be, anything to endanger.
	published bool

	// seq is the last marker of the files before this one.
	seq       int64
	markersBy blame
	// selfMarking is set if SQL of the user's may write markers, and strayed if
	// the file has committed something apart from its own capture.
	selfMarking, strayed bool
	// last is the latest statement, and uncommitted those that may have marked
	// something since the transaction began.
	last        *place
	uncommitted []*place
	// unsettled is set if the file has endangered anything since now was read.
	unsettled bool
}

func (t *trace) begin(ctx context.Context, versionTable uint32) (err error) {
	t.versionTable = versionTable
	if t.live != nil && len(t.live.Exempt) > 0 {
		if _, err := t.conn.Exec(ctx, "INSERT INTO shapedrop.exempt_publications SELECT unnest($1::text[]) ON CONFLICT DO NOTHING", t.live.Exempt); err != nil {
			return err
		}
	}
	if err := t.conn.QueryRow(ctx, "SELECT coalesce(max(seq), 0) FROM shapedrop.markers").Scan(&t.seq); err != nil {
		return err
	}
	t.published = t.live != nil || len(t.subscribers) > 0
	if t.start, err = t.readCatalog(ctx, t.conn); err != nil {
		return err
	}
	t.previous, t.now, t.old = t.start, t.start, map[string]bool{}
	for _, hazard := range hazards(t.start, t.start, t.subscribers) {
		t.old[hazard.key] = true
	}
	return nil
}

// before runs ahead of each statement.
func (t *trace) before(ctx context.Context, conn *pgx.Conn, at *place) error {
	if f, ok := recognise(at.Statement); ok {
		t.add(at.file.at(at.line, f))
	}
	// A look comes only between two statements that each read the catalog, so
	// it cannot break a SET TRANSACTION that would have worked.
	endangers, marks := mayEndanger(at.Statement, t.published), mayMark(at.Statement)
	streams := len(t.subscribers) > 0 && mayWrite(at.Statement)
	if (endangers || streams) && t.hazardsBy.suspect != nil {
		if err := peek(ctx, conn, func() error { return t.lookForHazards(ctx, conn) }); err != nil {
			return err
		}
	}
	if streams {
		t.streaming(func(table *catalog.Table, _ *place) bool { return t.writes(at.Statement, table) })
	}
	if marks && t.markersBy.suspect != nil {
		if err := peek(ctx, conn, func() error { return t.lookForMarkers(ctx, conn) }); err != nil {
			return err
		}
	}
	if endangers {
		t.hazardsBy.suspect, t.unsettled = at, true
		t.published = t.published || at.Starts("create publication")
	}
	if marks {
		t.markersBy.suspect, t.uncommitted = at, append(t.uncommitted, at)
	}
	if t.last != nil && t.last.file == at.file {
		at.previous = t.last
	}
	t.last = at
	return nil
}

// committed notes that the statements so far have committed, and whether a
// capture went with them.
func (t *trace) committed(captured bool) {
	for _, at := range t.uncommitted {
		at.apart = !captured
	}
	t.uncommitted, t.strayed = nil, true
}

// sweep reports what only up's last, full capture found, and any hazard that no
// statement was suspected of.
func (t *trace) sweep(ctx context.Context) error {
	if t.last == nil {
		return nil
	}
	if err := t.lookForHazards(ctx, t.conn); err != nil && !errors.Is(err, errSchemaGone) {
		return err
	}
	return t.reread(ctx)
}

// changed runs in the file's transaction, ahead of its capture.
func (t *trace) changed(ctx context.Context, conn *pgx.Conn) error {
	if !t.unsettled {
		return nil
	}
	return peek(ctx, conn, func() error { return t.lookForHazards(ctx, conn) })
}

// after runs once a file has committed or failed.
func (t *trace) after(ctx context.Context, _ *pgx.Conn, captured []notify.Marker, failure error) error {
	switch {
	case t.last == nil || errors.Is(failure, errSchemaGone):
		return nil
	case failure != nil:
		// Some of what was last seen may have been rolled back.
		if err := t.lookForHazards(ctx, t.conn); err != nil {
			return err
		}
	case t.selfMarking || t.strayed:
	case len(captured) == 0 || captured[len(captured)-1].Seq == t.seq+int64(len(captured)):
		// With no gap in their numbers, there is no other marker before them.
		return t.settle(ctx, captured)
	}
	return t.reread(ctx)
}

// reread settles what the marker table has gained.
func (t *trace) reread(ctx context.Context) error {
	markers, err := readMarkers(ctx, t.conn, t.seq)
	if err != nil {
		return err
	}
	return t.settle(ctx, markers)
}

// settle reports a file's markers, which are in order.
func (t *trace) settle(ctx context.Context, markers []notify.Marker) error {
	parts, err := t.sawMarkers(ctx, t.conn, markers)
	if err != nil {
		return err
	}
	why := causes{conn: t.conn, parts: parts, by: &t.markersBy, last: t.last}
	var reported []finding.Finding
	for _, part := range parts {
		found, err := why.explain(ctx, part)
		if err != nil {
			return err
		}
		for _, f := range found {
			if !slices.Contains(reported, f) {
				reported = append(reported, f)
				t.add(t.address(f, part.table, t.previous, t.now))
			}
		}
	}
	if len(markers) > 0 {
		t.seq = markers[len(markers)-1].Seq
	}
	// Between two files, the application writes to the tables that it knows.
	t.streaming(func(table *catalog.Table, _ *place) bool {
		old := t.start.ByOID(table.OID)
		return old != nil && old.Name == table.Name
	})
	t.previous, t.markersBy, t.uncommitted, t.unsettled, t.strayed = t.now, blame{}, nil, false, false
	return nil
}

// end reports the hazards that the last file left, and those mended too late.
func (t *trace) end() {
	for _, hazard := range t.hazards {
		t.add(t.locate(hazard))
	}
	for _, hazard := range t.streamed {
		if !slices.ContainsFunc(t.hazards, hazard.same) {
			t.add(hazard.Finding)
		}
	}
}

// locate completes the finding for a hazard of the last look.
func (t *trace) locate(hazard symptom) finding.Finding {
	at := t.hazardsBy.first(hazard.key)
	return t.address(at.file.at(at.line, hazard.Finding), hazard.table, t.start, t.now)
}

// readCatalog reads the tables only where a finding could depend on them.
func (t *trace) readCatalog(ctx context.Context, conn *pgx.Conn) (*catalog.Catalog, error) {
	now, err := catalog.Read(ctx, conn)
	if err != nil {
		return nil, err
	}
	if t.published = t.published || len(now.Publications) > 0; t.published {
		err = now.ReadTables(ctx, conn, t.versionTable)
	}
	return now, err
}

func (t *trace) lookForHazards(ctx context.Context, conn *pgx.Conn) error {
	var schema, published bool
	err := conn.QueryRow(ctx, `
		SELECT to_regclass('shapedrop.markers') IS NOT NULL, EXISTS (
			SELECT FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
			WHERE p.pubname = 'shapedrop' AND r.prrelid = to_regclass('shapedrop.markers'))`).Scan(&schema, &published)
	if err != nil {
		return err
	}
	now, err := t.readCatalog(ctx, conn)
	if err != nil {
		return err
	}
	t.now = now
	t.hazards = slices.DeleteFunc(hazards(t.start, t.now, t.subscribers), func(s symptom) bool { return t.old[s.key] })
	if !schema {
		t.hazards = append(t.hazards, symptom{key: schemaGone,
			Finding: finding.New(finding.ShapedropDropped, "the schema shapedrop, or its table of markers, is dropped")})
	} else if !published {
		t.hazards = append(t.hazards, symptom{key: "publication",
			Finding: finding.New(finding.ShapedropDropped, "the publication shapedrop no longer carries the markers")})
	}
	t.hazardsBy.saw(t.hazards, t.last)
	t.streaming(func(table *catalog.Table, cause *place) bool { return t.writes(cause.Statement, table) })
	if !schema {
		return errSchemaGone
	}
	return nil
}

func (t *trace) lookForMarkers(ctx context.Context, conn *pgx.Conn) error {
	markers, err := rehearseCapture(ctx, conn, t.seq, t.strayed)
	if err != nil {
		return err
	}
	_, err = t.sawMarkers(ctx, conn, markers)
	return err
}

// sawMarkers records a look at the file's markers so far.
func (t *trace) sawMarkers(ctx context.Context, conn *pgx.Conn, markers []notify.Marker) ([]marked, error) {
	parts, err := interpret(markers)
	if err != nil {
		return nil, err
	}
	symptoms := make([]symptom, len(parts))
	for i, part := range parts {
		symptoms[i] = part.symptom
		if part.rewritten() == 0 {
			continue
		}
		// One marker stands for any number of rewrites, but each makes a new file.
		if err := conn.QueryRow(ctx, "SELECT coalesce(pg_relation_filenode($1::oid)::text, '')", part.rewritten()).Scan(&symptoms[i].state); err != nil {
			return nil, err
		}
	}
	t.markersBy.saw(symptoms, t.last)
	return parts, nil
}
