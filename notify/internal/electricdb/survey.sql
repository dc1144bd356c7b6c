-- What decides whether some tables can have a decoy, beyond the catalog model.
--
-- $1 the tables   $2 Electric's publication   $3 the role that would send it, or '' for this one
WITH RECURSIVE sender AS (
  SELECT coalesce(nullif($3, ''), current_user)::name AS role
), owners AS NOT MATERIALIZED (
  SELECT oid, json_build_object(
           'Name', rolname, 'Held', pg_has_role(role, oid, 'USAGE'), 'Superuser', rolsuper,
           'CreatesOurs', has_schema_privilege(oid, to_regnamespace('shapedrop'), 'CREATE'),
           'Uninherited', pg_has_role(role, oid, 'MEMBER') OR NOT (SELECT rolinherit FROM pg_roles WHERE rolname = role),
           -- Membership cannot run in a circle, so such a role cannot be granted to the sender.
           'Member', NOT rolsuper AND pg_has_role(oid, role, 'MEMBER')) AS owner
  FROM pg_roles, sender
), lineage AS (
  SELECT unnest($1::oid[]) AS oid
  UNION SELECT inhparent FROM pg_inherits JOIN lineage ON inhrelid = oid
)
SELECT json_build_object(
  'Role', role, 'Database', current_database(), 'Version', current_setting('server_version_num')::int / 10000,
  'Lineage', ARRAY(SELECT oid::bigint FROM lineage),
  'PublicationOwner', (SELECT owner FROM pg_publication p JOIN owners o ON o.oid = p.pubowner WHERE pubname = $2::name),
  'Tables', (
    SELECT json_object_agg(c.oid, json_build_object(
             'Owner', (SELECT owner FROM owners WHERE oid = c.relowner),
             'MayCreate', has_schema_privilege(role, c.relnamespace, 'CREATE'),
             -- Any domain counts, since one may lie deep inside a column's type. A subscriber checks no foreign key.
             'Unvalidated', EXISTS (SELECT FROM pg_constraint WHERE conrelid IN (c.oid, 0) AND contype IN ('c', 'n') AND NOT convalidated)))
    FROM pg_class c WHERE c.oid = ANY ($1::oid[])),
  -- Nobody can see which publications a slot is read with, so any of these may read any.
  -- From Postgres 16 so may a slot on a standby, which shows here only as that standby.
  'Readers', ARRAY(
    SELECT slot_name::text FROM pg_replication_slots s
    WHERE CASE slot_type
          WHEN 'physical' THEN current_setting('server_version_num')::int >= 160000
          ELSE database = current_database() AND plugin = 'pgoutput' AND NOT (temporary AND starts_with(slot_name, 'shapedrop_'))
               AND NOT starts_with(slot_name, 'electric_slot_') AND NOT %s END -- SlotLocked
    UNION ALL
    -- Only a physical walsender has no database.
    SELECT r.application_name FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)
    WHERE a.datid IS NULL AND current_setting('server_version_num')::int >= 160000
      AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = r.pid)
    ORDER BY 1))
FROM sender
