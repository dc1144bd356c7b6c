-- The tables and publications that the schema's owner has left out.

CREATE OR REPLACE FUNCTION shapedrop.is_ignored(description jsonb) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN description->>'table' = 'goose_db_version' OR EXISTS (
        SELECT FROM shapedrop.ignored_tables i
        WHERE i.table_name = description->>'table'
          AND coalesce(i.schema_name = description->>'schema', true));
END $$;

CREATE OR REPLACE FUNCTION shapedrop.is_exempt(publication text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN starts_with(publication, 'electric_publication_')
        OR EXISTS (SELECT FROM shapedrop.exempt_publications e WHERE e.name = publication);
END $$;
