"""Long work shares the event loop."""

import asyncio
import itertools

import pytest

from gateway.common import slices


@pytest.fixture
def slow_steps(monkeypatch):
    """Every step uses up a slice."""
    monkeypatch.setattr(slices, "perf_counter", itertools.count().__next__)


def work(log, name, steps):
    for _ in range(steps):
        log.append(name)
        yield
    return name


def test_short_work_never_waits(monkeypatch):
    monkeypatch.setattr(slices, "perf_counter", lambda: 0)
    with pytest.raises(StopIteration, match="done"):
        slices.in_slices(work([], "done", 100)).send(None)


def test_a_turn_of_the_loop_runs_one_slice_however_many_tasks_have_long_work(slow_steps):
    log = []

    async def run():
        tasks = asyncio.gather(*(slices.in_slices(work(log, number, 5)) for number in range(20)))
        await asyncio.sleep(0)
        log.clear()  # each has had its first slice
        while not tasks.done():
            log.append("turn")
            await asyncio.sleep(0)
        return await tasks

    assert asyncio.run(run()) == list(range(20))
    assert [entry for entry in log if entry != "turn"] == list(range(20)) * 4
    assert all("turn" in pair for pair in itertools.pairwise(log))


def test_a_cancelled_task_does_not_block_the_queue(slow_steps):
    async def run():
        tasks = [asyncio.create_task(slices.in_slices(work([], number, 5))) for number in range(3)]
        await asyncio.sleep(0)
        for task in tasks[:2]:
            task.cancel()
        return await tasks[2]

    assert asyncio.run(run()) == 2
