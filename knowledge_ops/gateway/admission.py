"""Admission control: how many requests of a key and of an org one gateway holds, and how much memory."""

import asyncio
import time
from collections.abc import Callable

from knowledge_ops.gateway.callers import Caller
from knowledge_ops.gateway.database import QUEUE_TIMEOUT_SECONDS
from knowledge_ops.gateway.fair_pool import FairPool, QueueTimeoutError

MIB = 2**20
MEMORY_BUDGET_BYTES = 256 * MIB
MEMORY_SHARE = 1 / 4
DEFAULT_REQUEST_BYTES = 4 * MIB
"""A 1 MiB body or page part, one 2 MiB note, and the socket's write buffer."""
MAX_RUNNING_PER_KEY = 8
MAX_OPEN_REQUESTS = 640
"""Running and queued. A queued request can hold about 300 KiB of its body."""
MAX_OPEN_PER_KEY = 256


class AdmissionControl:
    def __init__(self) -> None:
        self.open_by_org = FairPool(MAX_OPEN_REQUESTS, share=1 / 2)
        self.open_by_key = FairPool(max_per_owner=MAX_OPEN_PER_KEY)
        self.running_by_key = FairPool(max_per_owner=MAX_RUNNING_PER_KEY)
        self.memory_by_org = FairPool(MEMORY_BUDGET_BYTES, MEMORY_SHARE)
        self._event_loop = FairPool(1)

    async def run_blocking[Result](self, org: str, function: Callable[[], Result]) -> Result:
        """Run CPU-bound work one call at a time, using at most a quarter of the event loop's time."""
        await self._event_loop.acquire(org, time.monotonic() + QUEUE_TIMEOUT_SECONDS)
        start_time = time.monotonic()
        try:
            return function()
        finally:
            idle_seconds = 3 * (time.monotonic() - start_time)
            asyncio.get_running_loop().call_later(idle_seconds, self._event_loop.release, org)


class Slot:
    """One request's claim on the gateway. It is held from before the handler until the last byte is sent."""

    __slots__ = ("_control", "_is_running", "_kid", "_memory_bytes", "_org")

    def __init__(self, control: AdmissionControl, caller: Caller, memory_bytes: int) -> None:
        """Join the queue, or raise QueueTimeoutError if it is full. Call `close` when the request ends."""
        self._control = control
        self._kid = caller.kid
        self._org = caller.project.tenant.org
        self._memory_bytes = memory_bytes
        self._is_running = False
        if not control.open_by_key.try_acquire(self._kid):
            raise QueueTimeoutError(is_over_share=True)
        if not control.open_by_org.try_acquire(self._org):
            control.open_by_key.release(self._kid)
            raise QueueTimeoutError(is_over_share=True)

    async def acquire(self, deadline: float) -> None:
        """Wait until the request may run."""
        await self._control.running_by_key.acquire(self._kid, deadline)
        try:
            await self._control.memory_by_org.acquire(self._org, deadline, self._memory_bytes)
        except BaseException:
            self._control.running_by_key.release(self._kid)
            raise
        self._is_running = True

    async def sleep(self, seconds: float) -> None:
        """Return to the queue for `seconds`, so that the request being waited for can run."""
        self._release()
        await asyncio.sleep(seconds)
        await self.acquire(time.monotonic() + QUEUE_TIMEOUT_SECONDS)

    def close(self) -> None:
        self._release()
        self._control.open_by_org.release(self._org)
        self._control.open_by_key.release(self._kid)

    def _release(self) -> None:
        if self._is_running:
            self._is_running = False
            self._control.memory_by_org.release(self._org, self._memory_bytes)
            self._control.running_by_key.release(self._kid)
