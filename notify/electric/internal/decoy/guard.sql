-- Who, besides Electric, might be sent a decoy's TRUNCATE, and what would keep
-- it from Electric. No row means that it is safe.
--
-- $1 Electric's publication   $2 the named instances' slots   $3 what is vouched for
-- $4 the decoys' schema       $5 their names
WITH physical AS (
  -- Only a physical walsender has no database. Its other columns need privileges.
  SELECT r.pid, r.application_name
  FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)
  WHERE a.datid IS NULL
),
standby AS (
  -- One that is away for now still shows by its slot.
  SELECT s.slot_name::text, p.application_name
  FROM (SELECT slot_name, active_pid FROM pg_replication_slots WHERE slot_type = 'physical') s
  FULL JOIN physical p ON p.pid = s.active_pid
  WHERE current_setting('server_version_num')::int >= 160000
),
electric_lock AS (
  SELECT classid::bigint << 32 | objid::bigint AS key
  FROM pg_locks
  WHERE locktype = 'advisory' AND granted AND objsubid = 1
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
),
schema AS (
  SELECT oid FROM pg_namespace WHERE nspname = $4::name
)
-- Nobody can see which publications a slot reads, and other plugins ignore them.
SELECT 'slot', slot_name::text
FROM pg_replication_slots
WHERE slot_type = 'logical' AND database = current_database()
  AND slot_name::text <> ALL ($3::text[])
  AND NOT (plugin = 'pgoutput' AND temporary AND starts_with(slot_name, 'shapedrop_'))
  AND NOT (plugin = 'pgoutput' AND slot_name::text = ANY ($2::text[])
           AND (NOT active OR hashtext(slot_name::text) IN (TABLE electric_lock)))
UNION ALL
SELECT 'standby', coalesce(slot_name, application_name, '')
FROM standby
WHERE (slot_name = ANY ($3::text[]) OR application_name = ANY ($3::text[])) IS NOT TRUE
UNION ALL
SELECT 'publication', p.pubname::text
FROM pg_publication p
WHERE p.pubname <> $1::name
  AND (p.puballtables
       -- TABLES IN SCHEMA, through pg_depend because Postgres 14 lacks its catalog.
       OR p.oid IN (SELECT to_publication.refobjid
                    FROM pg_depend to_schema JOIN pg_depend to_publication USING (classid, objid)
                    WHERE classid = to_regclass('pg_catalog.pg_publication_namespace')
                      AND to_schema.refclassid = 'pg_namespace'::regclass
                      AND to_schema.refobjid IN (TABLE schema)
                      AND to_publication.refclassid = 'pg_publication'::regclass)
       -- An event trigger may publish each new table.
       OR p.oid IN (SELECT m.prpubid FROM pg_publication_rel m JOIN pg_class c ON c.oid = m.prrelid
                    WHERE c.relnamespace IN (TABLE schema) AND c.relname = ANY ($5::text[]::name[])))
UNION ALL
SELECT 'truncate', $1::text
WHERE NOT EXISTS (SELECT FROM pg_publication WHERE pubname = $1::name AND pubtruncate)
UNION ALL
SELECT 'owner', pubname::text
FROM pg_publication
WHERE pubname = $1::name AND NOT puballtables AND NOT pg_has_role(pubowner, 'USAGE')
