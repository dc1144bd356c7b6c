-- Version 2 changes no logged table, so a subscriber that carries ours needs nothing.
-- A first install skips version 1's functions, so none of these may exist. Putting back
-- a missing function runs this file again, so all of them may.

-- Those that have gone, changed their arguments or results, or use the type below.
DROP FUNCTION IF EXISTS
    shapedrop.affected_ancestors, shapedrop.capture_all, shapedrop.child_events, shapedrop.compare,
    shapedrop.judge_definition, shapedrop.judge_storage, shapedrop.mark, shapedrop.mark_ancestors;
DROP TYPE IF EXISTS shapedrop.child_event;

-- Something that happened to a child, and affects the copy of its direct parent.
CREATE TYPE shapedrop.child_event AS (parent oid, relid oid, schema_name text, table_name text, event text);
