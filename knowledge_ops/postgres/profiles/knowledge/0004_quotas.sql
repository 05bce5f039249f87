-- Its checksum is in users' ledgers: never edit this file, add another.

-- The triggers in quotas.sql maintain `bytes`.
ALTER TABLE knowledge_ops.note_counts ADD bytes bigint NOT NULL DEFAULT 0;

-- A delete now sets `deleted_at` on the note's last version only. Its earlier versions share its `created_at`.
ALTER TABLE knowledge_ops.note_versions ADD short_id text;

-- A new idempotency record references a version. Only a record with a NULL `note_id` has a `document`.
ALTER TABLE knowledge_ops.note_replies ADD note_id text, ADD version integer, ALTER document SET DEFAULT '';
-- The predicate is always true. It prevents the planner from using this index for a lookup by key.
CREATE INDEX replies_by_age ON knowledge_ops.note_replies (tenant_id, sent_at) WHERE sent_at IS NOT NULL;

-- The last version of each deleted id. A tombstone outlives the note's history, so it stores only the id's SHA-256.
CREATE TABLE knowledge_ops.note_tombstones (
    tenant_id text,
    id_hash bytea,
    last_version integer NOT NULL,
    PRIMARY KEY (tenant_id, id_hash)
);

-- The offset scans of each API key, as JSON. An update is conditional on `revision`.
CREATE TABLE knowledge_ops.note_scans (
    tenant_id text,
    kid text,
    revision bigint NOT NULL,
    scans text NOT NULL,
    PRIMARY KEY (tenant_id, kid)
);

-- Versions that ended before `pruned_before` may have been pruned, so a restore cannot rely on their absence.
CREATE TABLE knowledge_ops.history_cutoffs (tenant_id text PRIMARY KEY, pruned_before timestamptz NOT NULL);

CREATE TABLE knowledge_ops.org_quotas (
    org text PRIMARY KEY,
    -- True if the org exceeded the default database limit when this migration was applied.
    is_exempt boolean NOT NULL DEFAULT false,
    s3_bytes bigint NOT NULL DEFAULT 0,
    measured_at timestamptz,
    claimed_at timestamptz
);

-- Token buckets that all gateways share. `full_at` is the Unix time at which a bucket has refilled.
-- The table is unlogged, so a read waits for no WAL flush. A failover refills every bucket.
CREATE UNLOGGED TABLE knowledge_ops.rate_limits (bucket text PRIMARY KEY, full_at double precision NOT NULL);
