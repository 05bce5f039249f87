-- Its checksum is in users' ledgers: never edit this file, add another.

CREATE TABLE knowledge_ops.pauses (
    scope text,
    tenant_id text,
    writes_only boolean,
    PRIMARY KEY (tenant_id, scope, writes_only)
);

-- Keys that only a pause has revoked, and that a resume may therefore bring back.
CREATE TABLE knowledge_ops.suspended_keys (kid text PRIMARY KEY);
