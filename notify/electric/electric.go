// Package electric purges every shape that an Electric sync service holds on a
// changed table, and proves that it did.
//
// Electric can neither list shapes nor purge a table on request, so the purge
// goes through its replication stream: a decoy, an empty table that has the real
// one's name for the length of one transaction, is published and truncated. The
// proof is a canary, a shape that only a table-wide purge removes.
package electric

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/httptarget"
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
	// parallelism is how many requests are in flight at once, held polls aside.
	parallelism = 8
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
	// RequireWitness refuses to settle for Consumed.
	RequireWitness bool
	// Canaries is the most tables that Prepare puts a canary on. Each holds a
	// connection to Electric.
	Canaries int
}

// Target is one Electric, as a notify.Target. Close it when done.
type Target struct {
	db                      *pgxpool.Pool
	api                     *api
	name, slot, publication string
	options                 Options
	shapes                  []namedShape
	// instances is every Electric that was named, this one included.
	instances []*Target
	// run tells this process's decoys from those of an earlier one.
	run string

	// life ends the polls and the lookout, which outlast the calls that start them.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
	autopsies  chan struct{}

	mu      sync.Mutex
	polls   map[string]*poll
	lookout *lookout

	// These belong to Purge, which is never called twice at once.
	tidied    bool
	explained map[refusal]bool
	// heeds says that this Electric has been seen to act on a decoy.
	heeds bool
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
	for i, instance := range instances {
		client, err := newAPI(instance.URL, instance.Secret)
		if err != nil {
			return nil, err
		}
		id := strings.ToLower(cmp.Or(instance.StreamID, "default"))
		name, err := httptarget.Name(instance.Name, url.URL{Scheme: client.base.Scheme, Host: client.base.Host, Path: client.base.Path})
		if err != nil {
			return nil, fmt.Errorf("an Electric URL %w", err)
		}
		t := &Target{
			db:          db,
			api:         client,
			name:        name,
			slot:        cmp.Or(instance.Slot, slotPrefix+id),
			publication: cmp.Or(instance.Publication, publicationPrefix+id),
			options:     options,
			shapes:      shapes,
			instances:   targets,
			run:         rand.Text(),
			autopsies:   make(chan struct{}, 2),
			polls:       map[string]*poll{},
			explained:   map[refusal]bool{},
		}
		if names[t.name] {
			return nil, fmt.Errorf("two Electric instances are called %s: give each a name of its own", t.name)
		}
		if t.publication == "shapedrop" {
			return nil, errors.New(`publication "shapedrop" carries the markers: name Electric's own`)
		}
		t.life, t.end = context.WithCancel(context.Background())
		names[t.name], targets[i] = true, t
	}
	return targets, nil
}

// Name implements notify.Target.
func (t *Target) Name() string { return t.name }

// Owned returns the slot and the publication that this Electric keeps for itself.
func (t *Target) Owned() (slots, publications []string) {
	return []string{t.slot}, []string{t.publication}
}

// Hook returns what calls Glance for each migration that has changed a table.
func (t *Target) Hook() migrate.Hook {
	return migrate.Hook{Captured: func(ctx context.Context, _ *pgx.Conn, markers []notify.Marker) error {
		if len(markers) > 0 {
			t.Glance(ctx)
		}
		return nil
	}}
}

// Close lets go of the polls held on canaries. The canaries stay.
func (t *Target) Close() {
	t.end()
	t.background.Wait()
	t.api.client.CloseIdleConnections()
}
