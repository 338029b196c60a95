"""A call to a model: where it may go, what it holds, and what it costs."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from gateway.access import PermissionDenied
from gateway.billing.holds import Hold, Quote
from gateway.billing.money import NANO
from gateway.dialects.base import Dialect, Edits, Meter, ModelRequest
from gateway.errors import AgentError, Code
from gateway.errors.error import failure
from gateway.formats.json_body import invalid, read_object
from gateway.pipeline.call import Call, Kind, Reply, json_reply
from gateway.pipeline.model_attempt import ModelAttempt
from gateway.rules.models import Keys, Route
from gateway.store.records import Binding
from gateway.upstream.plan import Attempt, Target

_MOST_A_CALL = 10**6 * NANO  # whatever an upstream reports, sums must fit their columns
_LIST_PRICE = Fraction(1)


class InDialect(Kind[Route]):
    """Tells of errors as a model API would."""

    def __init__(self, call: Call, dialect: Dialect) -> None:
        super().__init__(call)
        self.dialect = dialect

    def error_reply(self, error: AgentError, document: dict[str, Any]) -> Reply:
        return json_reply(self.dialect.error_body(error, document), self.dialect.error_status(error))


class ModelCall(InDialect):
    request: ModelRequest

    def __init__(self, call: Call, dialect: Dialect, operation: str, model: str | None = None) -> None:
        super().__init__(call, dialect)
        self._operation = operation
        self._path_model = model
        self._tools_off = False
        self._would_deny: dict[str, str | None] = {}
        self._latest: ModelAttempt | None = None

    async def read(self) -> None:
        call, limits = self.call, self.call.rules.config.limits
        body = await call.downstream.read(limits.request_bytes)
        self.request = self.dialect.read(
            self._operation, read_object(body, limits.json_depth), len(body), self._path_model
        )
        call.stops_on_hang_up = self.request.stream
        most_rounds = call.rules.agent_of(call.key).max_iterations
        if most_rounds and self.dialect.tool_rounds(self.request) >= most_rounds:
            self._tools_off = True
            call.headers.append((b"x-gateway-iteration-limit", b"%d" % most_rounds))

    async def authorise(self) -> Sequence[Target[Route]]:
        call = self.call
        targets, refusals = [], []
        for route in call.rules.models.resolve(self.request.model):
            try:
                targets.append(self._target(route))
            except AgentError as refusal:
                refusals.append(refusal.with_metadata(provider=route.provider.name, model=route.model))
        denial = next((refusal for refusal in refusals if refusal.status == 403), None)
        if not targets:
            refused = denial or refusals[0]
            call.record.action, call.record.resource = "call", "model:{provider}/{model}".format(**refused.metadata)
            if isinstance(refused, PermissionDenied):
                call.note_denied(refused.reason)
            raise refused
        self._note_target(targets[0].detail)
        if denial and call.record.decision == "allow":
            call.record.reason = "Skipped {provider}/{model}. ".format(**denial.metadata) + denial.message
        return await self._pinned(targets, self.request.continues) if self.request.continues else targets

    def quote(self, target: Target[Route]) -> Quote | None:
        if self.request.is_free:
            return None
        return target.detail.price.quote(
            self.request.demand, self._markup(target.owner), self.call.record.time
        ) or Quote(0)

    async def attempt(self, attempt: Attempt[Route], hold: Hold | None) -> Reply:
        route = attempt.target.detail
        preset = route.provider.preset
        self._note_target(route)
        limit = hold.lowered_limit if hold else None
        edits = Edits(route.model, limit, preset.limit_field, preset.needs_usage_opt_in, self._tools_off)
        self._latest = ModelAttempt(
            self.call, self.dialect, self.request, route, self._keys(route), attempt.credential, edits
        )
        return await self._latest.run()

    async def conclude(self) -> None:
        call, record, latest = self.call, self.call.record, self._latest
        # Hanging up is not free. The upstream's own failure before any output is.
        if (
            latest is None
            or self.request.is_free
            or not (latest.has_output or (call.hung_up and not latest.has_failed))
        ):
            return
        route, usage = latest.route, latest.usage()
        cost = min(_MOST_A_CALL, route.price.cost(usage, self._markup(latest.keys.owner), record.time))
        if latest.keys.owner:
            record.own_key_cost = cost
        else:
            call.charge(cost)
        record.item = route.name
        record.input_tokens, record.output_tokens, record.cached_tokens = usage.input, usage.output, usage.cache_read
        is_unpriced = usage.reported_cost is None and not route.price.is_known(record.time)
        record.flags = " ".join(["estimated"] * usage.estimated + ["unpriced"] * is_unpriced) or None
        call.services.metrics.tokens_used(call.key.org, route.provider.name, route.label, usage)
        if latest.meter.reply_id and self.request.is_stored:
            made_with = (route.provider.name, _fingerprint(latest.credential))
            call.binding = Binding(call.key.org, latest.meter.reply_id, *made_with, record.time)

    def error_reply(self, error: AgentError, document: dict[str, Any]) -> Reply:
        opening = self._latest.failed_opening() if self._latest else None
        if opening is None:
            reply = super().error_reply(error, document)
        else:  # it came inside a 200, so it leaves inside one: agents treat the same failure as a status differently
            reply = Reply(200, [(b"content-type", b"text/event-stream")], opening + self.error_frame(error, document))
        if self._latest and error.metadata.get("provider") in (None, self._latest.route.provider.name):
            reply.headers += self._latest.own_headers()
        return reply

    def error_frame(self, error: AgentError, document: dict[str, Any]) -> bytes:
        return self.dialect.error_frame(error, document, self._latest.meter if self._latest else Meter())

    def _note_target(self, route: Route) -> None:
        call, resource = self.call, f"model:{route.name}"
        if call.record.resource != resource:
            call.record.action, call.record.resource = "call", resource
            call.note_passed(self._would_deny[route.name])

    def _markup(self, key_owner: str | None) -> Fraction:
        return _LIST_PRICE if key_owner else self.call.rules.markup

    def _target(self, route: Route) -> Target[Route]:
        call, request, provider = self.call, self.request, route.provider
        self._would_deny[route.name] = call.rules.authorise_model(call.key, route)
        if self.dialect.name not in provider.urls:
            hint = f"Call it through an API that it serves ({', '.join(provider.urls)}), or choose another model."
            raise failure(
                Code.MODEL_NOT_FOUND, f"{provider.name} does not serve the {self.dialect.name} API.", hint=hint
            )
        keys = self._keys(route)
        for name in provider.preset.refused_fields:
            if request.fields.raw(name) is not None:
                raise invalid(f"{name} would choose a model that was not checked.", "Use one of the gateway's aliases.")
        # An organisation's own key needs no price, unless the call must be held against a budget.
        if not request.is_free and (keys.owner is None or call.key.budget is not None):
            if request.is_background:
                raise invalid(
                    "background: true is refused: the call's cost could not be learned.", "Stream it instead."
                )
            if call.rules.config.billing.unpriced is None and not route.price.is_known(call.record.time):
                raise failure(Code.MODEL_NOT_PRICED)
        if provider.is_sandbox:
            return Target(route, provider.name, provider.name, route.model, can_repeat=False, is_rehearsal=True)
        return Target(route, provider.name, provider.name, route.model, keys.secrets, keys.owner, provider.pace)

    def _keys(self, route: Route) -> Keys:
        keys = route.provider.keys_for(self.call.key.org)
        if keys is None:
            raise failure(Code.MODEL_NOT_FOUND, f"Your organisation has no key for {route.provider.name}.")
        return keys

    async def _pinned(self, targets: list[Target[Route]], reply_id: str) -> list[Target[Route]]:
        """A stored response is continued only by the organisation that made it, with the key that made it."""
        is_id = reply_id.isascii() and reply_id.isprintable()
        binding = await self.call.services.store.directory.binding(self.call.key.org, reply_id) if is_id else None
        if binding is None:
            pinned = [target for target in targets if target.owner]  # its own account holds nobody else's
        else:
            pinned = [
                replace(target, credentials=(credential,) if credential else target.credentials)
                for target in targets
                for credential in target.credentials or ("",)
                if (target.upstream, _fingerprint(credential)) == (binding.upstream, binding.credential)
            ]
        if not pinned:
            hint = "Send the whole conversation as input, without previous_response_id."
            error = failure(Code.NOT_FOUND, f"Previous response not found. {hint}", hint=hint)
            error.native = {"code": "previous_response_not_found", "param": "previous_response_id"}
            raise error
        return pinned


def _fingerprint(credential: str) -> str:
    return hashlib.sha256(credential.encode()).hexdigest()[:16]
