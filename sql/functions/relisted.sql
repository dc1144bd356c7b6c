-- Tells the baseline that a publication's row for a table, old_row, has been replaced in this
-- transaction by new_row, with the same row filter and column list. No reader saw the table
-- unpublished, so that needs no marker. Nothing else is touched: an entry that has yet to
-- learn of old_row, or of any other change, is still marked by the next capture.
CREATE OR REPLACE FUNCTION shapedrop.relisted(publication text, old_row oid, new_row oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Wait for a capture that is replacing an entry, so that the UPDATE sees the new one.
    PERFORM FROM shapedrop.baseline WHERE shapedrop.with_listing(internals, publication, old_row, new_row) <> internals FOR UPDATE;
    UPDATE shapedrop.baseline SET internals = shapedrop.with_listing(internals, publication, old_row, new_row)
    WHERE shapedrop.with_listing(internals, publication, old_row, new_row) <> internals;
    UPDATE shapedrop.marked SET internals = shapedrop.with_listing(internals, publication, old_row, new_row)
    WHERE shapedrop.with_listing(internals, publication, old_row, new_row) <> internals;
END $$;

-- An entry's internals with new_row for old_row, which may be its own or an ancestor's. See describe_routes.
CREATE OR REPLACE FUNCTION shapedrop.with_listing(internals jsonb, publication text, old_row oid, new_row oid) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    route jsonb := internals->'routes'->publication;
BEGIN
    IF route->>'listed' = old_row::text THEN
        RETURN jsonb_set(internals, ARRAY['routes', publication, 'listed'], to_jsonb(new_row));
    ELSIF route->'ancestors' ? old_row::text THEN
        RETURN jsonb_set(internals, ARRAY['routes', publication, 'ancestors'], to_jsonb(ARRAY(
            SELECT coalesce(nullif(listing::oid, old_row), new_row) FROM jsonb_array_elements_text(route->'ancestors') listing ORDER BY 1)));
    END IF;
    RETURN internals;
END $$;
