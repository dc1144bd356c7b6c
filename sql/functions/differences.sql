-- What the difference between two descriptions of one table means.

-- The kinds of marker that a surviving table's definition calls for, and by kind
-- the reason, where the descriptions do not show it.
CREATE OR REPLACE FUNCTION shapedrop.judge_definition(
    was shapedrop.baseline, now shapedrop.baseline, OUT kinds text[], OUT reasons jsonb)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    a jsonb := was.description;
    b jsonb := now.description;
    reason text;
BEGIN
    kinds := '{}';
    reasons := '{}';
    IF a->'schema' <> b->'schema' OR a->'table' <> b->'table' THEN
        kinds := kinds || 'renamed'::text;
    END IF;
    -- last_column gives away a column that came and went. Containment lets an
    -- enum gain labels, but not lose or rename one. A type's OID gives away
    -- another type under the same name; version 1's entries lack it.
    IF a->'columns' <> b->'columns' OR was.internals->'last_column' <> now.internals->'last_column'
        OR NOT b->'types' @> (a->'types') OR was.internals->'types' <> now.internals->'types'
    THEN
        kinds := kinds || 'columns'::text;
    END IF;
    -- FULL takes nothing from any consumer, and Electric sets it by itself.
    IF a->'primary_key' <> b->'primary_key' OR b->>'replica_identity' <> 'full'
        AND (a->'replica_identity' <> b->'replica_identity' OR a->'identity_index' <> b->'identity_index')
    THEN
        kinds := kinds || 'key'::text;
    END IF;
    IF was.internals->'routes' <> now.internals->'routes' THEN
        IF EXISTS (
            SELECT FROM jsonb_each(was.internals->'routes') r
            WHERE r.value IS DISTINCT FROM now.internals->'routes'->r.key AND NOT shapedrop.is_exempt(r.key))
        THEN
            kinds := kinds || 'publication'::text;
        ELSIF was.internals->'routes' <> '{}' THEN
            reason := shapedrop.widening(now.relid, was.internals->'routes', now.internals->'routes');
            IF reason IS NOT NULL THEN
                kinds := kinds || 'publication'::text;
                reasons := jsonb_build_object('publication', reason);
            END IF;
        END IF;
    END IF;
    -- A virtual column's new expression changes every row, and no storage. Where
    -- version 1 made the entry, any write to the column's row has to count.
    IF now.internals ? 'expressions' THEN
        SELECT 'a new expression for virtual column ' || string_agg(quote_ident(c->>'name'), ', ' ORDER BY c->'num') INTO reason
        FROM jsonb_array_elements(b->'columns') c, LATERAL (SELECT c->>'num') n (num)
        WHERE now.internals->'expressions' ? num AND coalesce(
            was.internals->'expressions'->num <> now.internals->'expressions'->num,
            was.internals->'stamps'->num <> now.internals->'stamps'->num);
        IF reason IS NOT NULL THEN
            kinds := kinds || 'rewritten'::text;
            reasons := reasons || jsonb_build_object('rewritten', reason);
        END IF;
    END IF;
END $$;

-- What a child's parents should hear: that it left, that it joined with rows,
-- or storage_event. was is all NULL for a new table, and now for a dropped one.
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
                -- A new stamp on the link means that it left and came back.
                WHEN a.value IS NOT NULL AND a.value IS DISTINCT FROM b.value THEN 'detached'
                WHEN a.value IS NOT NULL THEN storage_event
                -- Attaching writes the row of every inherited column. One that is
                -- as old as the system columns means that the table was born a
                -- child, and its rows were streamed as such.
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
        ) heard
        WHERE event IS NOT NULL);
END $$;

-- Each surviving ancestor that the baseline knows, with the detail of its
-- `children` marker. Call it before the baseline moves, while it has their former names.
CREATE OR REPLACE FUNCTION shapedrop.affected_ancestors(events shapedrop.child_event[])
RETURNS TABLE (relid oid, detail jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE heard AS (
        SELECT * FROM unnest(events)
        UNION
        SELECT unnest(ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = h.parent)),
               h.relid, h.schema_name, h.table_name, h.event
        FROM heard h
    ), ancestor AS (
        SELECT parent, jsonb_agg(jsonb_build_object(
            'schema', schema_name, 'table', table_name, 'relid', relid::bigint, 'event', event) ORDER BY relid) AS children
        FROM heard GROUP BY parent
    )
    SELECT was.relid, jsonb_build_object(
        'before', coalesce(CASE WHEN shapedrop.has_stand_ins() THEN (shapedrop.stand_in(was.entry)).description END, was.description),
        'after', now.description, 'children', a.children)
    FROM ancestor a,
    LATERAL (SELECT * FROM shapedrop.baseline b WHERE b.relid = a.parent ORDER BY b.entry LIMIT 1) was,
    LATERAL shapedrop.describe(ARRAY[a.parent]) now
    WHERE (was.created_in = pg_current_xact_id_if_assigned()) IS NOT TRUE
    ORDER BY a.parent;
END $$;
