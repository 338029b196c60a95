"""The pipeline. Every call goes down `Pipeline.serve`, from top to bottom."""

import asyncio
import math
from typing import Any

from msgspec.structs import replace

from gateway.access.keys import presented_key
from gateway.errors import AgentError, Code
from gateway.errors.error import changed, failure
from gateway.pipeline.call import Call, Kind, Reply
from gateway.pipeline.deadline import Deadline
from gateway.pipeline.replying import final_reply, finish, note_failure, relay
from gateway.pipeline.sending import send_with_retries
from gateway.pipeline.services import Services
from gateway.store.ledger import store_is_down
from gateway.telemetry.logs import audit_line
from gateway.telemetry.tracing import Sent

_LONGEST_AUDITED = 500
_FREE_TEXT = ("thread", "resource", "host", "item", "reason", "hint", "upstream_message")


class Pipeline:
    def __init__(self, services: Services) -> None:
        self.services = services
        self._running: set[Deadline] = set()

    async def serve(self, call: Call, kind: Kind[Any]) -> None:
        reply = None
        sent: list[Sent] | None = [] if self.services.tracer else None
        try:
            with Deadline(call, self._running):
                self._shed_load(call)
                if kind.needs_key:
                    await self._authenticate(call)
                    await self._limit(call, kind)
                await kind.read()
                targets = await kind.authorise()
                if call.stops_on_hang_up:
                    call.downstream.watch_for_hang_up()
                reply = targets if isinstance(targets, Reply) else await send_with_retries(call, kind, targets, sent)
                await relay(call, reply)
        except Exception as error:
            note_failure(call, error)
        await call.close_upstream()
        # Nothing interrupts what follows: hang-ups, timeouts and shutdown all act through the deadline.
        try:
            await kind.conclude()
        except Exception as error:
            note_failure(call, error)
        reply = final_reply(call, kind, reply)
        if not await self._settle(call):
            reply = final_reply(call, kind, reply)
        self._record(call, sent)
        await finish(call, reply)

    async def check_deadlines(self) -> None:
        now = self.services.clock.monotonic()
        for deadline in self._running:
            deadline.check_time(now)

    def interrupt_all(self, error: AgentError) -> None:
        for deadline in self._running:
            deadline.interrupt(changed(error))

    async def wait_until_settled(self, timeout: float) -> None:
        if tasks := [deadline.task for deadline in self._running if deadline.task]:
            await asyncio.wait(tasks, timeout=timeout)

    def _shed_load(self, call: Call) -> None:
        if len(self._running) > call.rules.config.limits.in_flight:
            raise failure(Code.GATEWAY_UNAVAILABLE, "The gateway has as many calls as it can take.", retry_after=1)

    async def _authenticate(self, call: Call) -> None:
        secret = presented_key(call.downstream.headers)
        key = await self.services.store.keys.find(secret) if secret else None
        if key is None or not key.is_valid(call.record.time):
            call.note_denied("No valid key" if key is None else f"Key {key.id} has expired or was revoked")
            raise failure(Code.UNAUTHORIZED)
        call.key, record = key, call.record
        record.org, record.key_id, record.agent = key.org, key.id, key.agent
        record.thread = call.downstream.header(b"x-gateway-thread")

    async def _limit(self, call: Call, kind: Kind[Any]) -> None:
        scopes = kind.scopes()
        allowance = await self.services.limiter.admit(call.id, scopes)
        call.scopes = scopes
        call.headers += (
            (b"x-ratelimit-limit-requests", b"%d" % math.ceil(allowance.limit.per_minute)),
            (b"x-ratelimit-remaining-requests", b"%d" % allowance.remaining),
            (b"x-ratelimit-reset-requests", b"%.3fs" % allowance.full_in),
        )

    async def _settle(self, call: Call) -> bool:
        """False if the answer must be withheld, because what it costs is not in the store."""
        record, ledger = call.record, self.services.store.ledger
        record.duration_ms = round(call.elapsed * 1000)
        for name in _FREE_TEXT:
            if text := getattr(record, name):
                setattr(record, name, _auditable(call, text))
        if not call.scopes:  # a flood of 401s or 429s must not fill the store
            self.services.store.turned_away.append(record)
            return True
        await self.services.limiter.finish(call.id, call.scopes, record.input_tokens + record.output_tokens)
        if not (call.has_held or call.binding):
            if record.decision or call.error:
                ledger.note(record)
            return True
        # A copy, since the record still changes if the answer is withheld.
        if await ledger.settle(replace(record), call.binding) or call.error or call.hung_up:
            return True
        call.error = store_is_down()
        return False

    def _record(self, call: Call, sent: list[Sent] | None) -> None:
        services, record = self.services, call.record
        services.metrics.call_ended(record, call.error.category if call.error else "none", call.elapsed)
        services.store.count_call(record.time, record.org, record.error_code or "OK")
        services.audit.write(audit_line(record))
        if services.tracer and sent is not None:
            for attempt in sent:
                attempt.model = attempt.model and _auditable(call, attempt.model)
            services.tracer.call_ended(record, call.downstream, call.elapsed, sent)


def _auditable(call: Call, text: str) -> str:
    text = call.rules.traffic_redactor.text(text)[:_LONGEST_AUDITED]
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
