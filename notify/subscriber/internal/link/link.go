// Package link observes and controls the logical replication between one publisher database
// and one subscriber database. Observing needs no superuser on either side.
//
//	link.go    which subscriptions read from the publisher
//	worker.go  what a subscription's apply worker is doing; disabling and enabling it
//	fence.go   waiting until the worker has applied all that the publisher has committed
//	slot.go    what the publisher can tell about whoever uses the subscription's slot
package link

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/sql"
)

// Link is a connection or a pool to each end. Neither may be an open transaction: that would
// freeze the statistics views, and keep a fence from committing.
type Link struct {
	Publisher, Subscriber sql.DB
}

// ErrNoSubscription means that the subscriber does not read from the publisher.
var ErrNoSubscription = errors.New("the subscriber has no subscription that reads from a slot of this database: " +
	"check that --db is its direct publisher")

// Subscriptions returns, by name, the subscriptions that read from the
// publisher, or ErrNoSubscription.
//
// Only a superuser may read a subscription's connection string, so they are
// matched by slot. Another server may have a slot of the same name; Wait does
// not rely on the match, and never passes for a subscription to another server.
func (l Link) Subscriptions(ctx context.Context) ([]catalog.Subscription, error) {
	all, err := catalog.Subscriptions(ctx, l.Subscriber)
	if err != nil {
		return nil, err
	}
	var slots []string
	err = l.Publisher.QueryRow(ctx, `
		SELECT ARRAY(SELECT slot_name::text FROM pg_catalog.pg_replication_slots
		             WHERE database = current_database() AND plugin = 'pgoutput')`).Scan(&slots)
	if err != nil {
		return nil, fmt.Errorf("list the publisher's slots: %w", err)
	}
	ours := slices.DeleteFunc(all, func(s catalog.Subscription) bool { return !slices.Contains(slots, s.Slot) })
	if len(ours) == 0 {
		return nil, ErrNoSubscription
	}
	return ours, nil
}
