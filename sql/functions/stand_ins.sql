-- A capture that marks a change but cannot move the table's baseline entry leaves
-- what it saw in shapedrop.marked. The newest such row stands in for the entry.

-- Two serializable transactions that both read and write a table cannot both
-- commit, so those do not look. That costs a doubled marker at worst.
CREATE OR REPLACE FUNCTION shapedrop.has_stand_ins() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'serializable' THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM shapedrop.marked);
END $$;

CREATE OR REPLACE FUNCTION shapedrop.stand_in(for_entry bigint) RETURNS shapedrop.marked
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT (id, entry, description, internals - 'relid')::shapedrop.marked
        FROM shapedrop.marked WHERE entry = for_entry ORDER BY id DESC LIMIT 1);
END $$;

-- The table's OID has no column of its own, because a new column would stop
-- every subscriber that a FOR ALL TABLES publication sends this table to.
CREATE OR REPLACE FUNCTION shapedrop.leave_stand_in(for_entry bigint, seen shapedrop.baseline) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO shapedrop.marked (entry, description, internals)
    VALUES (for_entry, seen.description, seen.internals || jsonb_build_object('relid', seen.relid));
END $$;

-- The capture that held an entry may commit long after, and replace it with an
-- older view than its stand-in's. Consumers have heard of both, so the stand-in
-- becomes a second entry. Returns whether any did.
CREATE OR REPLACE FUNCTION shapedrop.promote_stand_ins() RETURNS boolean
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
