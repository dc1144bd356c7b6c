-- Judging new storage. A rewrite, TRUNCATE, VACUUM FULL, CLUSTER and SET
-- TABLESPACE all give a table a new relfilenode, but only a rewrite changes
-- rows with nothing in the stream. New storage is a rewrite unless shown not to be.

-- Postgres's own reasons for rewriting a table in this transaction. They are known only
-- if the table_rewrite event trigger is installed. Bit 8 is new in Postgres 15.
CREATE OR REPLACE FUNCTION shapedrop.rewrite_reasons(rel oid) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bits integer := nullif(current_setting('shapedrop.rewrites', true), '')::jsonb->>(rel::text);
BEGIN
    RETURN array_remove(ARRAY[
        CASE WHEN bits & 1 <> 0 THEN 'persistence' END,
        CASE WHEN bits & 2 <> 0 THEN 'default value' END,
        CASE WHEN bits & 4 <> 0 THEN 'column rewrite' END,
        CASE WHEN bits & 8 <> 0 THEN 'access method' END,
        CASE WHEN bits & ~15 <> 0 THEN 'reason ' || (bits & ~15) END], NULL);
END $$;

-- Names the columns that a rewrite is known to have changed, for a marker's reason. It
-- is NULL if none is certain. rewritten_here means that this transaction did the rewrite.
CREATE OR REPLACE FUNCTION shapedrop.touched_columns(was shapedrop.baseline, now shapedrop.baseline, rewritten_here boolean)
RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        -- A grant or a statistics target writes a column's row too, so those that are
        -- new or have another type come first.
        SELECT coalesce(string_agg(quote_ident(a.attname), ', ' ORDER BY a.attnum)
                            FILTER (WHERE NOT was.description->'columns' @> jsonb_build_array(c - 'name' - 'not_null')),
                        string_agg(quote_ident(a.attname), ', ' ORDER BY a.attnum))
        FROM jsonb_array_elements(now.description->'columns') c
        JOIN pg_attribute a ON a.attrelid = now.relid AND a.attnum = (c->'num')::smallint,
        LATERAL (SELECT was.internals->'stamps'->>(c->>'num')) old (stamp),
        LATERAL (SELECT a.xmin::text IS DISTINCT FROM split_part(old.stamp, '/', 1)) writer (is_new)
        WHERE old.stamp IS DISTINCT FROM now.internals->'stamps'->>(c->>'num')
          -- A write that was rolled back changes cmin, but not xmin.
          AND CASE WHEN rewritten_here THEN shapedrop.is_ours(a.xmin) ELSE writer.is_new END
          -- Any rewrite writes the row of a column that was added with a default, to
          -- clear atthasmissing. Only ALTER TYPE changes its type or stores its default again.
          AND (old.stamp LIKE '%/missing' IS NOT TRUE
               OR NOT was.description->'columns' @> jsonb_build_array(c - 'name' - 'not_null')
               OR writer.is_new AND EXISTS (SELECT FROM pg_attrdef WHERE adrelid = a.attrelid AND adnum = a.attnum AND xmin = a.xmin)));
END $$;

-- Returns the kinds of marker that a table's new relfilenode calls for, the reason, and
-- the event for its ancestors' `children` marker, if any. exclusive lists what this
-- transaction holds in ACCESS EXCLUSIVE mode, and reasons come from rewrite_reasons.
--
-- A column is "touched" if its pg_attribute row was written. "Via root" means that the
-- table is a partition that is published through its root, whose TRUNCATE is not streamed.
--
-- If Postgres gave no reason, and persistence and access method are as they were, the
-- first of these that holds means no marker:
--
--      evidence                                               shows                 event
--   1  maintenance; no column touched but for atthasmissing;  VACUUM FULL, CLUSTER  none
--      and the table is empty or has a row older than its
--      catalog rows
--   2  it kept its TOAST table; or no column was touched      no rewrite            see 4 if
--      and a publication has listed it throughout                                   via root
--   3  it has a row from before the last capture              rows were kept        none
--   4  2, or the signs of a TRUNCATE given below              at most a TRUNCATE    truncated,
--                                                                                   if via root
-- Otherwise it gets one or both of:
--
--   kind         when
--   persistence  it went logged or unlogged; or Postgres says so; or this transaction
--                rewrote it and nothing else explains why
--   rewritten    always, unless going logged or unlogged is all that changed
CREATE OR REPLACE FUNCTION shapedrop.judge_storage(
    was shapedrop.baseline, now shapedrop.baseline, exclusive oid[], maintenance boolean, reasons text[],
    OUT kinds text[], OUT reason text, OUT event text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    filenode oid := now.internals->>'filenode';
    -- Whether this transaction rewrote the table. A rewrite builds a transient table and
    -- takes over its file, which is named for that table's OID. We still hold the lock on it.
    swapped_here boolean := filenode = ANY (exclusive);
    same_method boolean := was.internals->'access_method' = now.internals->'access_method';
    via_root boolean := jsonb_path_exists(was.internals, '$.routes.*.via_root ? (@ == true)');
    same_logging boolean := was.description->'unlogged' = now.description->'unlogged';
    touched boolean;
    touched_age integer;
    only_own boolean;
    only_missing boolean;
    clustered boolean;
    harmless boolean;
    oldest integer;
BEGIN
    kinds := '{}';
    SELECT count(*) > 0,
           max(age(a.xmin)),
           bool_and(a.attinhcount = 0),
           -- VACUUM FULL writes a column's row too, to clear atthasmissing.
           coalesce(bool_and(coalesce(was.internals->'stamps'->>s.key LIKE '%/missing', false)), true)
    INTO touched, touched_age, only_own, only_missing
    FROM jsonb_each(now.internals->'stamps') s
    JOIN pg_attribute a ON a.attrelid = now.relid AND a.attnum = s.key::smallint
    WHERE s.value IS DISTINCT FROM was.internals->'stamps'->s.key;

    IF reasons = '{}' AND same_logging AND same_method THEN
        -- 1. Another session may have rewritten it meanwhile. That would leave no row older
        -- than the catalog rows that it wrote.
        IF maintenance AND only_missing THEN
            oldest := shapedrop.oldest_row(now.relid);
            IF oldest = 0 OR oldest > greatest(touched_age, (SELECT age(xmin) FROM pg_class WHERE oid = now.relid)) THEN
                RETURN;
            END IF;
        END IF;
        clustered := EXISTS (SELECT FROM pg_index WHERE indrelid = now.relid AND indisclustered);
        -- 2. ALTER TABLE's rewrite makes a new TOAST table. The other commands keep it.
        harmless := now.internals->>'toast' <> '0' AND was.internals->'toast' = now.internals->'toast';
        -- With no column touched, it can only have been unlogged for a while. Postgres
        -- refuses that for as long as a publication lists the table.
        harmless := harmless OR NOT touched AND EXISTS (
            SELECT FROM jsonb_each(was.internals->'routes') r
            WHERE r.value->>'listed' = now.internals->'routes'->r.key->>'listed');
        IF harmless AND NOT via_root THEN
            RETURN;
        END IF;

        IF clustered OR NOT swapped_here THEN
            oldest := shapedrop.oldest_row(now.relid);
            -- 3. A rewrite gives every row a new xmin. age() is only right within 2 billion.
            IF (SELECT oldest > greatest(age(s.horizon::xid), 0) AND s.horizon IS NOT NULL
                AND pg_snapshot_xmax(pg_current_snapshot())::text::numeric
                    - s.horizon::text::numeric < 2e9 FROM shapedrop.state s) THEN
                RETURN;
            END IF;
        END IF;

        -- 4. TRUNCATE is streamed, so if it came last then nothing before it matters.
        IF harmless OR was.internals->'tablespace' = now.internals->'tablespace' AND NOT swapped_here AND (
            -- We hold the lock and wrote every row, but built no transient table.
            (now.relid = ANY (exclusive) AND oldest <= 0
                AND (SELECT age(xmin) <= 0 FROM pg_class WHERE oid = now.relid))
            -- TRUNCATE gives an index or the TOAST table the very next relfilenode. A
            -- rewrite spends the next OIDs on the transient table's types.
            OR EXISTS (
                SELECT FROM pg_class next
                WHERE next.relfilenode::bigint = filenode::bigint + 1
                  AND next.oid = ANY (ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = now.relid)
                                      || (now.internals->>'toast')::oid)))
        THEN
            event := CASE WHEN via_root THEN 'truncated' END;
            RETURN;
        END IF;
    END IF;

    IF NOT same_logging OR 'persistence' = ANY (reasons)
        -- Nothing else makes ALTER TABLE rewrite without touching a column.
        OR reasons = '{}' AND swapped_here AND NOT touched AND same_method AND NOT clustered
    THEN
        kinds := '{persistence}';
        event := 'persistence';
    END IF;
    IF same_logging OR touched OR NOT same_method THEN
        kinds := kinds || 'rewritten'::text;
        -- A column that is not inherited is in no ancestor's copy.
        event := coalesce(event, CASE WHEN only_own IS NOT TRUE THEN 'rewritten' END);
    END IF;
    reason := coalesce(
        nullif(array_to_string(reasons, ', '), ''),
        'new storage, with a change to column ' || shapedrop.touched_columns(was, now, swapped_here));
    reason := CASE
        WHEN reason IS NOT NULL THEN reason
        WHEN NOT same_method THEN 'access method'
        WHEN NOT same_logging THEN 'persistence'
        WHEN touched THEN 'new storage, and a column may have changed'
        WHEN 'persistence' = ANY (kinds) THEN 'it was unlogged for a while'
        ELSE 'new storage that could not be shown harmless' END;
END $$;
