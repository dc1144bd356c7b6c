-- Which columns may read differently in rows that were streamed before a change. A target
-- needs that to tell new values, which sending each row again mends, from new keys.

-- Whether a partition below a table gives its older rows a default for the named column.
-- A partitioned table stores no rows, so its own pg_attribute row does not say.
CREATE OR REPLACE FUNCTION shapedrop.filled_below(rel oid, column_name name) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        WITH RECURSIVE below (relid) AS (
            SELECT rel UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = b.relid)) FROM below b)
        SELECT FROM below WHERE (SELECT atthasmissing FROM pg_attribute WHERE attrelid = relid AND attname = column_name));
END $$;

-- Returns their numbers, as JSON. It errs towards too many. rewritten says that the table,
-- or a table below it, has new storage. A column counts if:
--
--   there is new storage, and its pg_attribute row was written, as ALTER TYPE does
--   it is new, and older rows read its default
--   it is virtual, and has another expression
--   it holds an enum or a composite that reads differently
CREATE OR REPLACE FUNCTION shapedrop.altered_columns(was shapedrop.baseline, now shapedrop.baseline, rewritten boolean)
RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    changed_types text[] := ARRAY(
        SELECT key FROM jsonb_each(was.description->'types') WHERE NOT coalesce(now.description->'types'->key @> value, false));
BEGIN
    -- Any rewrite writes the row of a column that was added with a default, to clear atthasmissing.
    -- If that is all there is to show, the table may as well have been unlogged for a while.
    IF rewritten AND NOT EXISTS (
        SELECT FROM jsonb_each_text(now.internals->'stamps') s, LATERAL (SELECT was.internals->'stamps'->>s.key) stamp (old)
        WHERE stamp.old IS DISTINCT FROM s.value AND stamp.old LIKE '%/missing' IS NOT TRUE)
    THEN
        rewritten := 'column rewrite' = ANY (shapedrop.rewrite_reasons(now.relid)) OR shapedrop.touched_columns(was, now, false) IS NOT NULL;
    END IF;
    RETURN to_jsonb(ARRAY(
        SELECT c->'num'
        FROM jsonb_array_elements(now.description->'columns') c, LATERAL (SELECT c->>'num') n (num),
        LATERAL (SELECT was.internals->'stamps'->>num, now.internals->'stamps'->>num) stamp (old, new)
        WHERE rewritten AND stamp.old IS DISTINCT FROM stamp.new
           OR CASE WHEN stamp.old IS NULL THEN stamp.new LIKE '%/missing'
                OR (now.description->'partitioned')::boolean AND shapedrop.filled_below(now.relid, (c->>'name')::name) END
           OR now.internals->'expressions'->num IS DISTINCT FROM was.internals->'expressions'->num
           OR CASE WHEN changed_types <> '{}' THEN shapedrop.describe_types(ARRAY(
                SELECT atttypid FROM pg_attribute WHERE attrelid = now.relid AND attnum = num::smallint)) ?| changed_types END));
END $$;
