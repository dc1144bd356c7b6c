-- Every table that a publication could list, were it logged. It takes no lock.
SELECT c.oid,
       n.nspname::text,
       format('%I.%I', n.nspname, c.relname),
       c.relname::text,
       c.relfilenode,
       c.relpersistence = 'p',
       -- A key counts only if Postgres can publish an update by it. It cannot
       -- under REPLICA IDENTITY NOTHING, nor by a deferrable key alone.
       c.oid IN (SELECT i.indrelid
                 FROM pg_index i JOIN pg_class t ON t.oid = i.indrelid
                 WHERE CASE t.relreplident
                           WHEN 'd' THEN i.indisprimary AND i.indimmediate
                           WHEN 'f' THEN i.indisprimary
                           WHEN 'i' THEN i.indisreplident
                       END),
       pg_has_role(session_user, c.relowner, 'MEMBER'),
       coalesce(h.inhparent, 0)
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_inherits h ON h.inhrelid = c.oid AND c.relispartition
WHERE c.relkind IN ('r', 'p')
  AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'shapedrop')
  -- An extension fills its own tables, on a subscriber too.
  AND c.oid NOT IN (SELECT objid FROM pg_depend
                    WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_extension'::regclass AND deptype = 'e')
