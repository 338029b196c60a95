"""The retry loop: for each attempt, hold credit and send."""

from collections.abc import Sequence
from typing import TypeVar

from gateway.billing.holds import Hold
from gateway.errors import AgentError
from gateway.errors.error import drop_tracebacks
from gateway.pipeline.call import Call, Kind, Reply
from gateway.store.database import Ask
from gateway.telemetry.tracing import Sent
from gateway.upstream.plan import Attempt, Plan, Target

T = TypeVar("T")


async def send_with_retries(
    call: Call, kind: Kind[T], targets: Sequence[Target[T]], sent: list[Sent] | None = None
) -> Reply:
    """If the call is traced, each attempt is added to `sent`."""
    services, config, clock = call.services, call.rules.config, call.services.clock
    deadline = call.started + config.timeouts.total
    plan = Plan(targets, services.health, config.retries, deadline, services.jitter.random)
    call.record.upstream = targets[0].label
    while True:
        attempt = plan.next(clock.monotonic())
        if not isinstance(attempt, Attempt):
            await clock.sleep(attempt)
            continue
        target = attempt.target
        try:
            hold = await _hold(call, kind, target)
        except AgentError as refusal:
            # Want of credit is no reason to change the model, unless a fallback needs none.
            if target is targets[0] and not call.record.attempts and not any(other.owner for other in targets[1:]):
                raise
            plan.pass_over(refusal)
            continue
        if target.pace:
            try:
                await services.pacer.wait_turn(target.upstream, target.owner, target.pace, config.retries.max_wait)
            except AgentError as refusal:
                plan.pass_over(refusal)
                continue
        await call.downstream.check_connected()

        call.record.attempts += 1
        call.record.upstream = target.label
        plan.begin(clock.monotonic())
        if sent is not None:
            sent.append(Sent(target.label, target.model, call.elapsed))
        try:
            reply = await kind.attempt(attempt, hold)
        except AgentError as error:
            await call.close_upstream()
            drop_tracebacks(error)
            call.downstream.watch_for_hang_up()
            call.record.upstream_message = error.withheld or call.record.upstream_message  # even if a retry hides it
            services.metrics.attempt_ended(target.label, error.error_code)
            if sent:
                sent[-1].ended, sent[-1].error_code = call.elapsed, error.error_code.value
            plan.fail(error, clock.monotonic())
        except BaseException:
            plan.abandon()
            raise
        else:
            services.metrics.attempt_ended(target.label, "OK")
            plan.succeed()
            return reply


async def _hold(call: Call, kind: Kind[T], target: Target[T]) -> Hold | None:
    quote = kind.quote(target)
    if quote is None:
        return None
    needs_balance = target.owner is None and call.rules.config.billing.mode == "prepaid"
    hold = await call.services.store.ledger.hold(Ask(call.id, call.key, quote, needs_balance, call.record.time))
    call.has_held = True
    return hold
