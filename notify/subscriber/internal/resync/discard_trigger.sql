-- The body of the discard trigger's function. It runs in the subscription's
-- workers, ahead of each row. TG_ARGV[0] is the key of the advisory lock that a
-- running resync holds.
DECLARE
    self oid := (SELECT tgfoid FROM pg_trigger WHERE tgrelid = TG_RELID AND tgname = TG_NAME);
    -- A comment commits with the worker's transaction, survives a crash and,
    -- unlike a row, is not replicated onwards.
    discarded boolean := EXISTS (SELECT FROM pg_description WHERE objoid = self AND classoid = 'pg_proc'::regclass);
BEGIN
    IF NOT pg_try_advisory_lock_shared(TG_ARGV[0]::bigint) THEN
        IF NOT discarded THEN
            EXECUTE format('COMMENT ON FUNCTION %s IS %L', self::regprocedure,
                           'Changes to its table were discarded: run shapedrop resync again.');
        END IF;
        -- A transaction with no id does not move the replication origin, and a
        -- worker that starts again would apply it on top of the copy.
        PERFORM pg_current_xact_id();
        RETURN NULL;
    END IF;
    PERFORM pg_advisory_unlock_shared(TG_ARGV[0]::bigint);

    IF discarded THEN
        RAISE EXCEPTION 'a resync of % was interrupted: run shapedrop resync again', TG_RELID::regclass;
    END IF;
    IF TG_OP = 'DELETE' THEN
        RETURN OLD;
    END IF;
    RETURN NEW;
END
