-- One function for each of the gateway's requests, so that each takes one round trip. Each begins with `admit`.
-- Every query names its tenant, and row security would hold even if one did not.

-- The gateway turns the code into a status and a message.
CREATE OR REPLACE FUNCTION knowledge_ops.refuse(code text, detail text DEFAULT '') RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE SQLSTATE 'KN001' USING MESSAGE = code, DETAIL = detail;
END $$;

-- The check of a key whose signature is good. It gives the transaction to the key's tenant, and returns that.
CREATE OR REPLACE FUNCTION knowledge_ops.admit(key_id text, hash text, tenant text, writes boolean)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    is_revoked boolean;
    is_paused boolean;
    locked text;
BEGIN
    -- A deploy waits for this lock, where it could deadlock on our tables.
    locked := pg_advisory_xact_lock_shared(hashtext('knowledge_ops.setup'));
    IF writes THEN
        -- A pause waits for this one, so that no write commits after it has ended.
        locked := pg_advisory_xact_lock_shared(hashtext('knowledge_ops.writes'), hashtext(tenant));
    END IF;
    SELECT revoked_at IS NOT NULL,
        EXISTS (SELECT FROM knowledge_ops.pauses WHERE pauses.tenant_id = tenant AND (writes OR NOT writes_only))
    INTO is_revoked, is_paused
    FROM public.api_keys
    WHERE kid = key_id
        -- With the hash, even the signing key cannot forge a token. `ops api-key replay` knows no hashes.
        AND (token_hash = hash OR token_hash = 'unknown:' || key_id)
        AND (tid = tenant OR knowledge_ops.fold(tid) = tenant)
        AND (expires_at IS NULL OR expires_at > now());
    IF NOT (is_revoked OR is_paused) THEN
        RETURN set_config('knowledge_ops.tenant', tenant, true);
    END IF;
    IF is_paused AND (NOT is_revoked OR key_id IN (TABLE knowledge_ops.suspended_keys)) THEN
        PERFORM knowledge_ops.refuse('paused');
    END IF;
    PERFORM knowledge_ops.refuse('unauthorized');
END $$;

CREATE OR REPLACE FUNCTION knowledge_ops.record_resume() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO knowledge_ops.resumes VALUES (OLD.tenant_id, now())
    ON CONFLICT (tenant_id) DO UPDATE SET resumed_at = excluded.resumed_at;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER ops_resumed AFTER DELETE ON knowledge_ops.pauses
FOR EACH ROW EXECUTE FUNCTION knowledge_ops.record_resume();

-- Return `name` if it is a note's id, or else the id of the only note that has it as its short id.
-- Only ids that the gateway or the package generated have a usable short id, and a deleted id is never one.
CREATE OR REPLACE FUNCTION knowledge_ops.resolve(tenant text, name text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF EXISTS (SELECT FROM knowledge_ops.readable_notes WHERE tenant_id = tenant AND id = name) THEN
        RETURN name;
    ELSIF knowledge_ops.get_last_deleted_version(tenant, name) > 0 THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT min(id) FROM knowledge_ops.readable_notes
        WHERE tenant_id = tenant AND short_id = name
            AND id ~ '^k_([0-9a-f]{8}_[0-9a-f]{12}|[l-z][0-9a-z]{7}_[0-9a-z]{6})$'
        HAVING count(*) = 1
    );
END $$;

CREATE OR REPLACE FUNCTION knowledge_ops.read_note(key_id text, hash text, tenant text, name text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    note_id text;
    found_document text;
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    SELECT document INTO found_document FROM knowledge_ops.notes WHERE tenant_id = tenant AND id = name;
    IF FOUND THEN
        RETURN found_document;
    END IF;
    note_id := knowledge_ops.resolve(tenant, name);
    RETURN (SELECT document FROM knowledge_ops.readable_notes WHERE tenant_id = tenant AND id = note_id);
END $$;

CREATE OR REPLACE FUNCTION knowledge_ops.read_version(key_id text, hash text, tenant text, name text, number integer)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    note_id text;
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    note_id := knowledge_ops.resolve(tenant, name);
    RETURN (
        SELECT document FROM knowledge_ops.readable_versions
        WHERE tenant_id = tenant AND id = note_id AND version = number
    );
END $$;

-- The note of this id, locked for a change. Its fields are NULL if there is none.
CREATE OR REPLACE FUNCTION knowledge_ops.lock_note(tenant text, note_id text, expected_version integer)
RETURNS knowledge_ops.notes LANGUAGE plpgsql AS $$
DECLARE
    note knowledge_ops.notes;
BEGIN
    PERFORM knowledge_ops.lock_id(tenant, note_id);
    SELECT * INTO note FROM knowledge_ops.notes WHERE tenant_id = tenant AND id = note_id FOR UPDATE;
    IF NOT FOUND AND EXISTS (SELECT FROM knowledge_ops.guarded_notes WHERE id = note_id) THEN
        PERFORM knowledge_ops.refuse('guarded');
    END IF;
    IF expected_version::text <> note.document::json ->> 'version' THEN
        PERFORM knowledge_ops.refuse('version_conflict', note.document::json ->> 'version');
    END IF;
    RETURN note;
END $$;

-- The response to an earlier write with this idempotency record: the note at that version, or '' for a delete.
CREATE OR REPLACE FUNCTION knowledge_ops.replay_write(
    earlier knowledge_ops.note_replies, digest bytea, method text, name text, fields jsonb
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    tenant text := earlier.tenant_id;
    note jsonb := nullif(earlier.document, '');
    response text;
BEGIN
    -- A record from before 0004_quotas has another kind of digest, so the request is compared with its response.
    IF earlier.note_id IS NULL AND (
        method = 'DELETE' AND note IS NULL
        OR note || fields = note AND (name IS NULL OR name IN (note ->> 'id', note ->> 'short_id'))
    ) THEN
        RETURN earlier.document;
    ELSIF earlier.request_digest <> digest THEN
        PERFORM knowledge_ops.refuse('idempotency_key_reused');
    ELSIF method = 'DELETE' THEN
        RETURN '';
    END IF;
    SELECT document INTO response FROM knowledge_ops.notes
    WHERE tenant_id = tenant AND id = earlier.note_id AND document::json ->> 'version' = earlier.version::text;
    IF NOT FOUND THEN
        SELECT knowledge_ops.rebuild_note(past) INTO response FROM knowledge_ops.note_versions past
        WHERE tenant_id = tenant AND id = earlier.note_id AND version = earlier.version
        ORDER BY valid_to DESC LIMIT 1;
    END IF;
    IF response IS NULL THEN
        PERFORM knowledge_ops.refuse('version_pruned');
    END IF;
    RETURN response;
END $$;

-- Reject a note's new `document` if it is over 2 MiB, or if it does not fit in the org's quota.
CREATE OR REPLACE FUNCTION knowledge_ops.require_space(
    document text, record_bytes bigint, added_notes bigint, org_tenants text[], quota jsonb
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
BEGIN
    IF octet_length(document) > 2 * 1024 * 1024 THEN
        PERFORM knowledge_ops.refuse('too_large');
    END IF;
    ignored := knowledge_ops.require_quota(
        org_tenants, quota, added_notes, record_bytes + knowledge_ops.get_row_bytes('', document)
    );
END $$;

-- Store a new note, and return it. `record_bytes`, the size of the request's idempotency record, is counted with it.
-- Here and in `edit_note`, size and quota are checked before anything is indexed or written.
CREATE OR REPLACE FUNCTION knowledge_ops.create_note(
    tenant text, chosen_id text, new_id text, fields jsonb, record_bytes bigint, org_tenants text[], quota jsonb
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    moment text := knowledge_ops.iso_time(clock_timestamp());
    note jsonb := jsonb_build_object(
        'id', coalesce(chosen_id, new_id),
        'short_id', coalesce(chosen_id, knowledge_ops.short_id(new_id)),
        'archived', false,
        'created_at', moment,
        'updated_at', moment,
        'version', 1
    ) || fields;
    new_document text;
    ignored text;
BEGIN
    IF chosen_id IS NOT NULL THEN
        note := knowledge_ops.skip_used_versions(tenant, note);
    END IF;
    new_document := note;
    ignored := knowledge_ops.require_space(new_document, record_bytes, 1, org_tenants, quota);
    IF NOT knowledge_ops.store_note(tenant, note, new_document, record_bytes) THEN -- `new_id` exists.
        PERFORM knowledge_ops.refuse('unavailable');
    END IF;
    RETURN new_document;
END $$;

-- Change the locked note `old`, and return it.
CREATE OR REPLACE FUNCTION knowledge_ops.edit_note(
    old knowledge_ops.notes, fields jsonb, actor text, record_bytes bigint, org_tenants text[], quota jsonb
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    note jsonb := old.document;
    moment timestamptz := clock_timestamp();
    new_document text;
BEGIN
    IF NOT knowledge_ops.has_changes(note, fields) THEN
        IF record_bytes > 0 THEN
            PERFORM knowledge_ops.require_quota(org_tenants, quota, 0, record_bytes);
        END IF;
        RETURN old.document;
    END IF;
    note := knowledge_ops.merge_changes(old, note, fields, moment);
    new_document := note;
    IF fields IN ('{"archived": true}', '{"archived": false}') THEN -- A claimed note over 2 MiB may still be archived.
        PERFORM knowledge_ops.require_quota(org_tenants, quota, 0, record_bytes + octet_length(new_document));
    ELSE
        PERFORM knowledge_ops.require_space(new_document, record_bytes, 0, org_tenants, quota);
    END IF;
    PERFORM knowledge_ops.replace_note(old, note, new_document, actor, moment);
    RETURN new_document;
END $$;

-- POST, PATCH and DELETE. Return the note, '' for a delete, or NULL if there is no such note.
-- A POST with no `name` is given `new_id`. `must_exist` is true for If-Match: *, and false for If-None-Match: *.
CREATE OR REPLACE FUNCTION knowledge_ops.apply_write(
    key_id text, hash text, tenant text, method text, name text, fields_json bytea,
    expected_version integer, must_exist boolean, new_id text, request_key text, org_tenants text[], quota jsonb
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    fields jsonb;
    digest bytea;
    record_bytes bigint;
    earlier knowledge_ops.note_replies;
    old knowledge_ops.notes;
    response text;
    ignored text; -- An assignment is faster than PERFORM.
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, true);
    fields := convert_from(fields_json, 'UTF8');
    IF request_key IS NOT NULL THEN
        -- jsonb sorts keys, so equal documents have equal digests.
        digest := sha256(textsend(concat(method, '/', expected_version, '/', must_exist, '/', fields, name)));
        ignored := knowledge_ops.acquire_lock(hashtextextended(tenant || ' ' || request_key, 0));
        SELECT * INTO earlier FROM knowledge_ops.note_replies WHERE tenant_id = tenant AND idempotency_key = request_key;
        IF FOUND THEN
            RETURN knowledge_ops.replay_write(earlier, digest, method, name, fields);
        END IF;
    END IF;

    IF name IS NOT NULL THEN
        IF method <> 'POST' THEN
            name := knowledge_ops.resolve(tenant, name);
        END IF;
        old := knowledge_ops.lock_note(tenant, name, expected_version);
    END IF;
    record_bytes := coalesce(knowledge_ops.get_row_bytes(request_key || coalesce(name, new_id), ''), 0);
    IF old.id IS NULL THEN
        IF method <> 'POST' OR must_exist OR expected_version IS NOT NULL THEN
            RETURN NULL;
        END IF;
        response := knowledge_ops.create_note(tenant, name, new_id, fields, record_bytes, org_tenants, quota);
    ELSIF NOT must_exist THEN
        PERFORM knowledge_ops.refuse('already_exists');
    ELSIF method = 'DELETE' THEN
        PERFORM knowledge_ops.delete_note(old, 'key:' || key_id);
        response := '';
    ELSE
        response := knowledge_ops.edit_note(old, fields, 'key:' || key_id, record_bytes, org_tenants, quota);
    END IF;

    IF request_key IS NOT NULL THEN
        INSERT INTO knowledge_ops.note_replies (tenant_id, idempotency_key, request_digest, note_id, version)
        VALUES (tenant, request_key, digest, coalesce(name, new_id), (nullif(response, '')::json ->> 'version')::integer);
        IF old.id IS NOT NULL THEN
            PERFORM knowledge_ops.add_usage(tenant, 0, 0, record_bytes);
        END IF;
    END IF;
    RETURN response;
END $$;

-- The limit that would reject a write of `added_bytes` outside the notes tables, or NULL.
CREATE OR REPLACE FUNCTION knowledge_ops.check_quota(
    key_id text, hash text, tenant text, org_tenants text[], quota jsonb, added_bytes bigint
) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    RETURN knowledge_ops.find_exceeded_limit(org_tenants, quota, 0, added_bytes);
END $$;

-- Take the locks and privileges that customers' reads need, without reading a tenant's row.
CREATE OR REPLACE FUNCTION knowledge_ops.probe_reads() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    BEGIN
        PERFORM knowledge_ops.admit('', '', '', false);
    EXCEPTION WHEN SQLSTATE 'KN001' THEN -- No key has the empty id.
    END;
    PERFORM knowledge_ops.resolve('', ''), knowledge_ops.find_notes('', 1, 0, true, NULL, NULL, NULL);
    PERFORM FROM knowledge_ops.readable_versions, knowledge_ops.note_scans, knowledge_ops.suspended_keys,
        knowledge_ops.resumes, knowledge_ops.org_quotas LIMIT 0;
    PERFORM knowledge_ops.lease_tokens('ready', 1, 0, 0);
END $$;

-- Whether a session that the gateway made a little while ago must still work. A resume ends older ones.
CREATE OR REPLACE FUNCTION knowledge_ops.may_reuse_session(key_id text, hash text, tenant text)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    RETURN NOT EXISTS (SELECT FROM knowledge_ops.pauses WHERE pauses.tenant_id = tenant)
        AND NOT EXISTS (
            SELECT FROM knowledge_ops.resumes WHERE resumes.tenant_id = tenant AND resumed_at > now() - interval '10 min'
        );
END $$;
