"""The operations listener."""

import asyncio
from contextlib import suppress
from importlib.resources import files

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from gateway.common.ids import request_id
from gateway.errors import AgentError, Code
from gateway.errors.document import document, error_headers
from gateway.errors.error import failure
from gateway.pipeline.exchange import HangUp
from gateway.pipeline.replying import error_for
from gateway.pipeline.services import Services
from gateway.routes.admin import admin_routes, check_token, ops_token
from gateway.store.database import StoreError
from gateway.store.records import Record
from gateway.telemetry.logs import audit_line

_MOST_ORGS_SHOWN = 10_000
# They hold no data, so they need no token: the page asks for it.
_DASHBOARD = {
    "/": ("index.html", "text/html"),
    "/dashboard": ("index.html", "text/html"),
    "/dashboard/style.css": ("style.css", "text/css"),
    "/dashboard/icon.svg": ("icon.svg", "image/svg+xml"),
    **{f"/dashboard/{name}": (name, "text/javascript") for name in ("app.js", "chart.js", "dom.js", "panels.js")},
}
_EVERY_REPLY = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none';"
        " form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


class OpsApp:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._routes = [
            Route("/healthz", self._healthz),
            Route("/readyz", self._readyz),
            Route("/metrics", self._metrics),
            *(Route(path, self._dashboard) for path in _DASHBOARD),
            *admin_routes(services),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, now = Request(scope, receive), self._services.clock.time()
        id, headers = request_id(now), dict(_EVERY_REPLY)
        try:
            if f"{scope['path']}/".startswith("/admin/"):  # before routing, so that no route can be left open
                self._authenticate(request, id, now, headers)
            response: Response = await self._route(scope, headers).endpoint(request)
        except HangUp:
            return
        except Exception as error:
            response = self._told(error, id, now)
        response.headers.update({**headers, "x-request-id": id})
        await response(scope, receive, send)

    def _authenticate(self, request: Request, id: str, now: float, headers: dict[str, str]) -> None:
        services = self._services
        try:
            check_token(services, request.headers.get("authorization", ""))
        except AgentError as error:
            if error.error_code is Code.UNAUTHORIZED:
                headers["www-authenticate"] = "Bearer"
                record = Record(
                    id, now, "admin", services.rules.loaded.digest, status=401, error_code=Code.UNAUTHORIZED
                )
                record.decision, record.reason = "deny", "No valid operations token"
                services.audit.write(audit_line(record))
            raise

    def _route(self, scope: Scope, headers: dict[str, str]) -> Route:
        for route in self._routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                scope.update(found)
                return route
            if match is Match.PARTIAL:
                allowed = headers["allow"] = ", ".join(sorted(route.methods or ()))
                message = f"This path does not take the method {scope['method']}."
                raise failure(Code.INVALID_REQUEST, message, hint=f"Use one of {allowed}.", status=405)
        hint = "It serves /metrics, /healthz, /readyz, /dashboard and /admin/openapi.json. Agents use the other port."
        raise failure(Code.NOT_FOUND, "The operations listener has no route at this path.", hint=hint)

    def _told(self, cause: Exception, id: str, now: float) -> Response:
        error = error_for(cause, id)
        response = JSONResponse(self._services.rules.redactor.value(document(error, id, now)), error.status)
        response.raw_headers += error_headers(error)
        return response

    async def _healthz(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _readyz(self, request: Request) -> Response:
        """A provider's outage never fails it: every replica would drop out at once."""
        services = self._services
        problem = "draining" if services.is_draining else None if services.store.is_up else "store unavailable"
        return JSONResponse({"status": problem or "ok"}, 503 if problem else 200)

    async def _metrics(self, request: Request) -> Response:
        await _update_gauges(self._services)
        # With thousands of organisations, writing the text here would pause every stream.
        return Response(await asyncio.to_thread(self._services.metrics.render), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _dashboard(self, request: Request) -> Response:
        ops_token(self._services)
        name, media_type = _DASHBOARD[request.scope["path"]]
        content = await asyncio.to_thread((files("gateway.routes") / "dashboard" / name).read_bytes)
        return Response(content, media_type=media_type)


async def _update_gauges(services: Services) -> None:
    metrics, store = services.metrics, services.store
    breakers = dict.fromkeys(services.rules.config.providers, False) | services.health.open_breakers()
    metrics.replace("breaker_open", {(upstream,): is_open for upstream, is_open in breakers.items()})
    for provider in services.rules.config.providers:  # a rate misses the event that begins a series
        for code in (Code.UPSTREAM_AUTH_FAILED, Code.UPSTREAM_QUOTA_EXHAUSTED):
            metrics.add("upstream_attempts_total", provider, code, amount=0)
    metrics.replace("tasks", {(): len(asyncio.all_tasks())})
    metrics.replace("store_up", {(): store.is_up})
    metrics.replace("limiter_up", {(): services.limiter.is_up})
    metrics.replace("log_lines_dropped_total", {("audit",): services.audit.dropped})
    # When the store is down the last figures stand: the rest of the scrape matters most just then.
    with suppress(StoreError, TimeoutError):
        async with asyncio.timeout(2):
            orgs, held = await store.directory.orgs(limit=_MOST_ORGS_SHOWN), await store.ledger.books.held()
        is_prepaid = services.rules.config.billing.mode == "prepaid"
        metrics.replace("balance_usd", {(org["name"],): org["balance"] for org in orgs if is_prepaid})
        metrics.replace("held_usd", {(org["name"],): held.get(org["name"], 0) for org in orgs})
        for org in orgs:
            metrics.add("spend_usd_total", org["name"], amount=0)
