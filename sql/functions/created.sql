-- Changes to a table or a column that is new since the last capture. Nobody had a copy of it
-- then, but a publication has streamed its rows since, and a later change leaves those wrong.

-- Whether a table was created since the last capture began. False for a first capture.
CREATE OR REPLACE FUNCTION shapedrop.created_lately(rel oid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A frozen row's age can have wrapped round, and so be negative.
    RETURN EXISTS (
        SELECT FROM pg_attribute a, shapedrop.state
        WHERE attrelid = rel AND attnum = -1 AND (age(a.xmin) BETWEEN 0 AND age(horizon::xid) OR horizon IS NOT NULL AND shapedrop.is_ours(a.xmin)));
END $$;

-- Whether a column holds an enum with a label that was written after the column's own row.
-- The label may have been renamed, or only added.
CREATE OR REPLACE FUNCTION shapedrop.relabelled(rel oid, num smallint) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_attribute a, jsonb_object_keys(shapedrop.describe_types(ARRAY[atttypid])) held, pg_enum e
        WHERE attrelid = rel AND attnum = num AND enumtypid = held::oid
          AND (age(e.xmin), a.cmin::text::bigint) < (age(a.xmin), e.cmin::text::bigint));
END $$;

-- Those of altered_columns, and the new columns that are relabelled. known is the columns that
-- the last capture saw, by number.
CREATE OR REPLACE FUNCTION shapedrop.altered_or_relabelled(was shapedrop.baseline, now shapedrop.baseline, known jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    altered jsonb := shapedrop.altered_columns(was, now, was.internals->'filenode' <> now.internals->'filenode');
BEGIN
    IF now.description->'types' = '{}' THEN
        RETURN altered;
    END IF;
    RETURN to_jsonb(ARRAY(
        SELECT c->'num' FROM jsonb_array_elements(now.description->'columns') c
        WHERE altered @> (c->'num') OR NOT known ? (c->>'num') AND shapedrop.relabelled(now.relid, (c->'num')::smallint)));
END $$;

-- The entry that a table would have had when it was created, as far as the catalog shows. Its
-- first file was named for its OID, its columns' rows were written with the system columns',
-- and it lacked those that give older rows a default.
CREATE OR REPLACE FUNCTION shapedrop.as_created(now shapedrop.baseline) RETURNS shapedrop.baseline
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was shapedrop.baseline := now;
BEGIN
    SELECT now.description || jsonb_build_object('columns', coalesce(jsonb_agg(c ORDER BY c->'num'), '[]')),
           now.internals || jsonb_build_object(
               'filenode', CASE now.internals->>'filenode' WHEN '0' THEN 0::oid ELSE now.relid END, 'toast', '0',
               'stamps', coalesce(jsonb_object_agg(c->>'num', concat(a.xmin, '/', a.cmin)), '{}'))
    INTO was.description, was.internals
    FROM jsonb_array_elements(now.description->'columns') c, pg_attribute a
    WHERE attrelid = now.relid AND attnum = -1 AND NOT shapedrop.filled_below(now.relid, (c->>'name')::name);
    RETURN was;
END $$;

-- Whether a publication may have carried a new table before its columns or their labels were last
-- written. A listing dates from its row. Any other route is no older than its publication.
CREATE OR REPLACE FUNCTION shapedrop.published_first(now shapedrop.baseline) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_publication p
        CROSS JOIN LATERAL (SELECT now.internals->'routes'->(pubname::text)) r (route)
        LEFT JOIN pg_publication_rel listing ON listing.oid = (route->>'listed')::oid AND route->>'schemas' IS NULL AND route->>'ancestors' IS NULL
        CROSS JOIN LATERAL (SELECT coalesce(listing.xmin, p.xmin), coalesce(listing.cmin, p.cmin)::text::bigint) since (writer, command)
        CROSS JOIN (
            SELECT xmin, cmin::text::bigint FROM pg_attribute WHERE attrelid = now.relid AND attnum > 0
            UNION ALL
            SELECT xmin, cmin::text::bigint FROM pg_enum WHERE enumtypid = ANY (ARRAY(SELECT jsonb_object_keys(now.description->'types')::oid))
        ) written (writer, command)
        WHERE now.description->'publications' ? pubname AND (
            -- A publication's row is written again with its options, so its OID counts too.
            coalesce(listing.oid, p.oid) < now.relid
            OR CASE WHEN since.writer = written.writer OR shapedrop.is_ours(since.writer) AND shapedrop.is_ours(written.writer)
                    THEN since.command <= written.command ELSE age(since.writer) > age(written.writer) END));
END $$;

-- Returns the marker, if any, for a new table whose values may have changed after they were
-- streamed. was is all NULL, unless this transaction has captured the table already.
CREATE OR REPLACE FUNCTION shapedrop.judge_created(was shapedrop.baseline, now shapedrop.baseline)
RETURNS TABLE (kind text, detail jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known jsonb := coalesce(was.internals->'stamps', '{}');
    altered jsonb;
BEGIN
    -- Where rows are only assumed, a table that has just been created would have none.
    IF (now.description->'unlogged')::boolean OR shapedrop.is_ignored(now.description) OR NOT shapedrop.created_lately(now.relid)
        OR current_setting('shapedrop.assume_rows', true) = 'on' AND shapedrop.is_trusted(session_user)
    THEN
        RETURN;
    END IF;
    IF was.entry IS NULL THEN
        was := shapedrop.as_created(now);
    END IF;
    altered := shapedrop.altered_or_relabelled(was, now, known);
    IF altered = '[]' OR NOT shapedrop.published_first(now) OR shapedrop.holds_rows(now.relid) IS FALSE THEN
        RETURN;
    END IF;
    kind := 'columns';
    detail := jsonb_build_object('before', was.description, 'after', now.description, 'altered', altered,
        'reason', 'it is new, and its values may have changed after they were streamed');
    IF was.internals->'filenode' <> now.internals->'filenode' THEN
        -- If it was truncated last, all of its rows have been streamed since.
        IF (shapedrop.judge_storage(was, now, shapedrop.locked('{AccessExclusiveLock}'), false, '{}')).kinds = '{}'
            AND was.description = now.description
        THEN
            RETURN;
        END IF;
        kind := 'rewritten';
    END IF;
    RETURN NEXT;
END $$;

-- The ancestors that affected_ancestors leaves out for being new, if a publication sends
-- their partitions' rows as theirs. Call it before the baseline is updated. events holds
-- child_event, a type that an install drops and makes again.
CREATE OR REPLACE FUNCTION shapedrop.created_roots(events anyarray)
RETURNS TABLE (relid oid, detail jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT d.relid, jsonb_build_object('before', d.description, 'after', d.description, 'children', root.children,
        'altered', shapedrop.altered_columns(shapedrop.as_created(now), now, root.rewritten))
    FROM (
        SELECT a.relid::oid, bool_or(e.event = 'rewritten') AS rewritten, jsonb_agg(jsonb_build_object(
            'schema', e.schema_name, 'table', e.table_name, 'relid', e.relid::bigint, 'event', e.event) ORDER BY e.relid) AS children
        FROM unnest(events) e, pg_partition_ancestors(e.parent) a
        WHERE shapedrop.created_lately(a.relid) AND NOT EXISTS (
            SELECT FROM shapedrop.baseline b WHERE b.relid = a.relid AND (b.created_in = pg_current_xact_id_if_assigned()) IS NOT TRUE)
        GROUP BY 1) root,
    LATERAL shapedrop.describe(ARRAY[root.relid]) d,
    LATERAL (SELECT (NULL, d.relid, d.description, d.internals, NULL)::shapedrop.baseline) entry (now)
    WHERE EXISTS (SELECT FROM pg_publication WHERE pubviaroot AND d.description->'publications' ? pubname)
      AND NOT shapedrop.is_ignored(d.description)
    ORDER BY 1;
END $$;
