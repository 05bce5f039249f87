"""A counted resource that several owners share: connections, bytes of memory, or request slots."""

import asyncio
import math
import time
from collections import Counter, deque
from dataclasses import dataclass

TIMEOUT_CHECK_SECONDS = 0.05
"""One timer serves all waiters, as a timer for each would slow every request under load."""


class QueueTimeoutError(Exception):
    def __init__(self, *, is_over_share: bool) -> None:
        self.is_over_share = is_over_share
        """True if the owner's own requests caused the wait, and False if other owners exhausted the pool."""


@dataclass(slots=True)
class _Waiter:
    amount: int
    deadline: float
    future: asyncio.Future[None]


class FairPool:
    """An owner holds at most `share` of what the other owners leave, so a new owner finds some of it free."""

    def __init__(self, capacity: float = math.inf, share: float = 1, max_per_owner: float = math.inf) -> None:
        self.free = capacity
        self._share = share
        self._max_per_owner = max_per_owner
        self._held: Counter[str] = Counter()
        self._waiters: dict[str, deque[_Waiter]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def try_acquire(self, owner: str, amount: int = 1) -> bool:
        """Acquire `amount` if the owner's share allows it now, ahead of any waiter. Return whether it did."""
        held = self._held.get(owner, 0)
        total = held + amount
        if amount > self.free or (
            held and total > min(self._max_per_owner, self._share * (self.free + held))
        ):
            return False
        self.free -= amount
        self._held[owner] = total
        return True

    async def acquire(self, owner: str, deadline: float, amount: int = 1) -> None:
        """Wait for `amount`. Raise QueueTimeoutError when `time.monotonic()` passes `deadline`."""
        if owner not in self._waiters and self.try_acquire(owner, amount):
            return
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiters.setdefault(owner, deque()).append(_Waiter(amount, deadline, future))
        self._timer = self._timer or loop.call_later(TIMEOUT_CHECK_SECONDS, self._expire_waiters)
        try:
            await future
        except asyncio.CancelledError:
            if not future.cancelled() and not future.exception():
                self.release(owner, amount)
            raise

    def release(self, owner: str, amount: int = 1) -> None:
        self.free += amount
        if held := self._held.pop(owner) - amount:
            self._held[owner] = held
        if self._waiters:
            self._wake_waiters()

    def _wake_waiters(self) -> None:
        """Serve the owners that hold the least first. Among equals, the one served last goes last."""
        for owner in sorted(self._waiters, key=self._held.__getitem__):
            queue = self._waiters[owner]
            original_length = len(queue)
            while queue and (queue[0].future.done() or self.try_acquire(owner, queue[0].amount)):
                future = queue.popleft().future
                if not future.done():
                    future.set_result(None)
            if len(queue) < original_length:
                del self._waiters[owner]
                if queue:
                    self._waiters[owner] = queue

    def _expire_waiters(self) -> None:
        now = time.monotonic()
        for owner, queue in self._waiters.items():
            for waiter in queue:
                if waiter.deadline <= now and not waiter.future.done():
                    waiter.future.set_exception(QueueTimeoutError(is_over_share=owner in self._held))
        self._wake_waiters()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(TIMEOUT_CHECK_SECONDS, self._expire_waiters) if self._waiters else None
