-- Each catalog.Publication, as one JSON array. $1 is the only tables wanted, or NULL.
-- Columns that Postgres 14 lacks are read through to_jsonb. An oid would be a
-- string in JSON, hence the casts.
SELECT json_agg(json_build_object(
    'oid', p.oid::int8,
    'name', p.pubname,
    'all_tables', p.puballtables,
    'via_root', p.pubviaroot,
    'generated', to_jsonb(p) ->> 'pubgencols' = 's',
    'insert', p.pubinsert, 'update', p.pubupdate, 'delete', p.pubdelete, 'truncate', p.pubtruncate,
    -- Through pg_depend, because Postgres 14 has no pg_publication_namespace.
    'schemas', ARRAY(
        SELECT n.nspname
        FROM pg_depend to_publication
        JOIN pg_depend to_schema USING (classid, objid)
        JOIN pg_namespace n ON (to_schema.refclassid, to_schema.refobjid) = (n.tableoid, n.oid)
        WHERE classid = to_regclass('pg_publication_namespace')
          AND (to_publication.refclassid, to_publication.refobjid) = (p.tableoid, p.oid)
        ORDER BY 1),
    'members', members.list) ORDER BY p.pubname)
FROM pg_publication p
LEFT JOIN (
    SELECT r.prpubid, json_object_agg(r.prrelid, json_build_object(
        'oid', r.oid::int8,
        'column_list', whole -> 'prattrs',
        'filtered', whole ->> 'prqual' IS NOT NULL,
        -- From the stored tree, since pg_get_expr would wait for the table's lock.
        'filter_columns', ARRAY(SELECT found[1]::int FROM regexp_matches(whole ->> 'prqual', ':varattno (\d+)', 'g') found))) AS list
    FROM pg_publication_rel r, to_jsonb(r) whole
    WHERE coalesce(r.prrelid = ANY ($1::oid[]), true)
    GROUP BY r.prpubid) members ON members.prpubid = p.oid
