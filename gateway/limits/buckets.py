"""Token buckets with an exact wait.

A bucket is one number: the moment at which it will be full again, in microseconds. Taking from it moves that
moment later, and a bucket that nobody remembers is full.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

from msgspec import Struct

from gateway.errors import AgentError, Code
from gateway.errors.error import failure

MICRO = 10**6
MINUTE = 60 * MICRO


@dataclass(frozen=True)
class Limit:
    per_minute: float
    burst: int
    tokens_per_minute: int | None = None
    concurrent: int | None = None

    @cached_property
    def interval(self) -> int:
        """How long one call takes to drip back."""
        return max(1, round(MINUTE / self.per_minute))


class LimitScope(Struct, frozen=True):
    """One key or organisation, with its limit."""

    kind: str
    id: str
    limit: Limit


class Level(Struct):
    """A scope's state: how far each bucket is from full, in microseconds, and the calls running."""

    calls_owed: int = 0
    tokens_owed: int = 0
    running: int = 0


class Allowance(Struct):
    """What is left of the tightest bucket after a call was admitted."""

    limit: Limit
    remaining: int
    full_in: float


def admit_call(scopes: Sequence[LimitScope], levels: Sequence[Level]) -> Allowance:
    """Admits one call to every scope, or raises with the longest wait among those that refuse it."""
    refusals: list[tuple[int, str, str]] = []
    tightest = None
    for scope, level in zip(scopes, levels, strict=True):
        limit = scope.limit
        owed = level.calls_owed + limit.interval
        spare = limit.burst * limit.interval - owed
        if spare < 0:
            refusals.append((-spare, scope.kind, "requests"))
        if limit.tokens_per_minute and level.tokens_owed >= MINUTE:
            refusals.append((level.tokens_owed - MINUTE + 1, scope.kind, "tokens"))
        if limit.concurrent and level.running >= limit.concurrent:
            refusals.append((MICRO, scope.kind, "concurrent"))
        if tightest is None or spare // limit.interval < tightest.remaining:
            tightest = Allowance(limit, spare // limit.interval, owed / MICRO)
    if refusals:
        raise _refused(*max(refusals, key=itemgetter(0)))
    assert tightest is not None
    return tightest


def token_debt(limit: Limit, tokens: int) -> int:
    return tokens * MINUTE // limit.tokens_per_minute if limit.tokens_per_minute else 0


def _refused(wait: int, scope: str, what: str) -> AgentError:
    error = failure(Code.RATE_LIMITED, retry_after=wait / MICRO, scope=scope)
    return error if what == "requests" else error.with_metadata(limit=what)
