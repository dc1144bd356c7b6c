-- Stand-ins for what a Supabase project has before its first migration: the names,
-- columns and signatures that migrations refer to. The functions do next to nothing,
-- and none makes a request or runs a job.

-- check skips the CREATE ROLE of a role that exists, which it could not within a DO block.
CREATE ROLE anon;
CREATE ROLE authenticated;
CREATE ROLE service_role;
CREATE ROLE authenticator;
CREATE ROLE dashboard_user;
CREATE ROLE pgbouncer;
CREATE ROLE pgsodium_keyholder;
CREATE ROLE pgsodium_keyiduser;
CREATE ROLE pgsodium_keymaker;
CREATE ROLE supabase_admin;
CREATE ROLE supabase_auth_admin;
CREATE ROLE supabase_functions_admin;
CREATE ROLE supabase_read_only_user;
CREATE ROLE supabase_realtime_admin;
CREATE ROLE supabase_replication_admin;
CREATE ROLE supabase_storage_admin;
-- This one is the throwaway server's own superuser.
DO $$ BEGIN
    IF to_regrole('postgres') IS NULL THEN CREATE ROLE postgres ROLE CURRENT_USER; END IF;
END $$;

CREATE SCHEMA auth;
CREATE SCHEMA cron;
CREATE SCHEMA extensions;
CREATE SCHEMA graphql;
CREATE SCHEMA graphql_public;
CREATE SCHEMA net;
CREATE SCHEMA pgmq;
CREATE SCHEMA pgsodium;
CREATE SCHEMA realtime;
CREATE SCHEMA storage;
CREATE SCHEMA supabase_functions;
CREATE SCHEMA vault;

-- check gives this path to the scratch database, whatever its name.
ALTER DATABASE postgres SET search_path TO "$user", public, extensions;

GRANT USAGE ON SCHEMA public, auth, extensions, realtime, storage TO anon, authenticated, service_role;
ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated, service_role;
ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON SEQUENCES TO anon, authenticated, service_role;
ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON FUNCTIONS TO anon, authenticated, service_role;

CREATE PUBLICATION supabase_realtime;

-- A server may lack any of these, or refuse it to this role. Then only a migration that uses it fails.
DO $$
DECLARE extension text;
BEGIN
    FOREACH extension IN ARRAY ARRAY['pgcrypto', 'uuid-ossp', 'pg_stat_statements'] LOOP
        BEGIN
            EXECUTE format('CREATE EXTENSION %I SCHEMA extensions', extension);
        EXCEPTION WHEN insufficient_privilege OR undefined_file OR feature_not_supported THEN NULL;
        END;
    END LOOP;
END $$;

-- Auth

CREATE TYPE auth.aal_level AS ENUM ('aal1', 'aal2', 'aal3');
CREATE TABLE auth.users (
    id uuid PRIMARY KEY, instance_id uuid, aud varchar(255), role varchar(255),
    email varchar(255), phone text UNIQUE, encrypted_password varchar(255),
    raw_app_meta_data jsonb, raw_user_meta_data jsonb,
    is_super_admin boolean, is_sso_user boolean NOT NULL DEFAULT false, is_anonymous boolean NOT NULL DEFAULT false,
    email_confirmed_at timestamptz, phone_confirmed_at timestamptz, confirmed_at timestamptz, invited_at timestamptz,
    confirmation_token varchar(255), confirmation_sent_at timestamptz,
    recovery_token varchar(255), recovery_sent_at timestamptz,
    reauthentication_token varchar(255), reauthentication_sent_at timestamptz,
    email_change varchar(255), email_change_token_new varchar(255), email_change_token_current varchar(255),
    email_change_sent_at timestamptz, email_change_confirm_status smallint,
    phone_change text, phone_change_token varchar(255), phone_change_sent_at timestamptz,
    last_sign_in_at timestamptz, banned_until timestamptz, created_at timestamptz, updated_at timestamptz, deleted_at timestamptz
);
CREATE TABLE auth.identities (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(), user_id uuid NOT NULL REFERENCES auth.users ON DELETE CASCADE,
    provider text, provider_id text, identity_data jsonb, email text,
    last_sign_in_at timestamptz, created_at timestamptz, updated_at timestamptz, UNIQUE (provider_id, provider)
);
CREATE TABLE auth.sessions (
    id uuid PRIMARY KEY, user_id uuid NOT NULL REFERENCES auth.users ON DELETE CASCADE, factor_id uuid, aal auth.aal_level,
    user_agent text, ip inet, tag text, not_after timestamptz, refreshed_at timestamp, created_at timestamptz, updated_at timestamptz
);
CREATE TYPE auth.factor_status AS ENUM ('unverified', 'verified');
CREATE TYPE auth.factor_type AS ENUM ('totp', 'webauthn', 'phone');
CREATE TABLE auth.mfa_factors (
    id uuid PRIMARY KEY, user_id uuid NOT NULL REFERENCES auth.users ON DELETE CASCADE, friendly_name text,
    factor_type auth.factor_type, status auth.factor_status, secret text, phone text, created_at timestamptz, updated_at timestamptz
);
CREATE TABLE auth.refresh_tokens (
    id bigserial PRIMARY KEY, token varchar(255), user_id varchar(255), session_id uuid, revoked boolean,
    created_at timestamptz, updated_at timestamptz
);
CREATE TABLE auth.audit_log_entries (id uuid PRIMARY KEY, instance_id uuid, payload json, ip_address varchar(64), created_at timestamptz);

-- A migration that seeds rows may act as a user, by setting all the claims or a single one.
CREATE FUNCTION auth.jwt() RETURNS jsonb STABLE RETURN nullif(current_setting('request.jwt.claims', true), '')::jsonb;
CREATE FUNCTION auth.claim(name text) RETURNS text STABLE
    RETURN coalesce(nullif(current_setting('request.jwt.claim.' || name, true), ''), auth.jwt() ->> name);
CREATE FUNCTION auth.uid() RETURNS uuid STABLE RETURN auth.claim('sub')::uuid;
CREATE FUNCTION auth.role() RETURNS text STABLE RETURN auth.claim('role');
CREATE FUNCTION auth.email() RETURNS text STABLE RETURN auth.claim('email');

-- Storage

CREATE TABLE storage.buckets (
    id text PRIMARY KEY, name text NOT NULL UNIQUE, owner uuid, owner_id text, public boolean DEFAULT false, type text,
    avif_autodetection boolean DEFAULT false, file_size_limit bigint, allowed_mime_types text[],
    created_at timestamptz DEFAULT now(), updated_at timestamptz DEFAULT now()
);
CREATE TABLE storage.objects (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(), bucket_id text REFERENCES storage.buckets, name text, owner uuid, owner_id text,
    metadata jsonb, user_metadata jsonb, path_tokens text[], version text,
    created_at timestamptz DEFAULT now(), updated_at timestamptz DEFAULT now(), last_accessed_at timestamptz, UNIQUE (bucket_id, name)
);
CREATE FUNCTION storage.foldername(name text) RETURNS text[] IMMUTABLE RETURN trim_array(string_to_array(name, '/'), 1);
CREATE FUNCTION storage.filename(name text) RETURNS text IMMUTABLE RETURN split_part(name, '/', -1);
CREATE FUNCTION storage.extension(name text) RETURNS text IMMUTABLE RETURN split_part(name, '.', -1);

-- Realtime, and database webhooks

CREATE TABLE realtime.messages (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(), topic text, extension text, event text, payload jsonb, private boolean,
    inserted_at timestamp DEFAULT now(), updated_at timestamp DEFAULT now()
);
CREATE FUNCTION realtime.topic() RETURNS text STABLE RETURN NULL;
CREATE FUNCTION realtime.send(payload jsonb, event text, topic text, private boolean = true) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION realtime.broadcast_changes(topic_name text, event_name text, operation text, table_name text, table_schema text,
    new record, old record, level text = 'ROW') RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
CREATE FUNCTION supabase_functions.http_request() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';

-- supabase_vault

CREATE TABLE vault.secrets (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(), name text, description text, secret text, key_id uuid, nonce bytea,
    created_at timestamptz DEFAULT now(), updated_at timestamptz DEFAULT now()
);
CREATE VIEW vault.decrypted_secrets AS SELECT *, secret AS decrypted_secret FROM vault.secrets;
CREATE FUNCTION vault.create_secret(new_secret text, new_name text = NULL, new_description text = '', new_key_id uuid = NULL)
    RETURNS uuid LANGUAGE sql AS 'INSERT INTO vault.secrets (secret, name, description) VALUES ($1, $2, $3) RETURNING id';
CREATE FUNCTION vault.update_secret(secret_id uuid, new_secret text = NULL, new_name text = NULL, new_description text = NULL,
    new_key_id uuid = NULL) RETURNS void LANGUAGE sql AS '';

-- pg_cron

CREATE TABLE cron.job (jobid bigserial PRIMARY KEY, jobname text, schedule text, command text, database text, username text, active boolean DEFAULT true);
CREATE TABLE cron.job_run_details (
    runid bigserial PRIMARY KEY, jobid bigint, command text, status text, return_message text, start_time timestamptz, end_time timestamptz
);
CREATE FUNCTION cron.schedule(job_name text, schedule text, command text) RETURNS bigint LANGUAGE sql
    AS 'INSERT INTO cron.job (jobname, schedule, command) VALUES ($1, $2, $3) RETURNING jobid';
CREATE FUNCTION cron.schedule(schedule text, command text) RETURNS bigint RETURN cron.schedule(NULL, schedule, command);
CREATE FUNCTION cron.unschedule(job_name text) RETURNS boolean LANGUAGE sql AS 'DELETE FROM cron.job WHERE jobname = $1 RETURNING true';
CREATE FUNCTION cron.unschedule(job_id bigint) RETURNS boolean LANGUAGE sql AS 'DELETE FROM cron.job WHERE jobid = $1 RETURNING true';
CREATE FUNCTION cron.alter_job(job_id bigint, schedule text = NULL, command text = NULL, database text = NULL, username text = NULL,
    active boolean = NULL) RETURNS void LANGUAGE sql AS '';

-- pg_net and http

CREATE TABLE net._http_response (
    id bigint PRIMARY KEY, status_code int, content_type text, headers jsonb, content text, timed_out boolean, error_msg text, created timestamptz
);
CREATE FUNCTION net.http_get(url text, params jsonb = '{}', headers jsonb = '{}', timeout_milliseconds int = 0) RETURNS bigint RETURN 0;
CREATE FUNCTION net.http_delete(url text, params jsonb = '{}', headers jsonb = '{}', timeout_milliseconds int = 0) RETURNS bigint RETURN 0;
CREATE FUNCTION net.http_post(url text, body jsonb = '{}', params jsonb = '{}', headers jsonb = '{}', timeout_milliseconds int = 0)
    RETURNS bigint RETURN 0;
CREATE TYPE extensions.http_header AS (field varchar, value varchar);
CREATE TYPE extensions.http_request AS (method text, uri varchar, headers extensions.http_header[], content_type varchar, content varchar);
CREATE TYPE extensions.http_response AS (status int, content_type varchar, headers extensions.http_header[], content varchar);
CREATE FUNCTION extensions.http_header(field varchar, value varchar) RETURNS extensions.http_header RETURN NULL::extensions.http_header;
CREATE FUNCTION extensions.http(request extensions.http_request) RETURNS extensions.http_response RETURN NULL::extensions.http_response;
CREATE FUNCTION extensions.http_get(uri varchar) RETURNS extensions.http_response RETURN NULL::extensions.http_response;
CREATE FUNCTION extensions.http_post(uri varchar, content varchar, content_type varchar)
    RETURNS extensions.http_response RETURN NULL::extensions.http_response;

-- pgmq

CREATE TYPE pgmq.message_record AS (msg_id bigint, read_ct int, enqueued_at timestamptz, vt timestamptz, message jsonb, headers jsonb);
CREATE TABLE pgmq.meta (queue_name varchar PRIMARY KEY, is_partitioned boolean, is_unlogged boolean, created_at timestamptz);
CREATE FUNCTION pgmq.create(queue_name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgmq.meta VALUES ($1, false, false, now()) ON CONFLICT DO NOTHING;
    EXECUTE format('CREATE TABLE IF NOT EXISTS pgmq.%I (LIKE pgmq.message_record, PRIMARY KEY (msg_id))', 'q_' || lower($1));
    EXECUTE format('CREATE TABLE IF NOT EXISTS pgmq.%I (LIKE pgmq.message_record, archived_at timestamptz, PRIMARY KEY (msg_id))', 'a_' || lower($1));
END $$;
CREATE FUNCTION pgmq.drop_queue(queue_name text) RETURNS boolean LANGUAGE sql AS 'DELETE FROM pgmq.meta WHERE queue_name = $1 RETURNING true';
CREATE FUNCTION pgmq.list_queues() RETURNS SETOF pgmq.meta LANGUAGE sql AS 'TABLE pgmq.meta';
CREATE FUNCTION pgmq.send(queue_name text, msg jsonb, delay int = 0) RETURNS SETOF bigint LANGUAGE sql AS 'SELECT 0::bigint';

-- pg_jsonschema and pgjwt

CREATE FUNCTION extensions.json_matches_schema(schema json, instance json) RETURNS boolean IMMUTABLE RETURN true;
CREATE FUNCTION extensions.jsonb_matches_schema(schema json, instance jsonb) RETURNS boolean IMMUTABLE RETURN true;
CREATE FUNCTION extensions.sign(payload json, secret text, algorithm text = 'HS256') RETURNS text IMMUTABLE RETURN '';
