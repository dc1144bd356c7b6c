package subscriber

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Endpoint is one subscriber database.
type Endpoint struct {
	// Name is the target's name in the ledger. It must hold no secret.
	Name   string
	Config *pgx.ConnConfig
}

// Options adjusts a Group. The zero value changes no subscriber.
type Options struct {
	// Repair changes subscribers to make them agree.
	Repair bool
	// AllowDrop lets a repair drop what the publisher has dropped.
	AllowDrop bool
	// AcceptLimits takes what now limits the writes to a published table, such as
	// its having no replica identity, as meant from now on.
	AcceptLimits bool
	// Timeout limits each wait for a lock, or for a subscriber to catch up. It
	// does not limit a copy. The default is 90 seconds.
	Timeout time.Duration
	// MaxPause limits each pause of a table's writers, while both sides are lined
	// up to be compared. The default is 1 second.
	MaxPause time.Duration
	// VersionTable is goose's version table, with or without its schema. The
	// default is goose_db_version.
	VersionTable string
}

// Group is the subscribers of one publisher. They are handled together because
// one may feed another.
type Group struct {
	options   Options
	publisher *pgxpool.Pool
	nodes     []*node

	// locating is held while nodes look for their parents.
	locating sync.Mutex
	// onStep, which tests set, is called at each point where a repair could be killed.
	onStep func(name string)
}

// New returns the group of endpoints, without connecting. An endpoint that reads
// from another endpoint must come after it. The caller must call Close.
func New(publisher *pgx.ConnConfig, endpoints []Endpoint, options Options) (_ *Group, err error) {
	switch {
	case options.AllowDrop && !options.Repair:
		return nil, errors.New("only a repair drops anything: allow the repair too")
	case options.Timeout < 0:
		return nil, errors.New("the timeout must not be negative")
	}
	options.Timeout = cmp.Or(options.Timeout, 90*time.Second)
	options.VersionTable = cmp.Or(options.VersionTable, "goose_db_version")
	// Each target may hold a connection while it waits for a repair's lock, and the
	// one that has the lock must still get more.
	g, size := &Group{options: options}, 4+2*min(len(endpoints), 1000)
	if g.publisher, err = pg.NewPool(publisher, size); err != nil {
		return nil, err
	}
	for _, endpoint := range endpoints {
		n := &node{group: g, name: endpoint.Name, history: obstacleHistory{readers: map[uint32]string{}}}
		if n.db, err = pg.NewPool(endpoint.Config, size); err != nil {
			g.Close()
			return nil, fmt.Errorf("subscriber %s: %w", endpoint.Name, err)
		}
		g.nodes = append(g.nodes, n)
	}
	return g, nil
}

// Targets returns a target for each endpoint, in order. Each is also a
// notify.Preparer, a notify.Settler, a notify.Examiner and a notify.Verifier. The
// first has the group's own methods too, which is how package run finds them.
func (g *Group) Targets() []notify.Target {
	targets := make([]notify.Target, len(g.nodes))
	for i, n := range g.nodes {
		if targets[i] = n; i == 0 {
			targets[i] = struct {
				*node
				*Group
			}{n, g}
		}
	}
	return targets
}

// Close closes the group's connections.
func (g *Group) Close() {
	g.publisher.Close()
	for _, n := range g.nodes {
		n.db.Close()
	}
}

func (g *Group) reached(step string) {
	if g.onStep != nil {
		g.onStep(step)
	}
}
