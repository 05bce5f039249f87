"""The gateway's background tasks. A failure is logged, and stops neither another task nor another tenant."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from blueprint.tenants import fold
from knowledge_ops.aws.errors import EXPECTED_ERRORS, explain
from knowledge_ops.gateway.context import Services
from knowledge_ops.gateway.database import PING_INTERVAL_SECONDS
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.gateway.quota_monitor import QuotaMonitor
from knowledge_ops.gateway.records import Log, Meter

SETTLE_INTERVAL_SECONDS = 1
SAVE_INTERVAL_SECONDS = 10
REFRESH_INTERVAL_SECONDS = 30
QUOTA_INTERVAL_SECONDS = 30
EXPIRY_INTERVAL_SECONDS = 3600
EXPIRE = "SELECT knowledge_ops.expire_notes($1, $2)"


@contextmanager
def _log_failure(log: Log, task_name: str, tenant: str | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as exception:
        is_from_aws = isinstance(exception, EXPECTED_ERRORS)
        error = (
            ApiError("unavailable", cause=explain(exception))
            if is_from_aws
            else ApiError.from_exception(exception)
        )
        log.add({"upkeep": task_name, "tenant": tenant, "error": error.code, "cause": error.cause})


class BatchQueue:
    """Runs one job for each tenant, round-robin. A job is an async iterator that yields after each batch."""

    def __init__(self, name: str, log: Log) -> None:
        self._name = name
        self._log = log
        self._jobs: asyncio.Queue[tuple[str, AsyncIterator[None]]] = asyncio.Queue()
        self._tenants: set[str] = set()

    def add_job(self, tenant: str, job: AsyncIterator[None]) -> None:
        """Queue `job`, unless the tenant's previous one is unfinished."""
        if tenant not in self._tenants:
            self._tenants.add(tenant)
            self._jobs.put_nowait((tenant, job))

    async def run(self) -> None:
        while True:
            tenant, job = await self._jobs.get()
            has_more = False
            with _log_failure(self._log, self._name, tenant):
                has_more = await anext(job, False) is None
            if has_more:
                self._jobs.put_nowait((tenant, job))
            else:
                self._tenants.remove(tenant)


class Maintenance:
    def __init__(self, services: Services, log: Log, meter: Meter, quota_monitor: QuotaMonitor) -> None:
        self._services = services
        self._log = log
        self._meter = meter
        self._quota_monitor = quota_monitor
        self._expiry_queue = BatchQueue("expire_notes", log)
        self._measurement_queue = BatchQueue("measure_storage", log)
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        """Run until `stop`, and then save the traffic once more."""
        services = self._services
        schedule = [
            (PING_INTERVAL_SECONDS, services.database.ping),
            (SETTLE_INTERVAL_SECONDS, services.rate_limiter.settle_debts),
            (REFRESH_INTERVAL_SECONDS, self._refresh),
            (QUOTA_INTERVAL_SECONDS, self._queue_measurements),
            (QUOTA_INTERVAL_SECONDS, self._quota_monitor.publish_metric),
            (EXPIRY_INTERVAL_SECONDS, self._queue_expiry),
            (EXPIRY_INTERVAL_SECONDS, services.rate_limiter.delete_full_buckets),
        ]
        loops = [self._repeat(*entry) for entry in schedule]
        tasks = list(
            map(asyncio.create_task, [*loops, self._expiry_queue.run(), self._measurement_queue.run()])
        )
        await self._repeat(
            SAVE_INTERVAL_SECONDS, self._meter.save
        )  # Cancelling a save would lose its counts.
        for task in tasks:
            task.cancel()
        with _log_failure(self._log, "save"):
            await self._meter.save()

    def stop(self) -> None:
        self._stopping.set()

    async def _repeat(self, interval_seconds: int, function: Callable[[], Awaitable[None]]) -> None:
        stopping = asyncio.create_task(self._stopping.wait())
        while not stopping.done():
            with _log_failure(self._log, function.__name__.lstrip("_")):
                await function()
            await asyncio.wait([stopping], timeout=interval_seconds)

    async def _refresh(self) -> None:
        self._services.sessions.forget_stale()
        await self._services.directory.refresh()

    async def _queue_measurements(self) -> None:
        for org in await self._quota_monitor.claim_due_orgs():
            self._measurement_queue.add_job(org, self._quota_monitor.measure_org(org))

    async def _queue_expiry(self) -> None:
        """A deleted note is kept for as long as its org's bucket keeps a deleted object."""
        env = self._services.directory.current.published.environment
        for tenant in env.tenants():
            days = env.old_versions_days(tenant.bucket.label)
            tenant_id = fold(tenant.id)
            self._expiry_queue.add_job(
                tenant_id, self._expire_notes(tenant_id, timedelta(days) if days else None)
            )

    async def _expire_notes(self, tenant_id: str, retention: timedelta | None) -> AsyncIterator[None]:
        while (await self._services.database.fetch_row_as("(expiry)", EXPIRE, tenant_id, retention))[0]:
            yield
