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
    -- INCLUDE columns are no part of a replica identity.
    'Key', (k.indkey::int2[])[0:k.indnkeyatts - 1],
    'KeyIndex', (SELECT relname FROM pg_class WHERE oid = k.indexrelid),
    'KeyConstraint', (
        SELECT CASE contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END FROM pg_constraint
        WHERE conrelid = c.oid AND conindid = k.indexrelid AND contype IN ('p', 'u')))
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
-- A deferrable primary key is no replica identity.
LEFT JOIN pg_index k ON k.indrelid = c.oid AND k.indisvalid AND k.indimmediate
    AND CASE c.relreplident WHEN 'd' THEN k.indisprimary WHEN 'i' THEN k.indisreplident END
WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
  AND c.oid >= 16384 -- below are the tables that initdb made
  AND c.oid <> $1::oid AND n.nspname <> 'shapedrop'
ORDER BY n.nspname, c.relname
