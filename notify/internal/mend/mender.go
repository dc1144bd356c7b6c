package mend

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/restream"
)

// Absent is the evidence for a table that the reader has no copy of.
const Absent = "absent"

// Options says what a target may do. The zero value writes nothing.
type Options struct {
	// Repair allows a restream, and with AllowReload also what makes clients reload.
	Repair, AllowReload bool
	// MaxLag is how far a restream lets a slot or a standby fall behind.
	MaxLag restream.Lag
	// Command, if not nil, spells a shapedrop command for a note, with the flags that reach
	// this database and its targets. It must leave out every secret.
	Command func(name string, args ...string) string
}

func (o Options) mayReload() bool { return o.Repair && o.AllowReload }

func (o Options) command(name string, args ...string) string {
	if o.Command != nil {
		return o.Command(name, args...)
	}
	words := []string{"shapedrop", name}
	for _, arg := range args {
		words = append(words, display.Shell(arg))
	}
	return strings.Join(words, " ")
}

// Mender is the shared part of a target.
type Mender struct {
	// Target is its name in the ledger.
	Target string
	Pool   *pgxpool.Pool
	Options
}

// Reader is a reader of the stream, as its target has just found it. None of its functions
// waits: one that has no evidence yet says what it awaits, and is asked again.
type Reader struct {
	Levers Levers
	Feed   Feed
	// Amend, if not nil, corrects a change's effects for what is peculiar to this reader.
	Amend func(*Change)
	// Skips, if not nil, picks out the tables that it is sent and keeps no copy of.
	Skips func(*Change) bool
	// Followed gives the evidence for a change that needs Nothing.
	Followed func(context.Context, *Change) (notify.Result, error)
	// Passed gives the evidence that it has got as far as a position.
	Passed func(context.Context, pg.LSN) (notify.Result, error)
	// Reload returns a result for each change. It begins a reload only if allowed, and otherwise
	// returns the zero Result for a change that has had none. It is nil if there is no such lever.
	Reload func(ctx context.Context, changes []*Change, allowed bool) ([]notify.Result, error)
	// ReloadsAll says that one reload copies every table again, and so saves any restream.
	ReloadsAll bool
	// ReloadCosts completes "a reload", as in "makes its clients sync again".
	ReloadCosts string
}

// step is the lever that one change gets.
type step struct {
	*Change
	// sent is false if the reader has no copy of the table.
	sent  bool
	lever Lever
	why   string
}

func (r Reader) step(c *Change) step {
	s := step{Change: c, sent: r.Feed.Sends(c) && (r.Skips == nil || !r.Skips(c))}
	if !s.sent {
		return s
	}
	if !r.Feed.seesRepublishing(c) {
		delete(c.effects, Republished)
	}
	if r.Amend != nil {
		r.Amend(c)
	}
	if s.lever, s.why = c.Needs(r.Levers); s.lever == Restream && !r.Feed.sendsUpdates(c) {
		s.lever, s.why = Reload, s.why+", and a publication that carries it leaves out updates"
	}
	return s
}

// Needs returns the lever for a change. sent is false if the reader has no copy of the table.
func (r Reader) Needs(c *Change) (lever Lever, sent bool) {
	s := r.step(c)
	return s.lever, s.sent
}

func (m Mender) plan(r Reader, changes []*Change) (steps []step) {
	for _, c := range changes {
		steps = append(steps, r.step(c))
	}
	if r.ReloadsAll && m.mayReload() && slices.ContainsFunc(steps, func(s step) bool { return s.lever == Reload }) {
		for i, s := range steps {
			if s.lever == Restream {
				steps[i].lever = Reload
			}
		}
	}
	return steps
}

// Purge does the work of notify.Target's for a reader.
func (m Mender) Purge(ctx context.Context, r Reader, markers []notify.Marker) ([]notify.Result, error) {
	changes, err := Read(ctx, m.Pool, markers)
	if err != nil {
		return nil, err
	}
	var reloads []step
	byTable := map[uint32]notify.Result{}
	for _, s := range m.plan(r, changes) {
		result := notify.Result{Evidence: Absent, Note: "it has no copy of " + s.String()}
		switch {
		case !s.sent:
		case s.lever == Nothing:
			result, err = r.Followed(ctx, s.Change)
		case s.lever == Restream:
			result, err = m.restream(ctx, r, &s)
		}
		if err != nil {
			return nil, err
		}
		// A restream that is refused has changed the lever.
		if byTable[s.RelID] = result; s.lever == Reload {
			reloads = append(reloads, s)
		}
	}
	if err := m.reload(ctx, r, reloads, byTable); err != nil {
		return nil, err
	}
	results := make([]notify.Result, len(markers))
	for i, marker := range markers {
		results[i] = byTable[marker.RelID]
	}
	return results, nil
}

func (m Mender) reload(ctx context.Context, r Reader, steps []step, byTable map[uint32]notify.Result) (err error) {
	changes, results := make([]*Change, len(steps)), make([]notify.Result, len(steps))
	for i, s := range steps {
		changes[i] = s.Change
	}
	if r.Reload != nil && len(steps) > 0 {
		if results, err = r.Reload(ctx, changes, m.mayReload()); err != nil {
			return err
		}
	}
	for i, s := range steps {
		if byTable[s.RelID] = results[i]; results[i] == (notify.Result{}) {
			byTable[s.RelID] = notify.Result{Note: m.unreloaded(r, s), Stuck: true}
		}
	}
	return nil
}

// unreloaded says what is left to do for a change that needs a reload, and has had none.
func (m Mender) unreloaded(r Reader, s step) string {
	cause := fmt.Sprintf("a restream cannot mend its copy of %s, since %s", s, s.why)
	if r.Reload == nil {
		byHand := "see to it by hand"
		// The waiver clears every change of the table, not only the one that is named.
		if s.Table != nil && (s.Has(Filled) || s.Has(Retyped) || s.Has(Values)) {
			byHand += " (and, since values changed too, run " + m.command("restream", s.String()) + ")"
		}
		waiver := m.command("markers", "--waive", m.Target, display.Name(s.Name.Schema, s.Name.Table))
		return cause + ": have the reader copy the table afresh, or " + byHand + ", then run " + waiver
	}
	flags := []string{"--repair", "--allow-reload"}
	if m.Repair {
		flags = flags[1:]
	}
	return fmt.Sprintf("%s. A reload can, but %s: run %s", cause, r.ReloadCosts, m.command("confirm", flags...))
}
