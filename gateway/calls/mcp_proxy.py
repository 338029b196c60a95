"""`/mcp/{server}`: a configured MCP server, behind the key's policies."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from urllib.parse import unquote

from msgspec.structs import replace

from gateway.access.allowlist import entry_of
from gateway.access.redaction import holds_key
from gateway.billing.holds import Hold, Quote
from gateway.calls import mcp_tasks
from gateway.calls.http import HttpCall, HttpTarget, http_targets, reply_too_large
from gateway.calls.mcp_envelope import McpEnvelope
from gateway.calls.mcp_ownership import McpOwnership
from gateway.common.slices import in_slices, yield_to_loop
from gateway.errors import AgentError, Code
from gateway.errors.error import as_denial, failure
from gateway.filters.content import Content
from gateway.formats.http import Headers
from gateway.formats.json_body import invalid
from gateway.formats.json_values import Json, as_object, as_string
from gateway.formats.sse import Splitter, encode_event
from gateway.identity.principal import Principal
from gateway.pipeline.call import Call
from gateway.pipeline.deadline import shutting_down
from gateway.pipeline.handler import Access, LastChunk, Outcome, Reply, Send, Settlement
from gateway.pipeline.services import Services
from gateway.rules.tools import authorise_mcp, destination_of, passes
from gateway.tools import mcp_replies
from gateway.tools.arguments import canonical, read_arguments
from gateway.tools.mcp_access import changes_nothing, grant_needed, list_filters
from gateway.tools.mcp_replies import ServerMessage
from gateway.upstream import headers
from gateway.upstream.failures import LocalFailure
from gateway.upstream.plan import Attempt, Target
from gateway.upstream.responses import EVENTS_CHUNK, UpstreamResponse

_SESSION = b"mcp-session-id"
# Each is sent once, with the value that was checked, however many times the caller gave it.
_CHECKED = (_SESSION, b"mcp-protocol-version", b"mcp-method", b"mcp-name")
_NOT_SENT = headers.NEVER_SENT.union(_CHECKED, (b"origin", b"content-type", b"content-encoding"))
_NEGOTIATION = (400, 404, 405, 406, 409)  # clients read these to choose an era, or to start a new session
_LOOK_FOR_SHUTDOWN_EVERY = 1.0
_EVENTS_A_TURN = 64


class ProxiedMcp(HttpCall):
    stops_on_hang_up = True  # closing the connection is how a client cancels
    _principal: Principal  # once authorised

    def __init__(self, call: Call, services: Services, server: str) -> None:
        super().__init__(call, services)
        self._is_draining: Callable[[], bool] = lambda: services.is_draining
        self._envelope = McpEnvelope(call)
        self._server = unquote(server)
        self._item = f"mcp:{self._server}"
        self._session = call.downstream.headers.get(_SESSION)
        self._has_new_session = False
        self._ownership = McpOwnership(services.store.objects, self._item, call.time)
        self._is_in_flight = False
        self._is_finished = True  # false if the tool asked for more input, and will be called again
        self._own_failure: Reply | None = None  # the server's own account of a failed tools/call

    @property
    def _is_listening(self) -> bool:
        message = self._envelope.message
        return message is None or message.method == "subscriptions/listen"

    async def read(self, principal: Principal) -> None:
        await self._envelope.read()

    async def authorise(self, principal: Principal) -> Access:
        rules, message, self._principal = self.call.rules, self._envelope.message, principal
        grant, url = grant_needed(message), rules.mcp_urls.get(self._server)
        resource = f"{self._item}/{grant}"
        access = Access("call", resource, entry_of(url.origin) if url else None)
        try:
            await self._check_session(principal.org)
            if message and self._envelope.answers_as_tool:
                self.watch_for_loop(principal, resource, message.arguments)
            return access.granted(authorise_mcp(rules, principal, self._server, grant))
        except AgentError as refusal:
            return access.refused(refusal)

    async def content(self, principal: Principal) -> Content:
        """The session's id is left out: the server made it, and it has been checked."""
        message, given = self._envelope.message, self.call.downstream
        checked = [(name, given.headers[name]) for name in _CHECKED if name in given.headers and name != _SESSION]
        return Content(
            headers=headers.leaving(given.raw_headers, _NOT_SENT) + checked,
            body=message.body if message else b"",
            is_json=True,
            host=self.call.rules.mcp_urls[self._server].origin.host,
        )

    async def replace_content(self, old: Content, new: Content) -> None:
        self.call.downstream.replace_headers(old.headers, new.headers)
        if self._envelope.message:
            await self._envelope.parse(new.body)

    async def prepare(self, principal: Principal) -> Sequence[Target[HttpTarget]]:
        rules, message = self.call.rules, self._envelope.message
        if message and (holds_key(message.body) or self.call.downstream.holds_jwt(message.body)):
            raise invalid("The message holds a gateway key, which must not go upstream.", "Leave it out.")
        named = mcp_tasks.tasks_named(message) if message else []
        if named and await self._ownership.own_tasks(principal.org, named) != set(named):
            raise mcp_tasks.task_not_found(principal.org, has_session=self._session is not None)
        if message and self._envelope.answers_as_tool:
            arguments = await in_slices(read_arguments(message.arguments, rules.config.limits.json_depth))
            identity = await in_slices(canonical(arguments))
            self.watch_for_loop(principal, f"{self._item}/{grant_needed(message)}", identity)
            await self.check_for_loop()
        url = rules.mcp_urls[self._server]
        return http_targets(
            destination_of(rules, self._item, url.origin, rules.config.mcp[self._server]),
            self.call.downstream.method,
            url.url({}),
            self._headers(principal.org),
            message.body if message else b"",
            changes_nothing=message is None or changes_nothing(message),
        )

    def quote(self, target: Target[HttpTarget]) -> Quote | None:
        return super().quote(target) if self._envelope.answers_as_tool else None

    async def attempt(self, attempt: Attempt[HttpTarget], hold: Hold | None, send: Send) -> Reply:
        self._is_in_flight = True
        try:
            return await super().attempt(attempt, hold, send)
        except AgentError:
            self._is_in_flight = False
            raise

    async def read_response(self, response: UpstreamResponse, target: HttpTarget) -> Reply:
        status, returned = response.status, headers.returned(response.raw_headers, self.call.rules.traffic_redactor)
        if status == 200 and response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            reply = Reply(status, returned, stream=self._events(response))
        else:
            reply = await self._read_whole(response, target, returned)
        session = dict(returned).get(_SESSION)
        if session and session != self._session and status < 300:
            self._has_new_session = True
            self._ownership.add_session(self._principal.org, session)
        return reply

    def has_succeeded(self, outcome: Outcome) -> bool:
        """Only a finished tools/call has a price. Hanging up on one that has left is not free, unless it has failed."""
        is_under_way = self._is_in_flight and outcome.request_left and not outcome.was_refused
        is_done = self.has_dropped_result or (is_under_way and self._is_finished and not outcome.error)
        return self._envelope.answers_as_tool and is_done

    def release_request(self) -> None:
        super().release_request()
        self._envelope.release()

    async def review(self, outcome: Outcome) -> AgentError | None:
        await self._envelope.read_if_refused(outcome.error)
        return await super().review(outcome)

    def settle(self, outcome: Outcome) -> Settlement:
        return replace(super().settle(outcome), bindings=list(self._ownership.made.values()))

    def error_reply(self, error: AgentError, document: Json) -> Reply:
        return self._servers_own(error) or self._envelope.error_reply(error, document)

    def error_frame(self, error: AgentError, document: Json) -> bytes:
        if own := self._servers_own(error):
            return own.body
        if self._envelope.request_id is None:  # a stream that only listens just ends, and its client opens another
            return b""
        return encode_event(self._envelope.error_message(error, document), "message")

    def _servers_own(self, error: AgentError) -> Reply | None:
        return self._own_failure if error.error_code is Code.UPSTREAM_REJECTED else None

    async def _check_session(self, org: str) -> None:
        if self._session is not None and not await self._ownership.has_session(org, self._session):
            self._envelope.answers_as_tool = False  # a client starts a new session on a 404
            error = failure(Code.NOT_FOUND, "Session not found.", hint="Start a new session with initialize.")
            raise as_denial(error, f"The MCP session does not belong to the organisation {org}")

    async def _is_about_anothers_task(self, said: Json) -> bool:
        """A server may tell every listener of every task. What it says in answer to a request is that request's."""
        task = mcp_tasks.task_spoken_of(said) if self._is_listening else None
        return task is not None and not await self._ownership.own_tasks(self._principal.org, [task])

    def _headers(self, org: str) -> Headers:
        given = self.call.downstream
        # Without a session, nothing says whose stream an event id would resume.
        dropped = _NOT_SENT if self._session else _NOT_SENT | {b"last-event-id"}
        checked = [(name, given.headers[name]) for name in _CHECKED if name in given.headers]
        sent = headers.outbound(given.raw_headers, dropped, org) + headers.outbound(checked, frozenset(), org)
        return [*sent, (b"content-type", b"application/json")] if self._envelope.message else sent

    async def _read_whole(self, response: UpstreamResponse, target: HttpTarget, returned: Headers) -> Reply:
        body, status = await self.whole_body(response), response.status
        received = await in_slices(mcp_replies.read_body(body))
        said = received.said
        is_protocol = "jsonrpc" in said or not self._envelope.answers_as_tool or (status == 404 and self._session)
        if status >= 400 and not (status in _NEGOTIATION and is_protocol):
            failed = await self.failure_in(response, body, target)
            raise failed or failure(Code.UPSTREAM_REJECTED, upstream_status=status)
        lacks_response = self._envelope.request_id is not None and not _is_response(said)
        if status < 300 and (lacks_response or received.may_hide_list):
            message = "The server's reply is not an MCP response."
            raise failure(Code.UPSTREAM_UNAVAILABLE, message, upstream_status=status)
        reply = Reply(status, returned, await self._filtered(received) or received.data)
        self._check_result(said, reply)
        return reply

    async def _events(self, response: UpstreamResponse) -> AsyncGenerator[bytes, None]:
        """Whole events, as they come. The response waits for the charge, and for its session to be stored."""
        splitter, limit, can_resume = Splitter(), self.call.rules.config.limits.reply_bytes, False
        awaits_response = self._envelope.request_id is not None
        while chunk := await self._next_chunk(response):
            ready: list[bytes] = []  # to leave in one write
            for number, event in enumerate(splitter.feed(chunk), 1):
                if number % _EVENTS_A_TURN == 0:
                    yield _taken(ready)
                    await yield_to_loop()
                received = await in_slices(mcp_replies.read_event(self.mask(event)))
                if received.may_hide_list:
                    continue
                said, can_resume = received.said, can_resume or received.has_event_id
                if said and await self._is_about_anothers_task(said):
                    continue
                event = (await self._filtered(received) if said else None) or received.event or b""
                del received  # its data is a second copy
                # A resumed stream ends with a new task too, so that the task is stored before its id is known.
                if _is_response(said) and (awaits_response or mcp_tasks.task_created(said)):
                    if ready:
                        yield _taken(ready)
                    self._check_result(said, Reply(response.status, body=event))
                    yield LastChunk(event)
                    return
                ready.append(event)
            if ready:
                yield _taken(ready)
            if len(splitter.rest) > limit:
                self.has_dropped_result = True
                raise reply_too_large(limit)
            try:
                self.call.buffers.hold_reply(len(splitter.rest))
            except LocalFailure as refusal:
                raise self.unheld_reply(refusal) from None
        if awaits_response and not (can_resume and (self._session or self._has_new_session)):
            raise failure(Code.STREAM_INTERRUPTED)

    async def _next_chunk(self, response: UpstreamResponse) -> bytes:
        if not self._is_listening:
            return await response.next_chunk(EVENTS_CHUNK)
        while not self._is_draining():  # a stream that only listens never ends, and would hold up a shutdown
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_FOR_SHUTDOWN_EVERY):
                    return await response.next_chunk(EVENTS_CHUNK)
        raise shutting_down()

    async def _filtered(self, received: ServerMessage) -> bytes | None:
        """Notes a task that the message makes. Returns the message anew if it lists what the caller may not see."""
        rules, principal, said = self.call.rules, self._principal, received.said
        filters = list_filters(said, lambda grant: passes(authorise_mcp, rules, principal, self._server, grant))
        if (listed := mcp_tasks.tasks_listed(said)) is not None:
            own = await self._ownership.own_tasks(principal.org, listed)
            filters["tasks"] = lambda task: as_string(task.get("taskId")) in own
        if task := mcp_tasks.task_created(said):
            self._ownership.add_task(principal.org, task)
        # Masked again, since decoding undoes whatever escapes hid a secret.
        return self.mask(await in_slices(mcp_replies.with_lists_filtered(received, filters))) if filters else None

    def _check_result(self, said: Json, reply: Reply) -> None:
        """A tool's own failure reaches the client as it came, but counts toward the loop guard and costs nothing."""
        result = as_object(said.get("result"))
        self._is_finished = result.get("resultType") != "input_required"
        if self._envelope.answers_as_tool and (result.get("isError") is True or "result" not in said):
            self._own_failure = reply
            raise failure(Code.UPSTREAM_REJECTED, "The MCP server reported an error.", upstream_status=reply.status)


def _taken(events: list[bytes]) -> bytes:
    joined = b"".join(events)
    events.clear()
    return joined


def _is_response(said: Json) -> bool:
    return "method" not in said and ("result" in said or "error" in said)
