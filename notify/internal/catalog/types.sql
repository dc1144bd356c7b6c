-- Each catalog.Type, as one JSON array. OIDs below 16384 are built in.
WITH RECURSIVE types (oid, whole, place, name, typmod) AS (
    -- Each type that a column has or a user made, then each use of one by another.
    SELECT *, 0::oid, 0, ''::name, -1 FROM (
        SELECT a.atttypid FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
        WHERE a.attrelid >= 16384 AND a.attnum > 0 AND NOT a.attisdropped AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
        UNION SELECT t.oid FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
              WHERE t.oid >= 16384 AND n.nspname !~ '^pg_'
                AND (t.typtype IN ('d', 'e', 'm', 'r') OR t.typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c'))) roots
    UNION
    SELECT part.* FROM types, LATERAL (SELECT * FROM pg_type WHERE oid = types.oid OFFSET 0) t, LATERAL (
        SELECT t.typbasetype, t.oid, 0, ''::name, t.typtypmod WHERE t.typtype = 'd'
        UNION ALL SELECT t.typelem, t.oid, 0, '', -1 WHERE t.typtype = 'b' AND t.typcategory = 'A'
        UNION ALL SELECT rngsubtype, t.oid, 0, '', -1 FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
        UNION ALL SELECT atttypid, t.oid, attnum, attname, atttypmod FROM pg_attribute
                  WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped) part
), parts AS (
    SELECT whole, json_agg(json_build_object(
               'name', name, 'type', format_type(oid, typmod), 'type_oid', oid::int8, 'typmod', typmod) ORDER BY place) AS list
    FROM types WHERE whole <> 0 GROUP BY whole
), indexable AS (
    -- As in Postgres's own search, a type may borrow the class of one that it casts to for free.
    SELECT ARRAY(SELECT unnest(own) UNION SELECT castsource FROM pg_cast
                 WHERE casttarget = ANY (own) AND castmethod = 'b' AND castcontext = 'i') AS types
    FROM (SELECT array_agg(c.opcintype) FROM pg_opclass c JOIN pg_am m ON m.oid = c.opcmethod
          WHERE c.opcdefault AND m.amname IN ('btree', 'hash')) classes (own)
)
SELECT json_agg(json_build_object(
           'oid', t.oid::int8,
           'schema', n.nspname,
           'name', format_type(t.oid, NULL),
           'kind', CASE WHEN t.typtype = 'b' AND t.typcategory = 'A' THEN 'a' ELSE t.typtype END,
           'parts', parts.list,
           'labels', (SELECT json_agg(json_build_object('oid', e.oid::int8, 'name', e.enumlabel)
                                      ORDER BY e.enumsortorder)
                      FROM pg_enum e WHERE e.enumtypid = t.oid),
           'not_null', t.typnotnull,
           'checks', (SELECT json_agg(json_build_object('name', conname, 'definition', pg_get_expr(conbin, 0)) ORDER BY conname)
                      FROM pg_constraint WHERE contypid = t.oid AND contype = 'c'),
           'standalone', coalesce((SELECT relkind = 'c' FROM pg_class WHERE oid = t.typrelid), true) AND NOT EXISTS (
               SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e' OFFSET 0),
           'indexable', t.oid = ANY ((SELECT types FROM indexable)::oid[])))
FROM pg_type t
JOIN pg_namespace n ON n.oid = t.typnamespace
LEFT JOIN parts ON parts.whole = t.oid
WHERE t.oid IN (SELECT oid FROM types)
