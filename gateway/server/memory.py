"""How the process collects its garbage, and hands freed memory back to the system.

glibc keeps what is freed between blocks that are still in use. Large bodies leave such holes, in new places each
time, so the process would grow for hours while it used no more.
"""

import asyncio
import ctypes
import gc

_EVERY = 10.0


def tune_collector() -> None:
    gc.freeze()  # what was loaded stays, so the collector need not look at it again
    # Calls leave almost no cycles, and by default it would look every few calls. The middle generation is kept small,
    # or one pass over the objects of a large translated request would hold the loop for 50 ms.
    gc.set_threshold(20_000, 1, 40)


async def return_freed_memory() -> None:
    """Until it is cancelled. Other C libraries have no such call, and less need of one."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await asyncio.to_thread(trim, ctypes.c_size_t(0))
        await asyncio.sleep(_EVERY)
