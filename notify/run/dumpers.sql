-- The logins that can read every table but not all of shapedrop's. pg_dump locks each
-- table, even for --schema-only, and that takes SELECT.
WITH dumped AS MATERIALIZED (
    SELECT c.oid, n.nspname = 'shapedrop' AS ours
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE (c.relkind IN ('r', 'p') OR c.relkind = 'S' AND n.nspname = 'shapedrop') AND c.relpersistence <> 't'
      AND n.nspname NOT IN ('pg_catalog', 'information_schema')
      -- An extension's tables are left to CREATE EXTENSION.
      AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend d WHERE (d.classid, d.objid, d.deptype) = (c.tableoid, c.oid, 'e'))
)
SELECT pg_catalog.string_agg(pg_catalog.quote_ident(r.rolname), ', ' ORDER BY r.rolname)
FROM pg_catalog.pg_roles r
-- pg_dump --role reaches one that a login does not inherit from.
WHERE (r.rolcanlogin OR r.oid IN (SELECT m.roleid FROM pg_catalog.pg_auth_members m JOIN pg_catalog.pg_roles login ON login.oid = m.member
                                  WHERE login.rolcanlogin AND NOT pg_catalog.pg_has_role(login.oid, m.roleid, 'USAGE')))
  AND pg_catalog.has_database_privilege(r.oid, pg_catalog.current_database(), 'CONNECT')
  AND EXISTS (SELECT FROM dumped WHERE ours AND NOT pg_catalog.has_table_privilege(r.oid, dumped.oid, 'SELECT'))
  AND NOT EXISTS (SELECT FROM dumped WHERE NOT ours AND NOT pg_catalog.has_table_privilege(r.oid, dumped.oid, 'SELECT'))
