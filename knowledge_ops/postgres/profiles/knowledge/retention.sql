-- Deleting history and idempotency records. One call deletes at most about 1,000 rows or 16 MiB of each.

-- Delete idempotency records that are older than one day, and return how many.
CREATE OR REPLACE FUNCTION knowledge_ops.expire_replies(tenant text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    row_count bigint;
BEGIN
    DELETE FROM knowledge_ops.note_replies
    WHERE tenant_id = tenant AND idempotency_key = ANY (ARRAY(
        SELECT idempotency_key FROM (
            SELECT idempotency_key, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS preceding_bytes
            FROM knowledge_ops.note_replies, octet_length(document) bytes
            WHERE tenant_id = tenant AND sent_at < now() - interval '1 day'
            LIMIT 1000
        ) batch
        WHERE preceding_bytes < 16 * 1024 * 1024
    ));
    GET DIAGNOSTICS row_count = ROW_COUNT;
    RETURN row_count;
END $$;

-- Delete versions of notes that were deleted before `cutoff`, and return how many.
-- A note's last version, which has `deleted_at`, goes last, so that the next call finds the remainder.
CREATE OR REPLACE FUNCTION knowledge_ops.expire_deleted_notes(tenant text, cutoff timestamptz)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    marker record;
    batch record;
    row_count bigint := 0;
    byte_count bigint := 0;
BEGIN
    WHILE row_count < 1000 AND byte_count < 16 * 1024 * 1024 LOOP
        SELECT id, version, created_at, valid_to INTO marker FROM knowledge_ops.note_versions
        WHERE tenant_id = tenant AND deleted_at < cutoff
        ORDER BY deleted_at LIMIT 1 FOR UPDATE SKIP LOCKED;
        EXIT WHEN NOT FOUND;
        SELECT max(version) AS last_version, count(*) AS row_count, sum(bytes) AS byte_count INTO batch FROM (
            SELECT version, bytes, sum(bytes) OVER (ORDER BY version ROWS UNBOUNDED PRECEDING) - bytes AS preceding_bytes
            FROM knowledge_ops.note_versions, octet_length(document) bytes
            WHERE tenant_id = tenant AND id = marker.id AND version <= marker.version
                AND created_at = marker.created_at AND valid_to <= marker.valid_to
            ORDER BY version LIMIT 1000 - row_count
        ) candidates
        WHERE byte_count + preceding_bytes < 16 * 1024 * 1024;
        DELETE FROM knowledge_ops.note_versions
        WHERE tenant_id = tenant AND id = marker.id AND version <= batch.last_version
            AND created_at = marker.created_at AND valid_to <= marker.valid_to;
        row_count := row_count + batch.row_count;
        byte_count := byte_count + batch.byte_count;
    END LOOP;
    RETURN row_count;
END $$;

-- Run one batch of expiry and return its row count. `keep` is the retention of deleted notes, or NULL for no expiry.
CREATE OR REPLACE FUNCTION knowledge_ops.expire_notes(tenant text, keep interval) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('knowledge_ops.setup'));
    IF NOT pg_try_advisory_xact_lock(hashtext('knowledge_ops.expiry'), hashtext(tenant)) THEN
        RETURN 0; -- Another gateway is expiring this tenant's rows.
    END IF;
    PERFORM set_config('knowledge_ops.tenant', tenant, true);
    RETURN knowledge_ops.expire_replies(tenant) + knowledge_ops.expire_deleted_notes(tenant, now() - keep);
END $$;

-- Delete the versions that ended before `cutoff` in the next batch of rows after (`last_id`, `last_version`).
-- Those two return the end of the batch, or NULL after the last row.
CREATE OR REPLACE FUNCTION knowledge_ops.prune_versions(
    tenant text, cutoff timestamptz, INOUT last_id text, INOUT last_version integer,
    OUT row_count bigint, OUT byte_count bigint
) LANGUAGE plpgsql AS $$
DECLARE
    after_id text := last_id;
    after_version integer := last_version;
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('knowledge_ops.setup'));
    SELECT id, version INTO last_id, last_version FROM (
        SELECT id, version, sum(bytes) OVER (ORDER BY id, version ROWS UNBOUNDED PRECEDING) - bytes AS preceding_bytes
        FROM knowledge_ops.note_versions, octet_length(document) bytes
        WHERE tenant_id = tenant AND (id, version) > (after_id, after_version)
        ORDER BY id, version LIMIT 1000
    ) batch
    WHERE preceding_bytes < 16 * 1024 * 1024
    ORDER BY id DESC, version DESC LIMIT 1;
    WITH deleted AS (
        DELETE FROM knowledge_ops.note_versions
        WHERE tenant_id = tenant AND id BETWEEN after_id AND last_id AND valid_to < cutoff
            AND (id, version) > (after_id, after_version) AND (id, version) <= (last_id, last_version)
        RETURNING knowledge_ops.get_row_bytes(id, document) AS bytes
    )
    SELECT count(*), coalesce(sum(bytes), 0) INTO row_count, byte_count FROM deleted;
    IF row_count > 0 THEN
        INSERT INTO knowledge_ops.history_cutoffs AS stored VALUES (tenant, cutoff)
        ON CONFLICT (tenant_id) DO UPDATE SET pruned_before = greatest(stored.pruned_before, cutoff);
    END IF;
END $$;
