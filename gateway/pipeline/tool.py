"""`/tools`: the declared tools."""

from collections.abc import Sequence
from urllib.parse import parse_qs, unquote

import msgspec

from gateway.access.keys import mentions_key
from gateway.errors import AgentError
from gateway.errors.error import changed
from gateway.formats.json_body import invalid
from gateway.pipeline.call import Call, Kind, Reply, json_reply
from gateway.pipeline.http import HttpCall
from gateway.rules.declared import DeclaredTool
from gateway.rules.destinations import Destination
from gateway.rules.tools import authorise_tool, check_tool_path, destination_of, tools_of
from gateway.tools.arguments import Json, invalid_arguments, read_arguments
from gateway.tools.context import read_context
from gateway.tools.requests import ToolRequest
from gateway.tools.results import SHAPES, success
from gateway.upstream import headers
from gateway.upstream.plan import Target

# The gateway writes a tool's request, so the caller's other headers have no place in it.
_PASSED_ON = (b"idempotency-key", b"traceparent", b"tracestate")
_OWN_HEADERS = ((b"accept", b"application/json, */*;q=0.5"), (b"user-agent", b"gateway"))


class ToolList(Kind[None]):
    async def authorise(self) -> Reply:
        call = self.call
        usual = "anthropic" if b"anthropic-version" in call.downstream.headers else "openai"
        shape = SHAPES.get(parse_qs(call.downstream.query).get("format", [usual])[-1].lower())
        if shape is None:
            raise invalid("The tools cannot be listed in that format.", f"Set format to one of {', '.join(SHAPES)}.")
        call.record.action = "list"
        tools = tools_of(call.rules, call.key)
        return json_reply({"tools": [shape(tool.named, tool.parameters.schema) for tool in tools]})


class ToolCall(HttpCall):
    _request: ToolRequest

    def __init__(self, call: Call, name: str = "") -> None:
        super().__init__(call)
        self._name = unquote(name)
        self._body = b""
        self._tool: DeclaredTool | None = None

    async def read(self) -> None:
        self._body = await self.call.downstream.read(self.call.rules.config.limits.request_bytes)

    async def authorise(self) -> Sequence[Target[Destination]] | Reply:
        return await self.prepare(self._name, self._body)

    async def prepare(self, name: str, body: bytes) -> Sequence[Target[Destination]]:
        call, rules, given = self.call, self.call.rules, self.call.downstream.headers
        context = given.get(b"x-gateway-context", b"")
        loop = self.watch_for_loop(f"tool:{name}", context + b"\n" + body)
        self._tool = tool = self._authorised(name)
        arguments = read_arguments(body, rules.config.limits.json_depth)
        thread = read_context(context, call.key.context, rules.agent_of(call.key).context)
        # The same call, however it is spaced and ordered.
        loop.arguments = msgspec.json.encode([arguments, thread], order="sorted")
        if mentions_key(loop.arguments.decode()):
            raise invalid_arguments(["They hold a gateway key, which must not go upstream."])
        self._request = tool.requests.build(arguments, thread)
        with self.auditing_denial():
            check_tool_path(rules, call.key, tool, self._request.path)
        await loop.check()
        destination = destination_of(f"tool:{name}", tool.template.origin, tool.settings)
        is_safe = destination.is_safe_to_resend(tool.settings.method, bool(given.get(b"idempotency-key")))
        return self.target(destination, is_safe=is_safe)

    async def exchange(self, destination: Destination) -> Reply:
        assert self._tool is not None
        call, request = self.call, self._request
        given = [header for header in call.downstream.headers.items() if header[0] in _PASSED_ON]
        sent = [*_OWN_HEADERS, *headers.outbound(given, headers.NEVER_SENT, call.key.org)]
        if request.content_type:
            sent.append((b"content-type", request.content_type.encode()))
        incoming = await self.send(self._tool.settings.method, request.url, sent, request.body)
        body = await self.whole_body(incoming)
        if failed := self.failure_in(incoming, body):
            raise failed
        return self.result_reply(success(body, is_lookup=self._tool.is_lookup))

    def result_reply(self, result: Json) -> Reply:
        return json_reply(result)

    def explain(self, error: AgentError) -> AgentError:
        error = super().explain(error)
        hint = self._tool and self._tool.settings.hints.get(error.error_code)
        return changed(error, _hint=hint) if hint else error

    def _authorised(self, name: str) -> DeclaredTool:
        call, tool = self.call, self.call.rules.tools.get(name)
        call.record.action, call.record.resource = (tool.action, tool.resource) if tool else ("call", f"tool:{name}")
        if tool:
            self.note_host(tool.template.origin)
        with self.auditing_denial():
            call.note_passed(authorise_tool(call.rules, call.key, name))
        return call.rules.tools[name]
