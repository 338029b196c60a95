"""Buckets and counts in Valkey or Redis. All the operations that are waiting go in one call of `valkey.lua`."""

import asyncio
import hashlib
import logging
import math
from collections.abc import Sequence
from importlib.resources import files
from itertools import count
from typing import Any, Self

import msgspec
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, RedisError, ResponseError

from gateway.common.batching import Batcher, Job
from gateway.common.clock import Clock
from gateway.common.supervision import PeriodicTask, TaskHealth
from gateway.errors import AgentError
from gateway.limits.buckets import MICRO, Allowance, Level, LimitScope, admit_call, token_debt
from gateway.limits.limiter import MemoryLimiter
from gateway.store.database import StoreError

log = logging.getLogger("gateway")

_WAIT = 1.0
_LEASE = 30.0
_CHECKS_A_LEASE, _CHECKS_A_RENEWAL = 30, 10
_BATCH_SIZE = 500  # the server does nothing else while it runs a batch

_Operation = tuple[Any, ...]
_Answer = list[int] | None  # None: the server cannot be used


class ValkeyLimiter:
    def __init__(self, client: Redis, clock: Clock, lease: float) -> None:
        self.is_up = True
        self._client = client
        self._script = client.register_script(files("gateway.store").joinpath("valkey.lua").read_text())
        self._lease = lease
        self._fallback = MemoryLimiter(clock)
        self._admitted_by_fallback: set[str] = set()
        self._leases: dict[str, list[str]] = {}  # the scopes in which each running call has a concurrency slot
        # A batch that timed out may still run. So these hold every call whose slots were sent, answered or not: those
        # that are running, and those that have ended. An outage adds none, so `limits.in_flight` bounds them.
        self._sent: set[str] = set()
        self._unreleased: dict[str, list[str]] = {}
        self._released_once: dict[str, list[str]] = {}
        self._operations: Batcher[_Operation, _Answer] = Batcher(self._send, _BATCH_SIZE)
        self._checks, pause = count(1), lease / _CHECKS_A_LEASE
        self._watcher = PeriodicTask("limiter_watcher", pause, self._check, delay=pause)
        self.background_tasks: Sequence[TaskHealth] = (self._watcher.health,)

    @classmethod
    async def open(cls, url: str, clock: Clock, lease: float = _LEASE) -> Self:
        """It opens even if the server is down."""
        try:
            client = Redis.from_url(
                f"redis{url.removeprefix('valkey')}" if url.startswith("valkey") else url,
                protocol=2,
                socket_timeout=None,  # each batch has a deadline
                retry=Retry(NoBackoff(), 0),  # a batch that is sent twice takes twice
            )
            client.connection_pool.make_connection()  # type: ignore[no-untyped-call]  # checks the options
        except (ValueError, TypeError, RedisError):  # their messages quote parts of the URL
            raise StoreError(
                "the limiter's URL cannot be used; check its options, and percent-encode / ? # @ : in its password"
            ) from None
        limiter = cls(client, clock, lease)
        await limiter._probe()
        return limiter

    async def admit(self, request_id: str, scopes: Sequence[LimitScope]) -> Allowance:
        limits = [_for_script(scope) for scope in scopes]
        leases = [name for name, _, _, _, concurrent in limits if concurrent]
        if leases and self.is_up:
            self._sent.add(request_id)
        try:
            levels = await self._ask("admit", request_id, limits)
            if levels is None:
                allowance = await self._fallback.admit(request_id, scopes)
                self._admitted_by_fallback.add(request_id)
        except BaseException:  # cancelled, or refused by the fallback: the call will never be finished
            if self._note_ended(request_id, leases) and self.is_up:
                self._operations.submit(("finish", request_id, leases, {}))
            raise
        if levels is not None:
            try:
                allowance = admit_call(scopes, [Level(*levels[at : at + 3]) for at in range(0, len(levels), 3)])
            except AgentError:  # the server refused it too
                self._sent.discard(request_id)
                raise
        if leases:
            self._leases[request_id] = leases
        return allowance

    async def finish(self, request_id: str, scopes: Sequence[LimitScope], tokens: int) -> None:
        if request_id in self._admitted_by_fallback:
            self._admitted_by_fallback.remove(request_id)
            await self._fallback.finish(request_id, scopes, 0)
        leases = self._leases.pop(request_id, [])
        debts = {f"{scope.kind}:{scope.id}": debt for scope in scopes if (debt := token_debt(scope.limit, tokens))}
        if not (leases or debts):
            return
        self._note_ended(request_id, leases)
        if await self._ask("finish", request_id, leases, debts) is None:
            self._fallback.debit(scopes, tokens)
        else:
            self._unreleased.pop(request_id, None)

    async def bump(self, name: str, lifetime: float) -> int:
        answer = await self._ask("bump", _digest(name), math.ceil(lifetime * 1000))
        return answer[0] if answer else await self._fallback.bump(name, lifetime)

    async def count(self, name: str) -> int:
        answer = await self._ask("count", _digest(name))
        return answer[0] if answer else await self._fallback.count(name)

    async def clear(self, name: str) -> None:
        await self._fallback.clear(name)
        await self._ask("clear", _digest(name))

    async def close(self) -> None:
        await self._watcher.stop()
        if self._unreleased:
            await self._probe()
        await self._operations.close()
        try:
            async with asyncio.timeout(_WAIT):
                await self._client.aclose()
        except (RedisError, OSError) as error:
            log.error("the limiter's connection did not close: %s", _reason(error))

    def _note_ended(self, request_id: str, leases: list[str]) -> bool:
        """Whether the server may have slots for this call. If so, each probe releases them until one is answered."""
        if request_id not in self._sent:
            return False
        self._sent.remove(request_id)
        self._unreleased[request_id] = leases
        return True

    async def _check(self) -> None:
        """Notices an outage and its end, and renews the concurrency slots of running calls."""
        was_up = self.is_up
        await self._probe()
        if (next(self._checks) % _CHECKS_A_RENEWAL == 0 or not was_up) and self._leases and self.is_up:
            self._sent.update(self._leases)
            await self._ask("renew", dict(self._leases))

    async def _probe(self) -> None:
        """A write, since a server that is full or read-only still answers a ping.

        The slots of ended calls are released in the same batch, so no call is judged by them once the server is back.
        They are released again by the next probe, in case the batch that took them was overtaken.
        """
        ended = dict(self._unreleased)
        if ended or self._released_once:
            self._operations.submit(("release", self._released_once | ended))
        if await self._operations.submit(("bump", "probe", 1)) is not None:
            self._released_once = ended
            for request_id in ended:
                self._unreleased.pop(request_id, None)
            if self._unreleased:  # these ended while the probe waited
                self._operations.submit(("release", dict(self._unreleased)))

    async def _ask(self, *operation: Any) -> list[int] | None:
        return await self._operations.submit(operation) if self.is_up else None

    async def _send(self, jobs: list[Job[_Operation, _Answer]]) -> None:
        try:
            operations = msgspec.json.encode([job.item for job in jobs])
            async with asyncio.timeout(_WAIT):
                results = msgspec.json.decode(await self._script(args=(operations, round(self._lease * MICRO))))
        except Exception as error:  # whatever it is, calls go on
            if self.is_up:
                log.error("cannot use the shared limiter, so this replica limits alone: %s", _reason(error))
            self.is_up = False
            for job in (*jobs, *self._operations.take_queue()):
                job.answer(None)
            return
        if not self.is_up:
            log.info("the shared limiter is back")
        self.is_up = True
        for job, result in zip(jobs, results, strict=True):
            job.answer(result)


def _for_script(scope: LimitScope) -> tuple[str, int, int, bool, int]:
    limit = scope.limit
    return f"{scope.kind}:{scope.id}", limit.interval, limit.burst, bool(limit.tokens_per_minute), limit.concurrent or 0


def _digest(name: str) -> str:
    """A count's name holds a caller's text, of any length."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def _reason(error: Exception) -> str:
    """The client's own text names the host: in a mistyped URL, that is a piece of the password."""
    if isinstance(error, AuthenticationError):
        return "it refused the user name or password"
    if isinstance(error, ResponseError):
        return str(error).partition(", with args")[0]
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return f"no connection ({type(error.__context__ or error).__name__})"
