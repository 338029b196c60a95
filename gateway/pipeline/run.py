"""The pipeline. Every call goes down `Pipeline.serve`, from top to bottom."""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from gateway.common.ids import request_id
from gateway.errors import AgentError, Code
from gateway.errors.error import changed, failure
from gateway.formats.http import Headers
from gateway.pipeline.call import Call
from gateway.pipeline.deadline import Deadline
from gateway.pipeline.downstream import Downstream
from gateway.pipeline.handler import CallHandler, Charge, Outcome, Reply, Settlement
from gateway.pipeline.record import Progress, attempt_spans, build_record
from gateway.pipeline.replying import Ending, all_headers, cost_header, ending_of, finish, outcome_of, relay
from gateway.pipeline.retries import RetryLoop
from gateway.pipeline.services import Services
from gateway.store.ledger import store_is_down
from gateway.store.records import Binding, Record
from gateway.telemetry.logs import audit_line

Handler = CallHandler[Any]

_SETTLED_POLL = 0.01


class Pipeline:
    def __init__(self, services: Services) -> None:
        self.services = services
        self._running: set[Deadline] = set()
        self._unsettled = 0

    async def serve(self, downstream: Downstream, kind: str, new_handler: Callable[[Call, Services], Handler]) -> None:
        clock = self.services.clock
        now = clock.time()
        call = Call(request_id(now), kind, now, clock.monotonic(), self.services.rules, downstream)
        handler, progress = new_handler(call, self.services), Progress()
        outcome = Outcome(hung_up=True)  # it stands if the server cancels the task
        self._unsettled += 1
        try:
            outcome = await self._run(call, handler, progress)
            outcome = await _reviewed(call, handler, outcome)
        finally:
            ending, cost = await self._settle(call, handler, progress, outcome)
        headers = _headers(call, handler, progress, ending.reply) if ending.reply else []
        await finish(downstream, ending, [*headers, cost_header(cost)] if progress.has_held else headers)

    async def check_deadlines(self) -> None:
        now = self.services.clock.monotonic()
        for deadline in self._running:
            deadline.check_time(now)

    def interrupt_all(self, error: AgentError) -> None:
        for deadline in self._running:
            deadline.interrupt(changed(error))

    async def wait_until_settled(self, timeout: float) -> None:
        for _ in range(round(timeout / _SETTLED_POLL)):
            if not self._unsettled:
                return
            await asyncio.sleep(_SETTLED_POLL)

    async def _run(self, call: Call, handler: Handler, progress: Progress) -> Outcome:
        """Hang-ups, timeouts and shutdown all act through the deadline, so they interrupt nothing after this."""
        self.services.metrics.add("in_flight", call.kind)
        try:
            with Deadline(call, self._running) as deadline:
                reply = await self._get_reply(call, handler, progress, deadline)
                if reply.stream:
                    deadline.stop_on_hang_up()
                    reply = await relay(call.downstream, reply, _headers(call, handler, progress, reply))
            return Outcome(reply)
        except Exception as cause:
            return outcome_of(cause, call.id)
        finally:
            self.services.metrics.add("in_flight", call.kind, amount=-1)
            if progress.retries:
                await progress.retries.close()

    async def _get_reply(self, call: Call, handler: Handler, progress: Progress, deadline: Deadline) -> Reply:
        services = self.services
        if len(self._running) > call.rules.config.limits.in_flight:
            raise failure(Code.GATEWAY_UNAVAILABLE, "The gateway has as many calls as it can take.", retry_after=1)
        if handler.refusal:
            raise changed(handler.refusal)
        principal = progress.principal = await services.authenticator.authenticate(call.downstream.headers, call.time)
        scopes = handler.limit_scopes(principal)
        progress.allowance, progress.scopes = await services.limiter.admit(call.id, scopes), scopes
        await handler.read()
        progress.access = await handler.authorise(principal)
        if progress.access.refusal:
            raise progress.access.refusal
        targets = await handler.prepare(principal)
        if isinstance(targets, Reply):
            return targets
        if handler.stops_on_hang_up:
            deadline.stop_on_hang_up()
        progress.retries = RetryLoop(call, principal, targets, services)
        return await progress.retries.run(handler)

    async def _settle(self, call: Call, handler: Handler, progress: Progress, outcome: Outcome) -> tuple[Ending, int]:
        """Stores and reports the call. Returns what the caller is to be told, and what it cost."""
        clock, attempts = self.services.clock, len(progress.attempts)
        try:
            settlement = handler.settle(outcome)
        except Exception as bug:  # the hold must still be released
            settlement, outcome = Settlement(), outcome_of(bug, call.id)

        def conclude(outcome: Outcome) -> tuple[Ending, Record]:
            ending = ending_of(call, handler, outcome, attempts, clock.time())
            seconds = clock.monotonic() - call.started
            return ending, build_record(call, progress, outcome.denial, settlement, ending, seconds)

        ending, record = conclude(outcome)
        try:
            is_stored = await self._store(record, progress, settlement.binding)
            if outcome.reply and not (is_stored or outcome.error):  # no answer leaves before its charge is stored
                ending, record = conclude(Outcome(error=store_is_down()))
        finally:
            self._unsettled -= 1
            self._report(call, handler, progress, record, settlement.charge, ending.error)
        return ending, record.cost

    async def _store(self, record: Record, progress: Progress, binding: Binding | None) -> bool:
        """The charge is queued before anything is awaited, so cancelling the task cannot lose it."""
        store, committed = self.services.store, None
        if not progress.scopes:  # a flood of 401s or 429s must not fill the store
            store.recent_rejections.append(record)
            return True
        if progress.has_held or binding:
            committed = store.ledger.settle(record, binding)
        elif record.decision or record.error_code:
            store.ledger.note(record)
        tokens = record.input_tokens + record.output_tokens
        await self.services.limiter.finish(record.request_id, progress.scopes, tokens)
        return committed is None or await committed

    def _report(
        self,
        call: Call,
        handler: Handler,
        progress: Progress,
        record: Record,
        charge: Charge | None,
        error: AgentError | None,
    ) -> None:
        services = self.services
        seconds = services.clock.monotonic() - call.started
        services.metrics.call_ended(record, error.category if error else "none", seconds)
        if charge and charge.usage:
            services.metrics.tokens_used(record, charge.model_label, charge.usage)
        services.store.count_call(record.time, record.org, record.error_code or "OK")
        services.audit.write(audit_line(record))
        if services.tracer:
            spans = attempt_spans(call, handler, progress.attempts)
            services.tracer.call_ended(record, call.downstream, seconds, spans)


async def _reviewed(call: Call, handler: Handler, outcome: Outcome) -> Outcome:
    try:
        error = await handler.review(outcome)
    except Exception as bug:
        return outcome_of(bug, call.id)
    return outcome if error is outcome.error else replace(outcome, error=error)


def _headers(call: Call, handler: Handler, progress: Progress, reply: Reply) -> Headers:
    own = handler.reply_headers()
    if allowance := progress.allowance:
        own = [
            (b"x-ratelimit-limit-requests", b"%d" % math.ceil(allowance.limit.per_minute)),
            (b"x-ratelimit-remaining-requests", b"%d" % allowance.remaining),
            (b"x-ratelimit-reset-requests", b"%.3fs" % allowance.full_in),
            *own,
        ]
    return all_headers(reply, call.id, len(progress.attempts), own)
