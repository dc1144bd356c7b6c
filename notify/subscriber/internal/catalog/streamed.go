package catalog

import (
	"context"
	"slices"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
	"github.com/shapedrop/shapedrop/sql"
)

// Published describes a publisher as subscriptions see it.
func Published(ctx context.Context, publisher sql.DB, subscriptions []link.Subscription) (*Catalog, error) {
	c, err := Read(ctx, publisher)
	if err != nil {
		return nil, err
	}
	for _, s := range subscriptions {
		tables, err := link.Link{Publisher: publisher}.Published(ctx, s)
		if err != nil {
			return nil, err
		}
		for _, published := range tables {
			if t := c.Table(published.OID); t != nil && !t.Streamed {
				t.Streamed, t.Partial = true, !published.Insert || !published.Update || !published.Delete
				t.Via, t.Keyed, t.Truncates = s, published.Update || published.Delete, published.Truncate
				t.send(func(name string) bool { return slices.Contains(published.Columns, name) })
			}
		}
	}
	// Partitions share their columns, so what is sent of one is sent of all.
	for _, t := range c.Tables {
		if carriers := t.Carriers(); !t.Streamed && len(carriers) > 0 {
			t.send(func(name string) bool {
				return slices.ContainsFunc(carriers, func(carrier *Table) bool {
					column := carrier.Column(name)
					return column != nil && !column.Withheld
				})
			})
		}
	}
	return c, nil
}

func (t *Table) send(sent func(column string) bool) {
	for i := range t.Columns {
		t.Columns[i].Withheld = !sent(t.Columns[i].Name)
	}
}

// Subscribed describes a subscriber, and which tables subscriptions apply to.
func Subscribed(ctx context.Context, subscriber sql.DB, subscriptions []link.Subscription) (*Catalog, error) {
	c, err := Read(ctx, subscriber)
	if err != nil {
		return nil, err
	}
	for _, s := range subscriptions {
		tables, err := link.Link{Subscriber: subscriber}.Tables(ctx, s)
		if err != nil {
			return nil, err
		}
		for _, subscribed := range tables {
			if t := c.Table(subscribed.OID); t != nil {
				t.Streamed, t.Via, t.Copying = true, s, !subscribed.Ready
			}
		}
	}
	return c, nil
}
