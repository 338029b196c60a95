"""The batcher behind key look-ups, holds, commits and the shared limiter."""

import asyncio

import pytest

from gateway.common.batching import Batcher

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def doubler(batches, gate=None):
    async def process(jobs):
        batches.append([job.item for job in jobs])
        await (gate.wait() if gate else asyncio.sleep(0))
        for job in jobs:
            job.answer(2 * job.item)

    return Batcher(process, 3)


async def test_jobs_that_wait_together_share_a_batch_up_to_its_size():
    batches = []
    assert await asyncio.gather(*map(doubler(batches).submit, range(5))) == [0, 2, 4, 6, 8]
    assert batches == [[0, 1, 2], [3, 4]]


async def test_a_job_whose_caller_has_gone_is_still_processed_and_harms_no_other():
    batches = []
    gone, kept = map(doubler(batches).submit, (1, 2))
    gone.cancel()
    assert (await kept, batches) == (4, [[1, 2]])


async def test_a_failure_ends_the_whole_queue_at_once_and_the_next_job_starts_afresh():
    batches = []
    batcher = doubler(batches)
    results = await asyncio.gather(*map(batcher.submit, (None, 1, 2, 3)), return_exceptions=True)
    assert [type(result) for result in results] == [TypeError] * 4
    assert (await batcher.submit(5), batches) == (10, [[None, 1, 2], [5]])


async def test_what_closing_could_not_finish_can_be_listed():
    batcher = doubler([], asyncio.Event())
    for item in range(4):
        batcher.submit(item)
    await batcher.close(0.01)
    await asyncio.sleep(0)
    assert [job.item for job in (*batcher.batch, *batcher.queue)] == [0, 1, 2, 3]
