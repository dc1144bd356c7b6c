-- A capture that marks a change but cannot update the table's baseline entry writes what
-- it saw to shapedrop.marked, as a provisional entry. Later captures compare the table with
-- the newest of those, so that they do not mark the same change again.

-- Two serializable transactions that both read and write a table cannot both commit,
-- so those ignore provisional entries. At worst a change is then marked twice.
CREATE OR REPLACE FUNCTION shapedrop.has_provisional_entries() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'serializable' THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM shapedrop.marked);
END $$;

CREATE OR REPLACE FUNCTION shapedrop.provisional_entry(for_entry bigint) RETURNS shapedrop.marked
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT (id, entry, description, internals - 'relid')::shapedrop.marked
        FROM shapedrop.marked WHERE entry = for_entry ORDER BY id DESC LIMIT 1);
END $$;

-- The table's OID has no column of its own, because a new column would stop
-- every subscriber that a FOR ALL TABLES publication sends this table to.
CREATE OR REPLACE FUNCTION shapedrop.add_provisional_entry(for_entry bigint, seen shapedrop.baseline) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO shapedrop.marked (entry, description, internals)
    VALUES (for_entry, seen.description, seen.internals || jsonb_build_object('relid', seen.relid));
END $$;

-- Turns each provisional entry whose baseline entry is gone into a second baseline entry,
-- and returns whether there was one. The capture that had locked the entry may have
-- committed much later, with an older state. Consumers have been told of both states, so
-- the table has to be compared with both.
CREATE OR REPLACE FUNCTION shapedrop.promote_provisional_entries() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH orphan AS MATERIALIZED (
        SELECT * FROM shapedrop.marked m WHERE NOT EXISTS (SELECT FROM shapedrop.baseline b WHERE b.entry = m.entry)
    ), cleared AS (
        DELETE FROM shapedrop.marked WHERE id IN (
            SELECT id FROM shapedrop.marked WHERE id IN (SELECT id FROM orphan) FOR UPDATE SKIP LOCKED)
    )
    INSERT INTO shapedrop.baseline (relid, description, internals)
    SELECT (internals->>'relid')::oid, description, internals - 'relid'
    FROM (SELECT DISTINCT ON (entry) * FROM orphan ORDER BY entry, id DESC) newest
    WHERE internals ? 'relid';
    RETURN FOUND;
END $$;
