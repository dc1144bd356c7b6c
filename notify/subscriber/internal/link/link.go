// Package link looks at the logical replication between one publisher database
// and one subscriber database. Looking needs no superuser on either side.
package link

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

// Link is a way into both ends. Either may be a pool or a connection, but not
// an open transaction: that would freeze the statistics, and hold back a fence.
type Link struct {
	Publisher, Subscriber sql.DB
}

// Subscription is one of the subscriber's subscriptions.
type Subscription struct {
	OID          uint32
	Name         string
	Slot         string
	Publications []string
	Enabled      bool
	// DisableOnError means that any error of the worker, a lost connection
	// included, disables the subscription.
	DisableOnError bool
	// Binary means that values are sent in binary, and not as text.
	Binary bool
	// Owned means that the connected role may alter it.
	Owned bool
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
func (l Link) Subscriptions(ctx context.Context) ([]Subscription, error) {
	all, err := All(ctx, l.Subscriber)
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
	ours := slices.DeleteFunc(all, func(s Subscription) bool { return !slices.Contains(slots, s.Slot) })
	if len(ours) == 0 {
		return nil, ErrNoSubscription
	}
	return ours, nil
}

// All returns every subscription of a database, whatever it reads from.
func All(ctx context.Context, db sql.DB) ([]Subscription, error) {
	version, err := Version(ctx, db)
	if err != nil {
		return nil, err
	}
	disableOnError := "false"
	if version >= 15 {
		disableOnError = "subdisableonerr"
	}
	rows, _ := db.Query(ctx, `
		SELECT oid, subname::text, coalesce(subslotname::text, ''), subpublications, subenabled,
		       `+disableOnError+`, subbinary, pg_has_role(subowner, 'USAGE')
		FROM pg_catalog.pg_subscription
		WHERE subdbid = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
		ORDER BY subname`)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Subscription])
	if err != nil {
		return nil, fmt.Errorf("list subscriptions: %w", err)
	}
	return all, nil
}

// Version returns a server's major version.
func Version(ctx context.Context, db sql.DB) (int, error) {
	var version int
	if err := db.QueryRow(ctx, `SELECT current_setting('server_version_num')::int / 10000`).Scan(&version); err != nil {
		return 0, fmt.Errorf("read the server's version: %w", err)
	}
	return version, nil
}

// Ident returns the subscription's name as SQL spells it.
func (s Subscription) Ident() string { return pgx.Identifier{s.Name}.Sanitize() }
