-- The constraints, unique indexes and generated columns of the tables in $1.
WITH found AS (
    SELECT k.conrelid AS rel, k.conname AS name, json_build_object(
               'table', k.conrelid::int8,
               'name', k.conname,
               'kind', k.contype,
               'definition', CASE k.contype
                   WHEN 'c' THEN pg_get_expr(k.conbin, k.conrelid)
                   WHEN 'x' THEN pg_get_constraintdef(k.oid) END,
               'refers', (SELECT json_build_object('schema', n.nspname, 'table', c.relname)
                          FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = k.confrelid),
               'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)),
               'deferrable', k.condeferrable,
               'inherited', k.coninhcount > 0 OR k.conparentid <> 0) AS item
    FROM pg_constraint k
    WHERE k.conrelid = ANY ($1::oid[]) AND k.contype IN ('c', 'f', 'x')
      -- Postgres 18 can keep a constraint that it does not enforce.
      AND to_jsonb(k) ->> 'conenforced' IS DISTINCT FROM 'false'
    UNION ALL
    SELECT i.indrelid, c.relname, json_build_object(
               'table', i.indrelid::int8,
               'name', c.relname,
               'kind', 'u',
               'definition', pg_get_expr(i.indpred, i.indrelid),
               'keys', ARRAY(SELECT coalesce(quote_ident(a.attname), pg_get_indexdef(i.indexrelid, place, false))
                             FROM generate_series(1, i.indnkeyatts) place
                             LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[place - 1]),
               'columns', ARRAY(SELECT attname FROM pg_attribute
                                WHERE attrelid = i.indrelid AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1])),
               'deferrable', NOT i.indimmediate,
               'nulls_not_distinct', to_jsonb(i) -> 'indnullsnotdistinct',
               'index', NOT EXISTS (SELECT FROM pg_constraint
                                    WHERE conrelid = i.indrelid AND conindid = i.indexrelid AND contype IN ('p', 'u')),
               'inherited', c.relispartition)
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    -- An index is enforced from the moment that it is ready, valid or not.
    WHERE i.indrelid = ANY ($1::oid[]) AND i.indisunique AND i.indisready AND NOT i.indisexclusion
    UNION ALL
    SELECT a.attrelid, a.attname, json_build_object(
               'table', a.attrelid::int8,
               'name', a.attname,
               'kind', 'g',
               'definition', pg_get_expr(d.adbin, d.adrelid),
               'inherited', a.attinhcount > 0)
    FROM pg_attrdef d JOIN pg_attribute a ON a.attrelid = d.adrelid AND a.attnum = d.adnum
    WHERE d.adrelid = ANY ($1::oid[]) AND a.attgenerated <> ''
)
SELECT coalesce(json_agg(item ORDER BY rel, name), '[]') FROM found
