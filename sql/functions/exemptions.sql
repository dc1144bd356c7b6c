-- The tables and publications that the schema's owner has left out.

-- A rule with a NULL schema is for a table of that name in any schema. One with an empty
-- table name, which no table can have, is for every table of its schema.
CREATE OR REPLACE FUNCTION shapedrop.is_ignored(description jsonb) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN description->>'table' = 'goose_db_version' OR EXISTS (
        SELECT FROM shapedrop.ignored_tables i
        WHERE i.table_name = description->>'table' AND i.schema_name IS NULL
           OR i.table_name IN (description->>'table', '') AND i.schema_name = description->>'schema');
END $$;

CREATE OR REPLACE FUNCTION shapedrop.is_exempt(publication text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN starts_with(publication, 'electric_publication_')
        OR EXISTS (SELECT FROM shapedrop.exempt_publications e WHERE e.name = publication);
END $$;
