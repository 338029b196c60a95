"""Builds a call's audit record, from what its steps returned. No other code writes to one."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from gateway.errors import Code
from gateway.identity.principal import Principal
from gateway.limits.buckets import Allowance, LimitScope
from gateway.pipeline.call import Call
from gateway.pipeline.handler import Access, CallHandler, Settlement
from gateway.pipeline.replying import Ending
from gateway.pipeline.retries import AttemptLog, RetryLoop
from gateway.store.records import Record
from gateway.telemetry.tracing import AttemptSpan

_LONGEST_AUDITED = 500
_OWN_FAILURES = (Code.GATEWAY_UNAVAILABLE, Code.INTERNAL_ERROR)
_FREE_TEXT = ("thread", "resource", "host", "item", "reason", "hint", "upstream_message")


class Progress(Struct):
    """The results of a call's steps, in their order. A call that ends early leaves the later ones as they are here."""

    principal: Principal | None = None
    scopes: Sequence[LimitScope] = ()  # the rate limits that admitted it
    allowance: Allowance | None = None
    access: Access = Access()
    retries: RetryLoop[Any] | None = None
    request_left: bool = False
    settlement: Settlement = Settlement()

    @property
    def attempts(self) -> Sequence[AttemptLog[Any]]:
        return self.retries.attempts if self.retries else ()

    @property
    def has_held(self) -> bool:
        return self.retries is not None and self.retries.has_held


def build_record(call: Call, progress: Progress, denial: str | None, ending: Ending, seconds: float) -> Record:
    record = Record(call.id, call.time, call.kind, call.rules.loaded.digest)
    record.status, record.duration_ms = ending.status, round(seconds * 1000)
    if principal := progress.principal:
        record.org, record.key_id, record.agent = principal.org, principal.key_id, principal.agent
        record.thread = call.thread
    settlement = progress.settlement
    access = settlement.access or progress.access
    record.action, record.resource, record.host = access.action, access.resource, access.host
    record.decision, record.reason = ("deny", denial) if denial else (access.decision, access.reason)
    if retries := progress.retries:
        record.upstream, record.attempts = retries.upstream, len(retries.attempts)
        for attempt in retries.attempts:
            record.upstream_message = attempt.withheld or record.upstream_message
    if error := ending.error:
        record.error_code, record.hint = error.error_code.value, error.recovery_hint
        record.upstream_message = error.withheld or record.upstream_message
    if charge := settlement.charge:
        record.item, record.flags = charge.item, charge.flags
        if not _is_waived(call, ending):
            record.cost, record.own_key_cost = charge.cost, charge.own_key_cost
            record.debit = charge.cost if call.rules.config.billing.mode == "prepaid" else 0
        if usage := charge.usage:
            record.input_tokens, record.output_tokens = usage.input, usage.output
            record.cached_tokens = usage.cache_read
    for name in _FREE_TEXT:
        if text := getattr(record, name):
            setattr(record, name, _auditable(call, text))
    return record


def attempt_spans(call: Call, handler: CallHandler[Any], attempts: Sequence[AttemptLog[Any]]) -> list[AttemptSpan]:
    spans = []
    for attempt in attempts:
        subject = handler.span_subject(attempt.target)
        subject = subject and subject._replace(name=_auditable(call, subject.name))
        ended = None if attempt.failed is None else attempt.failed - call.started
        spans.append(
            AttemptSpan(attempt.target.label, subject, attempt.began - call.started, ended, attempt.error_code)
        )
    return spans


def _is_waived(call: Call, ending: Ending) -> bool:
    """An answer that the gateway withheld whole is free. One that took effect is OUTCOME_UNKNOWN, and is not."""
    return ending.error is not None and ending.error.error_code in _OWN_FAILURES and not call.downstream.has_output


def _auditable(call: Call, text: str) -> str:
    text = call.rules.traffic_redactor.text(text)[:_LONGEST_AUDITED]
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
