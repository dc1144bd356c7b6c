-- Event triggers, so that DDL from any client is marked in its own transaction.
-- They need a superuser, or a managed service's stand-in for one.

-- Replacing a function would keep its owner, who could then run code as anyone.
DROP FUNCTION IF EXISTS shapedrop.on_ddl() CASCADE;

-- Runs with the rights of whoever ran the DDL, and never lets an error out. It
-- therefore calls nothing of the schema owner's but the capture.
CREATE FUNCTION shapedrop.on_ddl() RETURNS event_trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET exit_on_error = off AS $$
DECLARE
    rewrites jsonb;
    scope oid[];
    wide boolean;
    callers text;
BEGIN
    IF tg_event = 'table_rewrite' THEN
        -- The rewrite is still to come. Leave its reason for the capture.
        rewrites := coalesce(nullif(current_setting('shapedrop.rewrites', true), ''), '{}');
        PERFORM set_config('shapedrop.rewrites', (rewrites || jsonb_build_object(
            pg_event_trigger_table_rewrite_oid(),
            pg_event_trigger_table_rewrite_reason()
                | coalesce((rewrites->>(pg_event_trigger_table_rewrite_oid()::text))::int, 0)))::text, true);
        RETURN;
    END IF;
    -- Set by a transaction that captures for itself before it commits.
    IF current_setting('shapedrop.quiet', true) = 'on' THEN
        RETURN;
    END IF;

    -- Where a command names the tables that it changed, compare those alone, so
    -- that a transaction of many commands does not take quadratic time.
    IF tg_event = 'sql_drop' THEN
        SELECT array_agg(objid) FILTER (WHERE object_type IN ('table', 'table column', 'foreign table')),
               bool_or(object_type IN ('publication', 'publication namespace', 'composite type column')
                    OR original AND object_type IN ('index', 'publication relation'))
        INTO scope, wide
        FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary;
    ELSE
        SELECT array_agg(c.oid) FILTER (WHERE c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't'),
               starts_with(tg_tag, 'ALTER') AND bool_or(
                   c.relhassubclass OR c.relkind = 'c' OR d.object_type IN ('schema', 'type')
                   OR starts_with(d.object_type, 'publication'))
        INTO scope, wide
        FROM pg_event_trigger_ddl_commands() d
        LEFT JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid;
        wide := wide OR tg_tag IN ('CREATE PUBLICATION', 'ALTER PUBLICATION');
    END IF;

    IF wide IS NOT TRUE AND scope IS NULL THEN
        RETURN;
    END IF;

    -- In a function or DO block more commands may follow, and the timeout could
    -- strike one of those. So captures stop once a tenth of the time is spent.
    IF clock_timestamp() - statement_timestamp() > nullif(current_setting('statement_timeout'), '0')::interval / 10 THEN
        GET DIAGNOSTICS callers = PG_CONTEXT;
        IF strpos(callers, chr(10)) > 0 THEN
            RAISE EXCEPTION 'statement_timeout is near';
        END IF;
    END IF;

    -- The schema's owner can redefine the capture. Call it only while it runs
    -- with that owner's rights, and not with those of this session, which a
    -- further argument's default or a domain's check would have.
    IF (SELECT count(*) = 1 AND bool_and(prosecdef AND proargtypes = '25 1028') FROM pg_proc
        WHERE proname = 'capture_transaction' AND pronamespace = to_regnamespace('shapedrop'))
    THEN
        PERFORM shapedrop.capture_transaction('event_trigger'::text, CASE WHEN wide IS NOT TRUE THEN scope END);
        PERFORM set_config('shapedrop.rewrites', '', true);
    END IF;
EXCEPTION WHEN OTHERS OR query_canceled THEN
    -- statement_timeout is ours to absorb once the command's work is done. Ahead of
    -- a rewrite it is not, and nor is a cancel so early that someone must have asked for it.
    IF SQLSTATE = '57014' AND (tg_event <> 'table_rewrite' AND
        clock_timestamp() - statement_timestamp() > nullif(current_setting('statement_timeout'), '0')::interval / 2) IS NOT TRUE
    THEN
        RAISE;
    END IF;
    RAISE WARNING 'shapedrop could not capture this command: %', SQLERRM USING HINT = 'Run shapedrop reconcile.';
END $$;

CREATE EVENT TRIGGER shapedrop_table_rewrite ON table_rewrite EXECUTE FUNCTION shapedrop.on_ddl();
CREATE EVENT TRIGGER shapedrop_sql_drop ON sql_drop EXECUTE FUNCTION shapedrop.on_ddl();
CREATE EVENT TRIGGER shapedrop_ddl_command_end ON ddl_command_end EXECUTE FUNCTION shapedrop.on_ddl();

-- Also under session_replication_role = replica, which migrations like to set.
ALTER EVENT TRIGGER shapedrop_table_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER shapedrop_sql_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER shapedrop_ddl_command_end ENABLE ALWAYS;
