"""A model request as one target is sent it: as it came, without other vendors' state, or translated."""

from msgspec.structs import replace

from gateway.calls.model_targets import ModelTarget
from gateway.common.slices import in_slices
from gateway.dialects import GEMINI
from gateway.dialects.base import Dialect, ModelRequest
from gateway.dialects.media import inline_media
from gateway.dialects.quirks import Quirks
from gateway.formats.http import query_pairs
from gateway.formats.json_body import Fields
from gateway.pipeline.call import Call
from gateway.providers.building import Forwarded
from gateway.rules.providers import Provider
from gateway.translate.fitting import Destination
from gateway.translate.requests import Translation, translate_request
from gateway.translate.untagging import untagged
from gateway.upstream import headers

_LEAST_WITH_MEDIA = 4096  # a smaller request is counted as text
_RELEASED = Fields(b"{}")
_AS_EVENTS = "alt=sse"
# These describe the API that was called, and the SDK that called it.
_CALLERS_OWN = (b"anthropic-", b"openai-", b"x-goog-", b"x-stainless-", b"accept")
# A vendor's own clients know these. In another dialect they would read as a finished answer.
_UNSPEAKABLE_FINISHES = (
    *("malformed_function_call", "malformed_response", "missing_thought_signature"),
    *("unexpected_tool_call", "schema_enforcement_failed"),
)


class Outbound:
    def __init__(self, dialect: Dialect, request: ModelRequest, translation: Translation | None = None) -> None:
        self.dialect = dialect
        self.request = request
        self.translation = translation
        self.may_have_media = request.size.input_bytes > _LEAST_WITH_MEDIA and not request.files

    async def find_media(self) -> None:
        """A call that is easily afforded and fully reported never needs to."""
        if self.may_have_media:
            places = self.dialect.as_used_by(self.request.operation).media_fields
            self.request.size.media = await in_slices(inline_media(self.request.fields, places))
            self.may_have_media = False

    def release(self) -> None:
        self.request.fields, self.request.files, self.may_have_media = _RELEASED, (), False

    def forwarded(self, call: Call, org: str, provider: Provider) -> Forwarded:
        sent = headers.outbound(call.downstream.raw_headers, headers.NOT_SENT_TO_PROVIDERS, org)
        extensions = {"request_id": call.id, "request_bytes": self.request.size.input_bytes, **provider.extensions}
        if self.translation is None:
            return Forwarded(sent, call.downstream.query, extensions)
        kept = [header for header in sent if not header[0].replace(b"_", b"-").startswith(_CALLERS_OWN)]
        return Forwarded([*kept, *self.dialect.required_headers], _AS_EVENTS * (self.dialect is GEMINI), extensions)

    def metered_by(self, quirks: Quirks) -> Quirks:
        if self.translation is None:
            return quirks
        return replace(quirks, failed_finish_reasons=(*quirks.failed_finish_reasons, *_UNSPEAKABLE_FINISHES))

    async def without_tags(self, call: Call, quirks: Quirks) -> "Outbound":
        request = await call.buffers.work(untagged(self.dialect, self.request, quirks, call.buffers.hold_work))
        return self if request is self.request else self._beside(call, Outbound(self.dialect, request))

    async def translated(self, call: Call, target: ModelTarget, refused: frozenset[str]) -> "Outbound":
        await call.wait_turn()
        model, dialect = target.model, target.endpoint.dialect
        most_output = model.price.max_output or model.quirks.most_output
        destination = Destination(dialect.name, model.model, model.name, model.quirks, most_output, refused)
        # Asked without it, Gemini sends a stream as one JSON array.
        as_events = self.request.stream and (
            self.dialect is not GEMINI or _AS_EVENTS in query_pairs(call.downstream.query)
        )
        reserve = call.buffers.hold_work
        translation = await call.buffers.work(
            translate_request(
                self.dialect, self.request, destination, as_events=as_events, now=call.time, reserve=reserve
            )
        )
        return self._beside(call, Outbound(dialect, translation.request, translation))

    def _beside(self, call: Call, other: "Outbound") -> "Outbound":
        """The caller's request is kept, for the next target."""
        call.buffers.hold_request(self.request.size.input_bytes + other.request.size.input_bytes)
        return other
