"""`/mcp/{server}`: a configured MCP server, behind the key's policies."""

import asyncio
import hashlib
import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import msgspec

from gateway.access.keys import mentions_key
from gateway.billing.holds import Quote
from gateway.dialects.base import parse_reply, sse
from gateway.errors import AgentError, Code
from gateway.errors.error import failure
from gateway.errors.values import as_object
from gateway.formats.http import Headers
from gateway.formats.json_body import invalid
from gateway.formats.sse import Splitter, parse_event
from gateway.pipeline.call import Call, Reply
from gateway.pipeline.http import reply_too_large
from gateway.pipeline.mcp import SpeaksMcp
from gateway.rules.destinations import Destination
from gateway.rules.tools import authorise_mcp, destination_of, passes
from gateway.store.records import Binding
from gateway.tools.arguments import Json, read_arguments
from gateway.tools.mcp_access import changes_nothing, filtered, grant_needed
from gateway.upstream import headers
from gateway.upstream.plan import Target
from gateway.upstream.responses import UpstreamResponse

_SESSION = b"mcp-session-id"
# Each is sent once, with the value that was checked, however many times the caller gave it.
_CHECKED = (_SESSION, b"mcp-method", b"mcp-name")
_NOT_SENT = headers.NEVER_SENT.union(_CHECKED, (b"origin", b"content-type", b"content-encoding"))
_NEGOTIATION = (400, 404, 405, 406, 409)  # clients read these to choose an era, or to start a new session
_LOOK_FOR_SHUTDOWN_EVERY = 1.0


class ProxiedMcp(SpeaksMcp):
    def __init__(self, call: Call, server: str) -> None:
        super().__init__(call)
        self._server = unquote(server)
        self._item = f"mcp:{self._server}"
        self._session = call.downstream.headers.get(_SESSION)
        self._is_in_flight = False
        self._is_finished = True  # false if the tool asked for more input, and will be called again
        self._own_failure: Reply | None = None  # the server's own account of a failed tools/call

    async def authorise(self) -> Sequence[Target[Destination]]:
        call, rules, message = self.call, self.call.rules, self.message
        grant, url = grant_needed(message), rules.mcp_urls.get(self._server)
        call.record.action, call.record.resource = "call", f"{self._item}/{grant}"
        if url:
            self.note_host(url.origin)
        await self._check_session()
        loop = (
            self.watch_for_loop(call.record.resource, message.arguments) if message and self.answers_as_tool else None
        )
        with self.auditing_denial():
            call.note_passed(authorise_mcp(rules, call.key, self._server, grant))
        if message and mentions_key(message.body.decode()):
            raise invalid("The message holds a gateway key, which must not go upstream.", "Leave it out.")
        if message and loop:
            arguments = read_arguments(message.arguments, rules.config.limits.json_depth)
            loop.arguments = msgspec.json.encode(arguments, order="sorted")
            await loop.check()
        call.stops_on_hang_up = True  # closing the connection is how a client cancels
        destination = destination_of(self._item, rules.mcp_urls[self._server].origin, rules.config.mcp[self._server])
        has_key = bool(dict(self._headers()).get(b"idempotency-key"))
        is_safe = message is None or changes_nothing(message) or destination.is_safe_to_resend("POST", has_key)
        return self.target(destination, is_safe=is_safe)

    async def exchange(self, destination: Destination) -> Reply:
        call, url = self.call, self.call.rules.mcp_urls[self._server].url({})
        self._is_in_flight = True
        try:
            incoming = await self.send(
                call.downstream.method, url, self._headers(), self.message.body if self.message else b""
            )
            reply = Reply(incoming.status, headers.returned(incoming.raw_headers, call.rules.traffic_redactor))
            if incoming.status == 200 and incoming.headers.get("content-type", "").lower().startswith(
                "text/event-stream"
            ):
                reply.stream = self._events(incoming, reply)
            else:
                await self._read_whole(incoming, reply)
        except AgentError:
            self._is_in_flight = False
            raise
        session = dict(reply.headers).get(_SESSION)
        if session and session != self._session and incoming.status < 300:
            call.binding = Binding(call.key.org, self._binding_id(session), self._item, "", call.record.time)
        return reply

    async def conclude(self) -> None:
        """Only a finished tools/call has a price. Hanging up on one is not free."""
        self.has_succeeded = self.answers_as_tool and self._is_in_flight and self._is_finished and not self.call.error
        await super().conclude()

    def quote(self, target: Target[Destination]) -> Quote | None:
        return super().quote(target) if self.answers_as_tool else None

    def error_reply(self, error: AgentError, document: dict[str, Any]) -> Reply:
        return self._as_the_server_told(error) or super().error_reply(error, document)

    def error_frame(self, error: AgentError, document: dict[str, Any]) -> bytes:
        if told := self._as_the_server_told(error):
            return told.body
        # A stream that answers no request just ends, and its client opens another.
        return b"" if self.request_id is None else sse(self.error_message(error, document), "message")

    def _as_the_server_told(self, error: AgentError) -> Reply | None:
        return self._own_failure if error.error_code is Code.UPSTREAM_REJECTED else None

    async def _check_session(self) -> None:
        directory, org = self.call.services.store.directory, self.call.key.org
        if self._session is not None and not await directory.binding(org, self._binding_id(self._session)):
            self.answers_as_tool = False  # a client starts a new session on a 404
            self.call.note_denied(f"The MCP session does not belong to the organisation {org}")
            raise failure(Code.NOT_FOUND, "Session not found.", hint="Start a new session with initialize.")

    def _binding_id(self, session: bytes) -> str:
        """A session's id is a credential, so the store keeps a digest."""
        return f"{self._item}:{hashlib.sha256(session).hexdigest()}"

    def _headers(self) -> Headers:
        given, org = self.call.downstream, self.call.key.org
        # Without a session, nothing says whose stream an event id would resume.
        dropped = _NOT_SENT if self._session else _NOT_SENT | {b"last-event-id"}
        checked = [(name, given.headers[name]) for name in _CHECKED if name in given.headers]
        sent = headers.outbound(given.raw_headers, dropped, org) + headers.outbound(checked, frozenset(), org)
        return [*sent, (b"content-type", b"application/json")] if self.message else sent

    async def _read_whole(self, incoming: UpstreamResponse, reply: Reply) -> None:
        reply.body, status = await self.whole_body(incoming), incoming.status
        said = as_object(parse_reply(reply.body))
        is_protocol = "jsonrpc" in said or not self.answers_as_tool or (status == 404 and self._session)
        if status >= 400 and not (status in _NEGOTIATION and is_protocol):
            raise self.failure_in(incoming, reply.body) or failure(Code.UPSTREAM_REJECTED, upstream_status=status)
        if status < 300 and self.request_id is not None and not _is_response(said):
            raise failure(
                Code.UPSTREAM_UNAVAILABLE, "The server's reply is not an MCP response.", upstream_status=status
            )
        reply.body = self._filtered(said) or reply.body
        self._judge(said, reply)

    async def _events(self, incoming: UpstreamResponse, reply: Reply) -> AsyncGenerator[bytes, None]:
        """Whole events, as they come. The response waits for the charge, and for its session to be stored."""
        splitter, limit, can_resume = Splitter(), self.call.rules.config.limits.reply_bytes, False
        while chunk := await self._next_chunk(incoming):
            for event in map(self.masked, splitter.feed(chunk)):
                said, lines = as_object(parse_reply(parse_event(event).data)), event.splitlines()
                can_resume = can_resume or any(line.startswith(b"id:") for line in lines)
                if shorter := self._filtered(said):
                    others = [line for line in lines if line and not line.startswith(b"data")]
                    event = b"\n".join([*others, b"data: " + shorter, b"\n"])
                if self.request_id is not None and _is_response(said):
                    reply.body = event
                    self._judge(said, reply)
                    return
                yield event
            if len(splitter.rest) > limit:
                raise reply_too_large(limit)
        if self.request_id is not None and not (can_resume and (self._session or self.call.binding)):
            raise failure(Code.STREAM_INTERRUPTED)

    async def _next_chunk(self, incoming: UpstreamResponse) -> bytes:
        if self.message and self.message.method != "subscriptions/listen":
            return await incoming.next_chunk()
        while not self.call.services.is_draining:  # a stream that only listens never ends, and would hold up a shutdown
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_FOR_SHUTDOWN_EVERY):
                    return await incoming.next_chunk()
        raise failure(Code.GATEWAY_UNAVAILABLE, "The gateway is shutting down.", retry_after=1)

    def _filtered(self, said: Json) -> bytes | None:
        call = self.call
        shorter = filtered(said, lambda grant: passes(authorise_mcp, call.rules, call.key, self._server, grant))
        # Masked again, since decoding undoes whatever escapes hid a secret.
        return self.masked(json.dumps(shorter, separators=(",", ":")).encode()) if shorter else None

    def _judge(self, said: Json, reply: Reply) -> None:
        """A tool's own failure reaches the client as it came, but counts toward the loop guard and costs nothing."""
        result = as_object(said.get("result"))
        self._is_finished = result.get("resultType") != "input_required"
        if self.answers_as_tool and (result.get("isError") is True or "result" not in said):
            self._own_failure = Reply(reply.status, reply.headers, reply.body)
            raise failure(Code.UPSTREAM_REJECTED, "The MCP server reported an error.", upstream_status=reply.status)


def _is_response(said: Json) -> bool:
    return "method" not in said and ("result" in said or "error" in said)
