-- The one function that every capture comes down to.

-- Compares the relations in scope with the baseline, writes the markers, and
-- moves the baseline on. It waits for nobody: an entry that another capture
-- holds is left for later and counted in skipped.
--
--   adopt        enter new tables into the baseline
--   insist       mark a skipped entry's change all the same
--   maintenance  the caller ran VACUUM or CLUSTER, and nothing else, since the last capture
CREATE OR REPLACE FUNCTION shapedrop.compare(
    scope oid[], source text, migration bigint, adopt boolean, insist boolean, maintenance boolean,
    OUT markers shapedrop.markers[], OUT skipped integer)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    -- On an older snapshot, moving the baseline could fail to serialize.
    may_move boolean := current_setting('transaction_isolation') IN ('read committed', 'read uncommitted');
    -- Two serializable transactions that both read and write a table cannot both
    -- commit. Not reading shapedrop.marked costs a doubled marker at worst.
    may_recall boolean := current_setting('transaction_isolation') <> 'serializable';
    pair record;
    was shapedrop.baseline;
    now shapedrop.baseline;
    storage record;
    marker shapedrop.markers;
    claimed boolean;
    kind text;
    kinds text[];
    -- By kind, where before and after do not show it.
    reasons jsonb;
    widening text;
    event text;
    exclusive oid[];
    events shapedrop.child_event[] := '{}';
    heard shapedrop.child_event;
    stale bigint[] := '{}';
    fresh shapedrop.baseline[] := '{}';
    any_marked boolean := false;
    unknown boolean;
BEGIN
    markers := '{}';
    skipped := 0;
    -- One statement, so that baseline, marked and catalog are read at the same instant.
    FOR pair IN
        SELECT b.entry, b.relid AS was_relid, b.description AS was, b.internals AS was_internals, b.created_in,
               b.seen, d.relid, d.description, d.internals
        FROM (SELECT *, CASE WHEN NOT may_recall THEN NULL WHEN EXISTS (SELECT FROM shapedrop.marked) THEN (
                  SELECT m FROM shapedrop.marked m WHERE m.entry = baseline.entry ORDER BY m.id DESC LIMIT 1) END AS seen
              FROM shapedrop.baseline WHERE relid = ANY (scope)) b
        FULL JOIN shapedrop.describe(scope) d ON d.relid = b.relid
        WHERE b.description IS DISTINCT FROM d.description OR b.internals IS DISTINCT FROM d.internals
           OR (b.seen).id IS NOT NULL
        ORDER BY coalesce(b.relid, d.relid)
    LOOP
        was := (pair.entry, coalesce((pair.was_internals->>'former_relid')::oid, pair.was_relid),
                pair.was, pair.was_internals, pair.created_in);
        now := (NULL, pair.relid, pair.description, pair.internals, pair.created_in);

        claimed := may_move AND adopt;
        IF may_move AND was.entry IS NOT NULL THEN
            PERFORM FROM shapedrop.baseline WHERE entry = was.entry FOR UPDATE SKIP LOCKED;
            claimed := FOUND;
        END IF;
        IF claimed THEN
            stale := stale || was.entry;
            -- A doubled entry goes back in once.
            IF now.relid IS NOT NULL AND now.relid IS DISTINCT FROM (fresh[cardinality(fresh)]).relid THEN
                fresh := fresh || now;
            END IF;
        ELSE
            skipped := skipped + 1;
            CONTINUE WHEN may_move AND NOT insist;
        END IF;

        -- Consumers have heard of what was seen since, so undoing it is a change too.
        IF (pair.seen).id IS NOT NULL THEN
            any_marked := true;
            was.description := (pair.seen).description;
            was.internals := (pair.seen).internals;
            CONTINUE WHEN was.description IS NULL OR was.description = now.description AND was.internals = now.internals;
        END IF;
        IF NOT claimed AND was.entry IS NOT NULL THEN
            INSERT INTO shapedrop.marked (entry, description, internals)
            VALUES (was.entry, now.description, now.internals);
        END IF;

        kinds := '{}';
        reasons := '{}';
        event := NULL;
        -- Nobody has a copy of a table made in this transaction, but its parents have copies.
        unknown := coalesce(was.created_in = pg_current_xact_id_if_assigned(), false);
        IF was.entry IS NULL OR unknown AND was.internals->'links' = '{}'
            OR (was.description->'unlogged')::boolean AND (now.description->'unlogged')::boolean IS NOT FALSE
        THEN
            NULL;  -- Nor of one that was never logged.
        ELSIF now.relid IS NULL THEN
            kinds := '{dropped}';
        ELSE
            kinds := shapedrop.judge_definition(was, now);
            IF was.internals->'routes' NOT IN ('{}', now.internals->'routes') AND 'publication' <> ALL (kinds) THEN
                widening := shapedrop.widening(now.relid, was.internals->'routes', now.internals->'routes');
                IF widening IS NOT NULL THEN
                    kinds := kinds || 'publication'::text;
                    reasons := jsonb_build_object('publication', widening);
                END IF;
            END IF;
            IF was.internals->'filenode' <> now.internals->'filenode' THEN
                IF exclusive IS NULL THEN
                    exclusive := shapedrop.locked('{AccessExclusiveLock}');
                END IF;
                storage := shapedrop.judge_storage(was, now, exclusive, maintenance);
                kinds := kinds || storage.kinds;
                reasons := reasons || jsonb_build_object('rewritten', storage.reason, 'persistence', storage.reason);
                event := storage.event;
            END IF;
        END IF;

        IF was.internals->'links' <> '{}' OR now.internals->'links' <> '{}' THEN
            FOREACH heard IN ARRAY shapedrop.child_events(was, now, event) LOOP
                events := events || heard;
            END LOOP;
        END IF;

        CONTINUE WHEN kinds = '{}' OR unknown OR shapedrop.is_ignored(was.description);
        FOREACH kind IN ARRAY kinds LOOP
            INSERT INTO shapedrop.markers AS m (kind, schema_name, table_name, relid, detail, source, migration)
            VALUES (kind, was.description->>'schema', was.description->>'table', was.relid,
                    jsonb_build_object('before', was.description, 'after', now.description)
                        || jsonb_strip_nulls(jsonb_build_object('reason', reasons->kind)),
                    source, migration)
            RETURNING m.* INTO marker;
            markers := markers || marker;
        END LOOP;
    END LOOP;

    IF cardinality(events) > 0 THEN
        markers := markers || ARRAY(SELECT m FROM shapedrop.mark_ancestors(events, source, migration) m);
    END IF;
    IF any_marked THEN
        DELETE FROM shapedrop.marked WHERE entry = ANY (stale);
    END IF;
    IF cardinality(array_remove(stale, NULL)) > 0 THEN
        DELETE FROM shapedrop.baseline WHERE entry = ANY (stale);
    END IF;
    IF cardinality(fresh) > 0 THEN
        -- A system column's row is written when its table is created, and never again.
        INSERT INTO shapedrop.baseline (relid, description, internals, created_in)
        SELECT f.relid, f.description, f.internals,
               (SELECT pg_current_xact_id() FROM pg_attribute a
                WHERE a.attrelid = f.relid AND a.attnum = -1 AND shapedrop.is_ours(a.xmin))
        FROM unnest(fresh) f;
    END IF;
END $$;
