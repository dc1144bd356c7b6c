-- One restream.table a row, for each OID in $1. It takes no lock on any of them.
-- The second placeholder is filled in by readTables.
SELECT c.oid, n.nspname::text, c.relname::text, format('%I.%I', n.nspname, c.relname), quote_ident(n.nspname),
       c.relkind::text, c.relpersistence = 'p', greatest(c.reltuples, 0)::int8, $2,
       concat_ws('/', (SELECT oid FROM pg_database WHERE datname = current_database()), c.relfilenode, key.numbers, columns.shape),
       key.names, columns.list, columns.custom IS TRUE,
       has_schema_privilege(n.oid, 'USAGE'), has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'UPDATE'),
       row_security_active(c.oid),
       -- Only Postgres 18 has conenforced.
       ARRAY(SELECT oid FROM pg_constraint k WHERE conrelid = c.oid AND contype = 'c' AND NOT convalidated
             AND to_jsonb(k) ->> 'conenforced' IS DISTINCT FROM 'false'),
       (SELECT json_agg(hook ORDER BY kind DESC, name) FROM (
            SELECT 'TRIGGER' AS kind, quote_ident(tgname) AS name, tgenabled AS enabled FROM pg_trigger
            -- Bit 16 is UPDATE. The triggers of foreign and deferrable keys do nothing while the key stays.
            -- tgisinternal alone would also match a partition's copy of a user's trigger, on Postgres 14.
            WHERE tgrelid = c.oid AND tgtype & 16 <> 0 AND NOT (tgisinternal AND tgconstraint <> 0 AND tgfoid < 16384)
            UNION ALL
            SELECT 'RULE', quote_ident(rulename), ev_enabled FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '2'
        ) hook WHERE enabled <> 'D')
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL (
    SELECT string_agg(concat_ws(' ', attnum, atttypid, attcollation), ',' ORDER BY attnum) AS shape, bool_or(atttypid >= 16384) AS custom,
           json_agg(json_build_object(
               'name', attname, 'varlena', attlen = -1, 'generated', attgenerated <> '', 'fixed', attidentity = 'a', 'number', attnum,
               -- Unlike pg_depend, the expression's tree says this in the same way in every version.
               'sources', ARRAY(SELECT var[1]::int FROM pg_attrdef, regexp_matches(adbin::text, ':varattno (\d+)', 'g') var
                                WHERE attgenerated <> '' AND adrelid = c.oid AND adnum = attnum),
               -- Postgres takes a stronger row lock to update a column that a foreign key could refer to.
               'unique', EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND indpred IS NULL AND indexprs IS NULL
                                 AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]))
           ) ORDER BY attnum) FILTER (WHERE attgenerated <> 'v') AS list
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
) columns
-- The key to walk by: a unique index that serves a plain ORDER BY and a row comparison with literals.
-- An enum will not do, since a label can be renamed after it was recorded.
LEFT JOIN LATERAL (
    SELECT array_agg(a.attname::text ORDER BY place) AS names, array_agg(a.attnum ORDER BY place) AS numbers
    FROM pg_index i
    CROSS JOIN generate_series(0, i.indnkeyatts - 1) place
    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[place]
    JOIN pg_type t ON t.oid = a.atttypid
    JOIN pg_opclass o ON o.oid = i.indclass[place]
    WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
    GROUP BY i.indexrelid, i.indisreplident, i.indisprimary
    HAVING bool_and(
        a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated)
        AND i.indoption[place] = 0 AND i.indcollation[place] = a.attcollation
        AND o.opcdefault AND o.opcnamespace = 'pg_catalog'::regnamespace AND o.opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')
        AND (o.opcintype IN (t.oid, t.typbasetype) OR 'varchar'::regtype IN (t.oid, t.typbasetype)))
    ORDER BY i.indisreplident DESC, i.indisprimary DESC, i.indexrelid LIMIT 1
) key ON true
WHERE c.oid = ANY ($1::oid[])
ORDER BY 4
