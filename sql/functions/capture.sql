-- The ways into shapedrop.compare.

-- Changes whenever a row of a catalog that describe reads is written or deleted.
-- From the eighth on, the numbers are those of schemas and publications.
CREATE OR REPLACE FUNCTION shapedrop.fingerprint() RETURNS bigint[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    hashes bigint[];
BEGIN
    SELECT ARRAY[
        -- A table that came, was captured and went leaves the catalog as it was.
        (SELECT coalesce(max(entry), 0) FROM shapedrop.baseline),
        hash_array_extended(ARRAY(SELECT xmin FROM pg_class), 0),
        hash_array_extended(ARRAY(SELECT xmin FROM pg_attribute), 0),
        hash_array_extended(ARRAY(SELECT xmin FROM pg_type), 0),
        hash_array_extended(ARRAY(SELECT xmin FROM pg_index), 0),
        hash_array_extended(ARRAY(SELECT xmin FROM pg_inherits), 0),
        hash_array_extended(ARRAY(SELECT xmin FROM pg_enum), 0),
        hash_array_extended(ARRAY(SELECT xmin FROM pg_namespace), 0),
        hash_array_extended(ARRAY(SELECT xmin FROM pg_publication), 0),
        hash_array_extended(ARRAY(SELECT xmin FROM pg_publication_rel), 0)]
    INTO hashes;
    IF current_setting('server_version_num')::int >= 150000 THEN
        hashes := hashes || hash_array_extended(ARRAY(SELECT xmin FROM pg_publication_namespace), 0);
    END IF;
    RETURN hashes;
END $$;

-- Compares every table. Unlike the functions below it raises its errors, and it
-- is the owner's alone. skipped counts what is left for a later capture.
-- With recent, it may compare only what was written since the last call.
CREATE OR REPLACE FUNCTION shapedrop.capture_all(
    source text, migration bigint DEFAULT NULL, insist boolean DEFAULT false, maintenance boolean DEFAULT false,
    recent boolean DEFAULT false, OUT markers shapedrop.markers[], OUT skipped integer)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    -- A transaction that has written may write the same catalog row again, and
    -- leave the fingerprint as it is.
    pristine boolean := pg_current_xact_id_if_assigned() IS NULL;
    -- Both are taken before the comparison, so that they vouch for no more than it saw.
    oldest xid8 := pg_snapshot_xmin(pg_current_snapshot());
    catalog bigint[] := shapedrop.fingerprint();
    here jsonb := shapedrop.home();
    last shapedrop.state;
    held boolean := false;
BEGIN
    IF here IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the shapedrop schema is incomplete',
            HINT = 'If a restore is under way, wait for it to end. If not, uninstall and install again.';
    END IF;
    IF current_setting('transaction_isolation') IN ('read committed', 'read uncommitted') THEN
        SELECT * INTO last FROM shapedrop.state FOR UPDATE SKIP LOCKED;
        held := FOUND;
        IF NOT held THEN
            -- The first capture, also after a schema-only restore.
            IF NOT EXISTS (SELECT FROM shapedrop.state) AND pg_try_advisory_xact_lock('shapedrop.state'::regclass::int, 0) THEN
                INSERT INTO shapedrop.state (home, database) VALUES (here, 0) ON CONFLICT DO NOTHING RETURNING * INTO last;
                held := FOUND;
            END IF;
        END IF;
    END IF;
    IF NOT held THEN
        SELECT * INTO last FROM shapedrop.state;
    END IF;

    markers := '{}';
    skipped := 0;
    -- Two restores into new clusters can well arrive at the same home.
    IF last.home <> here OR last.cluster <> shapedrop.cluster() THEN
        IF NOT held THEN
            RAISE lock_not_available USING
                MESSAGE = 'the baseline has yet to be carried over from a restore or an upgrade',
                HINT = 'Run shapedrop reconcile.';
        END IF;
        PERFORM shapedrop.rebind(last);
        last := NULL;
    END IF;

    recent := coalesce(recent AND catalog[8:] = last.recent_fingerprint[8:], false);
    IF catalog IS DISTINCT FROM (CASE WHEN recent THEN last.recent_fingerprint ELSE last.fingerprint END) THEN
        SELECT * INTO markers, skipped FROM shapedrop.compare(
            CASE WHEN recent THEN shapedrop.recent_scope(last.horizon) ELSE ARRAY(
                SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') UNION SELECT relid FROM shapedrop.baseline) END,
            source, migration, held, insist, maintenance);
    END IF;

    IF held THEN
        -- Left by a capture that marked an entry while another was moving it.
        DELETE FROM shapedrop.marked m WHERE NOT EXISTS (SELECT FROM shapedrop.baseline b WHERE b.entry = m.entry);
        UPDATE shapedrop.state SET
            home = here,
            cluster = shapedrop.cluster(),
            database = (SELECT oid FROM pg_database WHERE datname = current_database()),
            fingerprint = CASE WHEN skipped = 0 AND pristine AND NOT recent THEN catalog END,
            recent_fingerprint = CASE WHEN skipped = 0 AND pristine THEN catalog END,
            -- New storage always writes a row of pg_class, so a recent capture misses none.
            horizon = CASE WHEN skipped = 0 THEN oldest ELSE horizon END;
    END IF;
END $$;

-- The migration that the wrapper says this transaction belongs to.
CREATE OR REPLACE FUNCTION shapedrop.current_migration() RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN substring(current_setting('shapedrop.migration', true) FROM '^[0-9]{1,18}$');
END $$;

-- Marks what this transaction changed: in scope, or wherever it can have.
-- Anyone may call it, since it records only what is true. It never fails its
-- caller, because whatever it leaves is still there for the next capture.
CREATE OR REPLACE FUNCTION shapedrop.capture_transaction(source text, scope oid[] DEFAULT NULL)
RETURNS SETOF shapedrop.markers
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
DECLARE
    bound_to jsonb;
    markers shapedrop.markers[];
    marker shapedrop.markers;
BEGIN
    scope := coalesce(scope, shapedrop.transaction_scope());
    IF cardinality(scope) = 0 THEN
        RETURN;
    END IF;
    SELECT home INTO bound_to FROM shapedrop.state;
    -- It insists, since no other capture can see what this transaction changed.
    IF scope IS NOT NULL AND bound_to = shapedrop.home() THEN
        markers := (shapedrop.compare(scope, source, shapedrop.current_migration(), true, true, false)).markers;
    ELSE
        markers := (shapedrop.capture_all(source, shapedrop.current_migration(), true)).markers;
    END IF;
    FOREACH marker IN ARRAY markers LOOP
        RETURN NEXT marker;
    END LOOP;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'shapedrop could not capture this transaction: %', SQLERRM USING HINT = 'Run shapedrop reconcile.';
END $$;

-- Marks all that differs from the baseline, and returns how many markers it wrote.
CREATE OR REPLACE FUNCTION shapedrop.capture() RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN cardinality((shapedrop.capture_all(
        'capture', shapedrop.current_migration(), insist => pg_current_xact_id_if_assigned() IS NOT NULL)).markers);
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'shapedrop could not capture: %', SQLERRM USING HINT = 'Run shapedrop reconcile.';
    RETURN 0;
END $$;

-- A session compiles each function, and plans each query, the first time that it
-- runs it. This runs the usual ones on nothing, and writes nothing.
CREATE OR REPLACE FUNCTION shapedrop.rehearse() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    nothing shapedrop.baseline := (0, 0, '{"unlogged": false}'::jsonb,
        '{"filenode": "0", "toast": "0", "access_method": "0"}'::jsonb, NULL);
BEGIN
    PERFORM shapedrop.capture_transaction('', '{}'), shapedrop.transaction_scope(), shapedrop.home(),
        shapedrop.compare(ARRAY['shapedrop.markers'::regclass::oid], '', shapedrop.current_migration(), false, false, false),
        shapedrop.judge_definition(nothing, nothing), shapedrop.judge_storage(nothing, nothing, '{0}', false),
        shapedrop.is_ignored('{}'), shapedrop.is_ours('0'), shapedrop.new_id();
END $$;
