"""The agents' listener: a table from paths to kinds of call."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

from starlette.applications import Starlette
from starlette.datastructures import URLPath
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Match, NoMatchFound
from starlette.types import ASGIApp, Lifespan, Receive, Scope, Send

from gateway.dialects import ANTHROPIC, GEMINI, OPENAI, RESPONSES
from gateway.dialects.base import Dialect
from gateway.errors import Code
from gateway.errors.error import failure
from gateway.pipeline.call import Call, Kind
from gateway.pipeline.downstream import Downstream, raw_route_path
from gateway.pipeline.fetch import FetchCall
from gateway.pipeline.local import Credits, ModelList, Refusal
from gateway.pipeline.mcp import DeclaredMcp
from gateway.pipeline.mcp_proxy import ProxiedMcp
from gateway.pipeline.model import ModelCall
from gateway.pipeline.run import Pipeline
from gateway.pipeline.tool import ToolCall, ToolList


class Route(NamedTuple):
    methods: tuple[str, ...]
    path: re.Pattern[str]  # matched against the path as it came, still percent-encoded
    kind: str
    begin: Callable[..., Kind[Any]]  # given the call and the path's groups


def _route(methods: str, path: str, kind: str, begin: Callable[..., Kind[Any]]) -> Route:
    return Route(tuple(methods.split()), re.compile(path), kind, begin)


def _model_route(path: str, dialect: Dialect) -> Route:
    def begin(call: Call, operation: str, model: str | None = None) -> ModelCall:
        return ModelCall(call, dialect, operation, model and unquote(model))

    return _route("POST", path, "model", begin)


def _list_models(call: Call, model: str | None) -> ModelList:
    return ModelList(call, _dialect_for(call.downstream) or OPENAI, model and unquote(model))


_ANY_METHOD = "*"
_OPENAI_OPERATION = "(?P<operation>chat/completions|completions|embeddings)"
ROUTES = (
    _model_route(f"(?:/openai)?/v1/{_OPENAI_OPERATION}", OPENAI),
    _model_route("/v1/(?P<operation>messages(?:/count_tokens)?)", ANTHROPIC),
    _model_route("(?:/openai/v1|/openai|/v1)/(?P<operation>responses(?:/compact)?)", RESPONSES),
    _model_route("/v1(?:beta)?/(?:models/)?(?P<model>.+)(?::|%3[Aa])(?P<operation>[A-Za-z]+)", GEMINI),
    _model_route(f"/openai/deployments/(?P<model>.+?)/{_OPENAI_OPERATION}", OPENAI),
    _route("GET", "(?:/openai/v1|/openai|/v1|/v1beta)/models(?:/(?P<model>.+))?", "model", _list_models),
    _route(_ANY_METHOD, "/fetch/(?P<authority>[^/]+)(?P<path>/.*)?", "fetch", FetchCall),
    _route("GET", "/tools/?", "tool", ToolList),
    _route("POST", "/tools/(?P<name>[^/]+)", "tool", ToolCall),
    _route("POST", "/mcp/?", "mcp", DeclaredMcp),
    _route("POST GET DELETE", "/mcp/(?P<server>[^/]+)/?", "mcp", ProxiedMcp),
    _route("GET", "/v1/credits", "other", Credits),
)


class _StarletteRoute(BaseRoute):
    """Starlette's own routes match the decoded path, in which an encoded slash has become a separator."""

    def __init__(self, route: Route, endpoint: ASGIApp) -> None:
        self._route = route
        self._endpoint = endpoint

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match = self._route.path.fullmatch(raw_route_path(scope)) if scope["type"] == "http" else None
        if match and (scope["method"] in self._route.methods or _ANY_METHOD in self._route.methods):
            return Match.FULL, {"path_params": match.groupdict()}
        return Match.NONE, {}

    def url_path_for(self, name: str, /, **path_params: Any) -> URLPath:
        raise NoMatchFound(name, path_params)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._endpoint(scope, receive, send)


def agents_app(pipeline_for: Callable[[Scope], Pipeline], lifespan: Lifespan[Starlette] | None = None) -> Starlette:
    async def serve(route: Route | None, scope: Scope, receive: Receive, send: Send) -> None:
        pipeline = pipeline_for(scope)
        call = Call(pipeline.services, Downstream(scope, receive, send))
        await pipeline.serve(call, _choose(call, route, scope.get("path_params", {})))

    app = Starlette(routes=[_StarletteRoute(route, partial(serve, route)) for route in ROUTES], lifespan=lifespan)
    app.router.routes.append(_StarletteRoute(_route("GET HEAD", "/healthz", "", Kind), JSONResponse({"status": "ok"})))
    app.router.redirect_slashes = False
    app.router.default = partial(serve, None)
    return app


def _choose(call: Call, matched: Route | None, parameters: dict[str, Any]) -> Kind[Any]:
    exchange = call.downstream
    allowed: list[str] = []
    if exchange.headers.get(b"upgrade", b"").lower() == b"websocket":  # 426 makes Codex fall back to HTTP
        error = failure(Code.INVALID_REQUEST, "WebSockets are not served.", hint="Use HTTP.", status=426)
        return Refusal(call, _dialect_for(exchange), error)
    if matched:
        call.record.kind = matched.kind
        return matched.begin(call, **parameters)
    for route in ROUTES:
        if route.path.fullmatch(exchange.path):
            call.record.kind = route.kind
            allowed += route.methods
    if allowed:
        call.headers.append((b"allow", ", ".join(allowed).encode()))
        message = f"This path does not take the method {exchange.method}."
        error = failure(Code.INVALID_REQUEST, message, hint=f"Use {' or '.join(allowed)}.", status=405)
    else:
        hint = (
            "Check the path and the base URL: OpenAI clients need /v1 at its end; Anthropic and Gemini clients do not."
        )
        error = failure(Code.NOT_FOUND, "The gateway has no route at this path.", hint=hint)
    return Refusal(call, _dialect_for(exchange), error)


def _dialect_for(exchange: Downstream) -> Dialect | None:
    """The error shape for a request that is not a model call, from its path or else from the SDK that sent it."""
    path = exchange.path
    if path.startswith(("/fetch", "/tools", "/mcp", "/v1/credits")):
        return None
    if path.startswith("/v1/messages") or b"anthropic-version" in exchange.headers:
        return ANTHROPIC
    if path.startswith("/v1beta/") or b"x-goog-api-key" in exchange.headers or re.match("/v1/models/.*:", path):
        return GEMINI
    is_openai = path.startswith(("/v1/", "/openai/")) or b"x-stainless-lang" in exchange.headers
    return OPENAI if is_openai else None
