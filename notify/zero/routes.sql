-- Each way in which the publications $1 carry the tables $2, with the statements that undo it
-- and put it back. A partition is also carried by whatever carries an ancestor. Listings come
-- first, since they name a table where it is. $3 is the schema that a table moves to.
WITH line AS (
    SELECT c.*, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid IN (SELECT unnest(rel || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(rel))) FROM unnest($2::oid[]) rel)
)
SELECT c.oid, pubname::text, r.oid AS listing,
       format('ALTER PUBLICATION %I DROP TABLE ONLY %I.%I', pubname, nspname, relname),
       format('ALTER PUBLICATION %I ADD TABLE ONLY %I.%I %s %s', pubname, nspname, relname,
              (SELECT '(' || string_agg(quote_ident(attname), ', ' ORDER BY attnum) || ')'
               FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (prattrs)),
              'WHERE (' || pg_get_expr(prqual, prrelid) || ')'),
       CASE WHEN NOT pg_has_role(pubowner, 'USAGE') THEN format('ALTER PUBLICATION %I OWNER TO %I', pubname, current_user) END
FROM line c JOIN pg_publication_rel r ON prrelid = c.oid JOIN pg_publication p ON p.oid = prpubid
WHERE pubname = ANY ($1::text[])
UNION ALL
SELECT c.oid, '', 0,
       format('ALTER TABLE %I.%I SET SCHEMA %I', nspname, relname, $3::text),
       format('ALTER TABLE %I.%I SET SCHEMA %I', $3::text, relname, nspname),
       CASE WHEN NOT has_database_privilege(current_database(), 'CREATE')
            THEN format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
            WHEN NOT has_schema_privilege(relnamespace, 'CREATE')
            THEN format('GRANT CREATE ON SCHEMA %I TO %I', nspname, current_user) END
FROM line c
WHERE relnamespace IN (
    SELECT pnnspid FROM pg_publication_namespace JOIN pg_publication p ON p.oid = pnpubid WHERE pubname = ANY ($1::text[]))
ORDER BY listing DESC
