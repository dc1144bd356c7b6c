package reach

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// A snapshot holds the answer to every query that Check would make of a subscriber.
type snapshot struct {
	constraints map[uint32][]catalog.Constraint
	bounds      map[uint32]string
	workers     map[application]workerRights
}

// Snapshot reads a subscriber, and returns an End that serves as Ends.Local with no
// connection. Reading a table's constraints waits for its lock, for as long as db's
// lock_timeout allows. It then fails, since a check without them would pass too much.
func Snapshot(ctx context.Context, db sql.DB, subscriptions []catalog.Subscription) (End, error) {
	end, err := readSnapshot(ctx, db, subscriptions)
	if !pg.HasCode(err, pg.LockNotAvailable) {
		return end, err
	}
	// The names are only for the message, which can do without them.
	locked := []string{"a table"}
	if busy, _ := catalog.Busy(ctx, db); len(busy) > 0 {
		if c, _ := catalog.Read(ctx, db, catalog.Tables, busy...); c != nil && len(c.Tables) > 0 {
			locked = nil
			for _, t := range c.Tables {
				locked = append(locked, t.String())
			}
		}
	}
	return End{}, fmt.Errorf("another session has locked %s, so try again once it is done: %w", strings.Join(locked, ", "), err)
}

func readSnapshot(ctx context.Context, db sql.DB, subscriptions []catalog.Subscription) (End, error) {
	c, err := catalog.ReadSubscriber(ctx, db, subscriptions)
	if err != nil {
		return End{}, err
	}
	var applications []application
	for _, t := range c.Tables {
		for _, s := range subscriptions {
			applications = append(applications, application{t.OID, s.OID})
		}
	}
	connected, s := End{Catalog: c, DB: db}, &snapshot{}
	if s.constraints, err = connected.constraints(ctx, oids(c.Tables)); err != nil {
		return End{}, err
	}
	if s.bounds, err = connected.bounds(ctx, oids(slices.DeleteFunc(slices.Clone(c.Tables), func(t *catalog.Table) bool { return !t.Partition }))); err != nil {
		return End{}, fmt.Errorf("read the partitions' bounds: %w", err)
	}
	if s.workers, err = connected.workerRights(ctx, applications); err != nil {
		return End{}, fmt.Errorf("read the rights of the subscriptions: %w", err)
	}
	return End{Catalog: c, snapshot: s}, nil
}

func oids(tables []*catalog.Table) (oids []uint32) {
	for _, t := range tables {
		oids = append(oids, t.OID)
	}
	return oids
}
