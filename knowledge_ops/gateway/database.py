"""The gateway's connections. Each call is one statement, and so one transaction for one tenant."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import asyncpg

from knowledge_ops.gateway.directory import Directory, Login
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.gateway.fair_pool import FairPool, QueueTimeoutError

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]

MAX_CONNECTIONS = 12
CONNECTION_SHARE = 3 / 4
"""Nine for one org, which is one more than a key's concurrent requests."""
MAX_EXPENSIVE_CONNECTIONS = 6
"""For searches, offsets, large bodies and pages, and all of an org's statements after a costly request."""
EXPENSIVE_SHARE = 1 / 2
MAX_EXPENSIVE_PER_ORG = 2
"""The default instance class has two vCPUs."""
EXPENSIVE_MARK_SECONDS = 2
QUEUE_TIMEOUT_SECONDS = 4
LATER_QUEUE_TIMEOUT_SECONDS = 10
"""For a request's later statements, whose failure would waste its earlier ones or cut its response."""
CONNECT_TIMEOUT_SECONDS = 4
LOCK_TIMEOUT_SECONDS = 2.5
"""Under the shortest queue timeout, so that a lock is seen as an outage before a queued request fails."""
STATEMENT_TIMEOUT_SECONDS = 5
RESPONSE_TIMEOUT_SECONDS = 5.7
"""A frozen server enforces none of its own timeouts. With QUEUE_TIMEOUT_SECONDS, this stays under 10 s."""
PING_INTERVAL_SECONDS = 1
MAX_SILENCE_SECONDS = 2.5
"""With no successful statement for this long, not even a ping, the database counts as down."""
SETTINGS = {
    "application_name": "knowledge-gateway",
    "statement_timeout": f"{STATEMENT_TIMEOUT_SECONDS}s",
    "lock_timeout": f"{LOCK_TIMEOUT_SECONDS}s",
    # A check of a pause must see what has committed while it waited for its lock.
    "default_transaction_isolation": "read committed",
    # Plan each query once, and for tables that will grow.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "jit": "off",
    # One statement must not occupy more than one of the server's cores.
    "max_parallel_workers_per_gather": "0",
    # A notice can quote a search.
    "client_min_messages": "error",
}
REFUSED_SQLSTATE = "KN001"
"""Raised by `knowledge_ops.refuse`."""
DATA_EXCEPTION_CLASS = "22"
LIMIT_EXCEEDED_CLASS = "54"
FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


class StatementTimeoutError(ApiError):
    """PostgreSQL is up, and cancelled a statement after STATEMENT_TIMEOUT_SECONDS."""


@dataclass(slots=True)
class QueryAccount:
    """Whose share of the connections a statement uses, and what its statements have cost."""

    owner: str
    """An org, or for other work a name that is no valid org name."""
    queue_deadline: float
    is_expensive: bool = False
    """Whether its statements need one of the MAX_EXPENSIVE_CONNECTIONS."""
    query_seconds: float = 0


class Database:
    """Not on asyncpg's pool, whose task and timers for each query took a quarter of a request's time."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._connections = FairPool(MAX_CONNECTIONS, CONNECTION_SHARE)
        self._expensive = FairPool(MAX_EXPENSIVE_CONNECTIONS, EXPENSIVE_SHARE, MAX_EXPENSIVE_PER_ORG)
        self._expensive_until: dict[str, float] = {}
        self._idle: list[tuple[Connection, Login]] = []
        self._connecting = asyncio.Lock()
        self._last_success = time.monotonic()
        self._last_failure = -math.inf

    async def fetch_row(self, account: QueryAccount, statement: str, *arguments: object) -> Any:
        """Return the statement's first row. Every failure raises ApiError."""
        is_expensive = account.is_expensive or time.monotonic() < self._expensive_until.get(account.owner, 0)
        try:
            if is_expensive:
                await self._expensive.acquire(account.owner, account.queue_deadline)
            try:
                await self._connections.acquire(account.owner, account.queue_deadline)
                try:
                    return await self._execute(account, statement, arguments)
                finally:
                    self._connections.release(account.owner)
            finally:
                if is_expensive:
                    self._expensive.release(account.owner)
        except QueueTimeoutError as timeout:
            raise self.classify_queue_timeout(timeout) from None

    async def fetch_row_as(self, owner: str, statement: str, *arguments: object) -> Any:
        """Run a statement that is charged to no request, on the connections of `owner`."""
        account = QueryAccount(owner, time.monotonic() + QUEUE_TIMEOUT_SECONDS)
        return await self.fetch_row(account, statement, *arguments)

    def mark_expensive(self, owner: str) -> None:
        """Treat all of the owner's statements as expensive for EXPENSIVE_MARK_SECONDS."""
        self._expensive_until[owner] = time.monotonic() + EXPENSIVE_MARK_SECONDS

    def classify_queue_timeout(self, timeout: QueueTimeoutError) -> ApiError:
        """Return 429 if the caller's own requests filled a queue, and 503 if an outage or overload did."""
        now = time.monotonic()
        if now - self._last_success > MAX_SILENCE_SECONDS or now - self._last_failure < QUEUE_TIMEOUT_SECONDS:
            return ApiError(
                "unavailable", cause="PostgreSQL is failing or not responding, so requests queued."
            )
        if not timeout.is_over_share:
            return ApiError(
                "unavailable", cause="Other orgs hold all of this gateway's connections or memory."
            )
        message = "Too many of your requests are in progress. Send fewer at once."
        return ApiError("rate_limited", message, cause="The org's own requests filled its queue.")

    async def ping(self) -> None:
        """Check that the database responds, and open one missing connection before a burst needs it."""
        await self.fetch_row_as("(ping)", "SELECT 1")
        if self._has_missing_connection():
            with suppress(*FAILURES):  # The server may allow no more. Requests report a real outage.
                connection, login = await self._log_in()
                if self._has_missing_connection():
                    self._idle.insert(0, (connection, login))
                else:
                    connection.terminate()

    def close(self) -> None:
        """Close the idle connections. A later statement opens a new one."""
        while self._idle:
            self._idle.pop()[0].terminate()

    def _has_missing_connection(self) -> bool:
        return len(self._idle) < self._connections.free

    async def _execute(self, account: QueryAccount, statement: str, arguments: tuple[object, ...]) -> Any:
        try:
            connection, login = self._take_idle() or await self._connect()
            start_time = time.monotonic()
            try:
                row = await connection.fetchrow(statement, *arguments, timeout=RESPONSE_TIMEOUT_SECONDS)
            except asyncio.CancelledError, TimeoutError:
                connection.terminate()  # Its statement may still be running.
                raise
            finally:
                if connection.is_closed():
                    self.close()  # After a failover the others are dead too, and each would fail a request.
                else:
                    # It needs no reset: the tenant, and every lock, end with the transaction.
                    self._idle.append((connection, login))
        except FAILURES as failure:
            error = _convert_failure(failure)
            if error.code == "unavailable" and not isinstance(error, StatementTimeoutError):
                self._last_failure = time.monotonic()  # The caller is not charged for an outage.
            else:
                account.query_seconds += time.monotonic() - start_time
            raise error from None
        self._last_success = now = time.monotonic()
        account.query_seconds += now - start_time
        account.queue_deadline = now + LATER_QUEUE_TIMEOUT_SECONDS
        return row

    def _take_idle(self) -> tuple[Connection, Login] | None:
        """Those that the server has closed, or whose login has been rotated, are dropped."""
        while self._idle:
            connection, login = self._idle.pop()
            if login == self._directory.current.login and not connection.is_closed():
                return connection, login
            connection.terminate()
        return None

    async def _connect(self) -> tuple[Connection, Login]:
        """Open one connection at a time, as each blocks the event loop. Prefer one freed meanwhile."""
        async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS), self._connecting:
            if idle := self._take_idle():
                return idle
            tried = self._directory.current.login
            try:
                return await self._log_in()
            except asyncpg.InvalidAuthorizationSpecificationError:
                # The login may have been rotated.
                await self._directory.refresh_until(lambda: self._directory.current.login != tried)
                return await self._log_in()

    async def _log_in(self) -> tuple[Connection, Login]:
        login = self._directory.current.login
        connection = await asyncpg.connect(
            host=login["host"],
            port=login["port"],
            database=login["dbname"],
            user=login["username"],
            password=login["password"],
            ssl="verify-full",
            timeout=CONNECT_TIMEOUT_SECONDS,
            server_settings=SETTINGS,
        )
        return connection, login


def _convert_failure(failure: Exception) -> ApiError:
    if not isinstance(failure, asyncpg.PostgresError):
        return ApiError("unavailable", cause=f"PostgreSQL: {type(failure).__name__} {failure}".strip())
    if failure.sqlstate == REFUSED_SQLSTATE:
        return _convert_refusal(failure.message, failure.detail or "")
    # Never the message, which can quote a note or a search.
    cause = f"PostgreSQL: {type(failure).__name__}"
    if failure.sqlstate.startswith(LIMIT_EXCEEDED_CLASS):
        return ApiError("too_large", "The request is too large or too complex.", cause=cause)
    if failure.sqlstate.startswith(DATA_EXCEPTION_CLASS):
        return ApiError("bad_request", "The request has a value that PostgreSQL cannot store.", cause=cause)
    if isinstance(failure, asyncpg.QueryCanceledError):
        return StatementTimeoutError("unavailable", cause=cause)
    return ApiError("unavailable", cause=cause)


def _convert_refusal(code: str, detail: str) -> ApiError:
    if code == "quota_exceeded":
        return ApiError.from_exceeded_limit(detail)
    return ApiError(code, fields={"current": int(detail)} if code == "version_conflict" else None)
