-- Compares the relations in scope with the baseline, writes a marker for each change, and
-- updates the baseline. Every capture ends up here. It never waits for a lock.
--
--   insist       mark a change even if another capture has locked its baseline entry
--   maintenance  the caller ran VACUUM or CLUSTER, and nothing else, since the last capture
--
-- What it does about a table that differs from its entry:
--
--   isolation       entry             caller                marks  records the new state in
--   READ COMMITTED  free, or none     any                   yes    the baseline
--   READ COMMITTED  locked by others  believed and insists  yes    a provisional entry
--   READ COMMITTED  locked by others  any other             no     nothing
--   higher          any               believed              yes    a provisional entry
--   higher          any               not believed          no     nothing
--
-- All but the first row count in skipped. A caller is believed if it can act as the owner
-- of our schema or of the table, or if its own transaction changed the table.
--
-- Which markers the table gets. The first row that fits decides:
--
--   the table                                    kinds
--   is new, or was created in this transaction   none, or if it is published that of judge_created
--   was unlogged, and still is or is gone        none: it was never streamed
--   was ignored, and still is or is gone         none
--   is gone                                      dropped
--   has the same relfilenode                     those of judge_definition
--   has another                                  those of judge_definition and judge_storage
--
-- In each case its ancestors may get a `children` marker. See child_events.
CREATE OR REPLACE FUNCTION shapedrop.compare(
    scope oid[], source text, migration bigint, insist boolean, maintenance boolean, direction text DEFAULT NULL,
    OUT markers shapedrop.markers[], OUT skipped integer)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    -- Above READ COMMITTED, updating the baseline could fail to serialize.
    may_update boolean := current_setting('transaction_isolation') IN ('read committed', 'read uncommitted');
    trusted boolean := shapedrop.is_trusted(session_user);
    pair record;
    was shapedrop.baseline;
    now shapedrop.baseline;
    previous shapedrop.baseline;
    storage record;
    claimed boolean;
    believed boolean;
    changed_here oid[];
    created_here boolean;
    kind text;
    kinds text[];
    -- For each kind, why it was marked, if before and after do not show that.
    reasons jsonb;
    event text;
    exclusive oid[];
    one_event shapedrop.child_event;
    events shapedrop.child_event[] := '{}';
    events_believed boolean := true;
    stale bigint[] := '{}';
    stale_provisional bigint[] := '{}';
    fresh shapedrop.baseline[] := '{}';
BEGIN
    markers := '{}';
    skipped := 0;
    -- One statement, so that baseline, provisional entries and catalog come from one snapshot.
    FOR pair IN
        SELECT b.entry, b.relid AS was_relid, b.description AS was, b.internals AS was_internals, b.created_in,
               b.provisional, d.relid, d.description, d.internals
        FROM (SELECT *, CASE WHEN (SELECT shapedrop.has_provisional_entries()) THEN shapedrop.provisional_entry(entry) END AS provisional
              FROM shapedrop.baseline WHERE relid = ANY (scope) OFFSET 0) b
        FULL JOIN shapedrop.describe(scope) d ON d.relid = b.relid
        WHERE b.description IS DISTINCT FROM d.description OR b.internals IS DISTINCT FROM d.internals
           OR (b.provisional).id IS NOT NULL
        ORDER BY coalesce(b.relid, d.relid)
    LOOP
        was := (pair.entry, coalesce((pair.was_internals->>'former_relid')::oid, pair.was_relid),
                pair.was, pair.was_internals, pair.created_in);
        now := (NULL, pair.relid, pair.description, pair.internals, pair.created_in);
        -- A provisional entry's state has been marked, so going back from it is a change too.
        IF (pair.provisional).id IS NOT NULL THEN
            was.description := (pair.provisional).description;
            was.internals := (pair.provisional).internals;
        END IF;

        -- A new table gets an entry even if another capture is adding one too. If that one
        -- rolled back, the table's next change would have nothing to be compared with.
        claimed := may_update;
        IF may_update AND was.entry IS NOT NULL THEN
            PERFORM FROM shapedrop.baseline WHERE entry = was.entry FOR UPDATE SKIP LOCKED;
            claimed := FOUND;
        END IF;
        IF claimed THEN
            stale := stale || was.entry;
            IF (pair.provisional).id IS NOT NULL THEN
                stale_provisional := stale_provisional || was.entry;
            END IF;
            -- A table may have two entries. They are replaced by one.
            IF now.relid IS NOT NULL AND now.relid IS DISTINCT FROM (fresh[cardinality(fresh)]).relid THEN
                fresh := fresh || now;
            END IF;
        END IF;
        CONTINUE WHEN was.entry IS NOT NULL
            AND (was.description IS NULL OR was.description = now.description AND was.internals = now.internals);

        believed := trusted OR coalesce(pg_has_role(
            session_user, to_regrole(quote_ident(coalesce(now.description, was.description)->>'owner')), 'MEMBER'), false);
        IF NOT believed THEN
            -- transaction_scope is NULL for "any table". Without track_counts it always is,
            -- and so proves nothing.
            changed_here := coalesce(changed_here, shapedrop.transaction_scope(),
                CASE WHEN current_setting('track_counts')::boolean THEN scope END, '{}');
            believed := coalesce(now.relid, was.relid) = ANY (changed_here);
        END IF;

        IF NOT claimed THEN
            skipped := skipped + 1;
            -- Any role could otherwise write markers without end, by calling again and
            -- again on an old snapshot, or while another capture is open.
            CONTINUE WHEN NOT believed OR may_update AND NOT insist;
            PERFORM shapedrop.add_provisional_entry(was.entry, now) WHERE was.entry IS NOT NULL;
        END IF;
        -- Two equal entries for one table get one set of markers.
        CONTINUE WHEN was.relid = previous.relid AND was.description = previous.description AND was.internals = previous.internals;
        previous := was;

        kinds := '{}';
        reasons := '{}';
        event := NULL;
        -- A child that was created in this transaction is still judged, for its parents' sake.
        created_here := coalesce(was.created_in = pg_current_xact_id_if_assigned(), false);
        IF was.entry IS NULL OR created_here AND was.internals->'links' = '{}'
            OR (was.description->'unlogged')::boolean AND (now.description->'unlogged')::boolean IS NOT FALSE
        THEN
            NULL;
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
            FOREACH one_event IN ARRAY shapedrop.child_events(was, now, event) LOOP
                events := events || one_event;
                events_believed := events_believed AND believed;
            END LOOP;
        END IF;

        IF (was.entry IS NULL OR created_here) AND now.description->'publications' <> '[]' THEN
            markers := markers || ARRAY(
                SELECT shapedrop.mark(j.kind, now.relid, j.detail, source, migration, direction, believed)
                FROM shapedrop.judge_created(was, now) j);
        END IF;
        CONTINUE WHEN kinds = '{}' OR created_here
            OR shapedrop.is_ignored(was.description) AND (now.relid IS NULL OR shapedrop.is_ignored(now.description));
        FOREACH kind IN ARRAY kinds LOOP
            markers := markers || shapedrop.mark(kind, was.relid,
                jsonb_build_object('before', was.description, 'after', now.description)
                    || jsonb_strip_nulls(jsonb_build_object('reason', reasons->kind,
                        'altered', CASE WHEN kind IN ('columns', 'rewritten')
                            THEN shapedrop.altered_or_relabelled(was, now, was.internals->'stamps') END,
                        'publications', CASE WHEN kind = 'publication'
                            THEN shapedrop.changed_routes(was.internals->'routes', now.internals->'routes') END)),
                source, migration, direction, believed);
        END LOOP;
    END LOOP;

    IF cardinality(events) > 0 THEN
        markers := markers || ARRAY(
            SELECT shapedrop.mark('children', a.relid, a.detail, source, migration, direction, events_believed)
            FROM (SELECT * FROM shapedrop.affected_ancestors(events) UNION ALL SELECT * FROM shapedrop.created_roots(events)) a);
    END IF;
    IF cardinality(stale_provisional) > 0 THEN
        DELETE FROM shapedrop.marked WHERE entry = ANY (stale_provisional);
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
