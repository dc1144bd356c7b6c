-- Each catalog.Publication, as one JSON array. $1 is the only tables wanted, or NULL.
-- An oid would be a string in JSON, hence the casts.
SELECT json_agg(json_build_object(
    'oid', p.oid::int8,
    'name', p.pubname,
    'all_tables', p.puballtables,
    'via_root', p.pubviaroot,
    -- Through to_jsonb, because the column is new in Postgres 18.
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
    -- Postgres 14 has no prattrs or prqual, so there the names mean the outer columns.
    SELECT r.prpubid, json_object_agg(r.prrelid, r.member) AS list
    FROM (SELECT NULL::int2vector AS prattrs, NULL::pg_node_tree AS prqual) fallback, LATERAL (
        SELECT prpubid, prrelid, CASE WHEN prattrs IS NULL AND prqual IS NULL THEN json_build_object('oid', oid::int8)
            ELSE json_build_object(
                'oid', oid::int8,
                'column_list', prattrs,
                'filtered', prqual IS NOT NULL,
                -- From the stored tree, since pg_get_expr would wait for the table's lock.
                'filter_columns', ARRAY(SELECT found[1]::int FROM regexp_matches(prqual::text, ':varattno (\d+)', 'g') found))
            END AS member
        FROM pg_publication_rel WHERE $1::oid[] IS NULL OR prrelid = ANY ($1::oid[])) r
    GROUP BY r.prpubid) members ON members.prpubid = p.oid
