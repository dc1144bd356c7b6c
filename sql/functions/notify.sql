-- Marking by hand.

-- Writes a manual marker on the table that name spells, looking in schemas if
-- it is unqualified.
CREATE OR REPLACE FUNCTION shapedrop.notify_in(schemas name[], name text, reason text) RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- current_user is this function's owner by now.
    caller name := CASE current_setting('role') WHEN 'none' THEN session_user ELSE current_setting('role') END;
    parts name[] := parse_ident(name);
    bare text := parts[cardinality(parts)];
    -- After a restore, and until the next capture, the baseline's OIDs mean nothing.
    oids_valid boolean := coalesce((SELECT home FROM shapedrop.state) = shapedrop.home(), false);
    known record;
BEGIN
    IF parts IS NULL OR cardinality(parts) > 2 THEN
        RAISE invalid_name USING
            MESSAGE = format('%L is not a table name', name), HINT = 'Write table or schema.table.';
    ELSIF length(reason) > 1000 THEN
        RAISE string_data_right_truncation USING
            MESSAGE = 'the reason is too long', HINT = 'Keep it within 1000 characters.';
    ELSIF cardinality(parts) = 2 THEN
        schemas := parts[1:1];
    END IF;

    -- Look the name up in the baseline, which is how consumers know the table. Then in the
    -- catalog, for a table too new to be there. Then among tables marked dropped or renamed.
    WITH candidate AS (
        SELECT CASE WHEN oids_valid THEN 1 ELSE 3 END AS rank, NULL::bigint AS seq, b.relid, b.description
        FROM shapedrop.baseline b WHERE b.description->>'table' = bare
        UNION ALL
        SELECT 2, 0, d.relid, d.description
        FROM shapedrop.describe(ARRAY(SELECT oid FROM pg_class WHERE relname = bare)) d
        UNION ALL
        SELECT 3, m.seq, m.relid, m.detail->'before'
        FROM shapedrop.markers m WHERE m.table_name = bare AND m.kind IN ('dropped', 'renamed')
    )
    SELECT c.relid, c.description, now.description AS after,
           to_regrole(quote_ident(coalesce(now.description, c.description)->>'owner')) AS owner
    INTO known
    FROM (SELECT * FROM candidate
          WHERE description->>'schema' = ANY (schemas)
          -- An existing table beats a dropped one, even one earlier on the path.
          ORDER BY rank = 3, array_position(schemas, (description->>'schema')::name), rank, seq DESC
          LIMIT 1) c
    LEFT JOIN LATERAL shapedrop.describe(ARRAY[c.relid]) now ON oids_valid OR c.rank = 2;

    IF NOT FOUND THEN
        RAISE undefined_table USING
            MESSAGE = format('shapedrop knows no table %s', name),
            HINT = 'Spell it as in SQL: qualify it if it is not on the search_path, and double-quote capitals.';
    ELSIF shapedrop.is_ignored(known.description) AND shapedrop.is_ignored(coalesce(known.after, known.description)) THEN
        RAISE undefined_table USING
            MESSAGE = format('table %I.%I is ignored, so it is never marked', known.description->>'schema', bare),
            HINT = 'shapedrop doctor lists the rules. Delete this table''s from shapedrop.ignored_tables first.';
    ELSIF NOT coalesce(pg_has_role(caller, known.owner, 'USAGE'), (SELECT rolsuper FROM pg_roles WHERE rolname = caller)) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %I does not own table %I.%I', caller, known.description->>'schema', bare),
            HINT = 'Call shapedrop.notify as the table''s owner.';
    END IF;

    RETURN (shapedrop.mark('manual', known.relid,
        jsonb_build_object('before', known.description, 'after', known.after, 'reason', reason),
        'notify', shapedrop.current_migration(), shapedrop.current_direction(), believed => true)).id;
END $$;

-- The one function with no search_path of its own, because it has to read the
-- caller's. Its body is bound when it is created, so no path can redirect it.
CREATE OR REPLACE FUNCTION shapedrop.notify(table_name text, reason text DEFAULT NULL) RETURNS uuid
LANGUAGE sql
RETURN shapedrop.notify_in(pg_catalog.current_schemas(false), table_name, reason);
