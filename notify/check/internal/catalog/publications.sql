-- One catalog.Publication a row. Columns that Postgres 14 lacks are read through to_jsonb.
SELECT json_build_object(
    'OID', p.oid::bigint,
    'Name', p.pubname,
    'AllTables', p.puballtables,
    'ViaRoot', p.pubviaroot,
    'Generated', to_jsonb(p) ->> 'pubgencols' = 's',
    'Operations', array_remove(ARRAY[
        CASE WHEN p.pubinsert THEN 'insert' END, CASE WHEN p.pubupdate THEN 'update' END,
        CASE WHEN p.pubdelete THEN 'delete' END, CASE WHEN p.pubtruncate THEN 'truncate' END], NULL),
    'Schemas', ARRAY(
        SELECT n.nspname FROM {schemas} s JOIN pg_namespace n ON n.oid = s.pnnspid WHERE s.pnpubid = p.oid),
    'Members', (
        SELECT json_object_agg(r.prrelid, json_build_object(
            'ColumnList', to_jsonb(r) -> 'prattrs',
            -- From the stored tree, since pg_get_expr would lock the table.
            'FilterColumns', ARRAY(
                SELECT m[1]::int FROM regexp_matches(to_jsonb(r) ->> 'prqual', ':varattno (\d+)', 'g') m)))
        FROM pg_publication_rel r WHERE r.prpubid = p.oid))
FROM pg_publication p
WHERE p.pubname <> 'shapedrop'
ORDER BY p.pubname
