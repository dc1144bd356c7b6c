-- The `children` marker. An ancestor's copy holds the rows of its partitions and
-- inheriting children, so it is marked when they change unseen.

-- Returns an event for each direct parent whose copy is affected: the child left, it joined
-- with rows, or storage_event happened. was is all NULL for a new table, and now for a dropped one.
CREATE OR REPLACE FUNCTION shapedrop.child_events(was shapedrop.baseline, now shapedrop.baseline, storage_event text)
RETURNS shapedrop.child_event[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known jsonb := coalesce(was.description, now.description);
BEGIN
    RETURN ARRAY(
        SELECT (parent, coalesce(was.relid, now.relid), known->>'schema', known->>'table', event)::shapedrop.child_event
        FROM (
            SELECT key::oid AS parent, CASE
                WHEN now.relid IS NULL THEN 'dropped'
                -- The pg_inherits row is gone, or has a new xmin because it left and came back.
                WHEN a.value IS NOT NULL AND a.value IS DISTINCT FROM b.value THEN 'detached'
                WHEN a.value IS NOT NULL THEN storage_event
                -- ATTACH writes the pg_attribute row of every inherited column. If one is as old
                -- as the system columns, the table was created as a child, and its rows were
                -- streamed as a child's.
                WHEN was.relid IS NULL AND EXISTS (
                    SELECT FROM pg_attribute own
                    WHERE own.attrelid = now.relid
                      AND own.attname = ANY (ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = key::oid AND attnum > 0))
                      AND (SELECT xmin = own.xmin AND cmin = own.cmin FROM pg_attribute WHERE attrelid = now.relid AND attnum = -1))
                THEN CASE
                    -- One with no file is a foreign table, which comes with its rows.
                    WHEN (now.description->'unlogged')::boolean
                    THEN CASE now.internals->>'filenode' WHEN '0' THEN 'attached' ELSE 'persistence' END
                    -- A table's first file is named for its OID.
                    WHEN (now.internals->>'filenode')::oid NOT IN (0, now.relid) THEN 'rewritten' END
                WHEN shapedrop.holds_rows(now.relid) IS NOT FALSE THEN 'attached'
                -- It is empty now, but may have been emptied since it joined.
                WHEN (now.internals->>'filenode')::oid NOT IN (0, coalesce((was.internals->>'filenode')::oid, now.relid))
                    OR (now.description->'unlogged')::boolean THEN 'attached'
            END AS event
            FROM jsonb_each(was.internals->'links') a
            FULL JOIN jsonb_each(now.internals->'links') b USING (key)
        ) per_parent
        WHERE event IS NOT NULL);
END $$;

-- Each surviving ancestor that is in the baseline and is not ignored, with the detail of its
-- `children` marker. Call it before the baseline is updated, while that has their former names.
CREATE OR REPLACE FUNCTION shapedrop.affected_ancestors(events shapedrop.child_event[])
RETURNS TABLE (relid oid, detail jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE inherited AS (
        SELECT * FROM unnest(events)
        UNION
        SELECT unnest(ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = h.parent)),
               h.relid, h.schema_name, h.table_name, h.event
        FROM inherited h
    ), ancestor AS (
        SELECT parent, jsonb_agg(jsonb_build_object(
            'schema', schema_name, 'table', table_name, 'relid', relid::bigint, 'event', event) ORDER BY relid) AS children
        FROM inherited GROUP BY parent
    )
    SELECT was.relid, jsonb_build_object(
        'before', coalesce(
            CASE WHEN shapedrop.has_provisional_entries() THEN (shapedrop.provisional_entry(was.entry)).description END, was.description),
        'after', now.description, 'children', a.children,
        'altered', shapedrop.altered_columns(was, (NULL, now.relid, now.description, now.internals, NULL), true))
    FROM ancestor a,
    LATERAL (SELECT * FROM shapedrop.baseline b WHERE b.relid = a.parent ORDER BY b.entry LIMIT 1) was,
    LATERAL shapedrop.describe(ARRAY[a.parent]) now
    WHERE (was.created_in = pg_current_xact_id_if_assigned()) IS NOT TRUE
      AND NOT (shapedrop.is_ignored(was.description) AND shapedrop.is_ignored(now.description))
    ORDER BY a.parent;
END $$;
