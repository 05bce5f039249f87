"""One request, as a handler sees it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import QueryParams
from starlette.types import Message, Receive, Scope

from knowledge_ops.gateway.admission import AdmissionControl, Slot
from knowledge_ops.gateway.callers import ADMIT, Caller, Callers
from knowledge_ops.gateway.database import (
    LATER_QUEUE_TIMEOUT_SECONDS,
    QUEUE_TIMEOUT_SECONDS,
    Database,
    QueryAccount,
    StatementTimeoutError,
)
from knowledge_ops.gateway.directory import Directory
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.gateway.rate_limits import Buckets, RateLimiter
from knowledge_ops.gateway.sessions import Sessions

BODY_TIMEOUT_SECONDS = 30
LARGE_BODY_BYTES = 32 * 1024
SMALL_WRITE_BYTES = 1024
CHECK_QUOTA = "SELECT knowledge_ops.check_quota($1, $2, $3, $4, $5, $6)"


@dataclass(frozen=True)
class Services:
    """What all requests share."""

    directory: Directory
    database: Database
    callers: Callers
    admission: AdmissionControl
    rate_limiter: RateLimiter
    sessions: Sessions
    guarded_port: int | None
    """Where the package's own server listens, on loopback."""


class RequestContext:
    path: dict[str, str]
    """The route's parameters, decoded."""
    # These are set before the handler runs, on every route that needs a key.
    caller: Caller
    account: QueryAccount
    slot: Slot
    buckets: Buckets

    def __init__(self, services: Services, scope: Scope, receive: Receive) -> None:
        self.services = services
        self.scope = scope
        self.receive = receive
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.writes = scope["method"] not in ("GET", "HEAD")
        self.is_authorized = False
        """Whether the database has accepted the key."""
        self.charged_requests = 0
        self.bytes_in = 0
        self.bytes_out = 0

    @property
    def query(self) -> QueryParams:
        return QueryParams(self.scope["query_string"])

    def charge_requests(self, request_count: int) -> None:
        """Count this request as `request_count` more against the rate limits."""
        self.services.rate_limiter.charge_requests(self.buckets, request_count)
        self.charged_requests += request_count

    async def fetch_row(self, statement: str, *arguments: object) -> Any:
        """Call one of our SQL functions, which checks the key before anything else, and return its row."""
        try:
            row = await self.services.database.fetch_row(
                self.account, statement, *self.caller.proof, *arguments
            )
        except StatementTimeoutError:
            self.is_authorized = True  # The key check comes first, so the org pays for the time.
            raise
        self.is_authorized = True
        return row

    async def authorize(self) -> None:
        """Raise ApiError unless the key has a live row and its project is not paused."""
        await self.fetch_row(ADMIT, self.writes)

    async def find_exceeded_limit(self, added_bytes: int = SMALL_WRITE_BYTES) -> str | None:
        """Return `storage_gb` or `database_gb` if `added_bytes` more would exceed that limit of the org."""
        project = self.caller.project
        [limit] = await self.fetch_row(CHECK_QUOTA, project.ids_in_org, project.quota_json, added_bytes)
        return limit  # type: ignore[no-any-return]

    def restart_queue_timeout(self) -> None:
        """Call this after waiting for the client, whose delay must not count as time in a queue."""
        seconds = LATER_QUEUE_TIMEOUT_SECONDS if self.is_authorized else QUEUE_TIMEOUT_SECONDS
        self.account.queue_deadline = time.monotonic() + seconds

    async def parse_body[Parsed](self, max_bytes: int, parse: Callable[[bytes], Parsed]) -> Parsed:
        """Read the body and return `parse(body)`. The org is charged for parsing a large body."""
        body = await self.read_body(max_bytes)
        if len(body) <= LARGE_BODY_BYTES:
            return parse(body)
        self.account.is_expensive = True

        def parse_and_charge() -> Parsed:
            start_time = time.monotonic()
            try:
                return parse(body)
            finally:
                self.account.query_seconds += time.monotonic() - start_time

        return await self.services.admission.run_blocking(self.account.owner, parse_and_charge)

    async def read_body(self, max_bytes: int) -> bytes:
        """Return the body. Stop reading at `max_bytes`, whatever Content-Length says."""
        if int(self.headers.get(b"content-length", 0)) > max_bytes:
            raise _build_size_error(max_bytes)
        body = bytearray()
        message: Message = {"more_body": True}
        with suppress(TimeoutError):
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                while message.get("more_body") and len(body) <= max_bytes:
                    message = await self.receive()
                    body += message.get("body", b"")
        self.bytes_in = len(body)
        self.restart_queue_timeout()
        if len(body) > max_bytes:
            raise _build_size_error(max_bytes)
        if message.get("more_body") or message["type"] == "http.disconnect":
            raise ApiError("timeout", headers={"Connection": "close"})
        return bytes(body)


def _build_size_error(max_bytes: int) -> ApiError:
    return ApiError("too_large", f"A body here has {max_bytes} bytes at most.")
