"""A new provider is one profile."""

import hashlib
import hmac

import pytest

from gateway.errors import AgentError
from gateway.providers.presets import PRESETS
from gateway.providers.profile import Profile
from tests.support import replies
from tests.support.gateways import PROVIDER_KEY, provider
from tests.support.replies import COST
from tests.support.upstream import Reply


def signature(key, host, target, body):
    return hmac.new(key.encode(), f"{host}{target}".encode() + body, hashlib.sha256).hexdigest()


async def sign_with_hmac(request, key, dialect):
    target = request.url.raw_path.decode()
    request.headers["x-signature"] = signature(key, request.headers["host"], target, await request.aread())
    return request


@pytest.fixture
def serve_stub(serve, monkeypatch):
    def start(stub, sign, **more):
        monkeypatch.setitem(PRESETS, "stub", Profile(stub.url, {"openai": "/v9"}, claims=("stub-*",), sign=sign))
        return serve(providers={"stub": {"api_keys": [PROVIDER_KEY], "prices": provider(stub)["prices"]}}, **more)

    return start


@pytest.mark.parametrize("streamed", [False, True])
def test_a_provider_with_its_own_signing_step_signs_each_attempt_as_it_is_sent(serve_stub, new_upstream, streamed):
    stub = new_upstream()
    gateway = serve_stub(stub, sign_with_hmac)
    stub.script(Reply(status=503))
    response = gateway.call(model="stub-1", stream=streamed)
    assert (response.status_code, response.headers["x-gateway-provider"]) == (200, "stub")
    assert [request.target for request in stub.requests] == ["/v9/chat/completions"] * 2
    for request in stub.requests:
        expected = signature(PROVIDER_KEY, request.headers["host"], request.target, request.body)
        assert (request.headers["x-signature"], "authorization" in request.headers) == (expected, False)
    assert gateway.credits()["spent"] == COST


def test_a_signing_step_that_fails_moves_the_call_to_its_next_target(serve_stub, new_upstream):
    async def cannot_sign(request, key, dialect):
        raise AgentError("transient", "No token could be had.")

    stub = new_upstream()
    gateway = serve_stub(stub, cannot_sign, models={"smart": ["stub/m", "up/m"]})
    assert (gateway.call(model="smart").json(), stub.requests) == (replies.plain("openai"), [])
    assert gateway.credits() == {"balance": 100 * 10**9 - COST, "held": 0, "spent": COST}


def test_a_header_that_the_operator_wrote_comes_before_the_key(serve, upstream):
    serve(providers={"up": {"headers": {"Authorization": "Token theirs-0123456789"}}}).call()
    assert upstream.requests[0].headers["authorization"] == "Token theirs-0123456789"
