package check

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/check/internal/scratchdb"
	"github.com/shapedrop/shapedrop/notify/check/tool"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/publish"
)

const (
	// replayTimeout keeps a migration that waits for something of the real database's from waiting for ever.
	replayTimeout = 10 * time.Minute
	// forecastTimeout is how long each target has to say what it would do.
	forecastTimeout = time.Minute
)

// Pending is a run of goose migrations that has not happened yet.
type Pending struct {
	// Steps are what migrate.Migrator.Plan returned.
	Steps        []migrate.Result
	NoVersioning bool
	// Targets are asked what the steps would have them do.
	Targets []notify.Forecaster
}

// Effects is what a Pending did on the scratch database. It holds no value that ENVSUB put in.
type Effects struct {
	// Steps have their markers, whose OIDs are the scratch database's. If one fails
	// by its own fault, it is the last, and has the error.
	Steps []migrate.Result
	// Conditions says, by a marker's ID, how the real rows may spare the run from writing it.
	Conditions map[string]string
	// Actions holds those of each of Pending.Targets. It is nil if no step was replayed.
	Actions [][]notify.Action
	// Published is what Options.Publish did.
	Published []publish.Change
	// Warnings are check's errors that no marker stands for.
	Warnings []notify.Problem
	// Start is what the replay began with: "schema", "history" or "baseline". It is
	// empty if no step was replayed.
	Start string
	// Missing says why the rest is incomplete, if it is.
	Missing []notify.Problem
}

// dryRun is the state of Replay. An analysis has none under Run.
type dryRun struct {
	pending Pending
	// Effects is of the latest scratch database.
	Effects
	replay notify.Replay
	// at is the index of the step that is running, and failure why it failed.
	at      int
	failure error
	// absent names a table of the real database that the scratch one lacks.
	absent string
}

// Replay runs exactly the given steps on a scratch database, and returns the markers that the
// real run would write. It needs Options.DB, and a tool.Goose as the Source. Of the Policy only Ignore
// applies, and no directive does. Whatever keeps the replay from working is in Effects.Missing, unless it
// is a mistake in the options.
//
// It starts from the first of these that works:
//
//	baseline  Options.Baseline; if that is given, nothing else is tried
//	schema    a dump of the real database's schema, which has all that was made by hand
//	history   the applied migrations, which also insert rows that a pending one may need
func Replay(ctx context.Context, options Options, pending Pending) (Effects, error) {
	d := &dryRun{pending: pending}
	if options.Publish != nil {
		upkeep := *options.Publish
		upkeep.Report = func(change publish.Change) { d.Published = append(d.Published, change) }
		options.Publish = &upkeep
	}
	a := newAnalysis(options)
	a.dry = d
	if err := a.readScripts(ctx); err != nil {
		return Effects{}, err
	}
	// What the hooks say of the scratch database would pass for news of the real one.
	limited, cancel := context.WithTimeout(notify.WithProgress(ctx, func(string) {}), replayTimeout)
	defer cancel()
	effects, err := a.replayFromBestStart(limited)
	if err != nil && limited.Err() != nil {
		err = fmt.Errorf("the replay did not finish in %s", replayTimeout)
	}
	if errors.Is(err, ErrSameCluster) || ctx.Err() != nil {
		return Effects{}, cmp.Or(ctx.Err(), err)
	} else if err != nil {
		return Effects{Steps: pending.Steps, Missing: []notify.Problem{{What: a.redactor()(err.Error())}}}, nil
	}
	return effects, nil
}

func (a *analysis) replayFromBestStart(ctx context.Context) (Effects, error) {
	if err := a.readFiles(ctx); err != nil {
		return Effects{}, err
	}
	if err := a.readDatabases(ctx); err != nil {
		return Effects{}, err
	}
	if a.dry.pending.NoVersioning {
		// As for the verbs, every file then counts as applied on the way down, and none on the way up.
		a.applied = map[string]bool{}
		for _, m := range a.migrations {
			a.applied[m.Version] = a.dry.pending.Steps[0].Down
		}
	}
	done, err := a.awaitTurn(ctx)
	if err != nil {
		return Effects{}, fmt.Errorf("--scratch-db: %w", err)
	}
	defer done()
	if a.baseline != nil {
		return a.replayFrom(ctx, "baseline")
	}

	var fromSchema Effects
	script, err := live.Dump(ctx, a.DB, nil)
	if err != nil {
		fromSchema.Missing = []notify.Problem{{
			What: "the database's schema could not be dumped: " + err.Error(),
			Fix:  "that takes a pg_dump as new as the server, SELECT on every table and a --db that is no pooler; or pass a dump as --baseline",
		}}
	} else {
		a.baseline = &file{text: script, lines: strings.Split(script, "\n")}
		if fromSchema, err = a.replayFrom(ctx, "schema"); err != nil || fromSchema.Start != "" && !mayLackRows(a.dry.failure) {
			return fromSchema, err
		}
		a.baseline = nil
	}
	fromHistory, err := a.replayFrom(ctx, "history")
	if fromSchema.Start != "" && (err != nil || fromHistory.Start == "" || a.dry.failure != nil) {
		return fromSchema, nil // The history was only a second opinion.
	}
	if len(fromHistory.Missing) > 0 {
		fromHistory.Missing = append(fromSchema.Missing, fromHistory.Missing...)
	}
	return fromHistory, err
}

// awaitTurn has the replays that may create a role take turns on a borrowed server. Roles belong
// to the whole server, and every database of a fleet would create and drop the same ones.
func (a *analysis) awaitTurn(ctx context.Context) (done func(), _ error) {
	createsRole := func(f *file) bool { return f != nil && len(scratchdb.CreatedRoles(f.text)) > 0 }
	if a.ScratchDB == nil || !createsRole(a.setup) && !createsRole(a.baseline) &&
		!slices.ContainsFunc(a.migrations, func(m *migration) bool { return createsRole(m.file) }) {
		return func() {}, nil
	}
	conn, err := pg.Connect(ctx, a.ScratchDB)
	if err != nil {
		return nil, err
	}
	hangUp := func() { _ = conn.Close(context.WithoutCancel(ctx)) }
	lock, err := pg.Acquire(ctx, conn, pg.LockKey("the roles of dry runs"), func(string) {})
	if err != nil {
		hangUp()
		return nil, err
	}
	return func() { lock.Release(); hangUp() }, nil
}

// mayLackRows reports whether an error is of a class that other rows might not cause:
// a bad value, a broken constraint, or an exception in PL/pgSQL.
func mayLackRows(err error) bool { return pg.HasClass(err, "22", "23", "P0") }

func (a *analysis) replayFrom(ctx context.Context, from string) (Effects, error) {
	a.report, a.start = finding.Report{}, start{}
	if err := a.replay(ctx); err != nil {
		return Effects{}, err
	}
	d := a.dry
	if d.Actions != nil {
		d.Start = from
	}
	if d.absent != "" {
		d.Missing = []notify.Problem{{
			What: fmt.Sprintf("the database has table %s, and the replay of its %s does not", d.absent, from),
			Fix:  "pass a recent pg_dump --schema-only of the database as --baseline",
		}}
	}
	for _, f := range a.report.Findings {
		problem := notify.Problem{What: strings.TrimPrefix(f.Message, "could not analyse: "), Fix: f.Fix}
		if f.File != "" {
			problem.What = fmt.Sprintf("%s:%d: %s", f.File, f.Line, problem.What)
		} else {
			problem.What = strings.Replace(problem.What, "this script", "the dump of the database's schema", 1)
		}
		switch {
		case f.Rule == finding.MigrationFailed && d.absent == "":
			if mayLackRows(d.failure) {
				problem.What += " (in a replay, which has none of the database's rows)"
			}
			d.Steps = d.Steps[:d.at+1]
			d.Steps[d.at].Err = errors.New(problem.What)
		case f.Rule.Unchecked():
			d.Missing = append(d.Missing, problem)
		// goose, too, takes an unset variable for an empty one.
		case f.Severity == finding.Error && f.Marker == "" && f.Rule != finding.VariableWithheld:
			d.Warnings = append(d.Warnings, problem)
		}
	}
	d.redact(a.redactor())
	return d.Effects, nil
}

// begin forgets any earlier scratch database.
func (d *dryRun) begin() {
	*d = dryRun{pending: d.pending, Effects: Effects{Steps: slices.Clone(d.pending.Steps), Conditions: map[string]string{}}}
	d.replay = notify.Replay{Apart: map[string]bool{}, Real: map[uint32]notify.RealTable{}}
}

// halves returns the half of a migration that each step runs.
func (d *dryRun) halves(migrations []*migration) (halves []*migration) {
	for _, step := range d.pending.Steps {
		version := strconv.FormatInt(step.Version, 10)
		// A step whose file has gone since it was planned fails as a fault in that file.
		m := &migration{file: newFile(step.Name, ""), Script: tool.Script{Fault: &tool.Fault{Message: "the file is not in the folder"}}}
		if i := slices.IndexFunc(migrations, func(m *migration) bool { return m.Version == version }); i >= 0 {
			m = migrations[i]
		}
		if step.Down && m.Version != "" && !m.isProgram() {
			// With no down half, goose only deletes the version.
			m = cmp.Or(m.down, &migration{file: m.file, Version: version, isDown: true})
		}
		halves = append(halves, m)
	}
	return halves
}

// collect takes in the markers that follow seq, as those of the step that has just ended.
func (d *dryRun) collect(ctx context.Context, t *trace, seq int64) error {
	step := &d.Steps[d.at]
	return notify.Ledger{DB: t.conn}.History(ctx, notify.Filter{After: seq}, func(entry notify.Entry) error {
		marker := entry.Marker
		if written, err := d.weighRows(t, &marker); err != nil || !written {
			return err
		}
		marker.Migration = &step.Version
		step.Markers, d.replay.Markers = append(step.Markers, marker), append(d.replay.Markers, marker)
		d.replay.Apart[marker.ID] = t.plan.pending[d.at].NoTransaction || t.partlyCommitted
		return nil
	})
}

// weighRows sees to the two captures that look at rows, where the scratch database takes the
// worse case. It takes a table that the file has just created, and so is empty, out of a marker
// for attaching it, and reports whether anything is left. What only the real rows decide is a condition.
func (d *dryRun) weighRows(t *trace, marker *notify.Marker) (written bool, _ error) {
	parts, err := splitMarker(*marker)
	if err != nil {
		return false, err
	}
	var children []notify.Child
	for _, part := range parts {
		always := func(holds func(*statement) bool) bool {
			return !slices.ContainsFunc(t.causes(part), func(at occurrence) bool { return !holds(at.statement) })
		}
		switch attached := part.child.Event == "attached"; {
		case attached && always(func(at *statement) bool { return attachesEmpty(at, part.child) }):
			continue
		case attached:
			d.Conditions[marker.ID] = "attaching a table that has never held a row is not marked"
		case part.rewritten() != 0 && always(func(at *statement) bool { return at.Starts("cluster") }):
			d.Conditions[marker.ID] = "CLUSTER is not marked where an old row shows that it kept the rows"
		}
		children = append(children, part.child)
	}
	if len(children) > 0 && len(children) < len(parts) {
		var detail map[string]any
		if err = json.Unmarshal(marker.Detail, &detail); err == nil {
			detail["children"] = children
			marker.Detail, err = json.Marshal(detail)
		}
	}
	return len(children) > 0, err
}

// forecast asks the targets, while the scratch database is as the steps left it.
func (d *dryRun) forecast(ctx context.Context, r *replayer) {
	found := map[uint32]bool{}
	for oid, table := range r.realTables {
		size := r.live.Size(table)
		d.replay.Real[oid], found[table.OID] = notify.RealTable{OID: table.OID, Rows: size.Rows, Bytes: size.Bytes}, true
	}
	for _, table := range r.live.Tables {
		if !found[table.OID] && !table.FromExtension {
			d.absent = cmp.Or(d.absent, displayName(table))
		}
	}
	d.replay.DB, d.Actions = r.conn, make([][]notify.Action, len(d.pending.Targets))
	for i, target := range d.pending.Targets {
		limited, cancel := context.WithTimeout(ctx, forecastTimeout)
		actions, err := target.Forecast(limited, d.replay)
		if cancel(); err != nil {
			actions = append(actions, notify.Action{Kind: "unknown", What: "what it would do is not known: " + err.Error(), Outlook: notify.Uncertain})
		}
		d.Actions[i] = actions
	}
}

// redactor covers the files that the scratch database has had.
func (a *analysis) redactor() func(string) string {
	var substituted []tool.Migration
	for _, m := range slices.Concat(a.plan.deployed, a.plan.pending) {
		if strings.Contains(strings.ToUpper(m.text), "ENVSUB") {
			substituted = append(substituted, tool.Migration{Up: tool.Script{Text: m.text}})
		}
	}
	if source, ok := a.Source.(tool.Redactor); ok && len(substituted) > 0 {
		return func(text string) string { return source.Redact(text, substituted) }
	}
	return func(text string) string { return text }
}

// jsonString matches a string, and the colon after it if it is a key.
var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*":?`)

// redact covers the names that a variable may have given to a table, a column or a label.
// A failure's message has been redacted already.
func (e Effects) redact(redact func(string) string) {
	all := func(texts ...*string) {
		for _, text := range texts {
			*text = redact(*text)
		}
	}
	for _, step := range e.Steps {
		for i := range step.Markers {
			marker := &step.Markers[i]
			all(&marker.Schema, &marker.Table)
			marker.Detail = jsonString.ReplaceAllFunc(marker.Detail, func(quoted []byte) []byte {
				var text string
				if json.Unmarshal(quoted, &text) == nil {
					quoted, _ = json.Marshal(redact(text))
				}
				return quoted
			})
		}
	}
	for _, actions := range e.Actions {
		for i := range actions {
			all(&actions[i].What, &actions[i].Schema, &actions[i].Table)
		}
	}
	for i := range e.Published {
		all(&e.Published[i].Table)
	}
	for i := range e.Warnings {
		all(&e.Warnings[i].What, &e.Warnings[i].Fix)
	}
}
