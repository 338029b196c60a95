"""For an agent's own program: runs a model's tool calls through the gateway, and reads its errors.

It imports no SDK and nothing of the server.
"""

import json
import os
import ssl
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from gateway.errors import AgentError, Code, classify, wrap
from gateway.errors.catalogue import CATALOGUE
from gateway.errors.document import document
from gateway.errors.error import failure, find
from gateway.errors.values import as_object, parse

__all__ = ["AsyncTools", "ToolResult", "Tools", "agent_error"]

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
# By class name, so that no SDK need be installed. google-genai lets those of httpx through.
_NETWORK_FAILURES = {
    "APITimeoutError": Code.TIMEOUT,
    "TimeoutException": Code.TIMEOUT,
    "APIConnectionError": Code.GATEWAY_UNAVAILABLE,
    "TransportError": Code.GATEWAY_UNAVAILABLE,
}


class ToolResult:
    """`message` goes in the conversation. It has the shape of the API that the call came from."""

    def __init__(self, call: Any, content: str, document: dict[str, Any]) -> None:
        self.content = content
        self.document = document
        self.error = _from_document(self.document)
        self.is_fatal = document.get("status") == "fatal"
        self.message: dict[str, Any]
        if _field(call, "type") == "tool_use":
            block = {"type": "tool_result", "tool_use_id": _field(call, "id"), "content": content}
            self.message = {**block, "is_error": self.error is not None}
        elif _field(call, "type") == "function_call":
            self.message = {"type": "function_call_output", "call_id": _field(call, "call_id"), "output": content}
        else:
            self.message = {"role": "tool", "tool_call_id": _field(call, "id"), "content": content}


class _Settings:
    """`url` and `key` default to $GATEWAY_URL and $GATEWAY_KEY. No connection is kept, so there is none to close."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        thread: str | None = None,
        context: Mapping[str, str | float | bool] | None = None,
        timeout: float = 910,  # just past the gateway's own deadline, whose error says more
    ) -> None:
        parts = urlsplit(url or os.environ.get("GATEWAY_URL") or "http://127.0.0.1:8080")
        key = (key or os.environ.get("GATEWAY_KEY", "")).strip()
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("url must be the gateway's, such as http://127.0.0.1:8080")
        if not (key.isascii() and key.isidentifier()):
            raise ValueError("pass a gateway key as key, or set GATEWAY_KEY")
        self._base = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"
        headers = {"x-gateway-key": key, "content-type": "application/json"}
        if thread:
            headers["x-gateway-thread"] = quote(thread, safe=":/@")
        if context:
            headers["x-gateway-context"] = json.dumps(dict(context))
        # Without trust_env, a proxy variable meant for the internet does not get the key.
        self._options: dict[str, Any] = {"headers": headers, "timeout": timeout, "trust_env": False, "verify": _tls()}


class Tools(_Settings):
    def definitions(self, format: str = "openai") -> list[dict[str, Any]]:
        """The key's tools, for the `openai` (chat), `responses` or `anthropic` API. Raises AgentError."""
        return _definitions(self._send("GET", f"/tools?format={quote(format)}"))

    def run(self, call: Any) -> ToolResult:
        """Runs a chat tool call, a Responses `function_call` or an Anthropic `tool_use`. A failure is a result too."""
        try:
            return _result(call, self._send("POST", *_path_and_body(call)))
        except AgentError as error:
            return _failed(call, error)

    def _send(self, method: str, path: str, body: bytes | None = None) -> bytes:
        """Empty if the request may have left and no whole answer came."""
        try:
            with httpx.Client(**self._options) as client:
                return client.request(method, self._base + path, content=body).content
        except _NEVER_SENT:
            raise _unreachable() from None
        except httpx.HTTPError:
            return b""


class AsyncTools(_Settings):
    """`Tools` for asyncio."""

    async def definitions(self, format: str = "openai") -> list[dict[str, Any]]:
        return _definitions(await self._send("GET", f"/tools?format={quote(format)}"))

    async def run(self, call: Any) -> ToolResult:
        try:
            return _result(call, await self._send("POST", *_path_and_body(call)))
        except AgentError as error:
            return _failed(call, error)

    async def _send(self, method: str, path: str, body: bytes | None = None) -> bytes:
        try:
            async with httpx.AsyncClient(**self._options) as client:
                return (await client.request(method, self._base + path, content=body)).content
        except _NEVER_SENT:
            raise _unreachable() from None
        except httpx.HTTPError:
            return b""


def agent_error(exception: BaseException) -> AgentError:
    """The error behind an exception of the openai, anthropic or google-genai SDK. Any other is wrapped."""
    if found := find(exception):
        return found
    body = getattr(exception, "body", None) or getattr(exception, "details", None)
    body = parse(body) or body if isinstance(body, str) else body
    error = _from_document(as_object(as_object(body).get("error"))) or _from_document(as_object(body))
    status = getattr(exception, "status_code", None) or getattr(exception, "code", None)
    if error is None and isinstance(status, int) and status >= 400:  # from something in front of the gateway
        error = classify(status, getattr(getattr(exception, "response", None), "headers", {}), body, model_call=True)
    for kind in type(exception).__mro__:
        if error is None and kind.__name__ in _NETWORK_FAILURES:
            error = failure(_NETWORK_FAILURES[kind.__name__], "The gateway did not answer.")
    if error is None:
        return wrap(exception)
    error.__cause__ = exception  # not `cause`, whose text would repeat the whole document
    return error


def _from_document(fields: Mapping[str, Any]) -> AgentError | None:
    code = fields.get("error_code")
    if not isinstance(code, str) or "recovery_hint" not in fields:
        return None
    known = Code(code) if code in CATALOGUE else Code.INTERNAL_ERROR  # from a newer gateway
    request_id = {"request_id": fields["request_id"]} if "request_id" in fields else {}
    return AgentError(
        CATALOGUE[known].category,
        str(fields.get("message")),
        retryable=fields.get("retryable"),
        metadata={**as_object(fields.get("metadata")), **request_id},
        error_code=known,
        recovery_hint=fields["recovery_hint"],
        retry_after=fields.get("retry_after"),
    )


def _path_and_body(call: Any) -> tuple[str, bytes]:
    named = _field(call, "function") or call
    name, arguments = _field(named, "name"), _field(named, "arguments") or _field(named, "input") or {}
    if not name or not isinstance(name, str):
        raise failure(Code.TOOL_NOT_AVAILABLE, "Tool not available: the call names none")
    try:  # text goes as the model wrote it, so that the gateway can say what is wrong with it
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    except (TypeError, ValueError, RecursionError):
        raise failure(Code.INVALID_ARGUMENTS, "The arguments cannot be written as JSON.") from None
    segment = quote(name[:200], safe="", errors="replace").replace(".", "%2E")  # or httpx would resolve ".."
    return f"/tools/{segment}", text.encode(errors="backslashreplace")


def _definitions(answer: bytes) -> list[dict[str, Any]]:
    fields = _fields_of(answer)
    if "tools" not in fields:
        raise _from_document(fields) or _unreachable()
    return list(fields["tools"])


def _result(call: Any, answer: bytes) -> ToolResult:
    fields = _fields_of(answer)
    if fields.get("status") != "success" and _from_document(fields) is None:
        raise failure(Code.OUTCOME_UNKNOWN, "The call was sent, but the gateway's answer did not arrive.")
    return ToolResult(call, answer.decode(), fields)


def _failed(call: Any, error: AgentError) -> ToolResult:
    fields = document(error, "", 0)
    del fields["request_id"]  # the gateway gave none
    return ToolResult(call, json.dumps(fields), fields)


@cache
def _tls() -> ssl.SSLContext:
    """The system's certificates, which httpx would pass over for its own, and load again for each client."""
    return ssl.create_default_context()


def _unreachable() -> AgentError:
    return failure(Code.GATEWAY_UNAVAILABLE, "The gateway did not answer at that URL.")


def _fields_of(answer: bytes) -> dict[str, Any]:
    try:
        return as_object(json.loads(answer.decode()))
    except (ValueError, RecursionError):
        return {}


def _field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)
