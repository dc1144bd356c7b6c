-- The grants for lack of which Zero's event triggers fail an install, or NULL. An install runs
-- as the schema's owner: for a new one that is $1, or a superuser's database's, or the caller.
SELECT pg_catalog.string_agg(DISTINCT pg_catalog.format(
    'GRANT USAGE ON SCHEMA %1$I TO %2$I; GRANT SELECT, UPDATE ON %1$I."publishedSchema" TO %2$I', nspname, owner), '; ')
FROM pg_catalog.pg_event_trigger
JOIN pg_catalog.pg_proc f ON f.oid = evtfoid AND proname = 'emit_ddl_end' AND evtenabled <> 'D'
JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
JOIN pg_catalog.pg_class c ON relnamespace = n.oid AND relname = 'publishedSchema',
LATERAL (SELECT coalesce(
    (SELECT pg_catalog.pg_get_userbyid(nspowner) FROM pg_catalog.pg_namespace WHERE nspname = 'shapedrop'),
    nullif($1::text, '')::name,
    (SELECT pg_catalog.pg_get_userbyid(datdba) FROM pg_catalog.pg_database
     WHERE datname = pg_catalog.current_database() AND pg_catalog.current_setting('is_superuser')::boolean),
    current_user)) installer (owner)
WHERE NOT (pg_catalog.has_schema_privilege(owner, n.oid, 'USAGE')
    AND pg_catalog.has_table_privilege(owner, c.oid, 'SELECT') AND pg_catalog.has_table_privilege(owner, c.oid, 'UPDATE'))
