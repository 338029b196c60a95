"""A call to a model: where it may go, what it holds, and what it costs."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from urllib.parse import quote, unquote

from msgspec import structs

from gateway.billing.estimates import estimated_input
from gateway.billing.holds import Hold, Quote
from gateway.calls.deferred import check_room, noting_hold
from gateway.calls.model_attempt import USAGE_OPT_IN, ModelAttempt
from gateway.calls.model_bill import bill_call, quote_call
from gateway.calls.model_credit import check_funds
from gateway.calls.model_objects import check_rewritten, deferred_by, ids_in, made_by, provider_for
from gateway.calls.model_outbound import Outbound
from gateway.calls.model_targets import Asking, ModelTarget, judged_targets
from gateway.calls.ownership import check_ids, pinned
from gateway.calls.settling import end_of_stream
from gateway.calls.vercel_errors import is_from_vercel, vercel_status, with_code_in_message
from gateway.common.slices import Steps, in_slices
from gateway.dialects.base import Dialect, Edits, Meter, ModelRequest
from gateway.dialects.end_user import end_user_in
from gateway.dialects.forms import with_files
from gateway.dialects.ids import Kind
from gateway.dialects.other_models import OtherModel, other_models
from gateway.errors import AgentError
from gateway.errors.error import changed
from gateway.filters.content import Content, model_content
from gateway.formats.http import Headers
from gateway.formats.json_body import read_fields
from gateway.formats.json_values import Json
from gateway.formats.multipart import FilePart
from gateway.identity.principal import Principal
from gateway.pipeline.call import Call
from gateway.pipeline.handler import (
    Access,
    CallHandler,
    Charge,
    Outcome,
    Reply,
    Send,
    Settlement,
    SkippedTarget,
    json_reply,
)
from gateway.pipeline.services import Services
from gateway.pipeline.uploads import Spool, filtered_file, is_form
from gateway.providers.building import kept_query
from gateway.providers.sandbox import SandboxTransport
from gateway.rules.models import ResolvedModel
from gateway.telemetry.tracing import SpanSubject
from gateway.translate.requests import count_reply, has_counter
from gateway.translate.untagging import may_be_tagged
from gateway.upstream import headers
from gateway.upstream.failures import RefusedEdit
from gateway.upstream.plan import Attempt, Target

_LIST_PRICE = Fraction(1)
_MOST_FORM_TEXT = 8 * 2**20  # samples of speakers' voices are text fields


def dialect_error_reply(dialect: Dialect, error: AgentError, document: Json) -> Reply:
    return json_reply(dialect.error_body(error, document), dialect.error_status(error))


class ModelCall(CallHandler[ModelTarget]):
    _request: ModelRequest  # these two, once read
    _as_sent: Outbound
    _next: Outbound  # once adapted
    _principal: Principal  # these two, once authorised
    _access: Access
    _files: Sequence[FilePart] = ()
    _is_in_conversation = False

    def __init__(
        self, call: Call, services: Services, dialect: Dialect, operation: str, model: str | None = None
    ) -> None:
        """`dialect` is the caller's. `model` is the one that the path names, if it does."""
        super().__init__(call)
        self._clock, self._metrics, self._store = services.clock, services.metrics, services.store
        self._services = services
        self._transport, self._tokens = services.transports.providers, services.tokens
        self._dialect = dialect
        self._operation = operation
        self._path_model = model
        self._targets: list[Target[ModelTarget]] = []
        self._reached_iteration_limit: int | None = None
        self._latest: ModelAttempt | None = None
        self._others: list[OtherModel] = []
        self._may_be_tagged = False
        self._remembered = services.refused_features
        self._refused: dict[str, dict[str, bool]] = {}  # by the target's name: each feature, and whether that will last

    async def read(self, principal: Principal) -> None:
        operation = self._dialect.operation(self._operation)
        # A transcription is always a form, and an image edit may be JSON.
        if operation and operation.file_parts and (operation.meter_text or is_form(self.call.downstream)):
            await self._check_funds(principal, b"")
            spool = Spool(self.call, self._services.spooled)
            body, self._files = await spool.read_form(operation.file_parts, _MOST_FORM_TEXT)
        else:
            body = await self.call.read_body(partial(self._check_funds, principal))
        await in_slices(self._parse(body))

    def _parse(self, body: bytes) -> Steps[None]:
        fields = yield from read_fields(body, self.call.rules.config.limits.json_depth)
        request = yield from self._dialect.read(self._operation, fields, len(body), self._path_model)
        request = self._request = with_files(request, self._files) if self._files else request
        self.requested_model, self.stops_on_hang_up = request.model, request.stream and not request.is_background
        self.end_user = end_user_in(self._dialect.name, fields)
        self._others = yield from other_models(fields, self._dialect.as_used_by(request.operation).model_fields)
        self._as_sent, self._may_be_tagged = Outbound(self._dialect, self._request), may_be_tagged(body)

    async def authorise(self, principal: Principal) -> Access:
        """Each target of an alias is judged, and the call passes if any does."""
        most_rounds = self.call.rules.agent_of(principal).max_iterations
        if most_rounds and await in_slices(self._dialect.count_tool_rounds(self._request.fields)) >= most_rounds:
            self._reached_iteration_limit = most_rounds
        request, default = self._request, self._request.operation.default_model
        if default and not (self._path_model or request.fields.get("model", str)):
            provider = await provider_for(self.call, self._store.objects, principal.org, request)
            request.model, self.requested_model = f"{provider}/{default}", None
        asking = Asking(self.call, principal, self._dialect, self._request, self._others)
        self._targets, refusals = await in_slices(judged_targets(asking))
        self.skipped = [SkippedTarget(each.metadata["provider"], each.metadata["model"], each) for each in refusals]
        denied = next((refusal for refusal in refusals if refusal.denial), None) if refusals else None
        if not self._targets:
            refused = denied or refusals[0]
            return Access("call", "model:{provider}/{model}".format(**refused.metadata)).refused(refused)
        access = _access_to(self._targets[0].detail)
        if denied and access.decision == "allow":
            skipped = "Skipped {provider}/{model}. ".format(**denied.metadata)
            access = structs.replace(access, reason=skipped + denied.message)
        self._principal, self._access = principal, access
        return access

    async def content(self, principal: Principal) -> Content:
        downstream = self.call.downstream
        return structs.replace(
            model_content(self._request.fields),
            path=quote(self._path_model or "", safe="/:@"),
            query=kept_query(downstream.query, self._request.stream)[1:],
            headers=headers.leaving(downstream.raw_headers, headers.NOT_SENT_TO_PROVIDERS),
        )

    async def replace_content(self, old: Content, new: Content) -> None:
        self.call.downstream.replace_headers(old.headers, new.headers)
        if new.query != old.query:
            self.call.downstream.query = new.query
        self._path_model, self._reached_iteration_limit = self._path_model and unquote(new.path), None
        await in_slices(self._parse(new.body))

    async def prepare(self, principal: Principal) -> Sequence[Target[ModelTarget]] | Reply:
        request, targets = self._request, self._targets
        if named := await ids_in(self.call, request):
            claims = await check_ids(self._store.objects, principal.org, named)
            targets = pinned([(target.detail.model.provider, target) for target in targets], claims)
            self._is_in_conversation = any(each.field.kind is Kind.CONVERSATION for each in named)
        if request.operation.is_free and not request.operation.api:
            counters = [target for target in targets if has_counter(target.detail.endpoint.dialect.name)]
            return counters if counters and counters[0] is targets[0] else await self._estimated_count()
        if request.is_background:
            await check_room(self._store.stored_holds, principal.org)
        if self._files and (filtering := self.filtering):
            resource = self._access.resource or ""
            request.files = [await filtered_file(self.call, filtering, part, resource) for part in self._files]
        return targets

    async def adapt(self, target: Target[ModelTarget]) -> None:
        model = target.detail.model
        if self._latest and self._latest.outbound is not self._as_sent:
            self._latest.outbound.release()
        if target.translation:
            self._next = await self._as_sent.translated(self.call, target.detail, self._refused_by(model))
        elif self._may_be_tagged:
            self._next = await self._as_sent.without_tags(self.call, model.quirks)
        else:
            self._next = self._as_sent
        if self._next is not self._as_sent:
            await check_rewritten(self.call, self._store.objects, self._principal.org, self._next.request, target)
        if model.provider.guard:
            await in_slices(model.provider.guard.check_request(self._next.dialect.name, self._next.request.fields))

    def quote(self, target: Target[ModelTarget]) -> Quote | None:
        if self._request.operation.is_free:
            return None
        model, others = target.detail.model, target.detail.others
        size = self._next.request.size_for(model.quirks)
        quote = quote_call(model, others, size, self._markup(target.owner), self.call.time)
        quote.is_rough = self._next.may_have_media
        return quote

    async def refine_quote(self) -> None:
        await self._next.find_media()

    async def attempt(self, attempt: Attempt[ModelTarget], hold: Hold | None, send: Send) -> Reply:
        call, target, outbound = self.call, attempt.target.detail, self._next
        model, org = target.model, self._principal.org
        edits = Edits(
            model.model,
            hold.lowered_limit if hold else None,
            model.quirks,
            outbound.request.stream and model.quirks.usage_opt_in and USAGE_OPT_IN not in self._refused_by(model),
            tools_off=self._reached_iteration_limit is not None,
        )
        self._access = _moved_on(self._access, target)
        latest = self._latest = ModelAttempt(call, outbound, attempt, edits, self._clock, self._metrics)
        transport = SandboxTransport(self._clock) if model.provider.profile.is_sandbox else self._transport
        try:
            reply = await latest.run(outbound.forwarded(call, org, model.provider), send, transport, self._tokens)
        except AgentError as error:
            if not latest.refused:
                raise
            self._refused.setdefault(model.name, {}).update(latest.refused)
            raise RefusedEdit.of(error) from None
        if self._refused and (lasting := [name for name, lasts in self._refused.get(model.name, {}).items() if lasts]):
            self._remembered.remember(org, model.name, lasting, self._clock.monotonic())
        if hold and outbound.request.is_background:
            self.deferred = deferred_by(
                latest, call, self._principal, hold, is_in_conversation=self._is_in_conversation
            )
            if self.deferred:
                self._access = noting_hold(self._access, self.deferred.hold)
        return reply

    def release_request(self) -> None:
        self._files = ()
        self._as_sent.release()
        self._next.release()

    async def review(self, outcome: Outcome) -> AgentError | None:
        if self._latest and (outcome.hung_up or self._latest.has_output):
            await self._latest.prepare_estimate()
        if self.deferred and self._latest and self._request.stream:
            await end_of_stream(self._services, self._principal.org, self.deferred.hold.object_id, self._latest.meter)
        return outcome.error

    def settle(self, outcome: Outcome) -> Settlement:
        latest = self._latest
        if latest is None:
            return Settlement()
        # Hanging up on a request that has left is not free. The upstream's own failure before any output is.
        was_abandoned = outcome.hung_up and outcome.request_left and not (outcome.was_refused or latest.has_failed)
        if self._request.operation.is_free or not (self.deferred or latest.has_output or was_abandoned):
            return Settlement(access=self._access)
        made = latest.meter.made and made_by(
            latest, self._principal.org, self.call.time, is_in_conversation=self._is_in_conversation
        )
        return Settlement(None if self.deferred else self._charge(latest), made or (), self._access)

    def error_reply(self, error: AgentError, document: Json) -> Reply:
        latest = self._latest
        is_vercel = is_from_vercel(self.call.downstream.headers)
        opening = latest.failed_opening() if latest and not is_vercel else None  # it would repeat that stream
        if opening is None:
            reply = dialect_error_reply(self._dialect, self._in_callers_terms(error), document)
            reply.status = vercel_status(error, reply.status) if is_vercel else reply.status
        else:  # it came inside a 200, so it leaves inside one: agents treat the same failure as a status differently
            reply = Reply(200, [(b"content-type", b"text/event-stream")], opening + self.error_frame(error, document))
        if latest and error.metadata.get("provider") in (None, latest.target.model.provider.name):
            reply.headers += latest.own_headers()
        return reply

    def error_frame(self, error: AgentError, document: Json) -> bytes:
        relayed = self._latest.relayed() if self._latest else Meter()
        return self._dialect.error_frame(self._in_callers_terms(error), document, relayed)

    def reply_headers(self) -> Headers:
        limit = self._reached_iteration_limit
        return [(b"x-gateway-iteration-limit", b"%d" % limit)] if limit else []

    def span_subject(self, target: Target[ModelTarget]) -> SpanSubject:
        model = target.detail.model
        provider = model.provider.profile.trace_name or model.provider.name
        return SpanSubject(self._request.operation.trace_name, model.model, provider)

    async def _check_funds(self, principal: Principal, start: bytes) -> None:
        if not any(operation.is_free and operation.name == self._operation for operation in self._dialect.operations):
            start = (self._path_model or "").encode() + start
            await check_funds(self.call.rules, self._store.directory, principal, start, self.call.time)

    async def _estimated_count(self) -> Reply:
        await self._as_sent.find_media()
        reply = json_reply(count_reply(self._dialect.name, estimated_input(self._request.size)))
        reply.headers.append((b"x-gateway-estimated", b"true"))
        return reply

    def _refused_by(self, model: ResolvedModel) -> frozenset[str]:
        remembered = self._remembered.of(self._principal.org, model.name, self._clock.monotonic())
        return remembered.union(self._refused.get(model.name, ())) if self._refused else remembered

    def _in_callers_terms(self, error: AgentError) -> AgentError:
        """Another dialect's type and code would mean nothing to the caller."""
        provider = error.metadata.get("provider")
        is_foreign = error.native and any(each.translation and each.upstream == provider for each in self._targets)
        error = changed(error, native={}) if is_foreign else error
        return with_code_in_message(error) if is_from_vercel(self.call.downstream.headers) else error

    def _charge(self, attempt: ModelAttempt) -> Charge:
        model, owner = attempt.target.model, attempt.target.keys.owner
        cost, usage, flags = bill_call(
            model,
            attempt.target.others,
            attempt.outbound.request.size_for(model.quirks),
            attempt.meter,
            attempt.edits.output_limit,
            partial(self.call.rules.models.at, model.provider),
            self._markup(owner),
            self.call.time,
        )
        return Charge(model.name, 0 if owner else cost, cost if owner else 0, usage, model.label, flags)

    def _markup(self, key_owner: str | None) -> Fraction:
        return _LIST_PRICE if key_owner else self.call.rules.markup


def _access_to(target: ModelTarget) -> Access:
    return Access("call", f"model:{target.model.name}").granted(target.would_deny)


def _moved_on(access: Access, target: ModelTarget) -> Access:
    """A call is audited for the target that it tried last. A would_deny on an earlier one is kept."""
    resource = f"model:{target.model.name}"
    if resource == access.resource:
        return access
    return structs.replace(access, resource=resource) if access.decision == "would_deny" else _access_to(target)
