import asyncio
import math

import pytest

from knowledge_ops.gateway.fair_pool import FairPool, QueueTimeoutError


def acquire_all(pool, owner):
    amount = 0
    while pool.try_acquire(owner):
        amount += 1
    return amount


def test_each_owner_gets_its_share_of_what_the_others_leave():
    pool = FairPool(12, share=3 / 4)
    assert [acquire_all(pool, owner) for owner in "abcd"] == [9, 2, 1, 0]


def test_owner_that_holds_least_is_served_first():
    async def run():
        pool = FairPool(2)
        acquire_all(pool, "busy")
        waiters = [asyncio.create_task(pool.acquire(owner, math.inf)) for owner in ("busy", "busy", "quiet")]
        await asyncio.sleep(0)
        pool.release("busy")
        await asyncio.sleep(0)
        return [waiter.done() for waiter in waiters]

    assert asyncio.run(run()) == [False, False, True]


@pytest.mark.parametrize(("owner", "is_over_share"), [("busy", True), ("quiet", False)])
def test_timeout_says_whether_the_owner_caused_the_wait(owner, is_over_share):
    pool = FairPool(1)
    acquire_all(pool, "busy")
    with pytest.raises(QueueTimeoutError) as caught:
        asyncio.run(pool.acquire(owner, deadline=0))
    assert caught.value.is_over_share == is_over_share
    pool.release("busy")
    assert acquire_all(pool, "other") == 1


@pytest.mark.parametrize("is_granted", [False, True])
def test_cancelled_waiter_holds_nothing(is_granted):
    async def run():
        pool = FairPool(1)
        acquire_all(pool, "busy")
        waiter = asyncio.create_task(pool.acquire("quiet", math.inf))
        await asyncio.sleep(0)
        steps = [waiter.cancel, lambda: pool.release("busy")]
        for step in reversed(steps) if is_granted else steps:
            step()
        await asyncio.wait([waiter])
        return acquire_all(pool, "other")

    assert asyncio.run(run()) == 1
