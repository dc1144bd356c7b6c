-- One JSON document, so that all of it comes from one snapshot.
WITH RECURSIVE schemas AS (
    SELECT oid, nspname FROM pg_namespace
    WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
), columns AS (
    SELECT a.attrelid, json_agg(json_build_object(
               'num', a.attnum,
               'name', a.attname,
               'type', format_type(a.atttypid, a.atttypmod),
               'type_oid', a.atttypid::int8,
               'typmod', a.atttypmod,
               -- From Postgres 18, old rows may hold NULLs under a NOT NULL that is NOT VALID.
               'not_null', a.attnotnull AND (a.attrelid, a.attnum) NOT IN (
                   SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND NOT convalidated AND conrelid <> 0),
               'inherited', a.attinhcount > 0,
               'generated', a.attgenerated <> '',
               'withheld', a.attgenerated <> '',
               'defaulted', a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL,
               -- attmissingval is an array of one element.
               'missing', CASE WHEN a.atthasmissing THEN array_to_string(a.attmissingval, '') END
           ) ORDER BY a.attnum) AS list,
           array_agg(a.atttypid) AS types
    FROM pg_attribute a
    JOIN pg_class c ON c.oid = a.attrelid AND c.relkind IN ('r', 'p')
    JOIN schemas n ON n.oid = c.relnamespace
    JOIN pg_type t ON t.oid = a.atttypid
    -- Lower OIDs are built in.
    WHERE a.attrelid >= 16384 AND a.attnum > 0 AND NOT a.attisdropped
    GROUP BY a.attrelid
), keys AS (
    SELECT i.indrelid, i.indisprimary, i.indisreplident, i.indimmediate, c.relname,
           -- INCLUDE columns follow the key's own.
           ARRAY(SELECT a.attname FROM unnest(i.indkey::int2[]) WITH ORDINALITY k (num, place)
                 JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.num
                 WHERE k.place <= i.indnkeyatts ORDER BY k.place) AS names
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE i.indrelid >= 16384 AND (i.indisprimary OR i.indisreplident)
), filters AS (
    -- The columns that row filters read. Spelling a filter would wait for its table's
    -- lock, so they are picked from the stored tree. Postgres 14 has no prqual.
    SELECT r.prrelid, array_agg(DISTINCT a.attname) AS names
    FROM pg_publication_rel r
    JOIN pg_publication p ON p.oid = r.prpubid AND (p.pubupdate OR p.pubdelete)
    CROSS JOIN regexp_matches(to_jsonb(r) ->> 'prqual', ':varattno ([0-9]+)', 'g') found
    JOIN pg_attribute a ON a.attrelid = r.prrelid AND a.attnum = found[1]::int
    GROUP BY r.prrelid
), types (oid, whole, place, name, typmod) AS (
    -- Each type that a column has or a user made, then each use of one by another.
    SELECT *, 0::oid, 0, ''::name, -1 FROM (
        SELECT unnest(types) FROM columns
        UNION SELECT t.oid FROM pg_type t JOIN schemas n ON n.oid = t.typnamespace
              WHERE t.oid >= 16384 AND (t.typtype IN ('d', 'e', 'm', 'r') OR t.typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c'))) roots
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
SELECT json_build_object(
    'tables', (
        SELECT json_agg(json_build_object(
                   'oid', c.oid::int8,
                   'schema', n.nspname,
                   'table', c.relname,
                   'filenode', c.relfilenode::int8,
                   'columns', columns.list,
                   'key', pk.names,
                   'key_name', pk.relname,
                   'key_deferrable', NOT pk.indimmediate,
                   'filtered', filters.names,
                   'identity', c.relreplident,
                   'identity_index', CASE c.relreplident WHEN 'i' THEN ri.names END,
                   'partition_key', CASE c.relkind WHEN 'p' THEN pg_get_partkeydef(c.oid) END,
                   -- A bound names no column, and naming the table would wait for its lock.
                   'bound', pg_get_expr(c.relpartbound, 0),
                   'parents', ARRAY(SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno)
               ) ORDER BY n.nspname, c.relname)
        FROM pg_class c
        JOIN schemas n ON n.oid = c.relnamespace
        LEFT JOIN columns ON columns.attrelid = c.oid
        LEFT JOIN keys pk ON pk.indrelid = c.oid AND pk.indisprimary
        LEFT JOIN keys ri ON ri.indrelid = c.oid AND ri.indisreplident
        LEFT JOIN filters ON filters.prrelid = c.oid
        WHERE c.relkind IN ('r', 'p')),
    'types', (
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
        WHERE t.oid IN (SELECT oid FROM types)))
