"""The agents' app: a table from paths to kinds of call."""

import re
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Lifespan, Message, Receive, Scope, Send

from gateway.calls.fetch import FetchCall
from gateway.calls.local import Credits, ModelList, Unrouted
from gateway.calls.mcp import DeclaredMcp
from gateway.calls.mcp_proxy import ProxiedMcp
from gateway.calls.model import ModelCall
from gateway.calls.tool import ToolCall, ToolList
from gateway.common.ids import request_id
from gateway.dialects import ANTHROPIC, GEMINI, OPENAI, RESPONSES
from gateway.dialects.base import Dialect
from gateway.errors import AgentError, Code
from gateway.errors.error import failure
from gateway.pipeline.call import Call
from gateway.pipeline.downstream import Downstream
from gateway.pipeline.handler import CallHandler
from gateway.pipeline.run import Pipeline
from gateway.pipeline.services import Services
from gateway.routes.cors import ConfiguredCors
from gateway.routes.errors import error_response
from gateway.routes.objects import object_routes
from gateway.routes.raw_path import ANY_METHOD, RawPathRoute
from gateway.routes.unserved import unserved_name

_MOST_HEADERS = 256


class CallRoute(NamedTuple):
    methods: str
    path: str  # a regular expression over the path as it came, still percent-encoded
    kind: str
    new_handler: Callable[..., CallHandler[Any]]  # given the call, the services and the path's named groups


def _model_route(path: str, dialect: Dialect) -> CallRoute:
    """`{operation}` in the path stands for each of the dialect's."""

    def new_handler(call: Call, services: Services, operation: str, model: str | None = None) -> ModelCall:
        return ModelCall(call, services, dialect, operation, model and unquote(model))

    names = "|".join(re.escape(operation.name) for operation in dialect.operations)
    return CallRoute("POST", path.replace("{operation}", f"(?P<operation>{names})"), "model", new_handler)


def _list_models(call: Call, services: Services, model: str | None) -> ModelList:
    return ModelList(call, _dialect_for(call.downstream) or OPENAI, model and unquote(model))


# No real name is near 4096 characters, and decoding one takes 80 times its size.
ROUTES = (
    _model_route("(?:/openai)?/v1/{operation}", OPENAI),
    _model_route("/v1/{operation}", ANTHROPIC),
    _model_route("(?:/openai/v1|/openai|/v1)/{operation}", RESPONSES),
    _model_route("/v1(?:beta)?/(?:models/)?(?P<model>.{1,4096})(?::|%3[Aa])(?P<operation>[A-Za-z]+)", GEMINI),
    _model_route("/openai/deployments/(?P<model>.{1,4096}?)/{operation}", OPENAI),
    CallRoute("GET", "(?:/openai/v1|/openai|/v1|/v1beta)/models(?:/(?P<model>.{1,4096}))?", "model", _list_models),
    CallRoute(ANY_METHOD, "/fetch/(?P<authority>[^/]{1,4096})(?P<path>/.*)?", "fetch", FetchCall),
    CallRoute("GET", "/tools/?", "tool", ToolList),
    CallRoute("POST", "/tools/(?P<name>[^/]{1,4096})", "tool", ToolCall),
    CallRoute("POST", "/mcp/?", "mcp", DeclaredMcp),
    CallRoute("POST GET DELETE", "/mcp/(?P<server>[^/]{1,4096})/?", "mcp", ProxiedMcp),
    CallRoute("GET", "/v1/credits", "other", Credits),
    *(CallRoute(methods, path, "object", new_handler) for methods, path, new_handler in object_routes()),
)


class _AgentsApp(Starlette):
    def build_middleware_stack(self) -> ASGIApp:
        """Without Starlette's two error layers. The pipeline answers every failure, and they cost 5% of a call."""
        app: ASGIApp = self.router
        for middleware, arguments, keywords in reversed(self.user_middleware):
            app = middleware(app, *arguments, **keywords)
        return app


def agents_app(pipeline_for: Callable[[Scope], Pipeline], lifespan: Lifespan[Starlette] | None = None) -> Starlette:
    """`pipeline_for` raises an AgentError while the gateway is not running."""

    def serve(route: CallRoute | None, scope: Scope, receive: Receive, send: Send) -> Coroutine[Any, Any, None]:
        try:
            pipeline, downstream = pipeline_for(scope), Downstream(scope, receive, send)
        except AgentError as error:
            return _not_running(error)(scope, receive, send)
        if refuse := refusal_by_headers(downstream):
            return pipeline.serve(downstream, "other", refuse)
        if route:
            return pipeline.serve(downstream, route.kind, partial(route.new_handler, **scope["path_params"]))
        on_path = [route for route in ROUTES if re.fullmatch(route.path, downstream.path)]
        return pipeline.serve(downstream, on_path[-1].kind if on_path else "other", partial(_refuse, on_path))

    async def serve_unrouted(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await serve(None, scope, receive, send)
        elif "websocket.http.response" in scope.get("extensions", ()):  # the server lets it be refused in HTTP
            await serve(None, {**scope, "method": "GET"}, receive, partial(_send_denial, send))
        else:
            await send({"type": "websocket.close"})

    async def healthz(scope: Scope, receive: Receive, send: Send) -> None:
        response: Response = JSONResponse({"status": "ok"})
        try:
            pipeline_for(scope)
        except AgentError as error:
            response = _not_running(error)
        await response(scope, receive, send)

    routes = [RawPathRoute(route.methods.split(), route.path, partial(serve, route)) for route in ROUTES]
    routes.append(RawPathRoute(["GET", "HEAD"], "/healthz", healthz))
    app = _AgentsApp(routes=routes, middleware=[Middleware(ConfiguredCors, pipeline_for)], lifespan=lifespan)
    app.router.redirect_slashes = False
    app.router.default = serve_unrouted
    return app


def refusal_by_headers(downstream: Downstream) -> Callable[[Call, Services], Unrouted] | None:
    """The handler for a request that no route can serve, whatever its path."""
    if len(downstream.raw_headers) > _MOST_HEADERS:
        return _refuse_headers
    return _refuse_websocket if downstream.headers.get(b"upgrade", b"").lower() == b"websocket" else None


def _not_running(error: AgentError) -> Response:
    now = time.time()
    return error_response(error, request_id(now), now)


async def _send_denial(send: Send, message: Message) -> None:
    await send({**message, "type": f"websocket.{message['type']}"})


def _refuse_websocket(call: Call, services: Services) -> Unrouted:
    """A 426 makes Codex fall back to HTTP."""
    error = failure(Code.INVALID_REQUEST, "WebSockets are not served.", hint="Use HTTP.", status=426)
    return Unrouted(call, _dialect_for(call.downstream), error)


def _refuse_headers(call: Call, services: Services) -> Unrouted:
    message = f"The request has more than {_MOST_HEADERS} headers."
    error = failure(Code.REQUEST_TOO_LARGE, message, hint="Send fewer.", status=431)
    return Unrouted(call, _dialect_for(call.downstream), error)


def _refuse(on_path: list[CallRoute], call: Call, services: Services) -> Unrouted:
    """`on_path` are the routes that would take the request with another method."""
    allowed = [method for route in on_path for method in route.methods.split()]
    if allowed:
        message = f"This path does not take the method {call.downstream.method}."
        error = failure(Code.INVALID_REQUEST, message, hint=f"Use {' or '.join(allowed)}.", status=405)
    elif name := unserved_name(call.downstream.path):
        hint = "Your base URL is right, and retrying will not help. Ask the gateway's operator how to reach this API."
        error = failure(Code.NOT_FOUND, f"The gateway does not serve this endpoint: {name}.", hint=hint)
    else:
        hint = (
            "Check the path and the base URL: OpenAI clients need /v1 at its end; Anthropic and Gemini clients do not."
        )
        error = failure(Code.NOT_FOUND, "The gateway has no route at this path.", hint=hint)
    return Unrouted(call, _dialect_for(call.downstream), error, allowed)


def _dialect_for(downstream: Downstream) -> Dialect | None:
    """The error shape for a request that is not a model call, from its path or else from the SDK that sent it."""
    path, headers = downstream.path, downstream.headers
    if path.startswith(("/fetch", "/tools", "/mcp", "/v1/credits")):
        return None
    if path.startswith("/v1/messages") or b"anthropic-version" in headers:
        return ANTHROPIC
    if path.startswith("/v1beta/") or b"x-goog-api-key" in headers or re.match("/v1/models/.*:", path):
        return GEMINI
    is_openai = path.startswith(("/v1/", "/openai/")) or b"x-stainless-lang" in headers
    return OPENAI if is_openai else None
