"""Who a token says that its bearer is. Whether the key still holds, only the database knows."""

import time
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, StringConstraints, ValidationError

from blueprint.tenants import TENANT_ID, fold
from knowledge_ops.gateway.database import Database
from knowledge_ops.gateway.directory import Directory, Project, Snapshot
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.postgres.profiles.knowledge import tokens

MAX_TOKEN_LENGTH = 4096
MAX_REMEMBERED = 50_000
ADMIT = "SELECT knowledge_ops.admit($1, $2, $3, $4)"


class Claims(BaseModel, strict=True):
    v: Literal[1]
    app: Literal["knowledge"]
    kid: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    tid: Annotated[str, StringConstraints(pattern=f"^{TENANT_ID}$")]
    scopes: list[str]
    iat: int
    exp: int | None = None


@dataclass(frozen=True, slots=True)
class Caller:
    kid: str
    project: Project
    scopes: frozenset[str]
    ends: float
    token: str = field(repr=False)
    proof: tuple[str, str, str] = field(repr=False)
    """What each of our SQL functions takes first: the kid, the token's hash and the tenant's id."""

    def has_scope(self, scope: str) -> bool:
        """The package's own tools can also sign a key with a wildcard."""
        return scope in self.scopes or not self.scopes.isdisjoint(("knowledge:*", "*"))


class Callers:
    def __init__(self, directory: Directory, database: Database) -> None:
        self._directory = directory
        self._database = database
        self._snapshot = directory.current
        self._by_token: dict[bytes, Caller] = {}

    def remembered(self, token: bytes) -> Caller | None:
        """The caller of a token that `identify` has passed, until it expires or the directory changes."""
        if self._snapshot is not self._directory.current or len(self._by_token) > MAX_REMEMBERED:
            self._snapshot = self._directory.current
            self._by_token = {}
        caller = self._by_token.get(token)
        return caller if caller and time.time() < caller.ends else None

    async def identify(self, token: bytes) -> Caller:
        """Check a token's form, times, signature and tenant."""
        text = token.decode("latin-1")
        claims = _claims_in(text)
        proof = (claims.kid, tokens.token_hash(text), fold(claims.tid))
        caller = _verified(self._directory.current, text, claims, proof)
        if caller is None:
            # Its signing key or its org may be newer than we know. Only a live key may make us ask AWS.
            await self._database.fetch_row_as("(unverified tokens)", ADMIT, *proof, False)
            await self._directory.refresh_until(
                lambda: _verified(self._directory.current, text, claims, proof)
            )
            caller = _verified(self._directory.current, text, claims, proof)
        if caller is None:
            raise ApiError("unauthorized")
        self._by_token[token] = caller
        return caller


def token_in(headers: dict[bytes, bytes]) -> bytes:
    """AWS's SDKs send it as the whole Authorization header, with no `Bearer`."""
    return headers.get(b"x-api-key") or headers.get(b"authorization", b"").rpartition(b" ")[2]


def _claims_in(token: str) -> Claims:
    if len(token) > MAX_TOKEN_LENGTH or not token.startswith(tokens.PREFIX):
        raise ApiError("unauthorized")
    try:
        claims = Claims.model_validate_json(tokens.unverified_body(token))
    except ValueError, ValidationError:
        raise ApiError("unauthorized") from None
    now = time.time()
    if claims.iat > now or (claims.exp is not None and claims.exp <= now):
        raise ApiError("unauthorized")
    return claims


def _verified(snapshot: Snapshot, token: str, claims: Claims, proof: tuple[str, str, str]) -> Caller | None:
    project = snapshot.projects.get(fold(claims.tid))
    for key in snapshot.signing_keys:
        if project and time.time() < key.ends and tokens.is_signed_by(token, key.secret):
            ends = min(key.ends, claims.exp or key.ends)
            return Caller(claims.kid, project, frozenset(claims.scopes), ends, token, proof)
    return None
