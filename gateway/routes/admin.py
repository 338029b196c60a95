"""The admin API over HTTP: the token, and reading a request into what an endpoint asks for."""

import hmac
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec
from starlette.requests import Request, empty_send
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gateway.admin.actions import Admin
from gateway.admin.api import ENDPOINTS, Asked, Endpoint
from gateway.admin.openapi import openapi
from gateway.errors import Code
from gateway.errors.error import failure
from gateway.formats.json_body import invalid
from gateway.pipeline.exchange import Exchange
from gateway.pipeline.services import Services
from gateway.store.database import StoreError
from gateway.tools.arguments import read_strictly

_LARGEST_BODY, _DEEPEST_BODY = 64 * 1024, 8


def ops_token(services: Services) -> str:
    """Raises NOT_FOUND if there is none."""
    token = services.rules.config.ops.token
    if token is None:
        hint = "Set ops.token in the config, or GATEWAY_OPS_TOKEN."
        raise failure(Code.NOT_FOUND, "The admin API and the dashboard are off.", hint=hint)
    return token.get_secret_value()


def check_token(services: Services, authorization: str) -> None:
    scheme, _, given = authorization.partition(" ")
    # Digests are of one length, so the comparison does not tell the token's.
    digests = [sha256(text.encode()).digest() for text in (given.strip(), ops_token(services))]
    if not (hmac.compare_digest(*digests) and scheme.lower() == "bearer"):
        hint = "Send the operations token as Authorization: Bearer. An agent's key opens nothing here."
        raise failure(Code.UNAUTHORIZED, hint=hint)


def admin_routes(services: Services) -> list[Route]:
    by_path: dict[str, dict[str, Endpoint]] = {}
    for endpoint in ENDPOINTS:
        method, path = endpoint.route.split()
        by_path.setdefault(path, {})[method] = endpoint

    def route(path: str, by_method: dict[str, Endpoint]) -> Route:
        async def answer(request: Request) -> Response:
            return await _answer(services, by_method["GET" if request.method == "HEAD" else request.method], request)

        return Route(path, answer, methods=list(by_method))

    async def describe(request: Request) -> Response:
        return JSONResponse(openapi())

    return [Route("/admin/openapi.json", describe), *(route(path, by_method) for path, by_method in by_path.items())]


async def _answer(services: Services, endpoint: Endpoint, request: Request) -> Response:
    admin = Admin(services.store.database, services.rules, services.clock, "admin-api", services.audit.write)
    query, body = _query(request, endpoint.query), endpoint.body and await _body(request, endpoint.body)
    reply = await endpoint.answer(Asked(services, admin, request.path_params, query, body))
    if not endpoint.route.startswith("GET"):
        with suppress(StoreError):  # the change is made; this only spares this replica the wait to hear of it
            await services.store.refresh()
    return Response(msgspec.json.encode(reply), endpoint.status, media_type="application/json")


def _query(request: Request, kind: Any) -> Any:
    given = request.query_params
    if len(given.multi_items()) > len(given):
        raise invalid("The query gives a parameter twice.")
    try:
        return msgspec.convert(dict(given), kind, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(f"The query is not valid: {error}.", "See /admin/openapi.json for its parameters.") from None


async def _body(request: Request, kind: Any) -> Any:
    body = await Exchange(request.scope, request.receive, empty_send).read(_LARGEST_BODY)
    try:
        return msgspec.convert(read_strictly(body, _DEEPEST_BODY), kind)
    except msgspec.ValidationError as error:
        raise invalid(f"The body is not valid: {error}.", "See /admin/openapi.json for its fields.") from None
