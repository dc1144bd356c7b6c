-- Other roles may call the functions that mark, and nothing else. One that takes dumps,
-- unless it is a member of pg_read_all_data, also needs:
--
--   GRANT SELECT ON ALL TABLES IN SCHEMA shapedrop TO backup;
--   GRANT SELECT ON ALL SEQUENCES IN SCHEMA shapedrop TO backup;

-- Postgres lets everyone run a new function, and default privileges may have
-- handed out more. The event triggers' function has another owner, and is left alone.
DO $$
DECLARE
    functions text := (
        SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_proc
        WHERE pronamespace = 'shapedrop'::regnamespace AND pg_get_userbyid(proowner) = current_user);
    grantee text;
BEGIN
    FOR grantee IN
        SELECT 'PUBLIC'
        UNION
        SELECT acl.grantee::regrole::text FROM pg_default_acl d, aclexplode(d.defaclacl) acl
        WHERE acl.grantee NOT IN (0, d.defaclrole) AND pg_get_userbyid(d.defaclrole) = current_user
    LOOP
        EXECUTE format('REVOKE ALL ON ROUTINE %s FROM %s', functions, grantee);
        -- An overload in our schema could be called in place of our function.
        EXECUTE 'REVOKE CREATE ON SCHEMA shapedrop FROM ' || grantee;
        EXECUTE 'REVOKE INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER ON ALL TABLES IN SCHEMA shapedrop FROM ' || grantee;
        EXECUTE 'REVOKE UPDATE ON ALL SEQUENCES IN SCHEMA shapedrop FROM ' || grantee;
    END LOOP;
END $$;

GRANT EXECUTE ON FUNCTION
    shapedrop.capture(),
    shapedrop.capture_transaction(text, oid[]),
    shapedrop.notify(text, text),
    shapedrop.notify_in(name[], text, text),
    shapedrop.version()
TO PUBLIC;
