package resync

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// foreignKeys selects the keys from and to the tables in $1, each with a query
// that counts the rows breaking it.
const foreignKeys = `
	SELECT k.conname::text, k.conrelid::regclass::text,
	       format('SELECT count(*) FROM %s%s c WHERE %s AND NOT EXISTS (SELECT FROM %s%s p WHERE %s)',
	              CASE WHEN child.relkind = 'r' THEN 'ONLY ' END, k.conrelid::regclass, pairs.filled,
	              CASE WHEN parent.relkind = 'r' THEN 'ONLY ' END, k.confrelid::regclass, pairs.equal)
	FROM pg_constraint k
	JOIN pg_class child ON child.oid = k.conrelid
	JOIN pg_class parent ON parent.oid = k.confrelid
	CROSS JOIN LATERAL (
		SELECT string_agg(format('c.%I IS NOT NULL', c.attname), ' AND ') AS filled,
		       string_agg(format('p.%I OPERATOR(%s.%s) c.%I', p.attname, o.oprnamespace::regnamespace, o.oprname, c.attname),
		                  ' AND ') AS equal
		FROM unnest(k.conkey, k.confkey, k.conpfeqop) pair (child, parent, equals)
		JOIN pg_attribute c ON c.attrelid = k.conrelid AND c.attnum = pair.child
		JOIN pg_attribute p ON p.attrelid = k.confrelid AND p.attnum = pair.parent
		JOIN pg_operator o ON o.oid = pair.equals) pairs
	-- A key that involves a partitioned table is declared once, and copied to each partition.
	WHERE k.contype = 'f' AND k.conparentid = 0 AND ARRAY[k.conrelid, k.confrelid] && ARRAY(
		SELECT * FROM ` + withPartitions + ` below
		UNION SELECT relid FROM unnest($1::oid[]) t, pg_partition_ancestors(t))
	ORDER BY 2, 1`

// warnOfOrphans checks the foreign keys that actAsReplica kept from firing.
// The changes are committed by now, so trouble here is only a warning.
func (j *job) warnOfOrphans(ctx context.Context, differences []difference) {
	var changed []uint32
	for _, d := range differences {
		if d.hasTriggers && d.inserts+d.updates+d.deletes > 0 {
			changed = append(changed, d.subscriberOID)
		}
	}
	if len(changed) == 0 {
		return
	}
	type foreignKey struct{ Name, Table, Count string }
	var keys []foreignKey
	err := j.work.transact(ctx, j.Timeout, func() (err error) {
		rows, _ := j.work.Query(ctx, foreignKeys, changed)
		keys, err = pgx.CollectRows(rows, pgx.RowToStructByPos[foreignKey])
		return err
	})
	if err != nil {
		j.warn("foreign keys were not checked: %v", err)
	}
	for _, key := range keys {
		var orphans int64
		err := j.work.transact(ctx, j.Timeout, func() error {
			// A key may compare a timestamp with a timestamptz, which depends on TimeZone.
			if err := j.work.useServerSettings(ctx); err != nil {
				return err
			}
			return j.work.QueryRow(ctx, key.Count).Scan(&orphans)
		})
		if err != nil {
			j.warn("foreign key %s of %s was not checked: %v", pg.Ident(key.Name), key.Table, err)
		} else if orphans > 0 {
			j.warn("foreign key %s is broken by %d of the rows in %s on the subscriber: resync the table at its other end, or mend them",
				pg.Ident(key.Name), orphans, key.Table)
		}
	}
}
