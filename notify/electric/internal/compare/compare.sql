-- Applies shapedrop_log as a client would, and counts how the result differs from the
-- table. $1 is the columns that a row should have, and $2 says whether there is a key.
-- The caller fills in what is in braces.
WITH log AS (
    -- An insert or a delete ends all that came before it under its key.
    SELECT *, max(place) FILTER (WHERE operation <> 'update') OVER by_key AS start,
           min(place) OVER by_key AS first, max(place) OVER by_key AS last
    FROM pg_temp.shapedrop_log WINDOW by_key AS (PARTITION BY key)
), shape AS (
    SELECT value FROM log WHERE place = last AND operation = 'insert'
    UNION ALL
    -- An update may hold only some columns. Of equal names, jsonb keeps the last.
    SELECT jsonb_object_agg(field.key, field.value ORDER BY place) AS value
    FROM log, jsonb_each(log.value) field
    WHERE place >= coalesce(start, 0) AND last > coalesce(start, 0) AND operation <> 'delete'
    GROUP BY log.key
), sides (key, hash, in_table) AS (
    SELECT {table key}, sha256(textsend({table row}::text)), true FROM {source}
    UNION ALL
    -- A row with other columns gets no hash, and so matches nothing.
    SELECT {shape key}, CASE WHEN value ?& $1::text[] AND value - $1::text[] = '{}' THEN sha256(textsend({shape row}::text)) END, false
    FROM shape
), versions AS (
    -- Rows of the table that are alike count once, since they are one row to a client.
    SELECT key, hash, bool_or(in_table) AS in_table, count(*) FILTER (WHERE NOT in_table) AS in_shape
    FROM sides GROUP BY key, hash
), keys AS (
    -- With no key, all rows fall into one group, in which none is paired as wrong.
    SELECT key, count(*) FILTER (WHERE in_table) AS rows,
           count(*) FILTER (WHERE in_table AND in_shape = 0) AS lacking,
           sum(greatest(in_shape - in_table::int, 0))::bigint AS surplus
    FROM versions GROUP BY key
), counts AS (
    SELECT key, rows, lacking - wrong AS missing, wrong, surplus - wrong AS extra
    FROM keys, LATERAL (SELECT CASE WHEN $2::boolean THEN least(lacking, surplus) ELSE 0 END AS wrong) paired
), samples AS (
    (SELECT key, 'missing' AS kind FROM counts WHERE missing > 0 ORDER BY key LIMIT 3) UNION ALL
    (SELECT key, 'wrong' FROM counts WHERE wrong > 0 ORDER BY key LIMIT 3) UNION ALL
    (SELECT key, 'extra' FROM counts WHERE extra > 0 ORDER BY key LIMIT 3)
)
SELECT coalesce(sum(rows), 0)::bigint, coalesce(sum(missing), 0)::bigint, coalesce(sum(wrong), 0)::bigint, coalesce(sum(extra), 0)::bigint,
       (SELECT coalesce(json_agg(samples), '[]') FROM samples WHERE $2::boolean),
       EXISTS (SELECT FROM log WHERE place = first AND operation <> 'insert')
FROM counts
