-- The search_path that migrations get. $1 is the migration tool's history table, or 0.
-- A role without the rights of that table's owner cannot be the one that deploys, so the owner's path is taken.
WITH deployer AS (
    SELECT coalesce(
        (SELECT relowner FROM pg_class WHERE oid = $1::oid AND NOT pg_has_role(relowner, 'USAGE')),
        (SELECT oid FROM pg_roles WHERE rolname = current_user)) AS oid
)
SELECT replace(coalesce(
    -- One in the URL outranks every setting.
    (SELECT setting FROM pg_settings WHERE name = 'search_path' AND source = 'client'),
    (SELECT substring(config FROM '=(.*)') FROM pg_db_role_setting, unnest(setconfig) config
     WHERE starts_with(config, 'search_path=') AND setrole IN (deployer.oid, 0)
       AND setdatabase IN ((SELECT oid FROM pg_database WHERE datname = current_database()), 0)
     ORDER BY setrole DESC, setdatabase DESC LIMIT 1),
    -- The reader's own setting hides the server's, which is seldom changed.
    (SELECT CASE WHEN source LIKE '%user' THEN boot_val ELSE setting END FROM pg_settings WHERE name = 'search_path')
), '"$user"', quote_ident(pg_get_userbyid(deployer.oid)))
FROM deployer
