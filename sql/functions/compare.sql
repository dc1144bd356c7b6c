-- The one function that every capture comes down to.

-- Compares the relations in scope with the baseline, writes the markers, and
-- moves the baseline on. It waits for nobody. A change whose entry another
-- capture holds is counted in skipped and left to that one.
--
--   insist       mark such a change all the same, and leave a stand-in for the entry
--   maintenance  the caller ran VACUUM or CLUSTER, and nothing else, since the last capture
CREATE OR REPLACE FUNCTION shapedrop.compare(
    scope oid[], source text, migration bigint, insist boolean, maintenance boolean,
    OUT markers shapedrop.markers[], OUT skipped integer)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    -- On an older snapshot, moving the baseline could fail to serialize.
    may_move boolean := current_setting('transaction_isolation') IN ('read committed', 'read uncommitted');
    trusted boolean := shapedrop.is_trusted(session_user);
    pair record;
    was shapedrop.baseline;
    now shapedrop.baseline;
    previous shapedrop.baseline;
    storage record;
    claimed boolean;
    believed boolean;
    changed_here oid[];
    unknown boolean;
    kind text;
    kinds text[];
    -- By kind, where before and after do not show it.
    reasons jsonb;
    event text;
    exclusive oid[];
    heard shapedrop.child_event;
    events shapedrop.child_event[] := '{}';
    events_believed boolean := true;
    stale bigint[] := '{}';
    stale_stand_ins bigint[] := '{}';
    fresh shapedrop.baseline[] := '{}';
BEGIN
    markers := '{}';
    skipped := 0;
    -- One statement, so that baseline, stand-ins and catalog are read at the same instant.
    FOR pair IN
        SELECT b.entry, b.relid AS was_relid, b.description AS was, b.internals AS was_internals, b.created_in,
               b.stand_in, d.relid, d.description, d.internals
        FROM (SELECT *, CASE WHEN (SELECT shapedrop.has_stand_ins()) THEN shapedrop.stand_in(entry) END AS stand_in
              FROM shapedrop.baseline WHERE relid = ANY (scope) OFFSET 0) b
        FULL JOIN shapedrop.describe(scope) d ON d.relid = b.relid
        WHERE b.description IS DISTINCT FROM d.description OR b.internals IS DISTINCT FROM d.internals
           OR (b.stand_in).id IS NOT NULL
        ORDER BY coalesce(b.relid, d.relid)
    LOOP
        was := (pair.entry, coalesce((pair.was_internals->>'former_relid')::oid, pair.was_relid),
                pair.was, pair.was_internals, pair.created_in);
        now := (NULL, pair.relid, pair.description, pair.internals, pair.created_in);
        -- Consumers have heard of what a stand-in shows, so undoing that is a change too.
        IF (pair.stand_in).id IS NOT NULL THEN
            was.description := (pair.stand_in).description;
            was.internals := (pair.stand_in).internals;
        END IF;

        -- A new table is entered whoever else may be entering it. Left out, its
        -- next change would have nothing to differ from.
        claimed := may_move;
        IF may_move AND was.entry IS NOT NULL THEN
            PERFORM FROM shapedrop.baseline WHERE entry = was.entry FOR UPDATE SKIP LOCKED;
            claimed := FOUND;
        END IF;
        IF claimed THEN
            stale := stale || was.entry;
            IF (pair.stand_in).id IS NOT NULL THEN
                stale_stand_ins := stale_stand_ins || was.entry;
            END IF;
            -- A doubled entry goes back in once.
            IF now.relid IS NOT NULL AND now.relid IS DISTINCT FROM (fresh[cardinality(fresh)]).relid THEN
                fresh := fresh || now;
            END IF;
        END IF;
        CONTINUE WHEN was.entry IS NOT NULL
            AND (was.description IS NULL OR was.description = now.description AND was.internals = now.internals);

        -- A caller is believed about the tables that it owns, and those that its
        -- transaction has changed. Without counters, that could be any.
        believed := trusted OR coalesce(pg_has_role(
            session_user, to_regrole(quote_ident(coalesce(now.description, was.description)->>'owner')), 'MEMBER'), false);
        IF NOT believed THEN
            changed_here := coalesce(changed_here, shapedrop.transaction_scope(),
                CASE WHEN current_setting('track_counts')::boolean THEN scope END, '{}');
            believed := coalesce(now.relid, was.relid) = ANY (changed_here);
        END IF;

        IF NOT claimed THEN
            skipped := skipped + 1;
            -- An older snapshot may show what was marked long ago, and show it to every call.
            -- Nor may a stranger mark again what an open capture has marked.
            CONTINUE WHEN NOT believed OR may_move AND NOT insist;
            PERFORM shapedrop.leave_stand_in(was.entry, now) WHERE was.entry IS NOT NULL;
        END IF;
        CONTINUE WHEN was.relid = previous.relid AND was.description = previous.description AND was.internals = previous.internals;
        previous := was;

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
            SELECT * INTO kinds, reasons FROM shapedrop.judge_definition(was, now);
            IF was.internals->'filenode' <> now.internals->'filenode' THEN
                IF exclusive IS NULL THEN
                    exclusive := shapedrop.locked('{AccessExclusiveLock}');
                END IF;
                storage := shapedrop.judge_storage(was, now, exclusive, maintenance,
                    CASE WHEN believed THEN shapedrop.rewrite_reasons(now.relid) ELSE '{}' END);
                FOREACH kind IN ARRAY storage.kinds LOOP
                    kinds := array_remove(kinds, kind) || kind;
                    reasons := reasons || jsonb_build_object(kind, concat_ws(', and ', reasons->>kind, storage.reason));
                END LOOP;
                event := storage.event;
            END IF;
        END IF;

        IF was.internals->'links' <> '{}' OR now.internals->'links' <> '{}' THEN
            FOREACH heard IN ARRAY shapedrop.child_events(was, now, event) LOOP
                events := events || heard;
                events_believed := events_believed AND believed;
            END LOOP;
        END IF;

        CONTINUE WHEN kinds = '{}' OR unknown OR shapedrop.is_ignored(was.description);
        FOREACH kind IN ARRAY kinds LOOP
            markers := markers || shapedrop.mark(kind, was.relid,
                jsonb_build_object('before', was.description, 'after', now.description)
                    || jsonb_strip_nulls(jsonb_build_object('reason', reasons->kind)),
                source, migration, believed);
        END LOOP;
    END LOOP;

    IF cardinality(events) > 0 THEN
        markers := markers || ARRAY(
            SELECT shapedrop.mark('children', a.relid, a.detail, source, migration, events_believed)
            FROM shapedrop.affected_ancestors(events) a);
    END IF;
    IF cardinality(stale_stand_ins) > 0 THEN
        DELETE FROM shapedrop.marked WHERE entry = ANY (stale_stand_ins);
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
