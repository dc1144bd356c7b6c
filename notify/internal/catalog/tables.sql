-- One catalog.Table a row. $1 is the only tables wanted, or NULL. $2 to $5 say
-- whether to read any table, its keys, its columns, and its definition.
--
-- Keys and columns are looked up for each table. In a database that has not been
-- analysed, the planner would join a whole list of them by a nested loop.
WITH keys AS NOT MATERIALIZED (
    SELECT i.indrelid, i.indexrelid, i.indisprimary, i.indisreplident, i.indimmediate, i.indisvalid,
           i.indisunique AND i.indpred IS NULL AND i.indexprs IS NULL AS plain_unique,
           (SELECT relname FROM pg_class WHERE oid = i.indexrelid),
           -- INCLUDE columns follow the key's own, and are no part of it.
           CASE WHEN $3::boolean THEN ARRAY(
               SELECT a.attname::text FROM unnest(i.indkey::int2[]) WITH ORDINALITY k (num, place)
               JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.num
               WHERE k.place <= i.indnkeyatts ORDER BY k.place) END AS names,
           CASE WHEN $3::boolean AND i.indnatts > i.indnkeyatts THEN ARRAY(
               SELECT attname::text FROM pg_attribute
               WHERE attrelid = i.indrelid AND attnum = ANY ((i.indkey::int2[])[i.indnkeyatts:]) ORDER BY attnum) END AS included
    FROM pg_index i
)
SELECT c.oid, n.nspname::text, c.relname::text, format('%I.%I', n.nspname, c.relname), c.relfilenode,
       c.relpersistence = 'u',
       pg_has_role(session_user, c.relowner, 'MEMBER'),
       c.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_extension'::regclass AND deptype = 'e'),
       -- As JSON, like the columns, so that a name that is not UTF-8 reads the same in both.
       to_json(pk.names), to_json(pk.included), coalesce(pk.relname::text, ''), pk.indimmediate IS FALSE, pk.indisvalid IS FALSE,
       c.relreplident::text, to_json(ri.names), coalesce(ri.relname::text, ''),
       ri.indexrelid IS NOT NULL AND EXISTS (
           SELECT FROM pg_constraint WHERE conrelid = c.oid AND conindid = ri.indexrelid AND contype IN ('p', 'u')),
       c.relkind = 'p', c.relispartition,
       CASE WHEN $5::boolean AND c.relkind = 'p' THEN coalesce(pg_get_partkeydef(c.oid), '') ELSE '' END,
       -- A bound names no column, and naming the table would wait for its lock.
       CASE WHEN $5::boolean AND c.relispartition THEN pg_get_expr(c.relpartbound, 0) ELSE '' END,
       CASE WHEN $1::oid[] IS NOT NULL OR c.oid IN (SELECT inhrelid FROM pg_inherits)
            THEN ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno) END,
       CASE WHEN $4::boolean THEN (
           SELECT json_agg(json_build_object(
                      'num', a.attnum,
                      'name', a.attname,
                      'type', format_type(a.atttypid, a.atttypmod),
                      'type_oid', a.atttypid::int8,
                      'typmod', a.atttypmod,
                      -- From Postgres 18, old rows may hold NULLs under a NOT NULL that is NOT VALID.
                      'not_null', a.attnotnull AND (a.attrelid, a.attnum) NOT IN (
                          SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND NOT convalidated AND conrelid <> 0),
                      'inherited', a.attinhcount > 0,
                      'generated', a.attgenerated <> '',
                      'virtual', a.attgenerated = 'v',
                      'withheld', a.attgenerated <> '',
                      'defaulted', a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL,
                      -- attmissingval is an array of one element.
                      'missing', CASE WHEN a.atthasmissing THEN array_to_string(a.attmissingval, '') END
                  ) ORDER BY a.attnum)
           FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
           WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped) END,
       -- The conditions are those of REPLICA IDENTITY USING INDEX. The newest index comes first.
       CASE WHEN $4::boolean THEN (
           SELECT json_agg(json_build_object('name', relname, 'columns', names) ORDER BY indexrelid DESC) FROM keys
           WHERE indrelid = c.oid AND plain_unique AND NOT indisprimary AND indimmediate AND indisvalid
             AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = ANY (names) AND NOT attnotnull)) END
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN keys pk ON pk.indrelid = c.oid AND pk.indisprimary
LEFT JOIN keys ri ON ri.indrelid = c.oid AND ri.indisreplident AND ri.indisvalid AND c.relreplident = 'i'
-- Lower OIDs are those of the tables that initdb made.
WHERE $2::boolean AND c.oid >= 16384 AND ($1::oid[] IS NULL OR c.oid = ANY ($1::oid[]))
  AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
  -- These last a moment, and hold nothing.
  AND NOT (n.nspname = 'shapedrop' AND starts_with(c.relname, 'scratch_'))
