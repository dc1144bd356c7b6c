// Package electric purges every shape that an Electric sync service holds on a
// changed table, and proves that it did.
//
// Electric can neither list shapes nor purge a table on request, so the purge goes
// through its replication stream, as a decoy: a table that has the real one's name
// for one transaction. The proof is the death of a canary: a shape of our own that
// only a purge of the whole table removes.
//
//	electric.go      the target and its options
//	prepare.go       before a migration: putting a canary on each published table
//	history.go       which tables Electric has published since then
//	purge.go         after a migration: the steps of a purge, in order
//	progress.go      how far each table's purge has got, kept in the target's notes
//	canary.go        choosing the canary, and the other shapes that have to die
//	named_shapes.go  parsing the shapes that the user names
//	decoy.go         whether a table gets a decoy, and what is done if not
//	poll.go          the live request that sees a shape die
//	observe.go       finding out whether each shape is alive, where no poll can tell
//	evidence.go      judging the evidence: confirmed, waiting or stuck
//	catalog.go       Electric's slot and publication, as Postgres shows them
//	examine.go       checking the set-up
//	internal/api     the client of Electric's HTTP API
//	internal/decoy   the decoy's SQL, and the guard that protects other readers from it
package electric

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/electric/internal/decoy"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// The evidence that a Target gives.
const (
	// Witnessed means that a canary, alive once the change had committed, is dead.
	Witnessed = "witnessed"
	// Consumed means that Electric's slot has passed the decoy, and no canary
	// is seen alive.
	Consumed = "consumed"
	// Unused means that the table was unpublished around the change, so it had
	// no shapes.
	Unused = "unused"
)

// DefaultCanaries is the default for Options.Canaries.
const DefaultCanaries = 500

const (
	slotPrefix        = "electric_slot_"
	publicationPrefix = "electric_publication_"
)

// Instance is one Electric.
type Instance struct {
	// Name identifies it in the ledger. It defaults to URL without credentials
	// or query.
	Name string
	// URL is what precedes /v1/shape. Its query is sent with every request.
	URL string
	// Secret is its ELECTRIC_SECRET, if it has one.
	Secret string
	// StreamID is its ELECTRIC_REPLICATION_STREAM_ID, by default "default".
	StreamID string
	// Slot and Publication override the names that StreamID gives.
	Slot, Publication string
}

// Options apply to all of a database's instances. The zero value is safe.
type Options struct {
	// Shapes must be dead too before their table is confirmed. Each is a table
	// as SQL spells it, then optionally "?" and the rest of the definition as in
	// a request: items?where=done&columns=id,title.
	Shapes []string
	// Vouched names slots, and standbys by application_name, whose readers take
	// no harm from a TRUNCATE under a real table's name.
	Vouched []string
	// NoDecoy never sends the decoy, and relies on Electric's own reconciler.
	NoDecoy bool
	// RequireWitness does not accept Consumed.
	RequireWitness bool
	// Canaries is the most tables that Prepare puts a canary on. Each holds a
	// connection to Electric.
	Canaries int
}

// Target is one Electric, as a notify.Target. Close it when done.
type Target struct {
	db                      *pgxpool.Pool
	api                     *api.Client
	decoys                  decoy.Sender
	name, slot, publication string
	options                 Options
	shapes                  []namedShape
	// instances is every Electric that was named, this one included.
	instances []*Target
	// runID tells this process's decoys from those of an earlier one.
	runID string

	// life is the context of the polls and the history, which outlast the calls that start them.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
	// pollQueries limits the polls that query Postgres at once, since hundreds can end together.
	pollQueries chan struct{}
	history     atomic.Pointer[history]
	polls       sync.Map // of poll, by handle

	// The rest belongs to Purge, which is never called twice at once.
	purgedBefore bool
	reported     map[decoy.Refusal]bool
	// actsOnDecoys says that a decoy has been seen to kill a canary of this Electric.
	actsOnDecoys bool
}

var (
	_ notify.Target   = (*Target)(nil)
	_ notify.Preparer = (*Target)(nil)
	_ notify.Examiner = (*Target)(nil)
)

// New returns a Target for each instance, and contacts nothing. Name all of a
// database's instances in one call: a slot that is none of theirs stops the decoy.
func New(db *pgxpool.Pool, instances []Instance, options Options) ([]*Target, error) {
	if options.Canaries < 0 {
		return nil, errors.New("the number of canaries cannot be negative")
	}
	options.Canaries = cmp.Or(options.Canaries, DefaultCanaries)
	shapes, err := parseShapes(options.Shapes)
	if err != nil {
		return nil, err
	}
	targets := make([]*Target, len(instances))
	names := map[string]bool{}
	var slots []string
	for i, instance := range instances {
		client, name, err := api.New(instance.URL, instance.Name, instance.Secret)
		if err != nil {
			return nil, fmt.Errorf("an Electric URL %w", err)
		}
		id := strings.ToLower(cmp.Or(instance.StreamID, "default"))
		t := &Target{
			db:          db,
			api:         client,
			name:        name,
			slot:        cmp.Or(instance.Slot, slotPrefix+id),
			publication: cmp.Or(instance.Publication, publicationPrefix+id),
			options:     options,
			shapes:      shapes,
			instances:   targets,
			runID:       rand.Text(),
			pollQueries: make(chan struct{}, 2),
			reported:    map[decoy.Refusal]bool{},
		}
		if names[name] {
			return nil, fmt.Errorf("two Electric instances are called %s: give each a name of its own", name)
		}
		if t.publication == "shapedrop" {
			return nil, errors.New(`publication "shapedrop" carries the markers: name Electric's own`)
		}
		names[name], targets[i], slots = true, t, append(slots, t.slot)
	}
	for _, t := range targets {
		t.life, t.end = context.WithCancel(context.Background())
		t.decoys = decoy.Sender{DB: db, Publication: t.publication, Slots: slots, Vouched: options.Vouched}
	}
	return targets, nil
}

// Name implements notify.Target.
func (t *Target) Name() string { return t.name }

// Owned returns the slot and the publication that this Electric keeps for itself.
func (t *Target) Owned() (slots, publications []string) {
	return []string{t.slot}, []string{t.publication}
}

// Hook returns a hook that calls Glance for each migration that has changed a table.
func (t *Target) Hook() migrate.Hook {
	return migrate.Hook{Captured: func(ctx context.Context, _ *pgx.Conn, markers []notify.Marker) error {
		if len(markers) > 0 {
			t.Glance(ctx)
		}
		return nil
	}}
}

// Close ends the polls held on canaries. The canaries stay.
func (t *Target) Close() {
	t.end()
	t.background.Wait()
	t.api.Close()
}
