-- The baseline is made of OIDs and transaction ids, which a restore or
-- pg_upgrade changes for every table at once. A copy from a template, a standby
-- and a physical backup keep them.

-- Identifies the baseline table by its OID and the transaction that created it. If that
-- differs from state.home, the baseline has been through a restore or pg_upgrade.
--
-- It is NULL while a restore is under way, since that drops our primary keys first and
-- builds them last. A row that we wrote meanwhile could make the restore fail.
CREATE OR REPLACE FUNCTION shapedrop.home() RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object('table', attrelid, 'created', xmin::text)
        FROM pg_attribute
        WHERE attrelid = to_regclass('shapedrop.baseline') AND attnum = -1
          AND to_regclass('shapedrop.baseline_pkey') IS NOT NULL
          AND to_regclass('shapedrop.markers_pkey') IS NOT NULL
          AND to_regclass('shapedrop.state_pkey') IS NOT NULL);
END $$;

-- The cluster's system identifier, or NULL if the role may not read it.
CREATE OR REPLACE FUNCTION shapedrop.cluster() RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (pg_control_system()).system_identifier;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN NULL;
END $$;

-- A description's columns and types, without the numbers that a restore changes. Columns
-- are sorted by name, since a restore moves a child's inherited columns ahead of its own.
CREATE OR REPLACE FUNCTION shapedrop.portable(description jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN jsonb_build_object(
        'columns', ARRAY(SELECT c - 'num' FROM jsonb_array_elements(description->'columns') c ORDER BY c->>'name'),
        'types', ARRAY(
            SELECT jsonb_build_object(
                'name', t->'name',
                'labels', jsonb_path_query_array(t, '$.labels.*'),
                'fields', array_to_string(array_remove(string_to_array(t->>'fields', ', '), '(dropped)'), ', '))
            FROM jsonb_path_query(description, '$.types.*') t));
END $$;

-- Carries the baseline over a restore or pg_upgrade, so that the capture that follows
-- marks real changes and no others. First it pairs each entry with a table. The first row
-- that fits decides, and an entry with no pair will be marked dropped:
--
--   what happened               how that shows                 entries are paired
--   a restore in place          same cluster and database OID  not at all
--   pg_upgrade                  tables kept their OIDs         by OID
--   another database's dump,    a publication has been         not at all
--   restored with --clean       dropped
--   a restore somewhere else    none of the above              by name, with restored tables
--
-- Then an entry takes on the table's new OIDs and transaction ids, but keeps whatever
-- shows a real change:
--
--   part of the entry  becomes
--   columns, types     the table's, if they differ only in their numbers
--   links              its former parents, under their new OIDs
--   last_column        its count of columns, after a restore
--   filenode           0, if the table has had new storage since the move
--   routes             the table's, and any to a publication that it has left
CREATE OR REPLACE FUNCTION shapedrop.rebind(last shapedrop.state) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    -- A restore creates every table before any index. So an OID higher than that of our
    -- index belongs to something that was created after the restore.
    index_oid oid := 'shapedrop.baseline_pkey'::regclass;
    same_database boolean := (last.cluster, last.database) IS NOT DISTINCT FROM
        (shapedrop.cluster(), (SELECT oid FROM pg_database WHERE datname = current_database()));
    upgraded boolean := last.home->'table' = shapedrop.home()->'table'
        AND NOT EXISTS (
            SELECT FROM shapedrop.baseline b JOIN pg_class c ON c.relname = b.description->>'table'
            WHERE c.relnamespace = to_regnamespace(quote_ident(b.description->>'schema'))
              AND c.oid <> b.relid AND c.oid < index_oid);
    -- --clean drops the publications that were here, and leaves no other trace.
    replaced boolean := NOT upgraded AND pg_stat_get_tuples_deleted('pg_publication'::regclass) > 0;
BEGIN
    DELETE FROM shapedrop.marked;
    UPDATE shapedrop.baseline SET created_in = NULL WHERE created_in IS NOT NULL;
    -- judge_storage takes a row older than the horizon as proof of no rewrite. Restored rows
    -- are older than our index, so the transaction that built it becomes the horizon.
    -- pg_upgrade keeps transaction ids, so there an earlier horizon stays.
    UPDATE shapedrop.state SET fingerprint = NULL, horizon = (
        SELECT CASE WHEN upgraded AND (horizon IS NULL OR horizon < built) THEN horizon ELSE built END
        FROM pg_attribute a, pg_snapshot_xmax(pg_current_snapshot()) next,
        LATERAL (SELECT greatest(next::text::bigint - 1 - (age(a.xmin) - age(next::xid)), 3)::text::xid8) index (built)
        WHERE a.attrelid = index_oid AND a.attnum = 1);
    -- The tables that consumers knew really were replaced.
    IF same_database THEN
        RETURN;
    END IF;

    WITH now AS MATERIALIZED (
        SELECT * FROM shapedrop.describe(ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'f')))
    ), pair AS MATERIALIZED (
        SELECT b.entry, b.relid AS former, b.description AS was, b.internals AS was_internals, now.*
        FROM shapedrop.baseline b
        LEFT JOIN now ON NOT replaced AND (upgraded OR now.relid < index_oid)
            AND CASE WHEN upgraded THEN to_jsonb(b.relid)
                     ELSE jsonb_build_array(b.description->'schema', b.description->'table') END
              = CASE WHEN upgraded THEN to_jsonb(now.relid)
                     ELSE jsonb_build_array(now.description->'schema', now.description->'table') END
    ), renumbered AS (
        SELECT jsonb_object_agg(former, relid) AS oids FROM pair WHERE relid IS NOT NULL
    )
    UPDATE shapedrop.baseline b SET
        -- No table has OID 0, so an entry with no match will be marked dropped.
        relid = coalesce(p.relid, 0),
        description = p.was
            || CASE WHEN shapedrop.portable(p.description)->'columns' = shapedrop.portable(p.was)->'columns'
                    THEN jsonb_build_object('columns', p.description->'columns') ELSE '{}' END
            || CASE WHEN p.relid IS NOT NULL
                     AND shapedrop.portable(p.description)->'types' @> (shapedrop.portable(p.was)->'types')
                    THEN jsonb_build_object('types', p.description->'types') ELSE '{}' END,
        internals = coalesce(p.internals, jsonb_build_object('former_relid', p.former))
            || jsonb_build_object('links', (
                SELECT coalesce(jsonb_object_agg(r.oids->>parent, coalesce(p.internals->'links'->(r.oids->>parent), '""')), '{}')
                FROM jsonb_object_keys(p.was_internals->'links') parent WHERE r.oids ? parent))
            -- A restore closes the gaps that dropped columns left, so any gap is new.
            || jsonb_build_object('last_column', CASE WHEN upgraded THEN p.was_internals->'last_column'
                                                      ELSE to_jsonb(jsonb_array_length(p.was->'columns')) END)
            -- Filenode 0 makes the capture call judge_storage. pg_upgrade keeps a table's
            -- relfilenode, or before Postgres 15 sets it to the table's OID.
            || CASE WHEN NOT upgraded AND (p.internals->>'filenode')::oid > index_oid
                    THEN '{"filenode": "0", "toast": "0", "stamps": {}}'::jsonb
                    WHEN upgraded AND (p.internals->>'filenode')::oid NOT IN (p.relid, (p.was_internals->>'filenode')::oid)
                    THEN jsonb_build_object('filenode', '0', 'toast', p.was_internals->'toast', 'stamps', '{}'::jsonb)
                    ELSE '{}' END
            -- Keep the route of a publication that still exists, so that leaving it is marked.
            || CASE WHEN p.relid IS NOT NULL THEN jsonb_build_object('routes', (
                    SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(p.was_internals->'routes')
                    WHERE upgraded OR key IN (SELECT pubname FROM pg_publication)) || (p.internals->'routes')) ELSE '{}' END
    FROM pair p, renumbered r
    WHERE p.entry = b.entry;
END $$;
