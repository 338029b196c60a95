"""What work costs, counted and never timed."""

import sys
import tracemalloc

from gateway.common.slices import at_once

MB = 10**6
# json interns these each time it reads one. Unless they are kept, Python now and then rebuilds its table of 4 MB.
_CONSTANTS = [sys.intern(name) for name in ("NaN", "Infinity", "-Infinity")]


def repeated(unit, size):
    """A JSON array of about `size` bytes."""
    return b"[%s]" % b",".join([unit] * (size // (len(unit) + 1)))


def peak_of(steps):
    """The result, and the most memory that the work held."""
    tracemalloc.start()
    try:
        return at_once(steps), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def pauses_in(steps):
    return sum(1 for _ in steps)


def most_calls_between_pauses(steps):
    """Of functions, in Python or in C."""
    counts = [0]

    def count(frame, event, argument):
        counts[-1] += event in ("call", "c_call")

    previous = sys.getprofile()
    sys.setprofile(count)
    try:
        for _ in steps:
            counts.append(0)
    finally:
        sys.setprofile(previous)
    return max(counts)
