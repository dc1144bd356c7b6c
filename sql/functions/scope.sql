-- Which tables can have changed. Comparing only those keeps a capture's cost from growing
-- with the schema. A table missed here is found by the full capture that ends every run.

-- The relations that this backend has locked in one of the given modes.
CREATE OR REPLACE FUNCTION shapedrop.locked(modes text[]) RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A dropped relation stays listed until the transaction ends.
    RETURN ARRAY(
        SELECT relation FROM pg_lock_status()
        WHERE locktype = 'relation' AND pid = pg_backend_pid() AND mode = ANY (modes));
END $$;

-- Whether the xmin of a visible row is this transaction, or one of its subtransactions.
-- Any other writer of a visible row has committed.
CREATE OR REPLACE FUNCTION shapedrop.is_ours(writer xid) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ours bigint := pg_current_xact_id_if_assigned()::text;
    -- Subtransactions are numbered after their parent.
    later bigint := (writer::text::bigint - ours) & 4294967295;
BEGIN
    IF ours IS NULL OR later >= 2147483648 THEN
        RETURN false;
    ELSIF later = 0 THEN
        RETURN true;
    END IF;
    BEGIN
        RETURN coalesce(pg_xact_status((ours + later)::text::xid8) = 'in progress', false);
    EXCEPTION WHEN invalid_parameter_value THEN
        RETURN false;  -- A frozen row so old that its writer seems to lie ahead.
    END;
END $$;

-- The given tables, with their partitions and children at any depth. A join
-- in place of the array would get a plan that reads all of pg_inherits.
CREATE OR REPLACE FUNCTION shapedrop.with_descendants(tables oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE tree (oid) AS (
            SELECT unnest(tables)
            UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.oid)) FROM tree
        )
        SELECT oid FROM tree);
END $$;

-- The tables that held one of the given enums or composites when last captured.
CREATE OR REPLACE FUNCTION shapedrop.holders(types text[]) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN ARRAY(SELECT relid FROM shapedrop.baseline WHERE description->'types' ?| types AND description->'types' <> '{}');
END $$;

-- What this transaction can have changed, or NULL if that is any table.
CREATE OR REPLACE FUNCTION shapedrop.transaction_scope() RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    scope oid[] := '{}';
    types text[] := '{}';
    rel oid;
    kind "char";
    row_type oid;
BEGIN
    -- The modes between these two are for indexes, triggers and foreign keys.
    FOREACH rel IN ARRAY shapedrop.locked('{ShareUpdateExclusiveLock, AccessExclusiveLock}') LOOP
        SELECT relkind, reltype INTO kind, row_type FROM pg_class WHERE oid = rel;
        IF kind IN ('r', 'p', 'f') OR NOT FOUND THEN
            scope := scope || rel;
        END IF;
        -- A table's or view's row type can be a column's type, as any composite can.
        IF row_type <> 0 THEN
            types := types || row_type::text;
        END IF;
    END LOOP;

    -- The commands below change a table without locking it. The statistics counters say
    -- which catalogs were written. They may count earlier transactions too.
    IF NOT current_setting('track_counts')::boolean
        OR pg_stat_get_xact_tuples_updated('pg_publication'::regclass) > 0
        OR pg_stat_get_xact_tuples_deleted('pg_publication'::regclass) > 0
        OR pg_stat_get_xact_tuples_deleted(to_regclass('pg_publication_namespace')) > 0
        OR pg_stat_get_xact_tuples_inserted(to_regclass('pg_publication_namespace')) > 0
        OR pg_stat_get_xact_tuples_inserted('pg_publication'::regclass) > 0
            AND EXISTS (SELECT FROM pg_publication WHERE puballtables AND age(xmin) <= 0)
    THEN
        RETURN NULL;
    END IF;

    -- Partitions enter and leave a publication with their root. So they may when the root
    -- moves to another schema, which updates pg_depend.
    IF pg_stat_get_xact_tuples_deleted('pg_publication_rel'::regclass) + pg_stat_get_xact_tuples_updated('pg_depend'::regclass) > 0 THEN
        scope := shapedrop.with_descendants(scope);
    ELSIF pg_stat_get_xact_tuples_inserted('pg_publication_rel'::regclass) > 0 THEN
        scope := scope || shapedrop.with_descendants(ARRAY(
            SELECT prrelid FROM pg_publication_rel WHERE prrelid = ANY (scope) AND age(xmin) <= 0));
    END IF;

    IF pg_stat_get_xact_tuples_updated('pg_namespace'::regclass) > 0 THEN
        scope := scope || ARRAY(
            SELECT c.oid FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
            WHERE age(n.xmin) <= 0 AND shapedrop.is_ours(n.xmin) AND c.relkind IN ('r', 'p', 'f'));
    END IF;

    IF pg_stat_get_xact_tuples_updated('pg_enum'::regclass) + pg_stat_get_xact_tuples_inserted('pg_enum'::regclass) > 0 THEN
        types := types || ARRAY(SELECT DISTINCT enumtypid::text FROM pg_enum WHERE age(xmin) <= 0 AND shapedrop.is_ours(xmin));
    END IF;
    IF cardinality(types) > 0 THEN
        scope := scope || shapedrop.holders(types);
    END IF;
    RETURN scope;
END $$;

-- What the transactions from since on can have changed, provided that they left
-- schemas and publications alone. It goes by the catalog rows that they wrote.
CREATE OR REPLACE FUNCTION shapedrop.recent_scope(since xid8) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    recent integer := age(since::xid);
    types oid[] := ARRAY(
        SELECT oid FROM pg_type WHERE age(xmin) <= recent
        UNION SELECT enumtypid FROM pg_enum WHERE age(xmin) <= recent);
    written oid[] := ARRAY(
        SELECT oid FROM pg_class WHERE age(xmin) <= recent
        UNION SELECT attrelid FROM pg_attribute WHERE age(xmin) <= recent OR atttypid >= 16384 AND atttypid = ANY (types)
        UNION SELECT indrelid FROM pg_index WHERE age(xmin) <= recent AND (indisprimary OR indisreplident)
        UNION SELECT inhrelid FROM pg_inherits WHERE age(xmin) <= recent);
BEGIN
    RETURN shapedrop.with_descendants(written)
        || shapedrop.holders((types || ARRAY(SELECT reltype FROM pg_class WHERE oid = ANY (written)))::text[])
        -- A deleted row leaves no trace, but the baseline knows what there was.
        || ARRAY(
            SELECT relid FROM shapedrop.baseline
            WHERE relid NOT IN (SELECT oid FROM pg_class)
               OR relid NOT IN (SELECT inhrelid FROM pg_inherits) AND description->'parents' <> '[]'
               OR relid NOT IN (SELECT indrelid FROM pg_index WHERE indisprimary) AND description->'primary_key' <> '[]'
               OR relid NOT IN (SELECT indrelid FROM pg_index WHERE indisreplident) AND description->'identity_index' <> '[]');
END $$;
