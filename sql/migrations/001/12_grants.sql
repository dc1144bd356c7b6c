-- Other roles get the ways to mark, and nothing else.

-- Default privileges may have handed out more than Postgres does by itself.
DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT DISTINCT CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::pg_catalog.regrole::text END
        FROM pg_catalog.pg_default_acl d, pg_catalog.aclexplode(d.defaclacl) acl
        WHERE acl.grantee <> d.defaclrole AND pg_catalog.pg_get_userbyid(d.defaclrole) = current_user
    LOOP
        EXECUTE 'REVOKE INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER ON ALL TABLES IN SCHEMA shapedrop FROM ' || grantee;
        EXECUTE 'REVOKE UPDATE ON ALL SEQUENCES IN SCHEMA shapedrop FROM ' || grantee;
        EXECUTE 'REVOKE ALL ON ALL FUNCTIONS IN SCHEMA shapedrop FROM ' || grantee;
    END LOOP;
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA shapedrop FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
    shapedrop.capture(),
    shapedrop.capture_transaction(text, oid[]),
    shapedrop.notify(text, text),
    shapedrop.notify_in(name[], text, text)
TO PUBLIC;
