"""One attempt at a model call: build, sign, send, split into events, meter."""

import asyncio
import codecs
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress

import httpx

from gateway.billing.rates import Usage
from gateway.calls.model_bill import metered_usage
from gateway.calls.model_outbound import Outbound
from gateway.calls.model_reply import translated_reply
from gateway.calls.model_targets import ModelTarget
from gateway.calls.signing_in import sign_in
from gateway.common.clock import Clock
from gateway.common.slices import in_slices
from gateway.credentials.cache import TokenCache
from gateway.dialects.base import Edits, Meter
from gateway.dialects.endings import no_answer, with_finish_reason
from gateway.dialects.ids import Kind
from gateway.dialects.plain import meter_plain
from gateway.dialects.stream import StreamScanner
from gateway.errors import AgentError, Category, Code, classify
from gateway.errors.error import changed, drop_tracebacks, failure, with_catalogue_message
from gateway.formats.aws_frames import FrameDecoder
from gateway.formats.http import Headers
from gateway.formats.json_abridged import abridged
from gateway.formats.sse import Splitter
from gateway.pipeline.buffers import ORDINARY_BYTES
from gateway.pipeline.call import Call
from gateway.pipeline.handler import LastChunk, Reply, Send
from gateway.providers.building import Forwarded, build_request, without_refused_betas
from gateway.providers.clouds.steering import names_account
from gateway.telemetry.metrics import Metrics
from gateway.translate.features import refused_in
from gateway.upstream import headers
from gateway.upstream.echoes import discount_echoes
from gateway.upstream.error_rules import ruled_event, ruled_reply
from gateway.upstream.failures import LocalFailure
from gateway.upstream.plan import Attempt
from gateway.upstream.responses import EVENTS_CHUNK, LONGEST_ERROR, UpstreamResponse

USAGE_OPT_IN = "usage_opt_in"
_OPT_IN = re.compile(rb"stream_?options|include_?usage", re.IGNORECASE)
_SEARCHED_FOR_FEATURES = 8192
_MOST_DROPPED_NAMED = 32
_NO_TIMEOUT = nullcontext()
_OPENING_HOLD = 2.0
_TRAILER_WAIT = 0.25  # for the end of a complete stream, which lets its connection be used again


class ModelAttempt:
    """It outlives `run`: a stream is metered as it is relayed, and may be cut at any point."""

    def __init__(
        self,
        call: Call,
        outbound: Outbound,
        attempt: Attempt[ModelTarget],
        edits: Edits,
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        target, request = attempt.target.detail, outbound.request
        self.target = target
        self.outbound = outbound
        self.credential = attempt.credential
        self.meter = Meter(outbound.metered_by(edits.quirks))
        self.edits = edits
        self.has_output = False
        self.has_failed = False
        self.refused: dict[str, bool] = {}  # what the next attempt can go without, and whether the refusal will last
        self._pair = attempt.target.translation
        self._opted_in = request.stream and edits.ask_for_usage and not request.wants_usage
        self._call = call
        self._request = request
        self._dialect = target.endpoint.dialect.as_used_by(request.operation)
        self._clock = clock
        self._metrics = metrics
        self._provider = target.model.provider
        self._first_token_within = self._provider.first_token_timeout if request.stream else None
        self._redactor = target.keys.redactor
        self._splitter = Splitter()
        self._dropped_betas: Sequence[str] = ()
        self._scanner: StreamScanner | None = None
        self._error_rules = call.rules.error_rules.about(self._provider.origin, self._provider.name)

    async def run(
        self, forwarded: Forwarded, send: Send, transport: httpx.AsyncBaseTransport, tokens: TokenCache
    ) -> Reply:
        endpoint, sources, signed = self.target.endpoint, self.target.keys.sources, None
        if "*" not in self.edits.quirks.betas:
            forwarded, self._dropped_betas = without_refused_betas(forwarded, self.edits.quirks.betas)
        request = await in_slices(build_request(endpoint, self._request, self.edits, forwarded))
        try:
            if sources:
                signed = await sign_in(self._call, tokens, sources[endpoint.dialect.name], request)
            else:
                request = await self._provider.profile.sign(request, self.credential, endpoint.dialect)
            async with self._first_token_timeout() if self._first_token_within else _NO_TIMEOUT:
                response = await send(transport, request)
                reply = await self._read(request, response)
        except AgentError as error:
            self.has_failed = True  # before a wait, in which the caller may hang up
            failed = self._failed(await discount_echoes(error, request))
            raise signed.rejected(failed) if signed else failed from None
        reply.headers += headers.returned(response.raw_headers, self._redactor, hide_account=True)
        reply.headers += self.own_headers()
        if Kind.IMAGE_EDIT in self._request.operation.makes:
            self.meter.note_made(headers.request_id_in(response.raw_headers), Kind.IMAGE_EDIT)
        await self.prepare_estimate()
        if (translation := self.outbound.translation) is None:
            return reply
        try:
            return await translated_reply(self._call, reply, translation.reply, self._usage, self._redactor.mask)
        except AgentError as error:
            if error.category is Category.TRANSIENT:  # the reply was faulty, and not merely beyond translation
                self.has_output = False
            raise self._failed(error) from None

    async def prepare_estimate(self) -> None:
        """The request is let go of before it is known whether its size will have to be estimated."""
        if not (self.meter.usage and self.meter.usage.input):
            await self.outbound.find_media()

    def own_headers(self) -> Headers:
        provider, limit = (b"x-gateway-provider", self._provider.name.encode()), self.edits.output_limit
        own = [provider, (b"x-gateway-output-limit", b"%d" % limit)] if limit else [provider]
        dropped = self._dropped_betas
        if self._pair and (translation := self.outbound.translation):
            own.append((b"x-gateway-translated", self._pair.encode()))
            dropped = sorted(translation.dropped)
        if dropped:
            own.append((b"x-gateway-dropped", ", ".join(dropped[:_MOST_DROPPED_NAMED]).encode()))
        return own

    def relayed(self) -> Meter:
        """What the caller has been sent of a stream."""
        return self.outbound.translation.reply.relayed() if self.outbound.translation else self.meter

    def failed_opening(self) -> bytes | None:
        """The events that were held back, if the attempt failed inside a stream."""
        if self._scanner and self._scanner.error and not self._pair:
            return self._redactor.mask(self._scanner.take())
        return None

    @asynccontextmanager
    async def _first_token_timeout(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._first_token_within):
                yield
        except TimeoutError:
            raise failure(Code.TIMEOUT, f"The model sent no output in {self._first_token_within:g} s.") from None

    async def _read(self, request: httpx.Request, response: UpstreamResponse) -> Reply:
        if response.status >= 300:
            body = await response.read(LONGEST_ERROR)
            if self._opted_in and response.status in (400, 422) and _OPT_IN.search(body):
                self.refused[USAGE_OPT_IN] = True
            await self._check_rules(request, response, body)
            error = await self._classified(response, body) or failure(Code.UPSTREAM_UNAVAILABLE)
            if (translation := self.outbound.translation) and error.category is Category.INVALID_INPUT:
                self.refused |= refused_in(body[:_SEARCHED_FOR_FEATURES].decode(errors="replace"), translation.used)
            raise error
        if self._request.stream and (envelope := self.target.endpoint.envelope) and envelope.is_framed:
            response.decode_with(FrameDecoder(), b"text/event-stream")
        first = await response.next_chunk(EVENTS_CHUNK) if self._request.stream else await response.next_chunk()
        if self._request.stream and _is_events(response, first, may_be_text=bool(self._request.operation.meter_text)):
            return await self._open_stream(request, response, first)
        return await self._read_plain(request, response, first)

    async def _read_plain(self, request: httpx.Request, response: UpstreamResponse, first: bytes) -> Reply:
        limit = self._call.rules.config.limits.reply_bytes
        try:
            body = await self._call.read_reply(response, limit, first)
        except LocalFailure:  # the provider has billed for it
            self.has_output, self.meter.output_chars = True, response.length or ORDINARY_BYTES
            raise
        if len(body) > limit:
            self.has_output, self.meter.output_chars = True, limit
            message = f"The reply is over {limit:,} bytes."
            raise failure(Code.REQUEST_TOO_LARGE, message, hint="Ask for less, or stream.")
        await self._check_rules(request, response, body)
        if self._request.operation.is_free and (envelope := self.target.endpoint.envelope) and envelope.unwrap_count:
            body = envelope.unwrap_count(body)
        found = await in_slices(meter_plain(self._dialect, self._request.operation, body, self.meter))
        if not found.is_result:
            error = await self._classified(response, body)
            # A count of zero tokens is an empty object in Gemini's dialect.
            if error or not (found.has_result or (found.is_object and self._request.operation.is_free)):
                raise with_finish_reason(error, self.meter.failed_finish, Code.UPSTREAM_UNAVAILABLE)
        if self._pair and not found.is_object:
            raise no_answer()
        if self._request.stream and found.is_object:  # an SDK would read it as a whole stream with no events
            self.has_output = bool(self._request.operation.api)  # some such models ignore `stream`, and bill
            message = "The upstream answered a request for a stream with a plain reply."
            raise failure(Code.INVALID_REQUEST, message, hint="Send the same request without stream.")
        self.has_output = True
        return Reply(response.status, body=self._redactor.mask(body))

    async def _open_stream(self, request: httpx.Request, response: UpstreamResponse, first: bytes) -> Reply:
        """Holds the opening events back until content comes, so that an early failure can be retried unseen."""
        scanner = self._scanner = StreamScanner(
            self._dialect,
            self._splitter,
            self.meter,
            keep_usage=self._request.wants_usage or bool(self._pair),
            most_bytes=self._call.rules.config.limits.reply_bytes,
        )
        _scan(scanner, first)
        if self._request.is_background:  # the work cannot be followed without its id
            while not (self.meter.reply_id or scanner.has_content or scanner.is_over):
                await self._advance(scanner, response)
        elif not (scanner.has_content or scanner.is_over):
            with suppress(TimeoutError):
                async with asyncio.timeout(None if self._first_token_within else _OPENING_HOLD):
                    while not (scanner.has_content or scanner.is_over):
                        await self._advance(scanner, response)
        if scanner.error and not scanner.has_content:
            raise await ruled_event(self._error_rules, scanner.error, request)
        no_buffering = (b"x-accel-buffering", b"no")  # or nginx would collect the events
        return Reply(response.status, [no_buffering], stream=self._events(scanner, response))

    async def _events(self, scanner: StreamScanner, response: UpstreamResponse) -> AsyncGenerator[bytes, None]:
        mask = self._redactor.mask
        while True:
            if scanner.has_content and not self.has_output:
                self.has_output = True
                self._metrics.first_token("model", self._provider.name, self._clock.monotonic() - self._call.started)
            if events := scanner.take():
                yield mask(events)
            if scanner.is_over and not scanner.is_behind:
                break
            await self._advance(scanner, response)
        if scanner.error:
            raise self._failed(await ruled_event(self._error_rules, scanner.error))
        with suppress(TimeoutError, AgentError):
            async with asyncio.timeout(_TRAILER_WAIT):
                while chunk := await response.next_chunk():
                    scanner.feed(chunk)
        yield LastChunk(mask(bytes(scanner.tail)))

    async def _advance(self, scanner: StreamScanner, response: UpstreamResponse) -> None:
        try:
            if not scanner.is_behind:
                _scan(scanner, await response.next_chunk(EVENTS_CHUNK))
            if scanner.is_behind:
                await in_slices(scanner.catch_up())
            if len(self._splitter.rest) > ORDINARY_BYTES:
                self._call.buffers.hold_reply(len(self._splitter.rest))
        except AgentError as error:
            drop_tracebacks(error)
            is_kept = error.error_code is Code.TIMEOUT or isinstance(error, LocalFailure)
            scanner.fail(error if is_kept else failure(Code.STREAM_INTERRUPTED))

    async def _check_rules(self, request: httpx.Request, response: UpstreamResponse, body: bytes) -> None:
        if rules := self._error_rules:
            masked, now = self._redactor.mask(body), self._clock.time()
            if error := await ruled_reply(rules, request, response, masked, now, model_call=True):
                raise error

    async def _classified(self, response: UpstreamResponse, body: bytes) -> AgentError | None:
        masked = await in_slices(abridged(self._redactor.mask(body)))
        return classify(response.status, response.headers, masked, now=self._clock.time(), model_call=True)

    def _usage(self) -> Usage:
        model = self.target.model
        return metered_usage(model, self._request.size_for(model.quirks), self.meter, self.edits.output_limit)

    def _failed(self, error: AgentError) -> AgentError:
        self.has_failed = True
        if self._provider.profile.cloud and names_account(error):
            error = changed(error, about_account=True)
        if error.status == 424 or (error.about_account and self.target.keys.owner is None):
            error = with_catalogue_message(error)
            error.withheld = error.withheld and self._redactor.text(error.withheld)
        return error.with_metadata(provider=self._provider.name, model=self.target.model.model)


def _is_events(response: UpstreamResponse, first: bytes, *, may_be_text: bool) -> bool:
    """Content types lie, and some servers answer a request for a stream with a plain reply or a page."""
    start = first.removeprefix(codecs.BOM_UTF8).lstrip()[:1]
    if start == b"{" or may_be_text:
        return "event-stream" in response.headers.get("content-type", "")
    return start not in (b"[", b"<")


def _scan(scanner: StreamScanner, chunk: bytes) -> None:
    if chunk:
        scanner.feed(chunk)
    else:
        scanner.end()
