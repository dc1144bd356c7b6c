package link

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Table is a table that a subscription knows, on the subscriber.
type Table struct {
	OID          uint32
	Schema, Name string
	// Ready means that its initial copy is over. Until then the worker skips
	// its changes, and a fence says nothing about it.
	Ready bool
}

// Tables returns the tables that s applies changes to. Changes to any other
// table are skipped until the subscription is refreshed.
func (l Link) Tables(ctx context.Context, s Subscription) ([]Table, error) {
	rows, _ := l.Subscriber.Query(ctx, `
		SELECT c.oid, n.nspname::text, c.relname::text, r.srsubstate = 'r'
		FROM pg_catalog.pg_subscription_rel r
		JOIN pg_catalog.pg_class c ON c.oid = r.srrelid
		JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
		WHERE r.srsubid = $1::oid
		ORDER BY 2, 3`, s.OID)
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Table])
	if err != nil {
		return nil, fmt.Errorf("list the tables of subscription %s: %w", s.Ident(), err)
	}
	return tables, nil
}

// Published is a table as the publisher sends it to one subscription. A
// partitioned table appears as its root or as its leaves, whichever is sent.
type Published struct {
	OID          uint32
	Schema, Name string
	// Columns are those sent, in the table's order.
	Columns []string
	// Filter is the SQL condition on the rows sent, or empty for all rows.
	Filter string
	// Insert, Update, Delete and Truncate say which changes are sent.
	Insert, Update, Delete, Truncate bool
}

// Published returns what the publications of s send, taken together. If only is
// given it looks at no other tables, so a partition's ancestors must be among them.
// On some versions it waits for a transaction that is altering a published table.
func (l Link) Published(ctx context.Context, s Subscription, only ...uint32) ([]Published, error) {
	rows, _ := l.Publisher.Query(ctx, `
		WITH listed AS (
			-- Read through jsonb, since Postgres 14 has neither attnames nor rowfilter.
			SELECT c.oid, c.relispartition, t.schemaname, t.tablename,
			       to_jsonb(t) -> 'attnames' AS attnames, to_jsonb(t) ->> 'rowfilter' AS rowfilter,
			       p.pubinsert, p.pubupdate, p.pubdelete, p.pubtruncate
			FROM pg_catalog.pg_publication_tables t
			JOIN pg_catalog.pg_publication p USING (pubname)
			JOIN pg_catalog.pg_namespace n ON n.nspname = t.schemaname
			JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
			WHERE t.pubname = ANY ($1::text[]) AND coalesce(c.oid = ANY ($2::oid[]), true)
		)
		SELECT l.oid, l.schemaname::text, l.tablename::text,
		       ARRAY(SELECT a.attname::text FROM pg_catalog.pg_attribute a
		             WHERE a.attrelid = l.oid AND a.attnum > 0 AND NOT a.attisdropped
		               -- Before 18, attnames may list generated columns, which are never sent.
		               AND (a.attgenerated = '' OR current_setting('server_version_num')::int >= 180000)
		               AND EXISTS (SELECT FROM unnest(array_agg(l.attnames)) names
		                           WHERE names IS NULL OR names ? a.attname)
		             ORDER BY a.attnum),
		       CASE WHEN bool_or(l.rowfilter IS NULL) THEN ''
		            ELSE string_agg(DISTINCT '(' || l.rowfilter || ')', ' OR ') END,
		       bool_or(l.pubinsert), bool_or(l.pubupdate), bool_or(l.pubdelete), bool_or(l.pubtruncate)
		FROM listed l
		-- Where one publication sends a partition and another its ancestor, the ancestor wins.
		WHERE NOT l.relispartition OR NOT EXISTS (
			SELECT FROM pg_partition_ancestors(l.oid) a JOIN listed above ON above.oid = a.relid
			WHERE a.relid <> l.oid)
		GROUP BY l.oid, l.schemaname, l.tablename
		ORDER BY 2, 3`, s.Publications, only)
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Published])
	if err != nil {
		return nil, fmt.Errorf("list what is published to subscription %s: %w", s.Ident(), err)
	}
	return tables, nil
}
