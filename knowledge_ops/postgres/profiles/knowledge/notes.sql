-- How a note is stored, for the gateway and `ops` alike. All of it runs with the caller's own privileges.

CREATE OR REPLACE FUNCTION knowledge_ops.iso_time(moment timestamptz) RETURNS text LANGUAGE sql STABLE
RETURN to_char(moment AT TIME ZONE 'utc', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"');

CREATE OR REPLACE FUNCTION knowledge_ops.short_id(id text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN substr(id, CASE WHEN starts_with(id, 'k_') THEN 3 ELSE 1 END, 12);

-- PostgreSQL refuses a vector of more than 1 MB, so a search sees only the beginning of a long note.
CREATE OR REPLACE FUNCTION knowledge_ops.words_of(note jsonb) RETURNS tsvector LANGUAGE sql IMMUTABLE
RETURN setweight(to_tsvector('english', left(note ->> 'title', 1000)), 'A')
    || setweight(to_tsvector('english', left(note ->> 'content', 100000)), 'B');

CREATE OR REPLACE FUNCTION knowledge_ops.hash_id(id text) RETURNS bytea LANGUAGE sql STABLE
RETURN sha256(convert_to(id, 'UTF8'));

-- The highest version that a deleted note with this id had, or 0.
CREATE OR REPLACE FUNCTION knowledge_ops.get_last_deleted_version(tenant text, note_id text)
RETURNS integer LANGUAGE plpgsql STABLE AS $$
DECLARE
    version integer;
BEGIN
    SELECT last_version INTO version FROM knowledge_ops.note_tombstones
    WHERE tenant_id = tenant AND id_hash = knowledge_ops.hash_id(note_id);
    RETURN coalesce(version, 0);
END $$;

-- Take a transaction lock that only the same org's writes compete for, so that a timeout is not an outage.
CREATE OR REPLACE FUNCTION knowledge_ops.acquire_lock(lock_key bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(lock_key) THEN
        BEGIN
            PERFORM pg_advisory_xact_lock(lock_key);
        EXCEPTION WHEN lock_not_available THEN
            PERFORM knowledge_ops.refuse('write_conflict');
        END;
    END IF;
END $$;

-- Serialize the writes of one id, whether or not a note has it.
CREATE OR REPLACE FUNCTION knowledge_ops.lock_id(tenant text, note_id text) RETURNS void LANGUAGE sql
RETURN knowledge_ops.acquire_lock(hashtextextended(tenant || ' ' || note_id, 1));

-- Fail the tenant's offset scans. A note that is inserted with an earlier `created_at` could be listed twice.
CREATE OR REPLACE FUNCTION knowledge_ops.invalidate_scans(tenant text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE knowledge_ops.note_scans SET revision = revision + 1, scans = '[]' WHERE tenant_id = tenant;
END $$;

-- Raise the version of a note to be inserted above that of any deleted note with its id. The caller holds `lock_id`.
CREATE OR REPLACE FUNCTION knowledge_ops.skip_used_versions(tenant text, note jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN note || jsonb_build_object(
    'version', greatest((note -> 'version')::integer, knowledge_ops.get_last_deleted_version(tenant, note ->> 'id') + 1)
);

-- Insert `note`, whose text is `new_document`, and count it and `extra_bytes`. Return false if the id exists.
CREATE OR REPLACE FUNCTION knowledge_ops.store_note(tenant text, note jsonb, new_document text, extra_bytes bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    note_id text := note ->> 'id';
    is_archived boolean := note -> 'archived';
    new_words tsvector := knowledge_ops.words_of(note);
BEGIN
    INSERT INTO knowledge_ops.notes (tenant_id, id, short_id, created_at, archived, changed_at, document, words)
    VALUES (tenant, note_id, note ->> 'short_id', note ->> 'created_at', is_archived, clock_timestamp(), new_document, new_words)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    RETURN knowledge_ops.add_usage(
        tenant, 1, is_archived::integer, knowledge_ops.get_note_bytes(note_id, new_document, new_words) + extra_bytes
    );
END $$;

-- Insert `note` without a quota check. Return the document, or NULL if the id exists.
CREATE OR REPLACE FUNCTION knowledge_ops.insert_note(tenant text, note jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    new_document text := knowledge_ops.skip_used_versions(tenant, note);
BEGIN
    RETURN CASE WHEN knowledge_ops.store_note(tenant, note, new_document, 0) THEN new_document END;
END $$;

-- The caller of a function that takes `old` has locked that row.
CREATE OR REPLACE FUNCTION knowledge_ops.keep_version(old knowledge_ops.notes, actor text, moment timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    note jsonb := old.document;
    content bytea := convert_to(note ->> 'content', 'UTF8');
    snapshot jsonb := note - '{short_id,created_at,updated_at}'::text[] || jsonb_build_object(
        'id', gen_random_uuid(),
        'item_id', old.id,
        'tenant_id', old.tenant_id,
        'body_uri', NULL,
        'content_hash', encode(sha256(content), 'hex'),
        'content_bytes', octet_length(content),
        'actor', actor,
        'reason', NULL,
        'valid_from', note -> 'updated_at',
        'valid_to', knowledge_ops.iso_time(moment)
    );
BEGIN
    INSERT INTO knowledge_ops.note_versions (tenant_id, id, short_id, version, created_at, valid_from, valid_to, document)
    VALUES (
        old.tenant_id, old.id, old.short_id, (note -> 'version')::integer, old.created_at, old.changed_at, moment, snapshot
    );
END $$;

-- The inverse of `keep_version`: the document that the note had at that version.
CREATE OR REPLACE FUNCTION knowledge_ops.rebuild_note(past knowledge_ops.note_versions) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    snapshot jsonb := past.document;
BEGIN
    RETURN snapshot - '{item_id,tenant_id,body_uri,content_hash,content_bytes,actor,reason,valid_from,valid_to}'::text[]
        || jsonb_build_object(
            'id', past.id, 'short_id', past.short_id, 'created_at', past.created_at, 'updated_at', snapshot -> 'valid_from'
        );
END $$;

-- The document of a superseded `revision` of readable_notes, or NULL if it has been pruned.
CREATE OR REPLACE FUNCTION knowledge_ops.read_past_revision(tenant text, note_id text, revision bigint)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    past knowledge_ops.note_versions;
BEGIN
    SELECT * INTO past FROM knowledge_ops.note_versions
    WHERE tenant_id = tenant AND id = note_id AND knowledge_ops.get_revision(valid_from) = revision
    ORDER BY version DESC LIMIT 1;
    RETURN knowledge_ops.rebuild_note(past);
END $$;

-- Each `||` on jsonb copies the whole document, so this compares the changed fields one by one.
CREATE OR REPLACE FUNCTION knowledge_ops.has_changes(note jsonb, changes jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM jsonb_each(changes) WHERE note -> key IS DISTINCT FROM value);
END $$;

-- The next version of `note`, whose stored row is `old`.
CREATE OR REPLACE FUNCTION knowledge_ops.merge_changes(old knowledge_ops.notes, note jsonb, changes jsonb, moment timestamptz)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    last_deleted_version integer := knowledge_ops.get_last_deleted_version(old.tenant_id, old.id);
BEGIN
    RETURN note || changes || jsonb_build_object(
        'version', greatest((note -> 'version')::integer, last_deleted_version) + 1,
        'updated_at', knowledge_ops.iso_time(moment)
    );
END $$;

-- Store `note`, whose text is `new_document`, and keep `old` as a version.
CREATE OR REPLACE FUNCTION knowledge_ops.replace_note(
    old knowledge_ops.notes, note jsonb, new_document text, actor text, moment timestamptz
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM knowledge_ops.keep_version(old, actor, moment);
    UPDATE knowledge_ops.notes
    SET archived = (note -> 'archived')::boolean, changed_at = moment, document = new_document,
        words = knowledge_ops.words_of(note)
    WHERE tenant_id = old.tenant_id AND id = old.id;
END $$;

-- Apply `changes` without a quota check, and return the document. Changes that change nothing make no version.
CREATE OR REPLACE FUNCTION knowledge_ops.change_note(old knowledge_ops.notes, changes jsonb, actor text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    note jsonb := old.document;
    moment timestamptz := clock_timestamp();
BEGIN
    IF NOT knowledge_ops.has_changes(note, changes) THEN
        RETURN old.document;
    END IF;
    note := knowledge_ops.merge_changes(old, note, changes, moment);
    PERFORM knowledge_ops.replace_note(old, note, note::text, actor, moment);
    RETURN note;
END $$;

-- Only the last version is marked, so the cost does not depend on the length of the history.
CREATE OR REPLACE FUNCTION knowledge_ops.delete_note(old knowledge_ops.notes, actor text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    old_version integer := old.document::json ->> 'version';
BEGIN
    PERFORM knowledge_ops.keep_version(old, actor, moment);
    UPDATE knowledge_ops.note_versions SET deleted_at = moment
    WHERE tenant_id = old.tenant_id AND id = old.id AND version = old_version AND valid_to = moment;
    INSERT INTO knowledge_ops.note_tombstones AS stored VALUES (old.tenant_id, knowledge_ops.hash_id(old.id), old_version)
    ON CONFLICT (tenant_id, id_hash) DO UPDATE SET last_version = greatest(stored.last_version, old_version);
    DELETE FROM knowledge_ops.notes WHERE tenant_id = old.tenant_id AND id = old.id;
END $$;

-- Make a note what it was at that time, as a new version, and say what became of it.
CREATE OR REPLACE FUNCTION knowledge_ops.restore_note(tenant text, note_id text, as_of timestamptz, delete_newer boolean)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    live knowledge_ops.notes;
    past knowledge_ops.note_versions;
    fields jsonb;
BEGIN
    PERFORM knowledge_ops.lock_id(tenant, note_id);
    SELECT * INTO live FROM knowledge_ops.notes WHERE tenant_id = tenant AND id = note_id FOR UPDATE;
    IF live.changed_at <= as_of THEN
        RETURN 'unchanged';
    END IF;
    SELECT * INTO past FROM knowledge_ops.note_versions
    WHERE tenant_id = tenant AND id = note_id AND valid_from <= as_of AND as_of < valid_to;
    IF NOT FOUND THEN
        IF EXISTS (SELECT FROM knowledge_ops.history_cutoffs WHERE tenant_id = tenant AND as_of < pruned_before) THEN
            RETURN 'pruned';
        ELSIF live.id IS NULL THEN
            RETURN 'unchanged';
        ELSIF NOT delete_newer THEN
            RETURN 'left';
        END IF;
        PERFORM knowledge_ops.delete_note(live, 'ops restore');
        RETURN 'deleted';
    END IF;

    SELECT jsonb_object_agg(key, value) INTO fields
    FROM jsonb_each(past.document::jsonb)
    WHERE key IN ('title', 'content', 'url', 'tags', 'metadata', 'archived');
    IF live.id IS NOT NULL THEN
        RETURN CASE knowledge_ops.change_note(live, fields, 'ops restore')
            WHEN live.document THEN 'unchanged' ELSE 'restored' END;
    END IF;

    -- It was deleted, and comes back with its history.
    fields := fields || jsonb_build_object(
        'id', note_id,
        'short_id', coalesce(past.short_id, knowledge_ops.short_id(note_id)),
        'created_at', past.created_at,
        'updated_at', knowledge_ops.iso_time(clock_timestamp()),
        'version', past.version + 1
    );
    IF knowledge_ops.insert_note(tenant, fields) IS NULL THEN
        RETURN 'changing';
    END IF;
    UPDATE knowledge_ops.note_versions SET deleted_at = NULL
    WHERE tenant_id = tenant AND id = note_id AND created_at = past.created_at AND deleted_at IS NOT NULL;
    PERFORM knowledge_ops.invalidate_scans(tenant);
    RETURN 'restored';
END $$;

-- Copy one unbound note, with its versions, and say what became of it. Only the owner can read those.
CREATE OR REPLACE FUNCTION knowledge_ops.claim_note(tenant text, note jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    note_id text := note ->> 'id';
BEGIN
    PERFORM knowledge_ops.lock_id(tenant, note_id);
    -- An earlier run has copied this very state, whatever the tenant has done with it since.
    IF EXISTS (
        SELECT FROM knowledge_ops.notes
        WHERE tenant_id = tenant AND id = note_id AND document::jsonb - 'version' = note - 'version'
        UNION ALL
        SELECT FROM knowledge_ops.note_versions
        WHERE tenant_id = tenant AND id = note_id AND created_at = note ->> 'created_at'
            AND version >= (note -> 'version')::integer AND document::jsonb -> 'valid_from' = note -> 'updated_at'
    ) THEN
        RETURN 'copied before';
    END IF;
    IF knowledge_ops.insert_note(tenant, note) IS NULL THEN
        RETURN 'taken';
    END IF;
    -- These were never the tenant's own at any time, so no restore goes back to one.
    INSERT INTO knowledge_ops.note_versions (tenant_id, id, version, created_at, valid_from, valid_to, document)
    SELECT tenant, id, version, note ->> 'created_at', now(), now(), snapshot
    FROM knowledge_ops.package_versions
    WHERE id = note_id AND version < (note -> 'version')::integer
        AND version > knowledge_ops.get_last_deleted_version(tenant, note_id);
    PERFORM knowledge_ops.invalidate_scans(tenant);
    RETURN 'copied';
END $$;
