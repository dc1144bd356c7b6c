-- A route is the way in which one publication carries one table.

-- The ways in which each publication carries a table. Postgres never updates a
-- membership row: a new row filter or column list, like leaving and coming
-- back, gives it a new OID.
CREATE OR REPLACE FUNCTION shapedrop.describe_routes(rel oid, is_partition boolean) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ancestors oid[] := '{}';
    links text[];
    by_schema jsonb := '{}';
BEGIN
    IF is_partition THEN
        ancestors := ARRAY(SELECT a.relid::oid FROM pg_partition_ancestors(rel) a WHERE a.relid <> rel);
        links := ARRAY(SELECT xmin::text FROM pg_inherits WHERE inhrelid = ANY (ancestors || rel) ORDER BY inhrelid);
    END IF;
    IF current_setting('server_version_num')::int >= 150000 THEN
        SELECT coalesce(jsonb_object_agg(pnpubid, memberships), '{}') INTO by_schema
        FROM (SELECT pn.pnpubid, jsonb_agg(DISTINCT pn.oid) AS memberships
              FROM pg_class c JOIN pg_publication_namespace pn ON pn.pnnspid = c.relnamespace
              WHERE c.oid = ANY (ancestors || rel)
              GROUP BY pn.pnpubid) published;
    END IF;
    RETURN (
        SELECT coalesce(jsonb_object_agg(p.pubname, jsonb_build_object(
            -- The row is written again when the publication's options change.
            'stamp', p.xmin::text,
            'listed', r.listed,
            'ancestors', r.ancestors,
            -- A partition that is published through an ancestor is not published while detached.
            'links', CASE WHEN r.listed IS NULL AND NOT p.puballtables THEN links END,
            'schemas', by_schema->(p.oid::text),
            'via_root', p.pubviaroot AND is_partition)), '{}')
        FROM pg_publication p,
        LATERAL (
            SELECT min(pr.oid) FILTER (WHERE pr.prrelid = rel) AS listed,
                   array_agg(pr.oid ORDER BY pr.oid) FILTER (WHERE pr.prrelid <> rel) AS ancestors
            -- OFFSET keeps the planner from scanning all of the publication's tables.
            FROM (SELECT oid, prrelid, prpubid FROM pg_publication_rel WHERE prrelid = ANY (ancestors || rel) OFFSET 0) pr
            WHERE pr.prpubid = p.oid) r
        WHERE p.puballtables OR by_schema ? p.oid::text OR r.listed IS NOT NULL OR r.ancestors IS NOT NULL);
END $$;

-- The publications in a table's routes, except those that are exempt.
CREATE OR REPLACE FUNCTION shapedrop.publication_names(routes jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT name FROM jsonb_object_keys(routes) name
        WHERE NOT shapedrop.is_exempt(name) ORDER BY name COLLATE "C"));
END $$;

-- The publications that a table has left, has joined, or is carried by in another way.
CREATE OR REPLACE FUNCTION shapedrop.changed_routes(was jsonb, now jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT name FROM jsonb_object_keys(was || now) name WHERE was->name IS DISTINCT FROM now->name ORDER BY name COLLATE "C"));
END $$;

-- What a publication that carries a table sends of it. row_filter is NULL for
-- every row, and otherwise good only for telling two filters apart.
CREATE OR REPLACE FUNCTION shapedrop.what_is_sent(
    publication text, rel oid, OUT operations text[], OUT columns name[], OUT row_filter text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    p pg_publication := (SELECT pub FROM pg_publication pub WHERE pubname = publication);
    schemas oid[] := '{}';
    sent_as oid;
    listing jsonb;
BEGIN
    IF current_setting('server_version_num')::int >= 150000 THEN
        schemas := ARRAY(SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid = p.oid);
    END IF;
    -- The filter and column list are those of the table that changes are sent
    -- as: this one, or under publish_via_partition_root its topmost published
    -- ancestor. A schema overrides them. As JSON, Postgres 14's row simply lacks both.
    SELECT c.oid, CASE WHEN c.relnamespace <> ALL (schemas) THEN to_jsonb(pr) END INTO sent_as, listing
    FROM unnest(rel || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(rel) WHERE p.pubviaroot))
        WITH ORDINALITY line (oid, height)
    JOIN pg_class c ON c.oid = line.oid
    LEFT JOIN pg_publication_rel pr ON pr.prrelid = c.oid AND pr.prpubid = p.oid
    WHERE pr.oid IS NOT NULL OR c.relnamespace = ANY (schemas) OR c.oid = rel
    ORDER BY height DESC LIMIT 1;

    operations := array_remove(ARRAY[
        CASE WHEN p.pubinsert THEN 'insert' END, CASE WHEN p.pubupdate THEN 'update' END,
        CASE WHEN p.pubdelete THEN 'delete' END, CASE WHEN p.pubtruncate THEN 'truncate' END], NULL);
    columns := ARRAY(
        SELECT attname FROM pg_attribute
        WHERE attrelid = sent_as AND attnum > 0 AND NOT attisdropped AND CASE
            WHEN listing->>'prattrs' IS NOT NULL THEN listing->'prattrs' @> to_jsonb(attnum)
            ELSE attgenerated::text IN ('', to_jsonb(p)->>'pubgencols') END);
    -- Before Postgres 17, the stored tree holds each node's position in the statement's text.
    row_filter := sent_as || regexp_replace(listing->>'prqual', ' :location -?[0-9]+', '', 'g');
END $$;

-- Returns a marker's reason if a publication that the table has joined sends more of it
-- than one that it was already in, and otherwise NULL. A subscriber of both then gets
-- changes to rows or columns that it never received, and a refresh does not copy them.
-- Every pair is checked, since we cannot know which publications a subscriber reads.
CREATE OR REPLACE FUNCTION shapedrop.sends_more(rel oid, was jsonb, now jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN (
        SELECT format('publication %I lets %s through that %I does not', gained, more, kept)
        FROM jsonb_object_keys(now) gained, jsonb_object_keys(was) kept,
        LATERAL (
            SELECT CASE
                WHEN old.row_filter IS NOT NULL AND old.row_filter IS DISTINCT FROM new.row_filter THEN 'rows'
                WHEN NOT old.columns @> new.columns THEN 'columns'
                WHEN NOT old.operations @> new.operations THEN 'operations' END
            FROM shapedrop.what_is_sent(gained, rel) new, shapedrop.what_is_sent(kept, rel) old) difference (more)
        WHERE NOT was ? gained AND now ? kept AND NOT shapedrop.is_exempt(gained) AND NOT shapedrop.is_exempt(kept)
          AND more IS NOT NULL
        ORDER BY gained, kept LIMIT 1);
END $$;
