-- A version 7 UUID: random enough to outlive a restore, which rewinds
-- sequences, and sorted by time, which keeps the indexes on it compact.
CREATE OR REPLACE FUNCTION shapedrop.new_id() RETURNS uuid
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    micros bigint := extract(epoch FROM clock_timestamp()) * 1000000;
BEGIN
    RETURN lpad(to_hex(micros / 1000), 12, '0')
        || '7' || lpad(to_hex(micros % 1000 * 4), 3, '0')
        || right(gen_random_uuid()::text, 17);
END $$;
