-- The two questions that the catalog cannot answer. Asking takes a lock on the
-- table, so each gives up at once if it cannot have it, and releases it by
-- rolling its own block back. NULL means "could not tell".

-- The age of the oldest among a table's first rows, in transactions. VACUUM
-- FULL and CLUSTER keep a row's age; a rewrite or TRUNCATE leaves no old row.
-- An empty table counts as 0, like a row of this transaction.
CREATE OR REPLACE FUNCTION shapedrop.oldest_row(rel oid) RETURNS integer
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms' SET row_security = off AS $$
DECLARE
    oldest integer;
BEGIN
    -- Planning a query can run code of the table's owner, in an index
    -- expression. Never let a caller lend our rights to that code.
    IF NOT (pg_has_role(session_user, current_user, 'USAGE')
            OR (SELECT pg_has_role(relowner, current_user, 'USAGE') FROM pg_class WHERE oid = rel)) THEN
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
    IF current_setting('shapedrop.assume_rows', true) = 'on' THEN
        RETURN true;
    END IF;
    SELECT bool_or(pg_relation_size(member) > 0) INTO holds FROM unnest(shapedrop.with_descendants(ARRAY[rel])) member;
    RAISE EXCEPTION 'release the locks';
EXCEPTION WHEN OTHERS THEN
    RETURN holds;
END $$;
