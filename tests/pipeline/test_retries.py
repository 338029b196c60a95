"""Retries, failover, key rotation and the breaker."""

import gzip
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import replies
from tests.support.gateways import PROVIDER_KEY, eventually, provider
from tests.support.raw import raw_request
from tests.support.replies import COST
from tests.support.upstream import Reply, answer_as_a_model

SPARE_KEY = "sk-spare-0123456789"
BAD_KEY = Reply({"error": {"message": "Incorrect API key for org-acme77", "code": "invalid_api_key"}}, 401)
NO_QUOTA = Reply({"error": {"message": "You exceeded your current quota", "code": "insufficient_quota"}}, 429)
NO_MODEL = Reply({"error": {"message": "The model m does not exist", "code": "model_not_found"}}, 404)
NO_REGION = Reply({"error": {"message": "Country not supported", "code": "unsupported_country_region_territory"}}, 403)


def throttle(seconds):
    return Reply({"error": {"message": "Rate limit reached for Acme Ltd"}}, 429, {"retry-after": seconds})


def keys_used(upstream):
    return [request.headers["authorization"].removeprefix("Bearer ") for request in upstream.requests]


@pytest.fixture
def spare(new_upstream):
    return new_upstream()


@pytest.fixture
def serve_pair(serve, spare):
    return lambda **more: serve(providers={"spare": provider(spare)}, models={"smart": ["up/m", "spare/m"]}, **more)


def test_a_transient_failure_is_retried_with_growing_jittered_waits_and_charged_once(gateway, upstream):
    upstream.script(Reply(status=500), Reply(status=503))
    response = gateway.call()
    first, second = gateway.clock.slept
    assert (response.status_code, response.headers["x-gateway-attempts"]) == (200, "3")
    assert 0.125 < first < 0.251 < second < 0.501
    assert gateway.credits() == {"balance": 100 * 10**9 - COST, "held": 0, "spent": COST}


def test_after_its_own_retries_the_gateway_tells_sdks_not_to_add_theirs(gateway, upstream):
    upstream.default = Reply(status=500)
    response = gateway.call()
    assert (response.status_code, response.json()["retryable"], response.headers["x-should-retry"]) == (
        502,
        True,
        "false",
    )
    assert response.json()["metadata"] == {"provider": "up", "model": "m", "upstream_status": 500, "attempts": 3}


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(status=None, end="cut"), "UPSTREAM_UNAVAILABLE"),
        (Reply(status=None, end="reset"), "UPSTREAM_UNAVAILABLE"),
        (Reply(status=None, chunks=[b"not HTTP\r\n\r\n"], end="cut"), "UPSTREAM_UNAVAILABLE"),
        (Reply(status=None, end="stall"), "TIMEOUT"),
        (Reply(chunks=[b'{"choices"'], end="stall"), "TIMEOUT"),
        (Reply(chunks=[b'{"choices"'], end="cut"), "STREAM_INTERRUPTED"),
        (Reply(b"not gzip", headers={"content-encoding": "gzip"}), "STREAM_INTERRUPTED"),
        (Reply(gzip.compress(b'{"choices": [1]}')[:14], headers={"content-encoding": "gzip"}), "STREAM_INTERRUPTED"),
        (Reply(status=999), "UPSTREAM_UNAVAILABLE"),
        (Reply(b'{"choices": ['), "UPSTREAM_UNAVAILABLE"),
        (Reply(b"<html>Sign in</html>"), "UPSTREAM_UNAVAILABLE"),
        (Reply(status=307, headers={"location": "/elsewhere"}), "UPSTREAM_UNAVAILABLE"),
    ],
)
def test_a_network_failure_is_transient_free_and_names_no_address(serve, upstream, reply, code):
    gateway = serve(retries={"max": 0}, timeouts={"idle": 0.5})
    upstream.script(reply)
    response = gateway.call()
    assert (response.json()["category"], gateway.credits()["spent"]) == ("transient", 0)
    assert response.json()["error_code"] == code
    assert ("127.0.0.1" in response.text, len(upstream.requests)) == (False, 1)


def test_one_deadline_covers_the_whole_call(gateway, upstream):
    upstream.script(lambda request: gateway.clock.advance(500) or Reply(status=500))
    upstream.script(lambda request: gateway.clock.advance(500) or Reply(status=None, end="stall"))
    response = gateway.call()
    assert (response.json()["error_code"], len(upstream.requests)) == ("TIMEOUT", 2)
    assert eventually(upstream.requests[1].closed.is_set)


def test_a_fault_in_the_request_returns_at_once_in_the_upstreams_words(serve_pair, upstream, spare):
    native = {
        "message": "Unknown parameter: 'x'.",
        "type": "invalid_request_error",
        "param": "x",
        "code": "unknown_parameter",
    }
    upstream.script(Reply({"error": native}, 400))
    error = serve_pair().call(model="smart").json()
    assert native.items() <= error["error"].items()
    assert (len(upstream.requests), spare.requests) == (1, [])


@pytest.mark.parametrize(("stated", "waited"), [(7, 7), (0, 0.25)])
def test_a_stated_wait_is_a_minimum(gateway, upstream, stated, waited):
    upstream.script(throttle(stated))
    assert gateway.call().status_code == 200
    assert waited <= sum(gateway.clock.slept) < waited + 0.1


def test_a_wait_over_max_wait_returns_at_once_and_cools_the_key_for_that_model_alone(gateway, upstream):
    upstream.script(throttle(90))
    first = gateway.call()
    gateway.clock.advance(40)
    second = gateway.call()
    assert [(answer.status_code, answer.headers["retry-after"]) for answer in (first, second)] == [
        (429, "90"),
        (429, "50"),
    ]
    assert (first.headers["x-should-retry"], "x-should-retry" in second.headers) == ("false", False)
    assert ("Acme" in first.text + second.text, gateway.clock.slept, len(upstream.requests)) == (False, [], 1)
    assert "Acme" in gateway.audited(first)["upstream_message"]
    assert gateway.call(model="up/other").status_code == 200
    gateway.clock.advance(50)
    assert gateway.call().status_code == 200


def test_a_throttle_on_an_own_key_keeps_its_wording(serve, upstream):
    upstream.script(throttle(90))
    assert "Acme Ltd" in serve(orgs={"default": {"provider_keys": {"up": [SPARE_KEY]}}}).call().json()["message"]


@pytest.mark.parametrize("refusal", [BAD_KEY, NO_QUOTA, throttle(30)])
def test_a_refused_key_rests_while_the_next_one_serves(serve, upstream, refusal):
    gateway = serve(providers={"up": {"api_keys": [PROVIDER_KEY, SPARE_KEY]}})
    upstream.script(refusal)
    assert [gateway.call().status_code for _ in range(2)] == [200, 200]
    gateway.clock.advance(31)
    gateway.call()
    assert (keys_used(upstream), gateway.clock.slept) == ([PROVIDER_KEY, SPARE_KEY, SPARE_KEY, PROVIDER_KEY], [])


def test_while_no_key_is_usable_the_answer_is_the_error_that_caused_it(gateway, upstream):
    upstream.script(BAD_KEY)
    answers = [gateway.call(), gateway.call(model="up/other")]
    assert [(answer.status_code, answer.json()["error_code"]) for answer in answers] == [
        (424, "UPSTREAM_AUTH_FAILED")
    ] * 2
    assert ("Incorrect" in answers[0].text, len(upstream.requests)) == (False, 1)


@pytest.mark.parametrize("refusal", [Reply(status=500), throttle(5), BAD_KEY, NO_QUOTA, NO_MODEL, NO_REGION])
def test_an_alias_moves_to_its_next_target_without_waiting_even_with_retries_off(serve_pair, upstream, refusal):
    gateway = serve_pair(retries={"max": 0})
    upstream.script(refusal)
    response = gateway.call(model="smart")
    assert (response.headers["x-gateway-provider"], response.status_code, gateway.clock.slept) == ("spare", 200, [])
    assert gateway.audited(response)["resource"] == "model:spare/m"


def test_an_alias_has_one_count_of_attempts(serve_pair, upstream, spare):
    upstream.default = spare.default = Reply(status=500)
    assert serve_pair().call(model="smart").headers["x-gateway-attempts"] == "4"
    assert (len(upstream.requests), len(spare.requests)) == (2, 2)


def test_a_fallback_that_can_never_serve_does_not_hide_a_failure_worth_retrying(serve_pair, upstream, spare):
    upstream.default, spare.default = Reply(status=500), NO_MODEL
    assert serve_pair().call(model="smart").json()["error_code"] == "UPSTREAM_UNAVAILABLE"
    assert (len(upstream.requests), len(spare.requests)) == (3, 1)


def test_a_fallback_that_the_key_may_not_call_is_never_tried(serve_pair, upstream, spare):
    allow = {"id": "up", "effect": "allow", "actions": "call", "resources": "model:up/*"}
    gateway = serve_pair(roles={"default": [allow]})
    upstream.default = Reply(status=500)
    assert (gateway.call(model="smart").status_code, spare.requests) == (502, [])


def test_with_a_fifth_of_attempts_failing_99_percent_of_calls_succeed_each_charged_once(serve_pair, upstream, spare):
    gateway, chance = serve_pair(process=True), random.Random(7)
    faults = [Reply(status=500), Reply(status=503), Reply(status=None, end="reset")]
    upstream.default = spare.default = lambda r: (
        chance.choice(faults) if chance.random() < 0.2 else answer_as_a_model(r)
    )
    with ThreadPoolExecutor(16) as pool:
        served = list(pool.map(lambda _: gateway.call(model="smart").status_code, range(2000))).count(200)
    print(f"{served} of 2000 calls served by {len(upstream.requests) + len(spare.requests)} attempts")
    assert served >= 1980
    assert (gateway.credits()["spent"], gateway.credits()["held"]) == (served * COST, 0)


@pytest.mark.parametrize("callers", [1, 50])
def test_an_outage_is_not_multiplied_and_service_resumes_by_itself(serve_pair, upstream, spare, callers):
    gateway = serve_pair()
    upstream.default = spare.default = Reply(status=503)

    def call(_):
        gateway.clock.advance(0.1 / callers)
        return gateway.call(model="smart").json()["category"]

    with ThreadPoolExecutor(callers) as pool:
        assert set(pool.map(call, range(1000))) == {"transient"}
    print(f"{len(upstream.requests) + len(spare.requests)} attempts")
    assert len(upstream.requests) + len(spare.requests) <= 200
    assert gateway.metric("breaker_open") == 2
    assert gateway.http.get(f"{gateway.ops_url}/readyz").status_code == 200
    upstream.default = answer_as_a_model
    gateway.clock.advance(5)
    assert [gateway.call(model="smart").status_code for _ in range(3)] == [200] * 3
    assert gateway.metric("breaker_open", upstream="up") == 0


def test_the_retry_budget_ends_repeats_when_most_attempts_fail(gateway, upstream):
    gateway.reload(retries={"backoff": 0})
    upstream.default = lambda request: Reply(status=500) if len(upstream.requests) % 8 else answer_as_a_model(request)
    for _ in range(100):
        gateway.call()
    assert 120 <= len(upstream.requests) <= 130  # with no budget, over 250


def test_one_organisations_keys_never_trip_anothers_breaker(serve, upstream):
    gateway = serve(orgs={"acme": {"provider_keys": {"up": [SPARE_KEY]}}})
    acme = gateway.new_org("acme")
    upstream.default = lambda r: Reply(status=500) if SPARE_KEY in r.headers["authorization"] else answer_as_a_model(r)
    attempts = [gateway.call(key=acme).headers["x-gateway-attempts"] for _ in range(6)]
    assert (attempts[-1], gateway.call().status_code) == ("0", 200)


def test_rehearsed_failures_do_not_break_the_sandbox(gateway):
    for code in ["UPSTREAM_AUTH_FAILED", "UPSTREAM_RATE_LIMITED"] + ["TIMEOUT"] * 12:
        assert gateway.call(model=f"sandbox/{code}").json()["error_code"] == code
    assert gateway.call(model="sandbox/echo").status_code == 200


def test_calls_beyond_a_providers_pace_wait_their_turn_or_are_told_to(serve, upstream):
    gateway = serve(providers={"up": {"pace": {"per_minute": 0.01, "burst": 2}}}, retries={"max_wait": 0.05})
    assert [gateway.call().status_code for _ in range(3)] == [200, 200, 429]
    assert (len(upstream.requests), gateway.credits()["held"]) == (2, 0)
    gateway.reload(providers={"up": {"pace": {"per_minute": 1200, "burst": 1}}}, retries={"max_wait": 10})
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: gateway.call().status_code, range(4))) == [200] * 4


def test_nothing_is_retried_for_a_caller_that_has_gone(gateway, upstream):
    go_on = threading.Event()
    upstream.script(Reply(status=500, after=go_on))
    connection = raw_request(gateway, "POST", *replies.request("openai"))
    eventually(lambda: upstream.requests)
    connection.close()
    gateway.credits()  # by this answer, the gateway has seen the hang-up
    go_on.set()
    (line,) = eventually(lambda: [line for line in gateway.audit_lines() if line["kind"] == "model"])
    assert (line["attempts"], line["cost_usd"]) == (1, "0.00")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_stored_response_stays_with_its_organisation_target_and_key(serve, upstream, spare, streamed):
    providers = {"spare": provider(spare, api_keys=[PROVIDER_KEY, SPARE_KEY])}
    gateway = serve(providers=providers, models={"smart": ["up/m", "spare/m"]})
    upstream.script(Reply(status=500))
    spare.script(throttle(1))
    gateway.call("responses", "smart", streamed)
    gateway.clock.advance(60)

    assert gateway.call("responses", "smart", previous_response_id="resp_1").status_code == 200
    theirs = gateway.call("responses", "smart", key=gateway.new_org("other"), previous_response_id="resp_1")
    unknown = gateway.call("responses", "smart", previous_response_id="resp_2")
    assert {answer.json()["error"]["code"] for answer in (theirs, unknown)} == {"previous_response_not_found"}
    assert (len(upstream.requests), keys_used(spare)) == (1, [PROVIDER_KEY, SPARE_KEY, SPARE_KEY])


@pytest.mark.parametrize("end", ["reset", "cut"])
def test_idle_connections_that_died_cost_no_call_and_no_retry(serve, upstream, end):
    gateway, go_on, dead = serve(retries={"max": 0}), threading.Event(), set()

    def answer(request):
        if not go_on.is_set():
            dead.add(request.connection)
            return Reply(replies.plain("openai"), after=go_on)
        return Reply(status=None, end=end) if request.connection in dead else answer_as_a_model(request)

    upstream.default = answer
    with ThreadPoolExecutor(20) as pool:
        calls = [pool.submit(gateway.call) for _ in range(20)]
        eventually(lambda: len(dead) == 20)
        go_on.set()
    answers = [call.result() for call in calls] + [gateway.call() for _ in range(7)]
    assert [answer.status_code for answer in answers] == [200] * 27
    assert [answer.headers["x-gateway-attempts"] for answer in answers[20:]] == ["2", *"111111"]
    assert (gateway.clock.slept, gateway.metric("breaker_open"), gateway.credits()["spent"]) == ([], 0, 27 * COST)


def test_an_upstream_that_resets_new_connections_too_is_failing(serve, upstream):
    gateway = serve(retries={"max": 0})
    gateway.call()
    upstream.default = Reply(status=None, end="reset")
    response = gateway.call()
    assert (response.json()["error_code"], response.headers["x-gateway-attempts"]) == ("UPSTREAM_UNAVAILABLE", "2")
