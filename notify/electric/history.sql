-- One sample of what Electric may be publishing. It runs often, and under a migration's
-- locks, so unlike catalog.Read it returns tables only when its fingerprint has changed.
--
-- $1 the named instances' publications   $2 the last fingerprint
-- $3 the prefix of Electric's slots      $4 the prefix of its publications
WITH candidate AS (
  -- Nothing in Postgres ties a URL to a publication, and the stream id may be mistaken,
  -- so every Electric's publication counts. If an Electric's slot has a name that does
  -- not lead to its publication, all publications count.
  SELECT p.oid, p.puballtables FROM pg_publication p
  WHERE p.pubname = ANY ($1::text[]::name[]) OR starts_with(p.pubname, $4)
     OR p.pubname <> 'shapedrop' AND EXISTS (
          SELECT FROM pg_replication_slots s
          WHERE s.database = current_database()
            AND CASE WHEN starts_with(s.slot_name, $3)
                     THEN NOT EXISTS (SELECT FROM pg_publication WHERE pubname = replace(s.slot_name, $3, $4))
                     WHEN starts_with(s.slot_name, 'shapedrop_') THEN false
                     ELSE %s END) -- electricdb.SlotLocked
), listed AS (
  SELECT oid, prrelid FROM pg_publication_rel WHERE prpubid IN (SELECT oid FROM candidate)
), fingerprint AS (
  SELECT concat_ws(' ', count(*), sum(oid::bigint)) FROM listed
), published AS (
  SELECT prrelid FROM listed WHERE (TABLE fingerprint) <> $2
)
SELECT (TABLE fingerprint),
       -- FOR ALL TABLES, or TABLES IN SCHEMA, whose catalog Postgres 14 lacks.
       EXISTS (SELECT FROM candidate WHERE puballtables OR EXISTS (
                 SELECT FROM pg_depend WHERE refclassid = 'pg_publication'::regclass AND refobjid = candidate.oid
                                         AND classid = to_regclass('pg_catalog.pg_publication_namespace'))),
       array_agg(c.oid), array_agg(nspname::text), array_agg(relname::text)
FROM published JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
