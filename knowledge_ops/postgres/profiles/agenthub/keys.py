"""AgentHub's tokens. Only the argon2id hash and the first 12 characters (the kid) are stored."""

import secrets
import string
from collections.abc import Sequence
from datetime import datetime, timedelta

from argon2 import PasswordHasher
from psycopg.rows import class_row
from psycopg.types.json import Jsonb

from blueprint.base import nearest
from blueprint.errors import InputError, OpsError
from knowledge_ops.postgres.key_store import IssuedKey, KeyRow, KeyStore
from knowledge_ops.postgres.sql import first_column

PREFIX = "ah_live_"
KID_LENGTH = 12
ATTEMPTS = 20

ROWS = """
    SELECT prefix AS kid,
        name AS holder,
        CASE WHEN status <> 'revoked' AND expires_at < now() THEN 'expired' ELSE status END AS state,
        t.created_at AS issued_at,
        expires_at,
        NULL AS issuer
    FROM api_tokens t JOIN agents ON agents.id = agent_id
    WHERE name = coalesce(%s, name)
    ORDER BY name, t.id
"""
ISSUE = """
    INSERT INTO api_tokens (agent_id, hash_argon2id, prefix, scopes, expires_at)
    SELECT id, %(hash)s, %(kid)s, %(scopes)s, now() + %(expiry)s FROM agents WHERE name = %(agent)s
    ON CONFLICT DO NOTHING
"""
REVOKE = """
    UPDATE api_tokens SET status = 'revoked', revoked_at = now()
    WHERE prefix = ANY (%(kids)s) AND status <> 'revoked'
"""
EXPIRE = """
    UPDATE api_tokens SET status = 'rotating', expires_at = least(expires_at, now() + %(overlap)s)
    WHERE prefix = ANY (%(kids)s) AND status = 'active'
"""
WITH_EVENT = """
    WITH changed AS ({change} RETURNING agent_id, prefix)
    INSERT INTO audit_events (type, agent_id, payload_hash)
    SELECT %(event)s, agent_id, sha256(prefix::bytea) FROM changed
"""


def new_token() -> str:
    return PREFIX + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(32))


class AgentTokens(KeyStore):
    @staticmethod
    def is_token(text: str) -> bool:
        return text.startswith(PREFIX) and len(text) > KID_LENGTH

    @staticmethod
    def is_own_kid(kid: str) -> bool:
        return kid.startswith(PREFIX)

    def require_holder(self, holder: str) -> None:
        agents = first_column(self.connection, "SELECT name FROM agents")
        if holder not in agents:
            raise InputError(f"AgentHub has no agent {holder!r}. {nearest(holder, agents)}")

    def issue(
        self, holder: str, scopes: Sequence[str], expiry: timedelta, issuer: str, now: datetime
    ) -> IssuedKey:
        self.require_holder(holder)
        granted = Jsonb(dict.fromkeys(scopes, True))
        # A kid has four random characters, so collisions are to be expected.
        for _ in range(ATTEMPTS):
            token = new_token()
            kid = token[:KID_LENGTH]
            hashed = PasswordHasher().hash(token)
            if self._change(
                "token-issued", ISSUE, agent=holder, hash=hashed, kid=kid, scopes=granted, expiry=expiry
            ):
                return IssuedKey(kid, token, {"kid": kid, "agent": holder, "issuer": issuer})
        raise OpsError(f"No free token prefix in {ATTEMPTS} attempts. Delete revoked rows from api_tokens.")

    def rows(self, holder: str | None = None) -> list[KeyRow]:
        return self.connection.cursor(row_factory=class_row(KeyRow)).execute(ROWS, [holder]).fetchall()

    def row_to_revoke(self, kid: str, holder: str | None) -> KeyRow:
        row = super().row_to_revoke(kid, holder)
        if row is None:
            whose = f" of {holder}" if holder else ""
            raise InputError(f"AgentHub has no token {kid}{whose}. `ops api-key list` shows them.")
        return row

    def kid_of(self, token: str) -> str | None:
        return token[:KID_LENGTH] if token.startswith(PREFIX) else None

    def revoke(self, kids: Sequence[str], reason: str) -> None:
        self._change("token-revoked", REVOKE, kids=list(kids))

    def expire_after(self, kids: Sequence[str], overlap: timedelta) -> None:
        self._change("token-rotated", EXPIRE, kids=list(kids), overlap=overlap)

    def _change(self, event: str, statement: str, **values: object) -> int:
        """Run it, log the event in AgentHub's own table for each token that changed, and count those."""
        return self.connection.execute(
            WITH_EVENT.format(change=statement), values | {"event": event}
        ).rowcount
