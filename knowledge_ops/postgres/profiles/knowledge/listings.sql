-- A listing has two steps. A `select_` function takes one snapshot of a page's ids and revisions.
-- A `read_` function then returns the documents at exactly those revisions, about 1 MiB a call.
-- A position is ARRAY[created_at, id], which is the sort key of a listing.

CREATE OR REPLACE FUNCTION knowledge_ops.count_readable_notes(tenant text, with_archived boolean)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT count(*) FROM knowledge_ops.guarded_notes WHERE with_archived OR NOT archived) + (
        SELECT coalesce(sum(notes - CASE WHEN with_archived THEN 0 ELSE archived END), 0)
        FROM knowledge_ops.note_counts WHERE tenant_id = tenant
    );
END $$;

-- The body of `select_notes`. It is STABLE, so all of its queries share one snapshot.
CREATE OR REPLACE FUNCTION knowledge_ops.find_notes(
    tenant text, page_size integer, skip integer, with_archived boolean, before text[], after text[], until text[],
    OUT total bigint, OUT ids text[], OUT revisions bigint[], OUT created_ats text[], OUT older_count integer
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    start text[] := coalesce(before, after);
BEGIN
    IF before IS NULL THEN
        total := knowledge_ops.count_readable_notes(tenant, with_archived);
    END IF;
    IF start IS NULL THEN
        SELECT ARRAY[created_at, id] INTO start FROM (
            SELECT created_at, id FROM knowledge_ops.readable_notes
            WHERE tenant_id = tenant AND (with_archived OR NOT archived)
            ORDER BY created_at DESC, id DESC OFFSET skip LIMIT 1
        ) first_note;
    END IF;
    SELECT coalesce(array_agg(id), '{}'), coalesce(array_agg(revision), '{}'), coalesce(array_agg(created_at), '{}'), count(*)
    INTO ids, revisions, created_ats, older_count
    FROM (
        SELECT id, revision, created_at FROM knowledge_ops.readable_notes
        WHERE tenant_id = tenant AND (with_archived OR NOT archived) AND (created_at, id) <= (start[1], start[2])
            AND (before IS NULL OR id <> before[2] OR created_at <> before[1])
        ORDER BY created_at DESC, id DESC LIMIT page_size
    ) older_notes;
    IF older_count < page_size AND until <> after THEN
        -- A re-created id may already have been listed. See `has_recreated_notes`.
        SELECT ids || array_agg(id), revisions || array_agg(revision), created_ats || array_agg(created_at)
        INTO ids, revisions, created_ats
        FROM (
            SELECT id, revision, created_at FROM knowledge_ops.readable_notes
            WHERE tenant_id = tenant AND (created_at, id) > (after[1], after[2]) AND (created_at, id) <= (until[1], until[2])
                AND knowledge_ops.get_last_deleted_version(tenant, id) = 0
            ORDER BY created_at, id LIMIT page_size - older_count
        ) newer_notes;
    END IF;
END $$;

-- Notes before the position `before`, newest first. If that is NULL, start at `after`, or else at offset `skip`.
-- A page that is not full continues, oldest first, with the notes in (`after`, `until`].
CREATE OR REPLACE FUNCTION knowledge_ops.select_notes(
    key_id text, hash text, tenant text,
    page_size integer, skip integer, with_archived boolean, before text[], after text[], until text[],
    OUT total bigint, OUT ids text[], OUT revisions bigint[], OUT created_ats text[], OUT older_count integer
) LANGUAGE plpgsql AS $$
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    SELECT * INTO total, ids, revisions, created_ats, older_count
    FROM knowledge_ops.find_notes(tenant, page_size, skip, with_archived, before, after, until);
END $$;

-- Notes that match `search`, best match first, after (`before_rank`, `before`) if that is not NULL.
CREATE OR REPLACE FUNCTION knowledge_ops.select_matches(
    key_id text, hash text, tenant text,
    page_size integer, skip integer, with_archived boolean, before text[], before_rank real, search text,
    OUT total bigint, OUT ids text[], OUT revisions bigint[], OUT created_ats text[], OUT last_rank real
) LANGUAGE plpgsql AS $$
DECLARE
    query tsquery;
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    BEGIN
        query := websearch_to_tsquery('english', search);
    EXCEPTION WHEN internal_error THEN -- The parser has a fixed-size operator stack.
        PERFORM knowledge_ops.refuse('search_too_complex');
    END;
    WITH matches AS (
        SELECT id, revision, created_at, ts_rank_cd(words, query) AS rank FROM knowledge_ops.readable_notes
        WHERE tenant_id = tenant AND (with_archived OR NOT archived) AND words @@ query
    )
    SELECT (SELECT count(*) FROM matches), coalesce(array_agg(id), '{}'), array_agg(revision), array_agg(created_at), min(rank)
    INTO total, ids, revisions, created_ats, last_rank
    FROM (
        SELECT * FROM matches WHERE before IS NULL OR (rank, created_at, id) < (before_rank, before[1], before[2])
        ORDER BY rank DESC, created_at DESC, id DESC OFFSET skip LIMIT page_size
    ) page;
END $$;

-- A prefix of the selected notes as comma-separated JSON. A note that has changed since is read from its history.
CREATE OR REPLACE FUNCTION knowledge_ops.read_notes(
    key_id text, hash text, tenant text, ids text[], revisions bigint[], OUT items bytea, OUT item_count integer
) LANGUAGE plpgsql AS $$
DECLARE
    is_complete boolean;
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    -- Recursion stops at the byte limit, where a window function would build every guarded item's document.
    WITH RECURSIVE part (index, document, preceding_bytes) AS (
        SELECT 0, '', 0::bigint
        UNION ALL
        SELECT index + 1,
            coalesce(
                (
                    SELECT document FROM knowledge_ops.readable_notes
                    WHERE tenant_id = tenant AND id = ids[index + 1] AND revision = revisions[index + 1] LIMIT 1
                ),
                knowledge_ops.read_past_revision(tenant, ids[index + 1], revisions[index + 1])
            ),
            preceding_bytes + octet_length(document)
        FROM part WHERE index < cardinality(ids) AND preceding_bytes + octet_length(document) < 1024 * 1024
    )
    SELECT convert_to(string_agg(document, ','), 'UTF8'), count(*), count(*) = count(document)
    INTO items, item_count, is_complete
    FROM part WHERE index > 0;
    IF NOT is_complete THEN
        PERFORM knowledge_ops.refuse('listing_conflict');
    END IF;
END $$;

-- A note's earlier versions, newest first, below `before_version`. `item_id` is NULL if there is no such note.
CREATE OR REPLACE FUNCTION knowledge_ops.select_versions(
    key_id text, hash text, tenant text, page_size integer, skip integer, before_version integer, name text,
    OUT item_id text, OUT current_version integer, OUT total bigint, OUT versions integer[]
) LANGUAGE plpgsql AS $$
DECLARE
    note_id text;
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    note_id := knowledge_ops.resolve(tenant, name);
    SELECT id, document::json ->> 'version',
        CASE WHEN before_version IS NULL THEN (
            SELECT count(*) FROM knowledge_ops.readable_versions WHERE tenant_id = tenant AND id = note_id
        ) END,
        ARRAY(
            SELECT version FROM knowledge_ops.readable_versions
            WHERE tenant_id = tenant AND id = note_id AND version < coalesce(before_version, 2147483647)
            ORDER BY version DESC OFFSET skip LIMIT page_size
        )
    INTO item_id, current_version, total, versions
    FROM knowledge_ops.readable_notes WHERE tenant_id = tenant AND id = note_id;
END $$;

-- A prefix of the selected versions as comma-separated JSON.
CREATE OR REPLACE FUNCTION knowledge_ops.read_versions(
    key_id text, hash text, tenant text, versions integer[], note_id text, OUT items bytea, OUT item_count integer
) LANGUAGE plpgsql AS $$
DECLARE
    documents text[];
    byte_count bigint := 0;
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    item_count := 0;
    WHILE item_count < cardinality(versions) AND byte_count < 1024 * 1024 LOOP
        item_count := item_count + 1;
        documents[item_count] := (
            SELECT document FROM knowledge_ops.readable_versions
            WHERE tenant_id = tenant AND id = note_id AND version = versions[item_count] LIMIT 1
        );
        IF documents[item_count] IS NULL THEN
            PERFORM knowledge_ops.refuse('listing_conflict');
        END IF;
        byte_count := byte_count + octet_length(documents[item_count]);
    END LOOP;
    items := convert_to(array_to_string(documents, ','), 'UTF8');
END $$;

-- The key's offset scans, and the database's clock. `revision` is 0 if the key has never begun one.
CREATE OR REPLACE FUNCTION knowledge_ops.read_scans(
    key_id text, hash text, tenant text, OUT revision bigint, OUT scans text, OUT now_seconds double precision
) LANGUAGE plpgsql AS $$
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    SELECT coalesce(max(stored.revision), 0), coalesce(max(stored.scans), '[]'), extract(epoch FROM clock_timestamp())
    INTO revision, scans, now_seconds
    FROM knowledge_ops.note_scans stored WHERE tenant_id = tenant AND kid = key_id;
END $$;

-- Replace the key's offset scans. Return false if they have changed since `expected_revision` was read.
CREATE OR REPLACE FUNCTION knowledge_ops.save_scans(
    key_id text, hash text, tenant text, expected_revision bigint, new_scans text
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    INSERT INTO knowledge_ops.note_scans AS stored VALUES (tenant, key_id, expected_revision + 1, new_scans)
    ON CONFLICT (tenant_id, kid) DO UPDATE SET revision = excluded.revision, scans = excluded.scans
    WHERE stored.revision = expected_revision;
    RETURN FOUND;
END $$;

-- Whether a note after the position `after` has the id of a deleted note.
CREATE OR REPLACE FUNCTION knowledge_ops.has_recreated_notes(key_id text, hash text, tenant text, after text[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    tenant := knowledge_ops.admit(key_id, hash, tenant, false);
    RETURN EXISTS (
        SELECT FROM knowledge_ops.readable_notes
        WHERE tenant_id = tenant AND (created_at, id) > (after[1], after[2])
            AND knowledge_ops.get_last_deleted_version(tenant, id) > 0
    );
END $$;
