"""The pipeline. Every call goes down `Pipeline.serve`, from top to bottom."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from gateway.common.ids import request_id
from gateway.errors import AgentError, Code
from gateway.errors.error import changed, failure
from gateway.formats.http import Headers
from gateway.identity.keys import LapsedKey
from gateway.identity.principal import Principal
from gateway.pipeline.attribution import read_attribution
from gateway.pipeline.buffers import Buffers
from gateway.pipeline.call import Call
from gateway.pipeline.deadline import Deadline
from gateway.pipeline.deferring import keep_deferred
from gateway.pipeline.downstream import Downstream, HangUp
from gateway.pipeline.fairness import FairScheduler
from gateway.pipeline.filtering import Filtering
from gateway.pipeline.handler import Access, CallHandler, Outcome, Reply
from gateway.pipeline.masking import auditable
from gateway.pipeline.progress import Progress
from gateway.pipeline.record import attempt_spans, attribution_of, build_record
from gateway.pipeline.replying import (
    Ending,
    all_headers,
    cost_header,
    ending_of,
    finish,
    is_slow_to_send,
    outcome_of,
    relay,
    send_most,
)
from gateway.pipeline.retries import RetryLoop
from gateway.pipeline.services import Services
from gateway.pipeline.workload_tokens import authenticate_key_or_jwt, refuse_jwt_in_url
from gateway.rules.filters import CallerFilters
from gateway.store.database import StoreError
from gateway.store.ledger import store_is_down
from gateway.store.org_budgets import OrgBudgets
from gateway.store.records import Record
from gateway.telemetry.audit import audit_line

Handler = CallHandler[Any]

_SETTLED_POLL = 0.01
_UPSTREAM_ID = b"x-upstream-request-id"


class Pipeline:
    def __init__(self, services: Services) -> None:
        self.services = services
        self._running = services.running
        self._unsettled = 0
        self._scheduler = FairScheduler()
        self._org_budgets = OrgBudgets(services.store)

    async def serve(self, downstream: Downstream, kind: str, new_handler: Callable[[Call, Services], Handler]) -> None:
        call = self._new_call(downstream, kind)
        handler, progress = new_handler(call, self.services), Progress()
        outcome = Outcome(hung_up=True)  # it stands if the server cancels the task
        self._unsettled += 1
        try:
            try:
                outcome = await self._run(call, handler, progress)
                await call.wait_turn()
                outcome = await _reviewed(call, handler, _with_progress(outcome, progress))
            finally:
                ending, headers = await self._settle(call, handler, progress, outcome)
            if ending.reply and is_slow_to_send(downstream, ending.reply):
                ending = await self._send_most(call, ending, headers)
        finally:  # before the last bytes, so that the caller's next call finds its slot free
            await self._release(call, progress)
        await finish(downstream, ending, headers)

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

    def _new_call(self, downstream: Downstream, kind: str) -> Call:
        rules, clock = self.services.rules, self.services.clock
        now, buffers = clock.time(), Buffers(self.services.buffers, rules.config.limits.buffered_bytes)
        return Call(request_id(now), kind, now, clock.monotonic(), rules, downstream, buffers, self._scheduler)

    async def _run(self, call: Call, handler: Handler, progress: Progress) -> Outcome:
        """Hang-ups, timeouts and shutdown all act through the deadline, so they cannot interrupt settling."""
        self.services.metrics.add("in_flight", call.kind)
        try:
            with Deadline(call, self._running) as deadline:
                principal = await self._admit(call, handler, progress)
                work = self._answer(call, handler, principal, progress, deadline)
                return Outcome(await self._scheduler.run(principal.org, work))
        except Exception as cause:
            outcome = outcome_of(cause, call.id)
            progress.failure = outcome.error
            return outcome
        finally:
            self.services.metrics.add("in_flight", call.kind, amount=-1)
            if progress.retries:
                progress.request_left = progress.retries.request_left
                progress.was_refused = progress.retries.was_refused
                await progress.retries.close()

    async def _admit(self, call: Call, handler: Handler, progress: Progress) -> Principal:
        services = self.services
        if len(self._running) > call.rules.config.limits.in_flight:
            raise failure(Code.GATEWAY_UNAVAILABLE, "The gateway has as many calls as it can take.", retry_after=1)
        if handler.refusal:
            with suppress(AgentError, StoreError):  # the key is read for the record alone
                progress.access = await handler.authorise(await self._authenticate(call, progress))
            raise changed(handler.refusal)
        principal = await self._authenticate(call, progress)
        scopes = handler.limit_scopes(principal)
        progress.allowance, progress.scopes = await services.limiter.admit(call.id, scopes), scopes
        call.buffers.org = principal.org
        self._scheduler.call_began(principal.org)
        progress.stated = read_attribution(call)
        if org_budget := await self._org_budgets.of(principal.org):
            principal = progress.principal = replace(principal, org_budget=org_budget)
        return principal

    async def _authenticate(self, call: Call, progress: Progress) -> Principal:
        try:
            if call.rules.config.identity:
                progress.principal = await authenticate_key_or_jwt(call, self.services)
            else:
                progress.principal = await self.services.authenticator.authenticate(call.downstream.headers, call.time)
        except LapsedKey as lapsed:
            progress.lapsed_key_id = lapsed.key_id
            raise
        return progress.principal

    async def _answer(
        self, call: Call, handler: Handler, principal: Principal, progress: Progress, deadline: Deadline
    ) -> Reply:
        """Returns what is left to send once the call is charged."""
        filters = call.rules.filters.of(principal)
        if filters or self.services.python_filters:
            filtering = Filtering(call, principal, filters or CallerFilters(), self.services)
            progress.filtering = handler.filtering = filtering
        if call.downstream.jwt_marks:
            await refuse_jwt_in_url(call.downstream)
        await handler.read(principal)
        progress.access = await handler.authorise(principal)
        if progress.filtering and not progress.access.refusal:
            progress.access = await _filtered(handler, principal, progress.filtering, progress.access)
        if progress.access.refusal:
            raise progress.access.refusal
        targets = await handler.prepare(principal)
        if isinstance(targets, Reply):
            return targets
        retries = progress.retries = RetryLoop(call, principal, targets, self.services)
        deadline.stop_on_hang_up_unless(lambda: retries.request_left)
        if handler.stops_on_hang_up:
            deadline.stop_on_hang_up()
        reply = await retries.run(handler)
        handler.release_request()
        call.buffers.release_request()
        if handler.deferred:
            await keep_deferred(call, handler, progress, principal, handler.deferred, self.services)
        if reply.stream is None:
            return reply
        deadline.stop_on_hang_up()
        return await relay(call.downstream, reply, _headers(call, handler, progress, reply))

    async def _settle(
        self, call: Call, handler: Handler, progress: Progress, outcome: Outcome
    ) -> tuple[Ending, Headers]:
        """Stores and reports the call. Returns what the caller is to be told."""
        clock, attempts = self.services.clock, len(progress.attempts)
        try:
            progress.settlement = handler.settle(_with_progress(outcome, progress))
            progress.attribution = attribution_of(call, handler, progress, self.services.attribution_quota)
        except Exception as bug:  # the hold must still be released
            outcome = outcome_of(bug, call.id)

        def conclude(outcome: Outcome) -> tuple[Ending, Record]:
            ending = ending_of(call, handler, outcome, attempts, clock.time())
            seconds = clock.monotonic() - call.started
            return ending, build_record(call, handler, progress, outcome.denial, ending, seconds)

        ending, record = conclude(outcome)
        try:
            is_stored = await self._store(record, progress)
            if outcome.reply and not (is_stored or outcome.error):  # no answer leaves before its charge is stored
                queued, (ending, record) = record, conclude(Outcome(error=store_is_down()))
                if refund := self.services.store.ledger.correct(queued, record):
                    self.services.audit.write(audit_line(refund))
        finally:
            self._unsettled -= 1
            self._report(call, handler, progress, record, ending.error)
        headers = _headers(call, handler, progress, ending.reply) if ending.reply else []
        return ending, [*headers, cost_header(record.cost)] if progress.has_held else headers

    async def _store(self, record: Record, progress: Progress) -> bool:
        """The charge is queued before anything is awaited, so cancelling the task cannot lose it."""
        store, bindings = self.services.store, progress.settlement.bindings
        if not progress.scopes:
            store.note_rejection(record)
        elif progress.has_held or bindings:
            return await store.ledger.settle(record, bindings)
        elif record.decision or record.error_code:
            store.ledger.note(record)
        return True

    async def _send_most(self, call: Call, ending: Ending, headers: Headers) -> Ending:
        """Returns what is left. Until then the call keeps its concurrency slot and its deadline."""
        assert ending.reply is not None
        try:
            with Deadline(call, self._running):
                return replace(ending, reply=await send_most(call.downstream, ending.reply, headers))
        except (AgentError, HangUp) as cause:
            return replace(ending, reply=None, error=outcome_of(cause, call.id).error)

    async def _release(self, call: Call, progress: Progress) -> None:
        call.buffers.release()
        if call.buffers.org:
            self._scheduler.call_ended(call.buffers.org)
        if progress.scopes:
            charge = progress.settlement.charge
            tokens = charge.usage.input + charge.usage.output if charge and charge.usage else 0
            await self.services.limiter.finish(call.id, progress.scopes, tokens)

    def _report(
        self, call: Call, handler: Handler, progress: Progress, record: Record, error: AgentError | None
    ) -> None:
        services, charge = self.services, progress.settlement.charge
        seconds = services.clock.monotonic() - call.started
        services.metrics.call_ended(record, error.category if error else "none", seconds)
        if charge and charge.usage:
            services.metrics.tokens_used(record, charge.model_label, charge.usage)
        if progress.filtering:
            for labels, count in progress.filtering.totals.items():
                services.metrics.add("filter_findings_total", record.org or "none", *labels, amount=count)
        services.store.count_call(record.time, record.org, record.error_code or "OK")
        if progress.principal and call.rules.config.alerts.webhook:
            services.activity.note(progress.principal, call.time, error)
        services.audit.write(audit_line(record))
        if services.tracer:
            spans = attempt_spans(call, handler, progress)
            services.tracer.call_ended(record, call.downstream, seconds, spans)


async def _filtered(handler: Handler, principal: Principal, filtering: Filtering, access: Access) -> Access:
    """A request that the filters changed is read and authorised again, so that what is judged is what is sent."""
    content = await handler.content(principal)
    if content is None or (new := await filtering.run(content, access.resource or "")) is content:
        return access
    try:
        await handler.replace_content(content, new)
    except AgentError as error:
        raise changed(error, message=f"As the gateway's filters changed it: {error.message}") from None
    return await handler.authorise(principal)


def _with_progress(outcome: Outcome, progress: Progress) -> Outcome:
    return replace(outcome, request_left=progress.request_left, was_refused=progress.was_refused)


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
    attempt = progress.retries.reported if progress.retries else None
    if attempt and attempt.request_id and _UPSTREAM_ID not in dict(reply.headers):
        own = [*own, (_UPSTREAM_ID, auditable(call, progress)(attempt.request_id).encode())]
    return all_headers(reply, call.id, len(progress.attempts), own)
