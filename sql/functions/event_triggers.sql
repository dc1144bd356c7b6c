-- Event triggers, so that DDL from any client is marked in its own transaction.
-- They need a superuser, or the role that a managed service offers in its place.

-- Replacing a function would keep its owner, who could then run code as anyone.
DROP FUNCTION IF EXISTS shapedrop.on_ddl() CASCADE;

-- Runs with the rights of whoever ran the DDL, so the capture is the only function of the
-- schema's owner that it calls. It turns errors into warnings with SQLSTATE 01SD1.
CREATE FUNCTION shapedrop.on_ddl() RETURNS event_trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET exit_on_error = off AS $$
DECLARE
    rewrites jsonb;
    scope oid[];
    -- Whether the command can have changed tables that it does not name.
    any_table boolean;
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
        INTO scope, any_table
        FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary;
    ELSE
        SELECT array_agg(c.oid) FILTER (WHERE c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't'),
               starts_with(tg_tag, 'ALTER') AND bool_or(
                   c.relhassubclass OR c.relkind = 'c' OR d.object_type IN ('schema', 'type')
                   OR starts_with(d.object_type, 'publication'))
        INTO scope, any_table
        FROM pg_event_trigger_ddl_commands() d
        LEFT JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid;
        any_table := any_table OR tg_tag IN ('CREATE PUBLICATION', 'ALTER PUBLICATION');
    END IF;

    IF any_table IS NOT TRUE AND scope IS NULL THEN
        RETURN;
    END IF;

    -- In a function or DO block more commands may follow, and the time that we take could
    -- make one of those time out. So stop capturing once a tenth of the timeout is spent.
    -- PG_CONTEXT has more than one line only inside such a block.
    IF clock_timestamp() - statement_timestamp() > nullif(current_setting('statement_timeout'), '0')::interval / 10 THEN
        GET DIAGNOSTICS callers = PG_CONTEXT;
        IF strpos(callers, chr(10)) > 0 THEN
            RAISE EXCEPTION 'statement_timeout is near';
        END IF;
    END IF;

    -- The schema's owner can redefine the capture, so call it only while it is SECURITY
    -- DEFINER and takes exactly (text, oid[]). A further argument's default, or a domain's
    -- check, would run with this session's rights.
    IF (SELECT count(*) = 1 AND bool_and(prosecdef AND proargtypes = '25 1028') FROM pg_proc
        WHERE proname = 'capture_transaction' AND pronamespace = to_regnamespace('shapedrop'))
    THEN
        PERFORM shapedrop.capture_transaction('event_trigger'::text, CASE WHEN any_table IS NOT TRUE THEN scope END);
        PERFORM set_config('shapedrop.rewrites', '', true);
    END IF;
EXCEPTION WHEN OTHERS OR query_canceled THEN
    -- Swallow statement_timeout only once the command's work is done, which ahead of a rewrite
    -- it is not. A cancel in the first half of the timeout is someone's request, and is raised too.
    IF SQLSTATE = '57014' AND (tg_event <> 'table_rewrite' AND
        clock_timestamp() - statement_timestamp() > nullif(current_setting('statement_timeout'), '0')::interval / 2) IS NOT TRUE
    THEN
        RAISE;
    END IF;
    RAISE WARNING 'shapedrop could not capture this command: %', SQLERRM USING ERRCODE = '01SD1', HINT = 'Run shapedrop reconcile.';
END $$;

CREATE EVENT TRIGGER shapedrop_table_rewrite ON table_rewrite EXECUTE FUNCTION shapedrop.on_ddl();
CREATE EVENT TRIGGER shapedrop_sql_drop ON sql_drop EXECUTE FUNCTION shapedrop.on_ddl();
CREATE EVENT TRIGGER shapedrop_ddl_command_end ON ddl_command_end EXECUTE FUNCTION shapedrop.on_ddl();

-- Also under session_replication_role = replica, which migrations like to set.
ALTER EVENT TRIGGER shapedrop_table_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER shapedrop_sql_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER shapedrop_ddl_command_end ENABLE ALWAYS;
