"""Rate limits for the whole service: token buckets in PostgreSQL, from which gateways lease tokens."""

import asyncio
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from knowledge_ops.gateway.callers import Caller
from knowledge_ops.gateway.database import Database
from knowledge_ops.gateway.directory import Project
from knowledge_ops.gateway.errors import ApiError

LEASE_FRACTION = 1 / 100
"""Of a minute's tokens. It bounds how far one gateway's unused tokens can shift a limit."""
WORK_MS_PER_REQUEST = 10
MIN_WORK_MS_PER_MINUTE = 30_000
WORK_MS_PER_BYTE = 10 / 2**20
LIMIT_NAMES = {
    "key": "requests_per_minute_per_key",
    "org": "requests_per_minute",
    "work": "work_ms_per_minute",
}
"""By the prefix of a bucket's name. `/v1/registry` uses the same names."""
LEASE = "SELECT * FROM knowledge_ops.lease_tokens($1, $2, $3, $4)"
DELETE_FULL_BUCKETS = """
    DELETE FROM knowledge_ops.rate_limits WHERE bucket IN (
        SELECT bucket FROM knowledge_ops.rate_limits
        WHERE full_at < extract(epoch FROM now()) FOR UPDATE SKIP LOCKED
    )
"""


@dataclass(slots=True, eq=False)
class _Bucket:
    name: str
    org: str
    per_minute: float
    balance: float = 0
    """Leased tokens that are unspent. A negative balance is debt that PostgreSQL does not have yet."""
    empty_until: float = 0
    lease: asyncio.Task[None] | None = None


class Buckets(NamedTuple):
    key_requests: _Bucket
    org_requests: _Bucket
    org_work: _Bucket
    """In milliseconds of database time and of transfer."""


def get_work_ms_per_minute(requests_per_minute: int) -> int:
    return max(MIN_WORK_MS_PER_MINUTE, WORK_MS_PER_REQUEST * requests_per_minute)


class RateLimiter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_name: dict[str, _Bucket] = {}
        self._by_kid: dict[str, tuple[Project, Buckets]] = {}
        self._in_debt: set[_Bucket] = set()

    async def acquire(self, caller: Caller) -> Buckets:
        """Charge one request and return the caller's buckets, or raise 429 if any of them is empty."""
        buckets = key_requests, org_requests, org_work = self._get_buckets(caller)
        while key_requests.balance < 1 or org_requests.balance < 1 or org_work.balance < 1:
            await self._refill(next(bucket for bucket in buckets if bucket.balance < 1))
        key_requests.balance -= 1
        org_requests.balance -= 1
        return buckets

    def charge_requests(self, buckets: Buckets, request_count: int) -> None:
        self._charge(buckets.key_requests, request_count)
        self._charge(buckets.org_requests, request_count)

    def charge_work(self, buckets: Buckets, query_seconds: float, byte_count: int) -> None:
        self._charge(buckets.org_work, 1000 * query_seconds + WORK_MS_PER_BYTE * byte_count)

    def refund_org_requests(self, buckets: Buckets, request_count: int) -> None:
        """Return requests to the org's bucket, so that a revoked key cannot exhaust it."""
        buckets.org_requests.balance += request_count

    async def settle_debts(self) -> None:
        """Record in PostgreSQL what requests have cost beyond their leases, so that other gateways see it."""
        for bucket in list(self._in_debt):
            if bucket.balance < 0:
                await self._lease_once(bucket, "(rate limits)")
            if bucket.balance >= 0:
                self._in_debt.discard(bucket)

    async def delete_full_buckets(self) -> None:
        await self._database.fetch_row_as("(rate limits)", DELETE_FULL_BUCKETS)

    def _charge(self, bucket: _Bucket, tokens: float) -> None:
        bucket.balance -= tokens
        if bucket.balance < 0:
            self._in_debt.add(bucket)

    def _get_buckets(self, caller: Caller) -> Buckets:
        cached = self._by_kid.get(caller.kid)
        if cached and cached[0] is caller.project:
            return cached[1]
        org = caller.project.tenant.org
        limits = caller.project.limits
        buckets = Buckets(
            self._get_bucket(f"key:{caller.kid}", org, limits.key_requests_per_minute),
            self._get_bucket(f"org:{org}", org, limits.requests_per_minute),
            self._get_bucket(f"work:{org}", org, get_work_ms_per_minute(limits.requests_per_minute)),
        )
        self._by_kid[caller.kid] = caller.project, buckets
        return buckets

    def _get_bucket(self, name: str, org: str, per_minute: float) -> _Bucket:
        bucket = self._by_name.setdefault(name, _Bucket(name, org, per_minute))
        if bucket.per_minute != per_minute:  # A lease at the previous limit must not outlast it.
            bucket.per_minute, bucket.balance, bucket.empty_until = per_minute, 0, 0
        return bucket

    async def _refill(self, bucket: _Bucket) -> None:
        retry_seconds = bucket.empty_until - time.monotonic()
        if retry_seconds > 0:
            limit = LIMIT_NAMES[bucket.name.partition(":")[0]]
            raise ApiError(
                "rate_limited",
                f"The limit `{limit}` of {bucket.per_minute} is used up. Retry-After says how long to wait.",
                fields={"limit": limit},
                headers={"Retry-After": str(math.ceil(retry_seconds))},
                cause=limit,
            )
        await self._lease_once(bucket, bucket.org)

    async def _lease_once(self, bucket: _Bucket, owner: str) -> None:
        """Wait for one lease. Concurrent callers share its statement, and its failure."""
        bucket.lease = bucket.lease or asyncio.create_task(self._lease(bucket, owner))
        await asyncio.shield(bucket.lease)

    async def _lease(self, bucket: _Bucket, owner: str) -> None:
        debt = max(0, -bucket.balance)
        requested = max(1, int(bucket.per_minute * LEASE_FRACTION))
        try:
            granted, retry_seconds = await self._database.fetch_row_as(
                owner, LEASE, bucket.name, bucket.per_minute, debt, requested
            )
        finally:
            bucket.lease = None
        bucket.balance += debt + granted
        if not granted:
            bucket.empty_until = time.monotonic() + retry_seconds
