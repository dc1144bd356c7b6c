package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Subscriber is a database that subscribes to the real one.
type Subscriber struct {
	*Catalog
	// Label names it in findings, and holds no credentials.
	Label         string
	Cluster       Cluster
	Subscriptions []Subscription
}

// Subscription is one row of pg_subscription.
type Subscription struct {
	Slot         string
	Publications []string
	// Tables are those that it receives now.
	Tables []Name
}

// ReadSubscriber reads a subscriber in one read-only transaction.
func ReadSubscriber(ctx context.Context, label string, config *pgx.ConnConfig) (*Subscriber, error) {
	s := &Subscriber{Label: label, Catalog: &Catalog{}}
	return s, readOnly(ctx, config, func(conn *pgx.Conn) (err error) {
		if s.Subscriptions, err = readJSON[Subscription](ctx, conn, `
			SELECT json_build_object('Slot', subslotname, 'Publications', subpublications, 'Tables', (
				SELECT json_agg(json_build_object('Schema', n.nspname, 'Table', c.relname))
				FROM pg_subscription_rel r JOIN pg_class c ON c.oid = r.srrelid JOIN pg_namespace n ON n.oid = c.relnamespace
				WHERE r.srsubid = s.oid))
			FROM pg_subscription s WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())`,
		); err != nil {
			return fmt.Errorf("read subscriptions: %w", err)
		}
		if len(s.Subscriptions) == 0 {
			return errors.New("it has no subscription: name the database in which CREATE SUBSCRIPTION ran")
		}
		if err := s.Cluster.read(ctx, conn); err != nil {
			return err
		}
		return s.ReadTables(ctx, conn, 0)
	})
}

// Pair records which of the real database's slots s reads. If it reads any,
// its other subscriptions are to other publishers, and are forgotten.
func (l *Live) Pair(s *Subscriber) {
	var ours []Subscription
	for _, subscription := range s.Subscriptions {
		if i := slices.IndexFunc(l.Slots, func(slot Slot) bool { return slot.Name == subscription.Slot }); i >= 0 {
			l.Slots[i].Publications = subscription.Publications
			ours = append(ours, subscription)
		}
	}
	if len(ours) > 0 {
		s.Subscriptions = ours
	}
}
