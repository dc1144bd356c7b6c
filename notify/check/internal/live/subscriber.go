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
	// users holds the role that each subscription logs in as, by its OID. Only a superuser can see that.
	users map[uint32]string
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
		// The rest of the connection string, which may hold a password, stays on the server.
		if _, err := optional(ctx, conn, `SELECT json_object_agg(oid, coalesce(
			substring(subconninfo FROM '(?:^|[\s?&])user\s*=\s*''?([^\s''&]+)'), substring(subconninfo FROM '^postgres(?:ql)?://([^:@/]+)[^@/]*@')))
			FROM pg_catalog.pg_subscription`, &s.users); err != nil {
			return err
		}
		return s.Cluster.read(ctx, conn)
	})
}

// MatchSlots records which publications and roles the slots that s reads are for. If s
// reads any, its other subscriptions are to other publishers, and are forgotten.
func (d *Database) MatchSlots(s *Subscriber) {
	var ours []catalog.Subscription
	for _, subscription := range s.Subscriptions {
		if i := slices.IndexFunc(d.Slots, func(slot Slot) bool { return slot.Name == subscription.Slot }); i >= 0 {
			d.Slots[i].Publications = subscription.Publications
			if user := s.users[subscription.OID]; d.Slots[i].Role == "" && slices.Contains(d.Roles, user) {
				d.Slots[i].Role = user
			}
			ours = append(ours, subscription)
		}
	}
	if len(ours) > 0 {
		s.Subscriptions = ours
	}
}
