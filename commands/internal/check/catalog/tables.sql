-- One catalog.Table a row. $1 is goose's version table, or 0.
-- An oid would be a string in JSON, hence the casts.
SELECT json_build_object(
    'OID', c.oid::bigint,
    'Schema', n.nspname,
    'Table', c.relname,
    'Partitioned', c.relkind = 'p',
    'Partition', c.relispartition,
    'Unlogged', c.relpersistence = 'u',
    'Parents', ARRAY(SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno),
    'Columns', (
        SELECT json_agg(json_build_object(
            'Num', attnum, 'Name', attname, 'Type', format_type(atttypid, atttypmod), 'Generated', attgenerated <> ''
        ) ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
    'Identity', c.relreplident,
    'IdentityIndex', (
        SELECT i.relname FROM pg_index JOIN pg_class i ON i.oid = indexrelid
        WHERE indrelid = c.oid AND indisreplident AND indisvalid AND c.relreplident = 'i'),
    -- A deferrable primary key is no replica identity, and INCLUDE columns are no part of one.
    'Key', (
        SELECT (indkey::int2[])[0:indnkeyatts - 1] FROM pg_index
        WHERE indrelid = c.oid AND indisvalid AND indimmediate
          AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
        LIMIT 1))
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
  AND c.oid >= 16384 -- below are the tables that initdb made
  AND c.oid <> $1::oid AND n.nspname <> 'shapedrop'
ORDER BY n.nspname, c.relname
