-- What a tenant reads: its notes, and its guarded items. The gateway may see the package's tables only
-- through these, which keep to the transaction's tenant as row security does.

CREATE INDEX IF NOT EXISTS ops_items_by_tenant ON public.knowledge_items (tenant_id) WHERE tenant_id IS NOT NULL;
-- The stand-in table of 0.1.0 has no `created_at`.
DO $$ BEGIN
    CREATE INDEX IF NOT EXISTS ops_items_by_age ON public.knowledge_items (tenant_id, created_at, id)
    WHERE tenant_id IS NOT NULL;
EXCEPTION WHEN undefined_column THEN
END $$;

-- A revision identifies one state of a note without parsing its document. A guarded item's revision is its version.
CREATE OR REPLACE FUNCTION knowledge_ops.get_revision(changed_at timestamptz) RETURNS bigint LANGUAGE sql STABLE
RETURN (date_part('epoch', changed_at) * 1e6)::bigint;

-- The package's items as notes, of every tenant and of none. Only the owner reads it.
-- A column that the table lacks, as the stand-in for trials does, comes from `absent`.
CREATE VIEW knowledge_ops.package_items AS
SELECT item.*
FROM (SELECT NULL::text AS short_id, '' AS created_at, 1 AS version, ''::tsvector AS search_vector) absent,
LATERAL (
    SELECT tenant_id, id, short_id, created_at, archived, version,
        authority_classification IS NOT NULL AS is_guarded,
        search_vector AS words,
        jsonb_build_object(
            'id', id,
            'short_id', short_id,
            'title', title,
            'content', content,
            'url', url,
            'tags', coalesce(nullif(tags, 'null'), '[]'),
            'metadata', coalesce(nullif(metadata, 'null'), '{}'),
            'archived', archived,
            'created_at', created_at,
            'updated_at', coalesce(updated_at, created_at),
            'version', version
        ) AS note
    FROM public.knowledge_items
) item;

CREATE VIEW knowledge_ops.package_versions AS
SELECT snapshot.*
FROM (SELECT 1 AS version) absent,
LATERAL (
    SELECT item_id AS id, version, to_jsonb(stored) AS snapshot FROM public.knowledge_item_versions stored
) snapshot;

-- The package's server knows nothing of our table, so it can give an item the id of a note. The note wins.
CREATE VIEW knowledge_ops.guarded_notes AS
SELECT tenant_id, id, short_id, created_at, archived, note::text AS document, words, version::bigint AS revision
FROM knowledge_ops.package_items item
WHERE is_guarded
    AND tenant_id = current_setting('knowledge_ops.tenant', true)
    AND NOT EXISTS (SELECT FROM knowledge_ops.notes own WHERE (own.tenant_id, own.id) = (item.tenant_id, item.id));

CREATE VIEW knowledge_ops.readable_notes AS
SELECT tenant_id, id, short_id, created_at, archived, document, words, knowledge_ops.get_revision(changed_at) AS revision
FROM knowledge_ops.notes
UNION ALL
TABLE knowledge_ops.guarded_notes;

-- A version with another `created_at` belongs to a deleted note that had the same id.
CREATE VIEW knowledge_ops.readable_versions AS
SELECT tenant_id, id, version, past.document
FROM knowledge_ops.note_versions past JOIN knowledge_ops.notes USING (tenant_id, id, created_at)
WHERE deleted_at IS NULL
UNION ALL
SELECT tenant_id, id, version, snapshot::text
FROM knowledge_ops.guarded_notes JOIN knowledge_ops.package_versions USING (id);
