// Package subscriber keeps Postgres's own logical replication subscribers right
// across migrations, which the stream does not carry.
//
// A [Group] makes each subscriber a target. It confirms a marker once the
// subscriber has passed its commit, the copy's rows have been compared with the
// publisher's, and nothing stands in the way of the next change. By default it
// only looks, and says what would mend a copy. With [Options.Repair] it carries the
// schema change across itself, and copies the rows that the stream did not bring.
// It never runs a migration's SQL there.
package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/sql"
)

// Endpoint is one subscriber database.
type Endpoint struct {
	// Name is the target's name in the ledger. It must hold no secret.
	Name   string
	Config *pgx.ConnConfig
}

// Options adjusts a Group. The zero value only looks.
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

	// mu is held while nodes are being placed in their chains.
	mu sync.Mutex
	// stage, if set, is told of each point at which a repair could be cut off.
	stage func(name string)
}

// New returns the group of endpoints, without connecting. An endpoint that reads
// from another endpoint must come after it. The caller must call Close.
func New(publisher *pgx.ConnConfig, endpoints []Endpoint, options Options) (*Group, error) {
	switch {
	case options.AllowDrop && !options.Repair:
		return nil, errors.New("only a repair drops anything: allow the repair too")
	case options.Timeout < 0:
		return nil, errors.New("the timeout must not be negative")
	}
	options.Timeout = cmp.Or(options.Timeout, 90*time.Second)
	options.VersionTable = cmp.Or(options.VersionTable, "goose_db_version")
	g := &Group{options: options}
	var err error
	if g.publisher, err = newPool(publisher, len(endpoints)); err != nil {
		return nil, err
	}
	for _, endpoint := range endpoints {
		n := &node{group: g, name: endpoint.Name, memory: newMemory()}
		if n.db, err = newPool(endpoint.Config, len(endpoints)); err != nil {
			g.Close()
			return nil, fmt.Errorf("subscriber %s: %w", endpoint.Name, err)
		}
		g.nodes = append(g.nodes, n)
	}
	return g, nil
}

func newPool(config *pgx.ConnConfig, targets int) (*pgxpool.Pool, error) {
	pool, err := pgxpool.ParseConfig(config.ConnString())
	if err != nil {
		// The parser's error would quote the string.
		return nil, errors.New("the connection's settings are not valid")
	}
	pool.ConnConfig = sql.OwnSettings(config)
	pool.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	pool.ConnConfig.ConnectTimeout = cmp.Or(config.ConnectTimeout, 10*time.Second)
	// Every target may be waiting for its turn, and the one that has it must not.
	pool.MaxConns = 4 + 2*int32(min(targets, 1000))
	return pgxpool.NewWithConfig(context.Background(), pool)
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

func (g *Group) reached(stage string) {
	if g.stage != nil {
		g.stage(stage)
	}
}
