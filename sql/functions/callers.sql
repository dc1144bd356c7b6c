-- Any role may capture, since a capture records only what is true. But the
-- labels and settings that come with a call are the caller's word, and these
-- functions decide whose word counts.

-- Whether a role can act as the owner of our schema, who can rewrite all of this.
CREATE OR REPLACE FUNCTION shapedrop.is_trusted(role name) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN pg_has_role(role, (SELECT nspowner FROM pg_namespace WHERE nspname = 'shapedrop'), 'MEMBER');
END $$;

-- The migration that the session says this transaction belongs to.
CREATE OR REPLACE FUNCTION shapedrop.current_migration() RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN substring(current_setting('shapedrop.migration', true) FROM '^[0-9]{1,18}$');
END $$;

-- Writes one marker on a table as it was. Unless the caller is believed, its
-- labels are left off.
CREATE OR REPLACE FUNCTION shapedrop.mark(
    kind text, relid oid, detail jsonb, source text, migration bigint, believed boolean)
RETURNS shapedrop.markers
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    marker shapedrop.markers;
BEGIN
    INSERT INTO shapedrop.markers AS m (kind, schema_name, table_name, relid, detail, source, migration)
    VALUES (kind, detail->'before'->>'schema', detail->'before'->>'table', relid, detail,
            coalesce(CASE WHEN believed THEN left(source, 100) END, 'capture'), CASE WHEN believed THEN migration END)
    RETURNING m.* INTO marker;
    RETURN marker;
END $$;
