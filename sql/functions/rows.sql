-- The two questions that the catalog cannot answer. Asking takes a lock on the
-- table, so each gives up at once if it cannot have it, and releases it by
-- rolling its own block back. NULL means "could not tell".

-- Whether a table can be queried without running anyone's code. The planner
-- evaluates what is constant in the expressions of its indexes and statistics,
-- with our rights. Its owner could add one just after this look, so the owner
-- must be a role that has power over us already.
CREATE OR REPLACE FUNCTION shapedrop.is_safe_to_read(rel oid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner name := (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = rel);
BEGIN
    RETURN (shapedrop.is_trusted(owner) OR pg_has_role(owner, 'pg_database_owner', 'MEMBER')) AND NOT EXISTS (
        SELECT FROM (
            SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE indrelid = rel
            UNION ALL
            SELECT 'pg_statistic_ext'::regclass, oid FROM pg_statistic_ext WHERE stxrelid = rel) planned (classid, objid)
        -- Nothing depends on what is built in. A type can bring a domain's checks.
        JOIN pg_depend d USING (classid, objid)
        WHERE d.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)
           OR d.refclassid = 'pg_type'::regclass AND (SELECT typtype <> 'e' FROM pg_type WHERE oid = d.refobjid));
END $$;

-- The age of the oldest among a table's first rows, in transactions. VACUUM
-- FULL and CLUSTER keep a row's age; a rewrite or TRUNCATE leaves no old row.
-- An empty table counts as 0, like a row of this transaction.
CREATE OR REPLACE FUNCTION shapedrop.oldest_row(rel oid) RETURNS integer
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms'
-- Policies and check constraints are code too.
SET row_security = off SET constraint_exclusion = off AS $$
DECLARE
    oldest integer;
BEGIN
    IF shapedrop.is_safe_to_read(rel) IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    EXECUTE format(
        'SELECT CASE WHEN bool_or(tableoid <> $1) THEN NULL ELSE coalesce(max(age(xmin)), 0) END
         FROM (SELECT tableoid, xmin FROM ONLY %s LIMIT 1000) sample', rel::regclass)
    INTO oldest USING rel;
    RAISE EXCEPTION 'release the lock';
EXCEPTION WHEN OTHERS THEN
    RETURN oldest;
END $$;

-- Whether a table or any below it has ever held a row in its present storage.
CREATE OR REPLACE FUNCTION shapedrop.holds_rows(rel oid) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms' AS $$
DECLARE
    holds boolean;
BEGIN
    IF current_setting('shapedrop.assume_rows', true) = 'on' AND shapedrop.is_trusted(session_user) THEN
        RETURN true;
    END IF;
    SELECT bool_or(pg_relation_size(member) > 0) INTO holds FROM unnest(shapedrop.with_descendants(ARRAY[rel])) member;
    RAISE EXCEPTION 'release the locks';
EXCEPTION WHEN OTHERS THEN
    RETURN holds;
END $$;
