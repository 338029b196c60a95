"""What both MCP routes share, and `/mcp`, which serves the declared tools."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from typing import Any

from gateway.access.hosts import origin_of
from gateway.errors import AgentError, Code
from gateway.errors.error import failure
from gateway.pipeline.call import Reply, json_reply
from gateway.pipeline.downstream import HangUp
from gateway.pipeline.http import HttpCall
from gateway.pipeline.tool import ToolCall
from gateway.rules.destinations import Destination
from gateway.rules.tools import tools_of
from gateway.tools import mcp
from gateway.tools.arguments import Json
from gateway.upstream.plan import Target

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
# A call that was turned away unread is read this far, for this long, to learn whom to answer.
_LARGEST_REFUSED, _REFUSED_READ_FOR = 2**18, 1.0
_REFUSED_UNREAD = (Code.RATE_LIMITED, Code.GATEWAY_UNAVAILABLE)
_SERVER = {"name": "gateway", "version": metadata.version("gateway")}
_CAPABILITIES: Json = {"tools": {}}
_NOT_CACHED = {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}


class SpeaksMcp(HttpCall):
    message: mcp.Message | None = None  # none with GET and DELETE
    answers_as_tool = False  # a failure is then a result, which the model sees, and not an error, which it may not
    _has_read = False

    @property
    def request_id(self) -> str | int | None:
        return self.message.id if self.message and self.message.is_request else None

    async def read(self) -> None:
        await self._read(self.call.rules.config.limits.request_bytes)

    async def conclude(self) -> None:
        if not self._has_read and self.call.error and self.call.error.error_code in _REFUSED_UNREAD:
            with suppress(AgentError, HangUp, TimeoutError):
                async with asyncio.timeout(_REFUSED_READ_FOR):
                    await self._read(_LARGEST_REFUSED)
        await super().conclude()

    def error_reply(self, error: AgentError, document: dict[str, Any]) -> Reply:
        return json_reply(self.error_message(error, document), 200 if self.answers_as_tool else error.status)

    def error_message(self, error: AgentError, document: Json) -> Json:
        if self.answers_as_tool:
            return mcp.result_of(self.request_id, mcp.tool_result(document, is_error=True))
        return mcp.error_of(self.request_id, error, document)

    async def _read(self, limit: int) -> None:
        exchange, self._has_read = self.call.downstream, True
        if not self._is_own_origin(exchange.header(b"origin")):
            self.call.note_denied("The request came from a web page of another origin")
            hint = "Connect from a program, or from a page served at the gateway's public_url or on localhost."
            raise failure(Code.PERMISSION_DENIED, "Permission denied: this Origin is not allowed.", hint=hint)
        if exchange.method == "POST":
            self.message = mcp.read_message(await exchange.read(limit), self.call.rules.config.limits.json_depth)
            mcp.check_headers(self.message, exchange.headers)
            self.answers_as_tool = self.message.method == mcp.CALL_TOOL

    def _is_own_origin(self, stated: str | None) -> bool:
        """Host is no guide: a page whose name was rebound to this address sends its own name in both."""
        if stated is None:
            return True
        try:
            origin, public_url = origin_of(stated), self.call.rules.config.public_url
        except ValueError:
            return False
        return origin.host in _LOOPBACK or (public_url is not None and origin == origin_of(public_url))


class DeclaredMcp(SpeaksMcp, ToolCall):
    """It keeps no session in either era, so any replica serves any request."""

    async def authorise(self) -> Sequence[Target[Destination]] | Reply:
        message, version = self.message, self.call.downstream.header(b"mcp-protocol-version")
        assert message is not None
        if version not in (None, *mcp.VERSIONS) and message.method != "initialize":
            self.answers_as_tool = False
            known = {"supported": list(mcp.VERSIONS), "requested": (version or "")[:40]}
            raise mcp.ProtocolFault(mcp.UNSUPPORTED_VERSION, "Unsupported protocol version", 400, **known)
        if self.answers_as_tool:
            return await self.prepare(message.name or "", message.arguments)
        if not message.is_request:
            return Reply(202)
        result = self._answer(message)
        if result is None:  # to the older era, a 404 says that the session is lost
            status = 200 if version in (None, *mcp.HANDSHAKE_VERSIONS) else 404
            raise mcp.ProtocolFault(mcp.METHOD_NOT_FOUND, "Method not found: this server has tools alone.", status)
        return json_reply(mcp.result_of(message.id, result))

    def result_reply(self, result: Json) -> Reply:
        return json_reply(mcp.result_of(self.request_id, mcp.tool_result(result, is_error=False)))

    def _answer(self, message: mcp.Message) -> Json | None:
        match message.method:
            case "server/discover":
                about = {"_meta": {"io.modelcontextprotocol/serverInfo": _SERVER}}
                return {"supportedVersions": mcp.VERSIONS, "capabilities": _CAPABILITIES, **about, **_NOT_CACHED}
            case "initialize":
                asked = message.params.get("protocolVersion", str)
                version = asked if asked in mcp.HANDSHAKE_VERSIONS else mcp.HANDSHAKE_VERSIONS[-1]
                return {"protocolVersion": version, "capabilities": _CAPABILITIES, "serverInfo": _SERVER}
            case "ping":
                return {}
            case "tools/list":
                listed = [
                    {
                        **tool.named,
                        "inputSchema": tool.parameters.schema,
                        "annotations": {"readOnlyHint": tool.is_lookup},
                    }
                    for tool in tools_of(self.call.rules, self.call.key)
                ]
                return {"tools": listed, **_NOT_CACHED}
        return None
