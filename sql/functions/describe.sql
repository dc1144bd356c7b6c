-- Reading the catalog. Nothing here locks a user's table, which rules out
-- pg_get_expr, pg_publication_tables and pg_relation_size.
--
-- Functions are PL/pgSQL throughout because it keeps its plans, and they run
-- while a migration holds its locks.

-- The labels of each enum, and the fields of each composite, that the given types hold
-- at any depth of arrays, domains and ranges.
CREATE OR REPLACE FUNCTION shapedrop.describe_types(roots oid[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reached oid[] := roots;
    seen oid[] := '{}';
    t record;
    types jsonb := '{}';
BEGIN
    -- Type by type: a recursive query gets a plan that reads all of pg_type.
    WHILE cardinality(reached) > 0 LOOP
        SELECT oid, typtype, typrelid, typelem, typbasetype INTO t FROM pg_type WHERE oid = reached[1];
        reached := reached[2:];
        -- Lower OIDs are built in, and never change.
        CONTINUE WHEN NOT FOUND OR t.oid < 16384 OR t.oid = ANY (seen);
        seen := seen || t.oid;
        CASE t.typtype
        WHEN 'e' THEN
            types := types || jsonb_build_object(t.oid, jsonb_strip_nulls(jsonb_build_object(
                'name', format_type(t.oid, NULL),
                'labels', (SELECT jsonb_object_agg(oid, enumlabel) FROM pg_enum WHERE enumtypid = t.oid))));
        WHEN 'c' THEN
            -- Dropped fields are listed, to show one that was dropped and added again.
            SELECT types || jsonb_build_object(t.oid, jsonb_build_object(
                       'name', format_type(t.oid, NULL),
                       'fields', coalesce(string_agg(
                           CASE WHEN attisdropped THEN '(dropped)'
                                ELSE format('%I %s', attname, format_type(atttypid, atttypmod)) END,
                           ', ' ORDER BY attnum), ''))),
                   reached || array_agg(atttypid) FILTER (WHERE atttypid >= 16384)
            INTO types, reached
            FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0;
        WHEN 'r' THEN
            reached := reached || (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid);
        WHEN 'm' THEN
            reached := reached || (SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid);
        ELSE
            reached := reached || array_remove(ARRAY[t.typelem, t.typbasetype], 0);
        END CASE;
    END LOOP;
    RETURN types;
END $$;

-- Describes those of the given relations that are users' tables, as the baseline keeps
-- them. description is public: see docs/markers.md. internals reveals changes that leave
-- the description as it was:
--
--   filenode, toast, tablespace, access_method  its storage, from pg_class
--   last_column  relnatts, which also counts dropped columns
--   stamps       by column number, xmin/cmin of the pg_attribute row, and /missing if atthasmissing
--   links        by parent, xmin of the pg_inherits row
--   routes       by publication, how it carries the table: see routes.sql
--   types        the OIDs of the columns' types that are not built in
--   expressions  by virtual column, the OID of its pg_attrdef row
CREATE OR REPLACE FUNCTION shapedrop.describe(relids oid[])
RETURNS TABLE (relid oid, description jsonb, internals jsonb)
LANGUAGE plpgsql STABLE ROWS 10
SET search_path = pg_catalog, pg_temp
SET quote_all_identifiers = off  -- it would change what format_type returns
SET enable_seqscan = off         -- a plan made for a small catalog is kept as it grows
SET plan_cache_mode = force_generic_plan
SET jit = off AS $$
DECLARE
    published boolean := EXISTS (SELECT FROM pg_publication WHERE pubname <> 'shapedrop');
    t record;
    routes jsonb;
BEGIN
    FOR t IN
        SELECT c.oid, c.relname, c.relowner, c.relkind, c.relpersistence, c.relreplident, c.relispartition,
               c.relfilenode, c.reltoastrelid, c.reltablespace, c.relam, c.relnatts,
               (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace) AS nspname,
               a.*, i.*, h.*
        FROM pg_class c,
        LATERAL (
            SELECT jsonb_agg(jsonb_build_object(
                       'num', attnum, 'name', attname, 'type', format_type(atttypid, atttypmod),
                       'not_null', attnotnull, 'generated', attgenerated <> '') ORDER BY attnum) AS columns,
                   -- Whatever rewrites a column's values also writes its row here.
                   jsonb_object_agg(attnum, concat(xmin, '/', cmin, CASE WHEN atthasmissing THEN '/missing' END)) AS stamps,
                   array_agg(atttypid ORDER BY attnum) FILTER (WHERE atttypid >= 16384) AS types,
                   -- SET EXPRESSION replaces this row.
                   jsonb_object_agg(attnum, (SELECT oid FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum))
                       FILTER (WHERE attgenerated = 'v') AS expressions
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a,
        LATERAL (
            SELECT jsonb_agg(k.name ORDER BY k.n) FILTER (WHERE indisprimary) AS primary_key,
                   jsonb_agg(k.name ORDER BY k.n) FILTER (WHERE indisreplident) AS identity_index
            FROM pg_index,
            LATERAL (SELECT n, (SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = indkey[n]) AS name
                     FROM generate_series(0, indnkeyatts - 1) n) k
            WHERE indrelid = c.oid AND (indisprimary OR indisreplident)) i,
        LATERAL (
            SELECT jsonb_agg(inhparent::bigint ORDER BY inhseqno) AS parents,
                   jsonb_object_agg(inhparent, xmin::text) AS links
            FROM pg_inherits WHERE inhrelid = c.oid AND NOT inhdetachpending) h
        WHERE c.oid = ANY (relids) AND c.oid >= 16384 AND c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't'
    LOOP
        CONTINUE WHEN t.nspname IN ('shapedrop', 'information_schema');
        -- An older snapshot can still show a dropped table. The catalog cache does not.
        CONTINUE WHEN NOT starts_with(current_setting('transaction_isolation'), 'read ') AND pg_table_is_visible(t.oid) IS NULL;
        routes := CASE WHEN published THEN shapedrop.describe_routes(t.oid, t.relispartition) ELSE '{}' END;
        relid := t.oid;
        description := jsonb_build_object(
            'schema', t.nspname,
            'table', t.relname,
            'owner', pg_get_userbyid(t.relowner),
            'partitioned', t.relkind = 'p',
            -- A foreign table is not streamed either, and matters only as a child.
            'unlogged', t.relkind = 'f' OR t.relkind = 'r' AND t.relpersistence = 'u',
            'columns', coalesce(t.columns, '[]'),
            'primary_key', coalesce(t.primary_key, '[]'),
            'replica_identity', CASE t.relreplident
                WHEN 'd' THEN 'default' WHEN 'n' THEN 'nothing' WHEN 'f' THEN 'full' ELSE 'index' END,
            'identity_index', coalesce(t.identity_index, '[]'),
            'parents', coalesce(t.parents, '[]'),
            'publications', CASE WHEN routes = '{}' THEN '[]' ELSE shapedrop.publication_names(routes) END,
            'types', CASE WHEN t.types IS NULL THEN '{}' ELSE shapedrop.describe_types(t.types) END);
        internals := jsonb_build_object(
            'filenode', t.relfilenode,
            'toast', t.reltoastrelid,
            'tablespace', t.reltablespace,
            'access_method', t.relam,
            'last_column', t.relnatts,
            'stamps', coalesce(t.stamps, '{}'),
            'links', coalesce(t.links, '{}'),
            'routes', routes)
            || jsonb_strip_nulls(jsonb_build_object('types', t.types, 'expressions', t.expressions));
        RETURN NEXT;
    END LOOP;
END $$;
