-- How far the latest restream of each table has come. It is unlogged, so no slot carries it and
-- no subscriber needs it. A crash or a failover empties it, which only makes a restream start over.
CREATE UNLOGGED TABLE IF NOT EXISTS shapedrop.restreams (
    relid      oid PRIMARY KEY,
    id         uuid NOT NULL,
    -- The database, and the table's file, columns and key. The record is void once that changes.
    shape      text NOT NULL,
    -- The transaction that wrote this row. In a restored dump it is not the row's xmin.
    written_by xid8 NOT NULL,
    -- The markers that had committed when it began, and the oldest transaction that had not.
    markers    uuid[] NOT NULL,
    horizon    xid8 NOT NULL,
    stage      text NOT NULL,
    -- The table's greatest key when it began, the last that was reached, and the rows before that
    -- which others had locked. Where no key suits, ctids stand in for keys.
    goal       text[],
    reached    text[],
    skipped    tid[],
    -- Its own transactions, if the table has values out of line.
    batches    xid[],
    rows_sent  bigint NOT NULL,
    wal_bytes  bigint NOT NULL,
    -- Set once it has finished: a reader that has passed this was sent every row.
    position   pg_lsn
);

-- pg_dump fails on a table that it may not read. So the roles that may read the baseline, which
-- is what a dump takes, may read this one. Never PUBLIC: it holds a key of the user's table.
REVOKE ALL ON shapedrop.restreams FROM PUBLIC;
DO $$
DECLARE
    dumper regrole;
BEGIN
    FOR dumper IN
        SELECT acl.grantee FROM pg_class c, aclexplode(c.relacl) acl
        WHERE c.oid = 'shapedrop.baseline'::regclass AND acl.privilege_type = 'SELECT' AND acl.grantee NOT IN (0, c.relowner)
    LOOP
        EXECUTE 'GRANT SELECT ON shapedrop.restreams TO ' || dumper;
    END LOOP;
END $$;
