"""The retry loop: for each attempt, adapt the request, hold credit and send."""

import asyncio
import math
from collections.abc import Sequence
from typing import Generic, TypeVar

import httpx
from msgspec import Struct

from gateway.billing.holds import Hold, RoughQuote
from gateway.errors import AgentError, Category
from gateway.errors.error import changed, drop_tracebacks, failure
from gateway.identity.principal import Principal
from gateway.pipeline.call import Call
from gateway.pipeline.handler import CallHandler, Reply, SkippedTarget
from gateway.pipeline.services import Services
from gateway.store.database import HoldRequest
from gateway.upstream.breakers import Cooldown
from gateway.upstream.failures import LocalFailure
from gateway.upstream.headers import request_id_in
from gateway.upstream.plan import Attempt, Plan, Target
from gateway.upstream.responses import UpstreamResponse, open_response
from gateway.upstream.transport import is_connecting

T = TypeVar("T")


class AttemptLog(Struct, Generic[T]):
    """One attempt. Its times are on the monotonic clock."""

    target: Target[T]
    began: float
    failed: float | None = None  # None: it ends with the call, whose outcome it shares
    error: AgentError | None = None
    status: int | None = None  # these two are the upstream's, once it has answered
    request_id: str | None = None


class RetryLoop(Generic[T]):
    """One call's attempts. A deadline can end `run` anywhere, so what has happened is kept here as it happens."""

    def __init__(self, call: Call, principal: Principal, targets: Sequence[Target[T]], services: Services) -> None:
        self.attempts: list[AttemptLog[T]] = []
        self.steps: list[AttemptLog[T] | SkippedTarget] = []  # the attempts, with the skipped targets among them
        self.reported: AttemptLog[T] | None = None  # the attempt whose reply or failure the caller gets
        self.has_held = False
        self._passed_over: set[int] = set()  # each target's id()
        self._call = call
        self._principal = principal
        self._targets = targets
        self._services = services
        self._response: UpstreamResponse | None = None
        self._request: httpx.Request | None = None  # until it is answered or fails

    @property
    def upstream(self) -> str:
        """The label of the target tried last, or else of the first."""
        return (self.attempts[-1].target if self.attempts else self._targets[0]).label

    @property
    def request_left(self) -> bool:
        """Of the attempt in progress, or of the one that is answering."""
        return self._response is not None or (self._request is not None and not is_connecting(self._request))

    @property
    def was_refused(self) -> bool:
        """Whether the attempt in progress has had a failing status, though the reason may be still to come."""
        return self._response is not None and self._response.status >= 300

    async def run(self, handler: CallHandler[T]) -> Reply:
        services, config, clock = self._services, self._call.rules.config, self._services.clock
        deadline = self._call.started + config.timeouts.total
        plan = Plan(
            self._principal.org, self._targets, services.health, config.retries, deadline, services.jitter.random
        )
        while True:
            attempt = self._next(plan, clock.monotonic())
            if not isinstance(attempt, Attempt):
                await clock.sleep(attempt)
                continue
            target = attempt.target
            try:
                await handler.adapt(target)
            except LocalFailure:
                raise
            except AgentError as refusal:
                self._skip(plan, target, refusal)
                continue
            try:
                hold = await self._hold(handler, target)
            except AgentError as refusal:
                if not self._may_skip(target):
                    raise
                self._skip(plan, target, refusal)
                continue
            if target.pace:
                self._call.downstream.watch_for_hang_up()
                try:
                    await services.pacer.wait_turn(target.upstream, target.owner, target.pace, config.retries.max_wait)
                except AgentError as refusal:
                    self._skip(plan, target, refusal)
                    continue
            await self._call.wait_turn()
            await self._call.downstream.check_connected()  # so that no attempt is recorded for a caller who has left
            if reply := await self._attempt(handler, plan, attempt, hold):
                return reply

    async def close(self) -> None:
        response, self._response, self._request = self._response, None, None
        if response:
            await response.close()

    def _next(self, plan: Plan[T], now: float) -> Attempt[T] | float:
        try:
            attempt = plan.next(now)
        except AgentError as error:  # it may be an earlier attempt's, if that is the better advice
            self.reported = next((log for log in self.attempts if log.error is error), self.reported)
            self._note_passed_over(plan, now)
            raise
        if plan.passed_over and isinstance(attempt, Attempt):  # a target that is waited for has not been skipped
            self._note_passed_over(plan, now)
        return attempt

    def _note_passed_over(self, plan: Plan[T], now: float) -> None:
        for target, cooldown in plan.passed_over:
            if id(target) not in self._passed_over:
                self._passed_over.add(id(target))
                self.steps.append(SkippedTarget(target.label, target.model, _why_passed_over(cooldown, now)))

    def _skip(self, plan: Plan[T], target: Target[T], refusal: AgentError) -> None:
        drop_tracebacks(refusal)
        self.steps.append(SkippedTarget(target.label, target.model, changed(refusal)))
        plan.skip(refusal)

    async def _attempt(
        self, handler: CallHandler[T], plan: Plan[T], attempt: Attempt[T], hold: Hold | None
    ) -> Reply | None:
        """None if it failed, and the plan may have another."""
        clock, metrics = self._services.clock, self._services.metrics
        log = self.reported = AttemptLog(attempt.target, clock.monotonic())
        self.attempts.append(log)
        self.steps.append(log)
        plan.begin(log.began)
        try:
            reply = await handler.attempt(attempt, hold, self._send)
        except AgentError as error:
            drop_tracebacks(error)
            log.failed, log.error = clock.monotonic(), error
            if not isinstance(error, LocalFailure):
                metrics.attempt_ended(attempt.target.label, error.error_code)
            plan.fail(error, log.failed)
            self._call.downstream.watch_for_hang_up()
            await self.close()
            return None
        except BaseException:
            plan.abandon(clock.monotonic(), is_unanswered=self.request_left and self._response is None)
            raise
        metrics.attempt_ended(attempt.target.label, "OK")
        plan.succeed(clock.monotonic())
        return reply

    async def _send(self, transport: httpx.AsyncBaseTransport, request: httpx.Request) -> UpstreamResponse:
        await self._call.wait_turn()
        await self._call.downstream.check_connected()  # building the request can take long
        self._request = request
        asyncio.get_running_loop().call_soon(self._watch_if_connecting)
        self._response, self._request = await open_response(transport, request), None
        log = self.attempts[-1]
        log.status, log.request_id = self._response.status, request_id_in(self._response.raw_headers)
        await self._call.wait_turn()
        return self._response

    def _watch_if_connecting(self) -> None:
        """A new connection may take seconds, and nothing must be sent for a caller who goes meanwhile."""
        if self._request is not None and is_connecting(self._request):
            self._call.downstream.watch_for_hang_up()

    async def _hold(self, handler: CallHandler[T], target: Target[T]) -> Hold | None:
        call, quote = self._call, handler.quote(target)
        if quote is None:
            return None
        needs_balance = target.owner is None and call.rules.config.billing.mode == "prepaid"
        try:
            hold = await self._services.store.ledger.hold(
                HoldRequest(call.id, self._principal, quote, needs_balance, call.time)
            )
        except RoughQuote:
            await handler.refine_quote()
            return await self._hold(handler, target)
        self.has_held = True
        return hold

    def _may_skip(self, target: Target[T]) -> bool:
        """Want of credit is no reason to leave the first target, unless a fallback needs none."""
        first, *fallbacks = self._targets
        return target is not first or bool(self.attempts) or any(fallback.owner for fallback in fallbacks)


def _why_passed_over(cooldown: Cooldown, now: float) -> AgentError:
    """Not in the failure's own words: they came from another call, which may have been another organisation's."""
    state = "Its breaker is open" if cooldown.error.category is Category.TRANSIENT else "Its keys are in cooldown"
    return failure(cooldown.error.error_code, f"{state} for {math.ceil(cooldown.until - now)} s more.")
