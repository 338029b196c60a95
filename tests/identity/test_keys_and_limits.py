"""Who gets in, and how often."""

import asyncio
import base64
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from gateway.access.keys import digest_of
from tests.support import replies
from tests.support.gateways import eventually
from tests.support.upstream import Reply

DEFAULT_LIMITS = {"key": None, "org": None}


def test_a_key_is_taken_from_any_of_its_headers(gateway):
    key, (path, body) = gateway.key, replies.request("openai")
    basic = [f"Basic {base64.b64encode(pair.encode()).decode()}" for pair in (f"{key}:", f"me:{key}")]
    ways = [{name: key} for name in ("x-gateway-key", "x-api-key", "api-key", "x-goog-api-key")]
    ways += [{"authorization": value} for value in (f"Bearer {key}", f"bearer  {key}", f"token {key}", *basic)]
    ways += [{"authorization": "Bearer placeholder", "x-api-key": key}]
    assert [gateway.http.post(gateway.url + path, json=body, headers=way).status_code for way in ways] == [200] * 10


def test_missing_wrong_expired_and_revoked_keys_get_the_same_answer(gateway, upstream):
    expiring, revoked = gateway.new_key(expires="1h"), gateway.command_json("keys", "create", "--org", "default")
    assert [gateway.call(key=key).status_code for key in (expiring, revoked["key"])] == [200, 200]
    gateway.clock.advance(3601)
    gateway.command("keys", "revoke", revoked["id"])
    eventually(lambda: gateway.call(key=revoked["key"]).status_code == 401)
    sent = len(upstream.requests)

    keys = ["nothing", "gw_" + "a" * 40, digest_of(gateway.key.encode()), expiring, revoked["key"]]
    answers = [
        gateway.http.get(f"{gateway.url}/v1/credits"),
        *(gateway.request("GET", "/v1/credits", key) for key in keys),
    ]
    assert {(answer.status_code, answer.json()["message"], answer.json()["recovery_hint"]) for answer in answers} == {
        (401, "Unauthorized", answers[0].json()["recovery_hint"])
    }
    assert (gateway.call(key=expiring).status_code, len(upstream.requests)) == (401, sent)


def test_a_key_is_read_again_after_an_edit_but_not_after_an_addition(gateway, monkeypatch):
    def reads_for_a_call():
        gateway.inside(store.refresh())
        reads.clear()
        assert gateway.call().status_code == 200
        return len(reads)

    store, reads = gateway.services.store, []
    read = store.directory.keys_with_digests
    monkeypatch.setattr(store.directory, "keys_with_digests", lambda digests: reads.append(digests) or read(digests))
    assert [reads_for_a_call(), reads_for_a_call()] == [1, 0]
    gateway.new_org("other")  # with credit and a key
    made = gateway.command_json("keys", "create", "--org", "other")
    assert reads_for_a_call() == 0
    gateway.command("keys", "revoke", made["id"])
    assert reads_for_a_call() == 1


def test_only_a_digest_is_stored(gateway):
    gateway.call()
    assert not any(gateway.key.encode() in file.read_bytes() for file in gateway.folder.iterdir())


def test_the_eleventh_call_of_a_burst_is_refused_until_retry_after_has_passed(serve):
    gateway = serve(limits=DEFAULT_LIMITS)
    remaining = [gateway.call().headers["x-ratelimit-remaining-requests"] for _ in range(10)]
    assert remaining == [str(count) for count in range(9, -1, -1)]
    gateway.clock.advance(0.4)
    refused = gateway.call()
    error = refused.json()
    assert (refused.status_code, refused.headers["retry-after"], refused.headers["retry-after-ms"]) == (
        429,
        "2",
        "1600",
    )
    assert (error["error_code"], error["retry_after"], error["metadata"]) == ("RATE_LIMITED", 1.6, {"scope": "key"})
    assert math.isclose(error["retryAt"], (gateway.clock.time() + 1.6) * 1000, abs_tol=100)
    assert "x-should-retry" not in refused.headers
    gateway.clock.advance(1.599)
    assert gateway.call().status_code == 429
    gateway.clock.advance(0.001)
    assert [gateway.call().status_code for _ in range(2)] == [200, 429]


def test_keys_share_their_organisations_bucket_and_a_refusal_takes_from_neither(serve):
    gateway = serve(limits=DEFAULT_LIMITS)
    *busy, last = (gateway.new_key() for _ in range(4))
    assert [gateway.call(key=key).status_code for key in busy for _ in range(12)].count(200) == 30
    refusals = [gateway.call(key=last).json() for _ in range(12)]
    assert {(error["metadata"]["scope"], error["retry_after"]) for error in refusals} == {("org", 0.6)}
    assert gateway.call(key=gateway.new_org("other")).status_code == 200
    gateway.clock.advance(6)
    assert [gateway.call(key=last).status_code for _ in range(10)] == [200] * 10


def test_an_agents_limit_beats_its_organisations_which_beats_the_general_one(serve):
    orgs, agents = (
        {"default": {"limits": {"key": {"burst": 3}}}},
        {"a": {"roles": "default", "limits": {"key": {"burst": 5}}}},
    )
    gateway = serve(limits={"key": {"per_minute": 1, "burst": 2}}, orgs=orgs, agents=agents)
    keys = (gateway.new_org("other"), gateway.key, gateway.new_key(agent="a"))
    assert [[gateway.call(key=key).status_code for _ in range(6)].count(200) for key in keys] == [2, 3, 5]


def test_tokens_are_debited_when_a_call_settles(serve):
    gateway = serve(limits={"key": {"tokens_per_minute": 30}})
    assert [gateway.call().status_code for _ in range(2)] == [200, 200]  # 18 tokens each
    error = gateway.call().json()
    assert (error["metadata"]["limit"], error["retry_after"]) == ("tokens", 12.001)
    gateway.clock.advance(error["retry_after"])
    assert gateway.call().status_code == 200


@pytest.mark.parametrize("scope", ["key", "org"])
def test_a_concurrency_refusal_states_one_second(serve, upstream, scope):
    gateway, go_on = serve(limits={scope: {"concurrent": 1}}), threading.Event()
    upstream.script(Reply(status=400, after=go_on))
    with ThreadPoolExecutor() as pool:
        pool.submit(gateway.call)
        eventually(lambda: upstream.requests)
        error = gateway.call().json()
        go_on.set()
    assert (error["retry_after"], error["metadata"]) == (1, {"scope": scope, "limit": "concurrent"})
    assert gateway.call().status_code == 200


def test_past_its_capacity_the_gateway_sheds_load(serve, upstream):
    gateway, go_on = serve(limits={"in_flight": 2}), threading.Event()
    upstream.default = Reply(replies.plain("openai"), after=go_on)
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(gateway.call) for _ in range(2)]
        eventually(lambda: len(upstream.requests) == 2)
        shed, health = gateway.call(), gateway.request("GET", "/healthz")
        go_on.set()
    assert (shed.json()["error_code"], shed.headers["retry-after"], health.status_code) == (
        "GATEWAY_UNAVAILABLE",
        "1",
        200,
    )
    assert [call.result().status_code for call in running] == [200, 200]


def test_a_flood_of_refusals_leaves_no_rows(serve):
    gateway = serve(limits={"key": {"per_minute": 1, "burst": 1}})
    for key in [gateway.key] * 5 + ["wrong"] * 5:
        gateway.call(key=key)
    eventually(lambda: len(gateway.audit_lines()) == 10)
    assert gateway.sql("SELECT status FROM calls WHERE kind = 'model'") == [{"status": 200}]


def test_keys_looked_up_together_each_get_their_own_answer(gateway):
    made = [gateway.command_json("keys", "create", "--org", "default") for _ in range(3)]
    secrets = [key["key"] for key in made] * 30 + ["gw_" + "u" * 40]

    async def call_all():
        async with httpx.AsyncClient(base_url=gateway.url, trust_env=False) as client:
            return await asyncio.gather(*(client.get("/v1/credits", headers=gateway.auth(key)) for key in secrets))

    audited = [gateway.audited(response)["key_id"] for response in asyncio.run(call_all())]
    assert audited == [key["id"] for key in made] * 30 + [None]
