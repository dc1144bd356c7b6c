-- Returns the kinds of marker that a change to a table's definition calls for. reasons
-- says why, for each kind that the descriptions do not explain.
CREATE OR REPLACE FUNCTION shapedrop.judge_definition(
    was shapedrop.baseline, now shapedrop.baseline, OUT kinds text[], OUT reasons jsonb)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    a jsonb := was.description;
    b jsonb := now.description;
    reason text;
BEGIN
    kinds := '{}';
    reasons := '{}';
    IF a->'schema' <> b->'schema' OR a->'table' <> b->'table' THEN
        kinds := kinds || 'renamed'::text;
    END IF;
    -- last_column shows a column that was added and dropped again. @> lets an enum gain
    -- labels, but not lose or rename one. The types' OIDs show another type under the same
    -- name; entries from schema version 1 lack them.
    IF a->'columns' <> b->'columns' OR was.internals->'last_column' <> now.internals->'last_column'
        OR NOT b->'types' @> (a->'types') OR was.internals->'types' <> now.internals->'types'
    THEN
        kinds := kinds || 'columns'::text;
    END IF;
    -- A change to FULL only adds to what is streamed, and Electric makes it by itself.
    IF a->'primary_key' <> b->'primary_key' OR b->>'replica_identity' <> 'full'
        AND (a->'replica_identity' <> b->'replica_identity' OR a->'identity_index' <> b->'identity_index')
    THEN
        kinds := kinds || 'key'::text;
    END IF;
    IF was.internals->'routes' <> now.internals->'routes' THEN
        IF EXISTS (
            SELECT FROM jsonb_each(was.internals->'routes') r
            WHERE r.value IS DISTINCT FROM now.internals->'routes'->r.key AND NOT shapedrop.is_exempt(r.key))
        THEN
            kinds := kinds || 'publication'::text;
        ELSIF was.internals->'routes' <> '{}' THEN
            reason := shapedrop.sends_more(now.relid, was.internals->'routes', now.internals->'routes');
            IF reason IS NOT NULL THEN
                kinds := kinds || 'publication'::text;
                reasons := jsonb_build_object('publication', reason);
            END IF;
        END IF;
    END IF;
    -- A virtual column's new expression changes every row, and no storage. Where
    -- version 1 made the entry, any write to the column's row has to count.
    IF now.internals ? 'expressions' THEN
        SELECT 'a new expression for virtual column ' || string_agg(quote_ident(c->>'name'), ', ' ORDER BY c->'num') INTO reason
        FROM jsonb_array_elements(b->'columns') c, LATERAL (SELECT c->>'num') n (num)
        WHERE now.internals->'expressions' ? num AND coalesce(
            was.internals->'expressions'->num <> now.internals->'expressions'->num,
            was.internals->'stamps'->num <> now.internals->'stamps'->num);
        IF reason IS NOT NULL THEN
            kinds := kinds || 'rewritten'::text;
            reasons := reasons || jsonb_build_object('rewritten', reason);
        END IF;
    END IF;
END $$;
