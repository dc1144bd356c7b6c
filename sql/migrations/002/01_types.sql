-- Version 1 kept this type among its functions, which a first install skips.
DROP FUNCTION IF EXISTS shapedrop.child_events, shapedrop.mark_ancestors;
DROP TYPE IF EXISTS shapedrop.child_event;

-- Something that happened to a child, as its direct parent should hear of it.
CREATE TYPE shapedrop.child_event AS (parent oid, relid oid, schema_name text, table_name text, event text);
