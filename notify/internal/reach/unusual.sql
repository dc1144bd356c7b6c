-- The slots that ignore publications, and the tables that may have an obstacle
-- which the publisher alone shows. A table has none if it stands by itself, has a usable
-- primary key and no generated column, and is published whole. Most are like that.
-- $1 says to list the tables even if nothing here streams them.
WITH slots AS (
    SELECT slot_name AS name, plugin FROM pg_replication_slots WHERE database = current_database() AND %s -- IsDecoder
)
SELECT (SELECT json_agg(slots ORDER BY name) FROM slots),
       CASE WHEN $1::boolean OR EXISTS (SELECT FROM slots) OR EXISTS (SELECT FROM pg_publication WHERE pubname <> 'shapedrop') THEN ARRAY(
           (SELECT oid FROM pg_class WHERE oid >= 16384 AND relkind = 'r' AND relpersistence = 'p'
            EXCEPT SELECT indrelid FROM pg_index WHERE indisprimary AND indimmediate AND indisvalid)
           UNION SELECT oid FROM pg_class WHERE oid >= 16384 AND relkind = 'r' AND relreplident IN ('i', 'n')
           UNION SELECT unnest(ARRAY[inhrelid, inhparent]) FROM pg_inherits
           UNION SELECT attrelid FROM pg_attribute WHERE attrelid >= 16384 AND attgenerated <> ''
           -- Through to_jsonb, because Postgres 14 has neither column.
           UNION SELECT prrelid FROM pg_publication_rel r WHERE coalesce(to_jsonb(r) ->> 'prattrs', to_jsonb(r) ->> 'prqual') IS NOT NULL
           EXCEPT SELECT oid FROM pg_class WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = 'shapedrop')
       ) END
