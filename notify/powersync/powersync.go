// Package powersync is the target for the PowerSync service. Values are mended by a restream.
// All else takes a reprocess, in which PowerSync copies every table again on a new slot. The
// evidence for both comes from its admin API, as the source of version 1.25.0 has it.
//
//	powersync.go  the target
//	api.go        its requests
//	service.go    the service at one moment: its streams, their slots and their sync rules
//	reprocess.go  asking for a reprocess, and telling whether one began after a change
package powersync

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/httptarget"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// The evidence that a Target gives.
const (
	// Restreamed means that PowerSync has stored every row of a restream.
	Restreamed = "restreamed"
	// Reprocessed means that it serves its clients from a copy that it began after the change.
	Reprocessed = "reprocessed"
	// Unaffected means that the change altered no value, and that PowerSync is replicating.
	Unaffected = "unaffected"
	// Absent means that the table is not in its publication, or not in its sync rules.
	Absent = mend.Absent
)

// Options says what a Target may do. The zero value writes nothing.
type Options = mend.Options

// Config describes one PowerSync service.
type Config struct {
	// Name is the target's in the ledger. It defaults to URL, without its query.
	Name, URL string
	// Token is one of those under api.tokens in the service's configuration.
	Token string
}

// Target is one PowerSync service.
type Target struct {
	api    api
	mender mend.Mender
}

var (
	_ notify.Examiner   = (*Target)(nil)
	_ notify.Forecaster = (*Target)(nil)
)

// ErrToken is New's error for a token that is missing, or that no header could carry.
var ErrToken = errors.New("its admin API needs a token, of printable characters and no spaces")

var validToken = regexp.MustCompile(`^[!-~]+$`)

// New returns the target for a service that replicates the pool's database. It connects to nothing.
func New(pool *pgxpool.Pool, config Config, options Options) (*Target, error) {
	address, err := httptarget.Parse(config.URL)
	if err != nil {
		return nil, fmt.Errorf("the URL %w", err)
	}
	name, err := httptarget.Name(config.Name, *address)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the URL %w", err)
	case address.User != nil:
		return nil, errors.New("the URL has a user or a password, which cannot be sent beside the token: take them out")
	case !validToken.MatchString(config.Token):
		return nil, ErrToken
	}
	return &Target{
		api:    api{httptarget.NewClient(address, config.Token), address, config.Token},
		mender: mend.Mender{Target: name, Pool: pool, Options: options},
	}, nil
}

// Name implements notify.Target.
func (t *Target) Name() string { return t.mender.Target }

// Evidence lists the words that it confirms with.
func (t *Target) Evidence() []string { return []string{Restreamed, Reprocessed, Unaffected, Absent} }

// Close closes its connections to the service.
func (t *Target) Close() { t.api.Close() }

// Slots returns the slots that the service says are its own.
func (t *Target) Slots(ctx context.Context) ([]string, error) {
	s, err := t.look(ctx)
	return s.ownSlots(), err
}

// Purge implements notify.Target.
func (t *Target) Purge(ctx context.Context, markers []notify.Marker) ([]notify.Result, error) {
	s, older, err := t.lookAfter(ctx, markers)
	if err != nil {
		return nil, err
	}
	// A reprocess mends every change that came before it, whatever lever that needed.
	reprocessed := func(m notify.Marker) bool { return older.precedes(m.ID, s.active) }
	reader := t.reader(s)
	reader.Reload = func(ctx context.Context, changes []*mend.Change, allowed bool) ([]notify.Result, error) {
		return t.reprocess(ctx, s, older, changes, allowed)
	}
	others, err := t.mender.Purge(ctx, reader, slices.DeleteFunc(slices.Clone(markers), reprocessed))
	if err != nil {
		return nil, err
	}
	results := make([]notify.Result, len(markers))
	for i, marker := range markers {
		if reprocessed(marker) {
			results[i] = s.active.confirms(Reprocessed, "it serves from slot "+s.active.label+", which it began after the change")
		} else {
			results[i], others = others[0], others[1:]
		}
	}
	return results, nil
}

// Forecast implements notify.Forecaster.
func (t *Target) Forecast(ctx context.Context, replay notify.Replay) ([]notify.Action, error) {
	s, err := t.look(ctx)
	if err != nil {
		return nil, err
	}
	return t.mender.Forecast(ctx, t.reader(s), replay)
}

func (t *Target) reader(s service) mend.Reader {
	var pinged sync.Once
	reader := mend.PowerSync(s.syncs)
	reader.Followed = func(_ context.Context, change *mend.Change) (notify.Result, error) {
		return s.active.confirms(Unaffected, "no value of "+change.String()+" changed"), nil
	}
	reader.Passed = func(ctx context.Context, position pg.LSN) (notify.Result, error) {
		if s.active.position >= position {
			return s.active.confirms(Restreamed, fmt.Sprintf("its last_lsn has passed the end of the restream, at %s", position)), nil
		}
		if t.mender.Repair && s.active.read {
			pinged.Do(func() { t.ping(ctx) })
		}
		return s.active.confirms("", fmt.Sprintf("its last_lsn is %s, and the restream ends at %s", s.active.position, position)), nil
	}
	// Purge replaces this. A forecast only needs to know that there is such a lever.
	reader.Reload = func(context.Context, []*mend.Change, bool) ([]notify.Result, error) {
		return nil, errors.ErrUnsupported
	}
	return reader
}

// ping writes the message that PowerSync itself writes every minute. If its storage is in this
// database, nothing else takes last_lsn past the last row. A failure only means a longer wait.
func (t *Target) ping(ctx context.Context) {
	_ = pg.Promptly(ctx, t.mender.Pool, func(ctx context.Context) error {
		// Taking a transaction ID makes for a commit, which flushes the message.
		_, err := t.mender.Pool.Exec(ctx, `SELECT pg_catalog.pg_logical_emit_message(false, 'powersync', 'ping'), pg_catalog.pg_current_xact_id()`)
		return err
	})
}

// Examine implements notify.Examiner.
func (t *Target) Examine(ctx context.Context) []notify.Problem {
	s, err := t.look(ctx)
	if err != nil {
		return mend.Problems(err)
	}
	var problems []notify.Problem
	for _, problem := range []*notify.Problem{s.active.trouble(), s.deploying.failure()} {
		if problem != nil {
			problems = append(problems, *problem)
		}
	}
	return append(problems, s.active.remarks...)
}
