-- One JSON document, so that all of it comes from one snapshot.
WITH schemas AS (
    SELECT oid, nspname FROM pg_namespace
    WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
), columns AS (
    SELECT a.attrelid, json_agg(json_build_object(
               'num', a.attnum,
               'name', a.attname,
               'type', format_type(a.atttypid, a.atttypmod),
               'type_oid', a.atttypid::int8,
               'typmod', a.atttypmod,
               'not_null', a.attnotnull,
               'inherited', a.attinhcount > 0,
               'generated', a.attgenerated <> '',
               'enum', CASE WHEN t.typtype = 'e' THEN t.oid WHEN below.typtype = 'e' THEN below.oid END::int8,
               -- attmissingval is an array of one element.
               'missing', CASE WHEN a.atthasmissing THEN array_to_string(a.attmissingval, '') END
           ) ORDER BY a.attnum) AS list
    FROM pg_attribute a
    JOIN pg_class c ON c.oid = a.attrelid AND c.relkind IN ('r', 'p')
    JOIN schemas n ON n.oid = c.relnamespace
    JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_type below ON below.oid = CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END
    WHERE a.attnum > 0 AND NOT a.attisdropped
    GROUP BY a.attrelid
), keys AS (
    SELECT i.indrelid, i.indisprimary, i.indisreplident, c.relname,
           -- INCLUDE columns follow the key's own.
           ARRAY(SELECT a.attname FROM unnest(i.indkey::int2[]) WITH ORDINALITY k (num, place)
                 JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.num
                 WHERE k.place <= i.indnkeyatts ORDER BY k.place) AS names
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE i.indisprimary OR i.indisreplident
)
SELECT json_build_object(
    'tables', (
        SELECT json_agg(json_build_object(
                   'oid', c.oid::int8,
                   'schema', n.nspname,
                   'table', c.relname,
                   'filenode', c.relfilenode::int8,
                   'columns', columns.list,
                   'key', pk.names,
                   'key_name', pk.relname,
                   'identity', c.relreplident,
                   'identity_index', CASE c.relreplident WHEN 'i' THEN ri.names END,
                   'partition_key', CASE c.relkind WHEN 'p' THEN pg_get_partkeydef(c.oid) END,
                   -- A bound names no column, and naming the table would wait for its lock.
                   'bound', pg_get_expr(c.relpartbound, 0),
                   'parent', i.inhparent::int8
               ) ORDER BY n.nspname, c.relname)
        FROM pg_class c
        JOIN schemas n ON n.oid = c.relnamespace
        LEFT JOIN columns ON columns.attrelid = c.oid
        LEFT JOIN keys pk ON pk.indrelid = c.oid AND pk.indisprimary
        LEFT JOIN keys ri ON ri.indrelid = c.oid AND ri.indisreplident
        LEFT JOIN pg_inherits i ON i.inhrelid = c.oid AND i.inhseqno = 1
        WHERE c.relkind IN ('r', 'p')),
    'types', (
        SELECT json_agg(json_build_object(
                   'oid', t.oid::int8,
                   'schema', n.nspname,
                   'name', format_type(t.oid, NULL),
                   'labels', (SELECT json_agg(json_build_object('oid', e.oid::int8, 'name', e.enumlabel)
                                              ORDER BY e.enumsortorder)
                              FROM pg_enum e WHERE e.enumtypid = t.oid),
                   'fields', (SELECT string_agg(format('%I %s', a.attname, format_type(a.atttypid, a.atttypmod)),
                                                ', ' ORDER BY a.attnum)
                              FROM pg_attribute a WHERE a.attrelid = c.oid AND NOT a.attisdropped)))
        FROM pg_type t
        JOIN schemas n ON n.oid = t.typnamespace
        LEFT JOIN pg_class c ON c.oid = t.typrelid AND c.relkind = 'c'
        WHERE t.typtype = 'e' OR c.oid IS NOT NULL))
