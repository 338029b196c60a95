"""A program of someone else's that mounts the gateway. Run it with `uvicorn tests.support.embedded:app`."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.routing import Mount

from gateway.asgi import Gateway


async def pass_on(request, call_next):
    return await call_next(request)


gateway = Gateway()
routes = [Mount("/llm", gateway.app), Mount("/ops", gateway.ops_app)]
app = Starlette(routes=routes, lifespan=gateway.lifespan)
with_middleware = Starlette(
    routes=routes, middleware=[Middleware(BaseHTTPMiddleware, pass_on)], lifespan=gateway.lifespan
)
