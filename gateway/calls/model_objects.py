"""A model call's part in ownership: what it names, what it made, and the background response that it started."""

from collections.abc import Awaitable

from gateway.billing.holds import Hold
from gateway.calls.deferred import Plan, Share, stored_hold
from gateway.calls.model_attempt import ModelAttempt
from gateway.calls.model_targets import ModelTarget, can_follow_background
from gateway.calls.ownership import Maker, check_ids, fingerprint, kinds_kept
from gateway.calls.provider_choice import chosen, serving
from gateway.common.slices import in_slices
from gateway.dialects.apis import Api
from gateway.dialects.base import ModelRequest
from gateway.dialects.ids import Kind, NamedId
from gateway.identity.principal import Principal
from gateway.pipeline.call import Call
from gateway.pipeline.handler import Deferred
from gateway.store.objects import Objects
from gateway.store.records import Binding
from gateway.upstream.plan import Target


def ids_in(call: Call, request: ModelRequest) -> Awaitable[list[NamedId]]:
    ids = request.operation.ids
    return in_slices((ids if call.rules.models.refuses_unknown_ids else ids.ownable).named_in(request.fields))


async def provider_for(call: Call, objects: Objects, org: str, request: ModelRequest) -> str:
    """For a request that names no model. One that names an object goes where that is."""
    claims, api = await check_ids(objects, org, await ids_in(call, request)), request.operation.api
    assert api is not None
    names = [binding.upstream for _, binding in claims.own if binding.upstream in call.rules.models.providers]
    return names[0] if names else chosen(serving(call, api, org), api).name


async def check_rewritten(
    call: Call, objects: Objects, org: str, request: ModelRequest, target: Target[ModelTarget]
) -> None:
    """What is only a signature in the caller's dialect can become an id in the provider's."""
    if not (named := await ids_in(call, request)):
        return
    claims = await check_ids(objects, org, named)
    if refusal := claims.refusal_at(target.detail.model.provider, is_own_key=bool(target.owner)):
        raise refusal


def made_by(attempt: ModelAttempt, org: str, now: float, *, is_in_conversation: bool) -> list[Binding]:
    request = attempt.outbound.request
    is_stored = request.is_stored or request.is_background or is_in_conversation
    kinds = kinds_kept(request.operation, is_stored=is_stored)
    if not (attempt.meter.made and any(kind in kinds for kind in attempt.meter.made.values())):
        return []
    return _maker(attempt, org, now, is_in_conversation).owns_all(attempt.meter.made, kinds)


def deferred_by(
    attempt: ModelAttempt, call: Call, principal: Principal, hold: Hold, *, is_in_conversation: bool
) -> Deferred | None:
    """For a request that asked for the background. None if the provider answered it at once."""
    target, request, id = attempt.target, attempt.outbound.request, attempt.meter.reply_id
    if not (id and attempt.meter.is_in_background and can_follow_background(target)):
        return None
    models, others = {target.model.model: Share(request.size)}, {each.model.model: each.asked for each in target.others}
    plan = Plan(
        target.endpoint.dialect.name, request.operation.name, models, others, is_in_conversation=is_in_conversation
    )
    plan.is_streamed = request.stream
    maker = _maker(attempt, principal.org, call.time, is_in_conversation)
    stored = stored_hold(call, principal, maker, target.keys.owner, hold, Api.RESPONSES, id, plan)
    return Deferred(stored, [maker.owns(id, Kind.RESPONSE)])


def _maker(attempt: ModelAttempt, org: str, now: float, is_in_conversation: bool) -> Maker:
    return Maker(org, attempt.target.model.provider.name, fingerprint(attempt.credential), now, is_in_conversation)
