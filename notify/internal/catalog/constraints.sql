-- The constraints, unique indexes and generated columns of the tables in $1, and the
-- foreign keys that refer to them.
WITH found (rel, name, object, item) AS (
    SELECT k.conrelid, k.conname, ARRAY['pg_constraint'::regclass::oid, k.oid], jsonb_build_object(
               'kind', k.contype,
               'definition', CASE k.contype WHEN 'c' THEN pg_get_expr(k.conbin, k.conrelid) ELSE pg_get_constraintdef(k.oid) END,
               'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)),
               'deferrable', k.condeferrable,
               'not_valid', NOT k.convalidated,
               'inherited', k.coninhcount > 0 OR k.conparentid <> 0)
    FROM pg_constraint k
    WHERE k.conrelid = ANY ($1::oid[]) AND k.contype IN ('c', 'x')
      -- Postgres 18 can keep a constraint that it does not enforce.
      AND to_jsonb(k) ->> 'conenforced' IS DISTINCT FROM 'false'
    UNION ALL
    -- A key that involves a partitioned table is declared once, and copied to each partition.
    SELECT above.rel, k.conname, NULL, jsonb_build_object(
               'kind', 'f',
               'from', jsonb_build_object('schema', n.nspname, 'table', c.relname),
               'keys', ARRAY(SELECT quote_ident(attname) FROM pg_attribute
                             WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey) ORDER BY attname),
               'inherited', above.rel <> k.confrelid)
    FROM pg_constraint k
    JOIN pg_class c ON c.oid = k.conrelid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN LATERAL (SELECT k.confrelid UNION SELECT confrelid FROM pg_constraint WHERE conparentid = k.oid AND conrelid = k.conrelid)
        above (rel) ON above.rel = ANY ($1::oid[])
    WHERE k.contype = 'f' AND k.conparentid = 0
    UNION ALL
    SELECT i.indrelid, c.relname, ARRAY['pg_class'::regclass::oid, c.oid], jsonb_build_object(
               'kind', 'u',
               'definition', pg_get_expr(i.indpred, i.indrelid),
               'keys', ARRAY(SELECT coalesce(quote_ident(a.attname), pg_get_indexdef(i.indexrelid, place, false))
                             FROM generate_series(1, i.indnkeyatts) place
                             LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[place - 1]),
               'columns', ARRAY(SELECT attname FROM pg_attribute
                                WHERE attrelid = i.indrelid AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1])),
               'deferrable', NOT i.indimmediate,
               'nulls_not_distinct', to_jsonb(i) -> 'indnullsnotdistinct',
               'nondeterministic', i.indcollation::oid[] && ARRAY(SELECT oid FROM pg_collation WHERE NOT collisdeterministic),
               'index', NOT EXISTS (SELECT FROM pg_constraint
                                    WHERE conrelid = i.indrelid AND conindid = i.indexrelid AND contype IN ('p', 'u')),
               'inherited', c.relispartition)
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    -- An index is enforced from the moment that it is ready, valid or not.
    WHERE i.indrelid = ANY ($1::oid[]) AND i.indisunique AND i.indisready AND NOT i.indisexclusion
    UNION ALL
    SELECT a.attrelid, a.attname, ARRAY['pg_attrdef'::regclass::oid, d.oid], jsonb_build_object(
               'kind', 'g',
               'definition', pg_get_expr(d.adbin, d.adrelid),
               'inherited', a.attinhcount > 0)
    FROM pg_attrdef d JOIN pg_attribute a ON a.attrelid = d.adrelid AND a.attnum = d.adnum
    WHERE d.adrelid = ANY ($1::oid[]) AND a.attgenerated <> ''
)
SELECT coalesce(jsonb_agg(item || jsonb_build_object('table', rel::int8, 'name', name, 'calls', (
           -- Built-in functions leave no dependency. Postgres 14 puts that of a generated
           -- column's expression on the column.
           SELECT encode(sha256(convert_to(string_agg(DISTINCT concat(p.proname, p.prosrc, pg_get_function_sqlbody(p.oid)), ''), 'UTF8')), 'hex')
           FROM (SELECT refclassid, refobjid FROM pg_depend WHERE classid = object[1] AND objid = object[2]
                 UNION SELECT refclassid, refobjid FROM pg_depend
                       WHERE item ->> 'kind' = 'g' AND classid = 'pg_class'::regclass AND objid = rel
                         AND objsubid = (SELECT attnum FROM pg_attribute WHERE attrelid = rel AND attname = name)) d
           JOIN pg_proc p ON p.oid = d.refobjid
           WHERE d.refclassid = 'pg_proc'::regclass AND p.probin IS NULL)) ORDER BY rel, name), '[]')
FROM found
