"""One attempt at a model call: what is sent to the provider, and how its reply is read and metered."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from urllib.parse import unquote

from msgspec.structs import replace

from gateway.access.keys import mentions_key
from gateway.billing.rates import Usage
from gateway.dialects.base import Dialect, Edits, Meter, ModelRequest, as_objects, parse_reply
from gateway.dialects.sandbox import SandboxTransport
from gateway.dialects.stream import Scanner
from gateway.errors import AgentError, Code, classify
from gateway.errors.error import drop_tracebacks, failure, in_own_words
from gateway.formats.http import Headers, new_request
from gateway.pipeline.call import Call, Reply
from gateway.rules.models import Keys, Route
from gateway.upstream import headers
from gateway.upstream.responses import UpstreamResponse

_OPENING_HOLD = 2.0
_TRAILER_WAIT = 0.25  # for the end of a complete stream, which lets its connection be used again
_LONGEST_ERROR = 2**20
_CHARS_A_TOKEN = 4
# Credentials, the choice of account, Azure's dated versions, and Google's ways to filter or reformat a reply.
_DROPPED_PARAMETERS = ("key", "access_token", "api-key", "userproject", "api-version", "fields", "alt", "callback")


class ModelAttempt:
    def __init__(
        self,
        call: Call,
        dialect: Dialect,
        request: ModelRequest,
        route: Route,
        keys: Keys,
        credential: str,
        edits: Edits,
    ) -> None:
        self.route = route
        self.keys = keys
        self.credential = credential
        self.meter = Meter()
        self.has_output = False
        self.has_failed = False
        self._call = call
        self._dialect = dialect
        self._request = request
        self._edits = edits
        self._scanner: Scanner | None = None

    async def run(self) -> Reply:
        try:
            incoming = await self._send()
            if incoming.status >= 300:
                body = await incoming.read(_LONGEST_ERROR)
                raise self._classified(incoming, body) or failure(Code.UPSTREAM_UNAVAILABLE)
            first = await incoming.next_chunk()
            read = self._open_stream if self._request.stream and _is_events(incoming, first) else self._read_plain
            reply = await read(incoming, first)
        except AgentError as error:
            raise self._failed(error) from None
        reply.headers += headers.returned(incoming.raw_headers, self.keys.redactor, hide_account=True)
        reply.headers += self.own_headers()
        return reply

    def own_headers(self) -> Headers:
        provider, limit = (b"x-gateway-provider", self.route.provider.name.encode()), self._edits.output_limit
        return [provider, (b"x-gateway-output-limit", b"%d" % limit)] if limit else [provider]

    def failed_opening(self) -> bytes | None:
        """The events that were held back, if the attempt failed inside a stream."""
        return self.keys.redactor.mask(self._scanner.take()) if self._scanner and self._scanner.error else None

    def usage(self) -> Usage:
        """As reported; or else estimated, from what was reported so far, and within what was held."""
        meter, demand, price = self.meter, self._request.demand, self.route.price
        usage = meter.usage or Usage()
        usage.tier = usage.tier or demand.tier
        if not self.route.provider.preset.reports_cost:
            usage.reported_cost = None
        if meter.usage and meter.usage_is_final:
            return usage
        # Some servers open a stream with zeros, and give the counts at its end.
        usage.input = usage.input or min(-(-demand.input_bytes // _CHARS_A_TOKEN), price.input_bound(demand))
        most_output = (self._edits.output_limit or price.output_bound(demand)) * demand.answers
        output = max(usage.output, min(-(-meter.output_chars // _CHARS_A_TOKEN), most_output))
        return replace(usage, output=output, reported_cost=None, estimated=True)

    async def _send(self) -> UpstreamResponse:
        call, request, dialect, provider = self._call, self._request, self._dialect, self.route.provider
        own = {"content-type": "application/json", "accept-encoding": "identity" if request.stream else "gzip"}
        if self.credential:
            name = provider.preset.key_header or dialect.key_header
            own[name] = f"Bearer {self.credential}" if name == "authorization" else self.credential
        own.update(provider.headers)
        passed = headers.outbound(call.downstream.raw_headers, headers.NOT_SENT_TO_PROVIDERS, call.key.org)
        url = (
            provider.urls[dialect.name]
            + dialect.path(request, self.route.model)
            + _query(call.downstream.query, request)
        )
        sent = [header for header in passed if header[0].decode() not in own]
        sent += [(name.encode(), value.encode()) for name, value in own.items()]
        body = request.fields.edited(dialect.changes(request, self._edits))
        transport = SandboxTransport(call.services.clock) if provider.is_sandbox else call.services.transports.providers
        about = {"request_id": call.id, "request_bytes": request.demand.input_bytes}
        return await call.send(transport, new_request("POST", url, sent, body, about))

    async def _read_plain(self, incoming: UpstreamResponse, first: bytes) -> Reply:
        limit = self._call.rules.config.limits.reply_bytes
        body = await incoming.read(limit, first)
        if len(body) > limit:
            self.has_output, self.meter.output_chars = True, limit
            raise failure(
                Code.REQUEST_TOO_LARGE, f"The reply is over {limit:,} bytes.", hint="Ask for less, or stream."
            )
        parsed = parse_reply(body)
        # Gemini, asked for a stream without `alt=sse`, sends its chunks as one array.
        parts = [parsed] if type(parsed) is dict else as_objects(parsed)
        are_results = [self._dialect.observe_reply(part, self.meter) for part in parts]
        if not (parts and all(are_results)):
            if error := self._classified(incoming, body):
                raise error
            if not parts:
                raise failure(Code.UPSTREAM_UNAVAILABLE, "The upstream's reply was not the JSON that was asked for.")
        if self._request.stream and type(parsed) is dict:  # an SDK would read it as a whole stream with no events
            message = "The upstream answered a request for a stream with a plain reply."
            raise failure(Code.INVALID_REQUEST, message, hint="Send the same request without stream.")
        self.has_output = True
        return Reply(incoming.status, body=self.keys.redactor.mask(body))

    async def _open_stream(self, incoming: UpstreamResponse, first: bytes) -> Reply:
        """Holds the opening events back until content comes, so that an early failure can be retried unseen."""
        most_bytes = self._call.rules.config.limits.reply_bytes
        scanner = Scanner(self._dialect, self.meter, keep_usage=self._request.wants_usage, most_bytes=most_bytes)
        self._scanner = scanner
        _scan(scanner, first)
        if not (scanner.has_content or scanner.is_over):
            with suppress(TimeoutError):
                async with asyncio.timeout(_OPENING_HOLD):
                    while not (scanner.has_content or scanner.is_over):
                        await _advance(scanner, incoming)
        if scanner.error and not scanner.has_content:
            raise scanner.error
        reply = Reply(incoming.status, [(b"x-accel-buffering", b"no")])  # or nginx would collect the events
        reply.stream = self._events(scanner, incoming, reply)
        return reply

    async def _events(self, scanner: Scanner, incoming: UpstreamResponse, reply: Reply) -> AsyncGenerator[bytes, None]:
        call, mask = self._call, self.keys.redactor.mask
        while True:
            if scanner.has_content and not self.has_output:
                self.has_output = True
                call.services.metrics.first_token("model", self.route.provider.name, call.elapsed)
            if events := scanner.take():
                yield mask(events)
            if scanner.is_over:
                break
            await _advance(scanner, incoming)
        if scanner.error:
            raise self._failed(scanner.error)
        with suppress(TimeoutError, AgentError):
            async with asyncio.timeout(_TRAILER_WAIT):
                while chunk := await incoming.next_chunk():
                    scanner.feed(chunk)
        reply.body = mask(bytes(scanner.tail))

    def _classified(self, incoming: UpstreamResponse, body: bytes) -> AgentError | None:
        now = self._call.services.clock.time()
        return classify(incoming.status, incoming.headers, self.keys.redactor.mask(body), now=now, model_call=True)

    def _failed(self, error: AgentError) -> AgentError:
        self.has_failed = True
        if error.status == 424 or (error.about_account and self.keys.owner is None):
            error = in_own_words(error)
            error.withheld = error.withheld and self.keys.redactor.text(error.withheld)
        return error.with_metadata(provider=self.route.provider.name, model=self.route.model)


def _query(query: str, request: ModelRequest) -> str:
    def is_kept(pair: str) -> bool:
        if pair == "alt=sse":
            return request.stream
        name = unquote(pair.partition("=")[0]).lower().lstrip("$")
        return name not in _DROPPED_PARAMETERS and not mentions_key(unquote(pair))

    kept = query and "&".join(filter(is_kept, query.split("&")))
    return kept and f"?{kept}"


def _is_events(incoming: UpstreamResponse, first: bytes) -> bool:
    """Content types lie, and some servers answer a request for a stream with a plain reply or a page."""
    start = first.lstrip()[:1]
    if start == b"{":
        return "event-stream" in incoming.headers.get("content-type", "")
    return start not in (b"[", b"<")


def _scan(scanner: Scanner, chunk: bytes) -> None:
    if chunk:
        scanner.feed(chunk)
    else:
        scanner.end()


async def _advance(scanner: Scanner, incoming: UpstreamResponse) -> None:
    try:
        _scan(scanner, await incoming.next_chunk())
    except AgentError as error:
        drop_tracebacks(error)
        scanner.fail(error if error.error_code is Code.TIMEOUT else failure(Code.STREAM_INTERRUPTED))
