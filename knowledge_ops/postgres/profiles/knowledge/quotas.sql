-- Byte accounting and quota checks. A row's size is its uncompressed data, plus 200 bytes for headers and indexes.

CREATE OR REPLACE FUNCTION knowledge_ops.get_row_bytes(row_key text, document text) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN 200::bigint + 3 * octet_length(row_key) + octet_length(document);

CREATE OR REPLACE FUNCTION knowledge_ops.get_note_bytes(id text, document text, words tsvector)
RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN knowledge_ops.get_row_bytes(id, document) + octet_length(tsvectorsend(words));

-- The tenant of a row in one of the package's tables, or NULL for an unbound note.
CREATE OR REPLACE FUNCTION knowledge_ops.get_package_tenant(package_row jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN knowledge_ops.fold(coalesce(package_row ->> 'tenant_id', package_row ->> 'maintainer_tenant_id'));

-- Add to a counter row that no other transaction holds, so that a tenant's writes never wait for each other.
-- These rows have the parts -1, -2 and so on. An advisory lock reserves one, which is faster than SKIP LOCKED.
CREATE OR REPLACE FUNCTION knowledge_ops.add_usage(tenant text, note_delta bigint, archived_delta bigint, byte_delta bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    free_part bigint := -1;
BEGIN
    WHILE NOT pg_try_advisory_xact_lock(hashtextextended(tenant, free_part)) LOOP
        free_part := free_part - 1;
    END LOOP;
    UPDATE knowledge_ops.note_counts
    SET notes = notes + note_delta, archived = archived + archived_delta, bytes = bytes + byte_delta
    WHERE tenant_id = tenant AND part = free_part;
    IF NOT FOUND THEN
        INSERT INTO knowledge_ops.note_counts (tenant_id, part, notes, archived, bytes) OVERRIDING SYSTEM VALUE
        VALUES (tenant, free_part, note_delta, archived_delta, byte_delta);
    END IF;
    RETURN true; -- A caller's assignment is faster than PERFORM.
END $$;

-- A record with no `note_id` comes from the previous release's gateway, which does not count it.
CREATE OR REPLACE FUNCTION knowledge_ops.count_released_reply() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM knowledge_ops.add_usage(NEW.tenant_id, 0, 0, knowledge_ops.get_row_bytes(NEW.idempotency_key, NEW.document));
    RETURN NULL;
END $$;

-- `store_note` and `apply_write` count their own inserts, in one update for both. This trigger counts all other changes.
-- `changed_rows` holds new rows (argument 1) or old rows (argument -1).
CREATE OR REPLACE FUNCTION knowledge_ops.count_usage() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    sign integer := TG_ARGV[0];
BEGIN
    CASE TG_TABLE_NAME
    WHEN 'notes' THEN
        PERFORM knowledge_ops.add_usage(
            tenant_id, sign * count(*), sign * sum(archived::integer),
            sign * sum(knowledge_ops.get_note_bytes(id, document, words))::bigint
        ) FROM changed_rows GROUP BY tenant_id;
    WHEN 'note_replies' THEN
        PERFORM knowledge_ops.add_usage(
            tenant_id, 0, 0, sign * sum(knowledge_ops.get_row_bytes(concat(idempotency_key, note_id), document))::bigint
        ) FROM changed_rows GROUP BY tenant_id;
    WHEN 'note_versions' THEN
        PERFORM knowledge_ops.add_usage(tenant_id, 0, 0, sign * sum(knowledge_ops.get_row_bytes(id, document))::bigint)
        FROM changed_rows GROUP BY tenant_id;
    WHEN 'note_tombstones' THEN
        PERFORM knowledge_ops.add_usage(tenant_id, 0, 0, sign * sum(knowledge_ops.get_row_bytes('', ''))::bigint)
        FROM changed_rows GROUP BY tenant_id;
    END CASE;
    RETURN NULL;
END $$;

-- The same for the package's tables, whose server has no privilege on our schema.
CREATE OR REPLACE FUNCTION knowledge_ops.count_package_usage() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM knowledge_ops.add_usage(tenant, 0, 0, TG_ARGV[0]::integer * sum(knowledge_ops.get_row_bytes('', document::text))::bigint)
    FROM changed_rows, to_jsonb(changed_rows) document, knowledge_ops.get_package_tenant(document) tenant
    WHERE tenant IS NOT NULL
    GROUP BY tenant;
    RETURN NULL;
END $$;

-- Count the rows that were stored before the triggers existed, and create tombstones for their deleted ids.
CREATE OR REPLACE FUNCTION knowledge_ops.backfill_usage(package_tables text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tenant text;
    package_table text;
BEGIN
    FOREACH tenant IN ARRAY ARRAY(SELECT DISTINCT tenant_id FROM knowledge_ops.note_counts) LOOP
        PERFORM set_config('knowledge_ops.tenant', tenant, true);
        PERFORM knowledge_ops.add_usage(tenant, 0, 0, coalesce(sum(bytes), 0)::bigint) FROM (
            SELECT knowledge_ops.get_note_bytes(id, document, words) FROM knowledge_ops.notes WHERE tenant_id = tenant
            UNION ALL
            SELECT knowledge_ops.get_row_bytes(id, document) FROM knowledge_ops.note_versions WHERE tenant_id = tenant
            UNION ALL
            SELECT knowledge_ops.get_row_bytes(idempotency_key, document)
            FROM knowledge_ops.note_replies WHERE tenant_id = tenant
        ) sizes (bytes);
        INSERT INTO knowledge_ops.note_tombstones
        SELECT tenant, knowledge_ops.hash_id(id), max(version) FROM knowledge_ops.note_versions
        WHERE tenant_id = tenant AND deleted_at IS NOT NULL
        GROUP BY id;
    END LOOP;
    FOREACH package_table IN ARRAY package_tables LOOP
        EXECUTE format($query$
            SELECT knowledge_ops.add_usage(tenant, 0, 0, sum(knowledge_ops.get_row_bytes('', document::text))::bigint)
            FROM public.%I stored, to_jsonb(stored) document, knowledge_ops.get_package_tenant(document) tenant
            WHERE tenant IS NOT NULL
            GROUP BY tenant
        $query$, package_table);
    END LOOP;
END $$;

-- The name of the limit that adding these notes and bytes would exceed, or NULL. `quota` is a policies.quotas.Quota.
CREATE OR REPLACE FUNCTION knowledge_ops.find_exceeded_limit(
    org_tenants text[], quota jsonb, added_notes bigint, added_bytes bigint
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    note_count bigint;
    database_bytes bigint;
BEGIN
    SELECT sum(notes), sum(bytes) INTO note_count, database_bytes
    FROM knowledge_ops.note_counts WHERE tenant_id = ANY (org_tenants);
    database_bytes := coalesce(database_bytes, 0) + added_bytes;
    IF quota ->> 'storage_bytes' IS NOT NULL THEN
        IF database_bytes + coalesce((SELECT s3_bytes FROM knowledge_ops.org_quotas WHERE org = quota ->> 'org'), 0)
            > (quota -> 'storage_bytes')::numeric THEN
            RETURN 'storage_gb';
        END IF;
    END IF;
    IF database_bytes > (quota -> 'database_bytes')::numeric THEN
        IF NOT EXISTS (
            SELECT FROM knowledge_ops.org_quotas
            WHERE org = quota ->> 'org' AND is_exempt AND (quota -> 'is_default_database_limit')::boolean
        ) THEN
            RETURN 'database_gb';
        END IF;
    END IF;
    RETURN CASE WHEN added_notes > 0 AND coalesce(note_count, 0) + added_notes > (quota -> 'notes')::numeric THEN 'notes' END;
END $$;

CREATE OR REPLACE FUNCTION knowledge_ops.require_quota(org_tenants text[], quota jsonb, added_notes bigint, added_bytes bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    exceeded_limit text;
BEGIN
    IF knowledge_ops.find_exceeded_limit(org_tenants, quota, 1000 * added_notes, 1000 * added_bytes) IS NULL THEN
        RETURN;
    END IF;
    -- Within 1,000 such writes of a limit the org's writes are serialized, so that concurrent ones cannot exceed it.
    PERFORM knowledge_ops.acquire_lock(hashtextextended(org_tenants[1], 2));
    exceeded_limit := knowledge_ops.find_exceeded_limit(org_tenants, quota, added_notes, added_bytes);
    IF exceeded_limit IS NOT NULL THEN
        PERFORM knowledge_ops.refuse('quota_exceeded', exceeded_limit);
    END IF;
END $$;

-- Take `debt` tokens from a bucket, then grant up to `requested` more. A bucket holds one minute's tokens.
-- `retry_seconds` is the time until it has one token again. Debt is capped at one further minute.
CREATE OR REPLACE FUNCTION knowledge_ops.lease_tokens(
    bucket_name text, per_minute double precision, debt double precision, requested double precision,
    OUT granted double precision, OUT retry_seconds double precision
) LANGUAGE plpgsql AS $$
DECLARE
    token_seconds double precision := 60 / per_minute;
    now_seconds double precision;
    refill_seconds double precision;
BEGIN
    INSERT INTO knowledge_ops.rate_limits AS stored VALUES (bucket_name, 0)
    ON CONFLICT (bucket) DO UPDATE SET full_at = stored.full_at
    RETURNING full_at, extract(epoch FROM clock_timestamp()) INTO refill_seconds, now_seconds;
    refill_seconds := least(120, greatest(0, refill_seconds - now_seconds) + debt * token_seconds);
    granted := greatest(0, least(requested, floor((60 - refill_seconds) / token_seconds + 1e-6)));
    refill_seconds := refill_seconds + granted * token_seconds;
    retry_seconds := refill_seconds + token_seconds - 60;
    UPDATE knowledge_ops.rate_limits SET full_at = now_seconds + refill_seconds WHERE bucket = bucket_name;
END $$;
