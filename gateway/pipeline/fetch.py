"""`/fetch/{host}/{path}`: any call to an allowed HTTP API."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from gateway.access.keys import key_in, mentions_key
from gateway.config.schema import Host
from gateway.errors import AgentError
from gateway.formats.http import Headers
from gateway.formats.json_body import invalid
from gateway.pipeline.call import Call, Reply
from gateway.pipeline.http import LONGEST_ERROR, HttpCall
from gateway.rules.destinations import Destination, Fetch, authorise_fetch, read_fetch
from gateway.upstream import headers, links
from gateway.upstream.plan import Target
from gateway.upstream.responses import UpstreamResponse

_LARGEST_KEPT_BODY = 2**20  # a larger upload is streamed, and so can be sent only once
# Some APIs report a failure inside a 200, always briefly and at once. So much is looked at, for so long.
_LARGEST_HIDDEN_FAILURE, _LOOK_FOR = 2**16, 0.5
_POLLING = ("GET", "HEAD", "OPTIONS")  # asking again until something appears is not a loop
_CORRECTABLE_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"accept", b"content-type", b"if-match")
_HOST_HEADER = re.compile(r"[A-Za-z0-9._:\[\]-]{1,260}")


class FetchCall(HttpCall):
    _fetch: Fetch

    def __init__(self, call: Call, authority: str, path: str | None) -> None:
        super().__init__(call)
        self._authority, self._path = authority, path or "/"
        self._body = b""
        self._upload: AsyncIterator[bytes] | None = None
        self._upload_error: Exception | None = None
        self._native_error: Reply | None = None

    async def read(self) -> None:
        exchange, rules = self.call.downstream, self.call.rules
        self._fetch = read_fetch(rules, exchange.method, unquote(self._authority), self._path)
        if mentions_key(self._fetch.path.checked) or mentions_key(unquote(exchange.query)):
            raise invalid("The URL holds a gateway key, which must not go upstream.", "Send the key in a header.")
        body = bytearray()
        while exchange.has_more and len(body) <= _LARGEST_KEPT_BODY:
            body += await exchange.next_chunk(rules.config.limits.request_bytes)
        self._body, self._upload = bytes(body), self._uploading() if len(body) > _LARGEST_KEPT_BODY else None

    async def authorise(self) -> Sequence[Target[Destination]]:
        call, fetch, given = self.call, self._fetch, self.call.downstream.headers
        self.note_host(fetch.origin)
        call.record.action, call.record.resource = fetch.action, fetch.resource
        brings_own = bool(given.get(b"authorization")) and not key_in(given[b"authorization"])
        method = call.downstream.method
        loop = None if method in _POLLING else self.watch_for_loop(f"{method} {fetch.resource}", self._identity())
        with self.auditing_denial():
            destination, would_deny = authorise_fetch(call.rules, call.key, fetch, brings_credentials=brings_own)
        call.note_passed(would_deny)
        if loop:
            await loop.check()
        sent = dict(headers.outbound(call.downstream.raw_headers, headers.NEVER_SENT, call.key.org))
        is_safe = destination.is_safe_to_resend(method, bool(sent.get(b"idempotency-key")))
        return self.target(destination, is_safe=is_safe, can_repeat=self._upload is None)

    async def exchange(self, destination: Destination) -> Reply:
        request = self.call.downstream
        url = f"{destination.origin}{self._fetch.path.sent}{'?' * bool(request.query)}{request.query}"
        sent = headers.outbound(request.raw_headers, headers.NEVER_SENT, self.call.key.org)
        if self._upload and request.declared_length:
            sent.append((b"content-length", b"%d" % request.declared_length))
        self._native_error = None
        try:
            incoming = await self.send(request.method, url, sent, self._upload or self._body)
        except AgentError as error:
            raise self._upload_error or error from None

        settings = destination.settings
        assert isinstance(settings, Host)
        reply = Reply(incoming.status, self._returned_headers(incoming, url))
        rewrites = settings.rewrite_urls and "json" in incoming.headers.get("content-type", "")
        start, is_whole = await self._start_of(
            incoming, self.call.rules.config.limits.reply_bytes if rewrites else None
        )
        if is_whole or incoming.status >= 400:
            reply.body = self.masked(start)
            if failed := self.failure_in(incoming, reply.body):
                self._native_error = reply if settings.errors == "passthrough" and is_whole else None
                raise failed
            if rewrites:
                through = links.fetch_url(self._gateway_url(), destination.origin)
                reply.body = reply.body.replace(f'"{destination.origin}/'.encode(), f'"{through}/'.encode())
        else:
            reply.stream = self._download(incoming, start, reply)
        if incoming.length is not None and (reply.stream or request.method == "HEAD"):
            reply.headers.append((b"content-length", b"%d" % incoming.length))
        return reply

    def error_reply(self, error: AgentError, document: dict[str, Any]) -> Reply:
        if self._native_error and "upstream_status" in error.metadata:
            return self._native_error
        if b"x-stripe-client-user-agent" in self.call.downstream.headers:  # that SDK crashes on an `error` that is text
            native = {
                "type": "api_error",
                "code": error.error_code,
                "message": f"{error.message} {error.recovery_hint}",
            }
            document = {**document, "error": native}
        return super().error_reply(error, document)

    def _identity(self) -> bytes:
        """What makes two fetches of one resource the same call. An upload is not seen whole, so it is like no other."""
        exchange = self.call.downstream
        if self._upload:
            return self.call.id.encode()
        return repr((exchange.query, *map(exchange.headers.get, _CORRECTABLE_HEADERS))).encode() + self._body

    async def _uploading(self) -> AsyncIterator[bytes]:
        try:
            yield self._body
            while self.call.downstream.has_more:
                yield await self.call.downstream.next_chunk(self.call.rules.config.limits.request_bytes)
        except Exception as error:  # the transport would report it as the upstream's fault
            self._upload_error = error
            raise

    async def _start_of(self, incoming: UpstreamResponse, wanted: int | None) -> tuple[bytes, bool]:
        """As much of the body as must be seen before any is sent, and whether that is all of it."""
        if incoming.status >= 400:
            wanted = LONGEST_ERROR
        elif self.call.downstream.method == "HEAD" or incoming.status in (204, 304):
            return b"", True
        elif wanted is None and incoming.length is not None:
            if incoming.length > _LARGEST_HIDDEN_FAILURE:
                return await incoming.next_chunk(), False  # a failure before any byte can still be retried
            wanted = incoming.length
        if wanted is not None:
            body = await incoming.read(wanted)
            return body, len(body) <= wanted
        start = b""
        if "json" in incoming.headers.get("content-type", "").replace("ndjson", ""):
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_FOR):
                    while len(start) <= _LARGEST_HIDDEN_FAILURE:
                        if not (chunk := await incoming.next_chunk()):
                            return start, True
                        start += chunk
        return start, False

    async def _download(self, incoming: UpstreamResponse, start: bytes, reply: Reply) -> AsyncGenerator[bytes, None]:
        left = incoming.length
        async with aclosing(self.masked_chunks(incoming, start)) as chunks:
            async for chunk in chunks:
                left = None if left is None else left - len(chunk)
                if left == 0:  # these bytes would complete the reply, so they wait for the charge
                    reply.body = chunk
                else:
                    yield chunk

    def _returned_headers(self, incoming: UpstreamResponse, url: str) -> Headers:
        kept = []
        for name, value in headers.returned(incoming.raw_headers, self.call.rules.traffic_redactor):
            if name in links.HEADERS:
                value = links.rewritten(name, value, url, self._gateway_url())
            if value or name not in links.HEADERS:
                kept.append((name, value))
        return kept

    def _gateway_url(self) -> str:
        config, host = self.call.rules.config, self.call.downstream.header(b"host") or ""
        downstream, public_url = self.call.downstream, (config.public_url or "").rstrip("/")
        if urlsplit(public_url).path:  # it names the mount point too
            return public_url
        origin = public_url or f"{downstream.scheme}://{host if _HOST_HEADER.fullmatch(host) else config.listen}"
        return origin + quote(downstream.root_path.rstrip("/"))
