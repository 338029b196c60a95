"""The scheduler that shares the event loop between organisations. Work moves an injected clock."""

import asyncio

import pytest

from gateway.pipeline import fairness
from gateway.pipeline.fairness import FairScheduler


class Scene:
    def __init__(self, monkeypatch):
        self.now, self.steps, self.waits, self._sleep = 100.0, [], [], asyncio.sleep
        self.scheduler = FairScheduler(lambda: self.now)
        monkeypatch.setattr(fairness.asyncio, "sleep", self.sleep)

    async def sleep(self, seconds):
        """Time passes while the loop turns twenty times."""
        self.waits.append(seconds)
        until = self.now + seconds
        for _ in range(20):
            await self._sleep(0)
        self.now = max(self.now, until)

    async def call(self, org, step_seconds, steps=1):
        async def work():
            for _ in range(steps):
                self.now += step_seconds
                self.steps.append(org)
                await self._sleep(0)
            return org

        return await self.scheduler.run(org, work())

    def run(self, *calls):
        async def together():
            return await asyncio.gather(*(self.call(*call) for call in calls))

        return asyncio.run(together())


@pytest.fixture
def scene(monkeypatch):
    return Scene(monkeypatch)


def test_a_burst_of_heavy_calls_delays_anothers_call_by_one_of_them(scene):
    scene.run(("quiet", 0.0001))
    assert scene.run(*[("heavy", 0.02)] * 30, ("quiet", 0.0001, 10)) == ["heavy"] * 30 + ["quiet"]
    assert scene.steps[1:12] == ["heavy"] + ["quiet"] * 10


@pytest.mark.parametrize("calls", [[("alone", 0.02, 5)] * 10, [("a", 0.0004, 50), ("b", 0.0004, 50)] * 10])
def test_an_organisation_alone_and_ordinary_calls_never_wait(scene, calls):
    scene.run(*calls)
    assert scene.waits == []


def test_a_call_is_not_paused_while_it_holds_what_others_need(scene):
    async def heavy(lock):
        async with lock:
            scene.now += 1
            await asyncio.to_thread(int)
        waits_under_the_lock = len(scene.waits)
        await scene._sleep(0)
        return waits_under_the_lock, len(scene.waits)

    async def run():
        return await scene.scheduler.run("heavy", heavy(asyncio.Lock()))

    scene.run(("quiet", 0))
    assert asyncio.run(run()) == (0, 1)


def test_a_call_that_is_cancelled_during_its_pause_handles_that_itself(scene):
    async def work():
        scene.now += 1
        try:
            await scene._sleep(0)
        except asyncio.CancelledError:
            return "cleaned up"

    async def cancel_it():
        async def scheduled():
            return await scene.scheduler.run("heavy", work())

        task = asyncio.create_task(scheduled())
        while not scene.waits:
            await scene._sleep(0)
        task.cancel()
        return await task

    scene.run(("quiet", 0))
    assert asyncio.run(cancel_it()) == "cleaned up"


@pytest.mark.parametrize(("begun", "ended", "order"), [(3, 0, "aabb"), (4, 0, "abab"), (4, 1, "aabb")])
def test_only_a_busy_organisations_calls_take_each_step_together(begun, ended, order):
    scheduler, steps = FairScheduler(), []
    for org in ["busy"] * begun + ["other"] * 20:
        scheduler.call_began(org)
    for _ in range(ended):
        scheduler.call_ended("busy")

    async def call(name):
        steps.append(name)
        await scheduler.wait_turn("busy")
        steps.append(name)

    async def together():
        await asyncio.gather(call("a"), call("b"))

    asyncio.run(together())
    assert "".join(steps) == order
