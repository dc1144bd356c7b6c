-- Who may do what, as the statements that make it so and that undo it, in the order to
-- run them in. Two databases have the same rights where they give the same rows. Every
-- object has a row, so that one which only one of them has can be left alone.
WITH schemas AS (
    SELECT oid, nspname, nspowner, nspacl FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'shapedrop')
), relations AS (
    SELECT c.oid, format('TABLE %I.%I', nspname, relname) AS object, relowner, relacl, relrowsecurity, relforcerowsecurity
    FROM pg_class c JOIN schemas n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
), extension_members AS (
    SELECT classid, objid FROM pg_depend WHERE deptype = 'e'
), objects (object, owner, acl) AS (
    -- The two databases have different names.
    SELECT 'DATABASE ?', datdba, coalesce(datacl, acldefault('d', datdba)) FROM pg_database WHERE datname = current_database()
    UNION ALL SELECT format('SCHEMA %I', nspname), nspowner, nspacl FROM schemas
    UNION ALL SELECT object, relowner, relacl FROM relations
    UNION ALL SELECT format('PUBLICATION %I', pubname), pubowner, NULL FROM pg_publication WHERE pubname <> 'shapedrop'
    UNION ALL SELECT 'ROUTINE ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
              WHERE oid >= 16384 AND pronamespace IN (SELECT oid FROM schemas) AND (tableoid, oid) NOT IN (TABLE extension_members)
    UNION ALL SELECT 'TYPE ' || oid::regtype, typowner, coalesce(typacl, acldefault('T', typowner)) FROM pg_type
              WHERE oid >= 16384 AND typnamespace IN (SELECT oid FROM schemas) AND (tableoid, oid) NOT IN (TABLE extension_members)
                AND (typtype IN ('d', 'e', 'r') OR typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c'))
), roles AS (
    SELECT *, format('ROLE %I', rolname) AS object FROM pg_roles WHERE rolname !~ '^pg_'
), acls (object, prefix, columns, target, owner, acl) AS (
    SELECT object, '', '', object, owner, acl FROM objects
    UNION ALL SELECT object, '', format(' (%I)', attname), object, relowner, attacl
              FROM relations r JOIN pg_attribute ON attrelid = r.oid WHERE attacl IS NOT NULL AND NOT attisdropped
    UNION ALL SELECT object, format('ALTER DEFAULT PRIVILEGES FOR %s%s ', object, ' IN SCHEMA ' || nullif(defaclnamespace, 0)::regnamespace), '',
                     CASE defaclobjtype WHEN 'r' THEN 'TABLES' WHEN 'S' THEN 'SEQUENCES' ELSE 'SCHEMAS' END, defaclrole, defaclacl
              FROM pg_default_acl JOIN roles r ON r.oid = defaclrole WHERE defaclobjtype IN ('r', 'S', 'n')
), grants AS (
    -- An owner's rights follow its ownership. MAINTAIN is unknown before Postgres 17.
    SELECT object, prefix, string_agg(DISTINCT privilege_type || columns, ', ') || ' ON ' || target AS what,
           coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS who
    FROM acls, aclexplode(acl) WHERE grantee <> owner AND privilege_type <> 'MAINTAIN' GROUP BY object, prefix, target, grantee
), rights (step, object, make, undo) AS (
    SELECT 0, object, '', '' FROM roles
    UNION ALL SELECT 1, object, format('ALTER %s %s', object, attribute), format('ALTER %s %s', object, opposite)
              FROM roles, LATERAL (VALUES
                  (rolsuper, 'SUPERUSER', 'NOSUPERUSER'), (NOT rolinherit, 'NOINHERIT', 'INHERIT'), (rolcreaterole, 'CREATEROLE', 'NOCREATEROLE'),
                  (rolreplication, 'REPLICATION', 'NOREPLICATION'), (rolbypassrls, 'BYPASSRLS', 'NOBYPASSRLS')) a (held, attribute, opposite)
              WHERE held
    -- From Postgres 16 a membership says for itself whether it is inherited, and there can be one for each grantor.
    UNION ALL SELECT 2, object, concat('GRANT ', roleid::regrole, ' TO ', member::regrole, ' WITH ' || nullif(concat_ws(', ',
                         CASE WHEN bool_or(admin_option) THEN 'ADMIN OPTION' END,
                         'INHERIT ' || nullif(bool_or((to_jsonb(m) ->> 'inherit_option')::bool), rolinherit)), '')),
                     format('REVOKE %s FROM %s', roleid::regrole, member::regrole)
              FROM pg_auth_members m JOIN roles r ON r.oid = member GROUP BY object, roleid, member, rolinherit
    UNION ALL SELECT 3, object, format('ALTER %s OWNER TO %s', object, owner::regrole), '' FROM objects
    UNION ALL SELECT 4, object, format('%sGRANT %s TO %s', prefix, what, who), format('%sREVOKE %s FROM %s', prefix, what, who) FROM grants
    UNION ALL SELECT 5, object, format('ALTER %s %s ROW LEVEL SECURITY', object, verb), format('ALTER %s %s ROW LEVEL SECURITY', object, opposite)
              FROM relations, LATERAL (VALUES (relrowsecurity, 'ENABLE', 'DISABLE'), (relforcerowsecurity, 'FORCE', 'NO FORCE')) s (held, verb, opposite)
              WHERE held
    -- Only a policy of USING (true) is copied, since only that lets a role see every row.
    UNION ALL SELECT 6, object, format('CREATE POLICY %I ON %s FOR %s TO %s USING (true)', polname, polrelid::regclass,
                         CASE polcmd WHEN 'r' THEN 'SELECT' ELSE 'ALL' END,
                         (SELECT string_agg(coalesce(nullif(member, 0)::regrole::text, 'PUBLIC'), ', ') FROM unnest(polroles) member)), ''
              FROM pg_policy JOIN relations r ON r.oid = polrelid
              WHERE $1 -- OpensEveryRow
)
SELECT object, make, undo, step = 6 FROM rights ORDER BY step
