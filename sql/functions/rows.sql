-- Reading a user's table, for what the catalog cannot tell. That takes a lock, so each
-- function gives up at once if the lock is not free, and then returns NULL. It releases the
-- lock by raising an error, which rolls its own block back.

-- Whether a table can be queried without running another role's code. The planner
-- evaluates the constant parts of its index and statistics expressions, with our rights.
-- Its owner could add such an expression just after this check, so the owner must be a
-- member of the role that owns our schema or the database.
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
        -- pg_depend leaves out built-in objects. A type other than an enum may hold a domain's checks.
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
-- Planning would also evaluate policies and check constraints.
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
