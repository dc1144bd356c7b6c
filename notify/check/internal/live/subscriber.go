package live

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/reach"
)

// Subscriber is a database that subscribes to the real one.
type Subscriber struct {
	// End has no connection, since the checks of it go on for as long as the migrations.
	reach.End
	// Label names it in findings, and holds no credentials.
	Label         string
	Cluster       Cluster
	Subscriptions []catalog.Subscription
}

// ReadSubscriber reads a subscriber in one read-only transaction.
func ReadSubscriber(ctx context.Context, label string, config *pgx.ConnConfig) (*Subscriber, error) {
	s := &Subscriber{Label: label}
	return s, readOnly(ctx, config, func(conn *pgx.Conn) (err error) {
		if s.Subscriptions, err = catalog.Subscriptions(ctx, conn); err != nil {
			return err
		}
		if len(s.Subscriptions) == 0 {
			return errors.New("it has no subscription: name the database in which CREATE SUBSCRIPTION ran")
		}
		if s.End, err = reach.Snapshot(ctx, conn, s.Subscriptions); err != nil {
			return err
		}
		return s.Cluster.read(ctx, conn)
	})
}

// MatchSlots records which publications the slots that s reads are for. If s reads
// any, its other subscriptions are to other publishers, and are forgotten.
func (d *Database) MatchSlots(s *Subscriber) {
	var ours []catalog.Subscription
	for _, subscription := range s.Subscriptions {
		if i := slices.IndexFunc(d.Slots, func(slot Slot) bool { return slot.Name == subscription.Slot }); i >= 0 {
			d.Slots[i].Publications = subscription.Publications
			ours = append(ours, subscription)
		}
	}
	if len(ours) > 0 {
		s.Subscriptions = ours
	}
}
