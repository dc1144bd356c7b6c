package reach

import (
	"context"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/sql"
)

// A snapshot holds the answer to every query that Check would make of a subscriber.
type snapshot struct {
	constraints map[uint32][]catalog.Constraint
	bounds      map[uint32]string
	workers     map[application]workerRights
}

// Snapshot reads a subscriber, and returns an End that serves as Ends.Local with no
// connection. It does not wait for the constraints of a locked table, and leaves them out.
func Snapshot(ctx context.Context, db sql.DB, subscriptions []catalog.Subscription) (End, error) {
	c, err := catalog.ReadSubscriber(ctx, db, subscriptions)
	if err != nil {
		return End{}, err
	}
	busy, err := catalog.Busy(ctx, db)
	if err != nil {
		return End{}, fmt.Errorf("see which tables are locked: %w", err)
	}
	free := slices.DeleteFunc(slices.Clone(c.Tables), func(t *catalog.Table) bool { return slices.Contains(busy, t.OID) })
	var applications []application
	for _, t := range c.Tables {
		for _, s := range subscriptions {
			applications = append(applications, application{t.OID, s.OID})
		}
	}
	connected, s := End{Catalog: c, DB: db}, &snapshot{}
	if s.constraints, err = connected.constraints(ctx, oids(free)); err != nil {
		return End{}, err
	}
	if s.bounds, err = connected.bounds(ctx, oids(slices.DeleteFunc(free, func(t *catalog.Table) bool { return !t.Partition }))); err != nil {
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
