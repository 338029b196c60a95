"""A program of someone else's that mounts the gateway. Run it with `uvicorn tests.support.embedded:app`."""

from starlette.applications import Starlette
from starlette.routing import Mount

from gateway.asgi import Gateway

gateway = Gateway()
app = Starlette(routes=[Mount("/llm", gateway.app), Mount("/ops", gateway.ops_app)], lifespan=gateway.lifespan)
