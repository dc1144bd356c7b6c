-- One resync.side: table $1 as this server has it, and what our role may do with it.
-- $2 is the published columns, and $3 the name of the discard trigger.
WITH RECURSIVE parts (path, type, typmod) AS (
    -- The type of each published column, and each type within it.
    SELECT attname::text COLLATE "C", atttypid, atttypmod FROM pg_catalog.pg_attribute
    WHERE attrelid = $1::oid AND attname = ANY ($2::text[])
    UNION ALL
    SELECT p.path || part.step, part.type, part.typmod FROM parts p JOIN pg_catalog.pg_type t ON t.oid = p.type, LATERAL (
        SELECT '', t.typbasetype, t.typtypmod WHERE t.typtype = 'd'
        UNION ALL SELECT '[]', t.typelem, p.typmod WHERE t.typtype = 'b' AND t.typcategory = 'A'
        UNION ALL SELECT '..', rngsubtype, -1 FROM pg_catalog.pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
        UNION ALL SELECT '.' || row_number() OVER (ORDER BY attnum), atttypid, atttypmod FROM pg_catalog.pg_attribute
                  WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped) part (step, type, typmod)
)
SELECT c.relkind = 'p', current_user::text, current_database()::text, row_security_active(c.oid),
       has_table_privilege(c.oid, 'SELECT'),
       has_table_privilege(c.oid, 'UPDATE, DELETE, TRUNCATE'), -- Any one of these allows LOCK.
       has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'UPDATE') AND has_table_privilege(c.oid, 'DELETE'),
       has_database_privilege(current_database(), 'TEMP'),
       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (tree) AND tgenabled IN ('O', 'R') AND tgname <> $3::text)
           OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = ANY (tree) AND ev_enabled IN ('O', 'R')),
       (SELECT coalesce(sum(greatest(reltuples, 0)::bigint), 0)::bigint FROM pg_class WHERE relkind = 'r' AND oid = ANY (tree)),
       (SELECT concat_ws(' ', current_setting('server_encoding'), hashtextextended('byte order' COLLATE "C", 0),
               string_agg(concat_ws(' ', p.path, CASE
                   WHEN t.typtype = 'e' OR t.typname IN ('text', 'varchar') THEN 'text'
                   WHEN t.typname IN ('int2', 'int4', 'int8') THEN 'integer'
                   ELSE t.typname || ' ' || p.typmod END), ', ' ORDER BY p.path))
        FROM parts p JOIN pg_catalog.pg_type t ON t.oid = p.type
        WHERE t.typtype = 'e' OR t.typtype = 'b' AND t.typcategory <> 'A')
FROM pg_class c, LATERAL (SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)) OFFSET 0) partitions (tree)
WHERE c.oid = $1::oid
