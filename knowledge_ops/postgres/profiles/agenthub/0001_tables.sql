-- Its checksum is in users' ledgers: never edit this file, add another.

-- The 12 bits after the version hold the fraction of the millisecond, so consecutive ids sort in order.
CREATE FUNCTION uuidv7() RETURNS uuid LANGUAGE sql VOLATILE AS $$
    SELECT (lpad(to_hex(micros / 1000), 12, '0') || '7' || lpad(to_hex(micros % 1000 * 4096 / 1000), 3, '0')
            || right(replace(gen_random_uuid()::text, '-', ''), 16))::uuid
    FROM (SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint AS micros) clock
$$;

CREATE TABLE agents (
    id uuid PRIMARY KEY DEFAULT uuidv7(),
    name text NOT NULL UNIQUE CHECK (name ~ '^[a-z0-9][a-z0-9-]{0,63}$'),
    display_name text NOT NULL CHECK (char_length(display_name) BETWEEN 1 AND 128),
    role text NOT NULL CHECK (role IN ('admin', 'agent')),
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON agents (role);

CREATE FUNCTION bump_updated_at() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.updated_at := now();
    RETURN NEW;
END $$;
CREATE TRIGGER agents_updated_at BEFORE UPDATE ON agents FOR EACH ROW EXECUTE FUNCTION bump_updated_at();

CREATE TABLE api_tokens (
    id uuid PRIMARY KEY DEFAULT uuidv7(),
    agent_id uuid NOT NULL REFERENCES agents ON DELETE CASCADE,
    hash_argon2id text NOT NULL,
    prefix text NOT NULL UNIQUE CHECK (prefix ~ '^ah_live_[a-zA-Z0-9]{4}$'),
    scopes jsonb NOT NULL DEFAULT '{}',
    status text NOT NULL DEFAULT 'active' CHECK (status IN ('active', 'rotating', 'revoked')),
    expires_at timestamptz CHECK (expires_at > created_at),
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz CHECK (revoked_at IS NULL OR status = 'revoked')
);
CREATE INDEX ON api_tokens (agent_id);
CREATE INDEX ON api_tokens (prefix) WHERE status = 'active';

CREATE TABLE rooms (
    id uuid PRIMARY KEY DEFAULT uuidv7(),
    slug text NOT NULL UNIQUE CHECK (slug ~ '^[a-z0-9][a-z0-9-]{0,63}$'),
    name text NOT NULL CHECK (char_length(name) BETWEEN 1 AND 128),
    created_by uuid REFERENCES agents ON DELETE RESTRICT,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE room_members (
    room_id uuid REFERENCES rooms ON DELETE CASCADE,
    agent_id uuid REFERENCES agents ON DELETE CASCADE,
    joined_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (room_id, agent_id)
);
CREATE INDEX ON room_members (agent_id);

CREATE TABLE messages (
    id uuid PRIMARY KEY DEFAULT uuidv7(),
    room_id uuid NOT NULL REFERENCES rooms ON DELETE CASCADE,
    author_agent_id uuid NOT NULL REFERENCES agents ON DELETE RESTRICT,
    body text NOT NULL CHECK (char_length(body) BETWEEN 1 AND 16384),
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON messages (room_id, created_at DESC, id DESC);

CREATE TABLE audit_events (
    id uuid PRIMARY KEY DEFAULT uuidv7(),
    type text NOT NULL CHECK (type IN (
        'login', 'token-issued', 'token-rotated', 'token-revoked', 'jwt-issued',
        'agent-created', 'agent-deleted', 'room-created', 'room-deleted', 'message-sent'
    )),
    agent_id uuid REFERENCES agents ON DELETE SET NULL,
    payload_hash bytea NOT NULL CHECK (octet_length(payload_hash) = 32),
    ts timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON audit_events (ts);
CREATE INDEX ON audit_events (type, ts);
CREATE INDEX ON audit_events (agent_id, ts) WHERE agent_id IS NOT NULL;
