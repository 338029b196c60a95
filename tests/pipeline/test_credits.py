"""Nobody spends money that they do not have, and no delivered answer goes uncharged."""

import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from gateway.admin.forms import KeyChanges
from tests.support import replies
from tests.support.gateways import PROVIDER_KEY, eventually, provider
from tests.support.raw import raw_request
from tests.support.replies import COST, DIALECTS
from tests.support.upstream import Reply, answer_as_a_model, stream

OUTPUT_ONLY = {"up": {"prices": {"*": {"input": 0, "output": 1}}}}  # a dollar buys a million tokens


def chat_with_usage(**usage):
    return Reply({**replies.plain("openai"), "usage": usage})


def test_with_no_credit_nothing_is_sent(serve, upstream):
    response = serve(credit=None).call()
    assert (response.status_code, response.headers["x-should-retry"], upstream.requests) == (402, "false", [])
    assert response.json()["message"].startswith("Insufficient credits. Please add credits to your account.")


def test_added_credit_serves_the_next_call(serve):
    gateway = serve(credit=None)
    assert gateway.call().status_code == 402
    gateway.command("credits", "add", "default", "1")
    assert gateway.call().status_code == 200


@pytest.mark.parametrize("limited_by", ["balance", "budget"])
def test_with_credit_for_ten_calls_two_hundred_at_once_serve_ten(serve, upstream, limited_by):
    gateway = serve(process=True, providers=OUTPUT_ONLY, credit="0.001" if limited_by == "balance" else "1")
    key = gateway.new_key(budget_usd="0.001") if limited_by == "budget" else gateway.key
    upstream.default = chat_with_usage(prompt_tokens=5, completion_tokens=100)
    with ThreadPoolExecutor(200) as pool:
        statuses = list(pool.map(lambda _: gateway.call(key=key, max_tokens=100).status_code, range(200)))
    assert (statuses.count(200), len(upstream.requests)) == (10, 10)
    assert set(statuses) <= {200, 402, 429}
    assert gateway.credits() == {"balance": 0 if limited_by == "balance" else 999_000_000, "held": 0, "spent": 10**6}


def test_a_call_blocked_only_by_other_holds_is_told_to_wait(serve, upstream):
    gateway, go_on = serve(providers=OUTPUT_ONLY, credit="0.00015"), threading.Event()
    upstream.script(Reply(replies.plain("openai"), after=go_on))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(gateway.call, max_tokens=100)
        eventually(lambda: upstream.requests)
        assert gateway.credits()["held"] == 100_000
        refused = gateway.call(max_tokens=100)
        go_on.set()
    assert (refused.json()["error_code"], refused.headers["retry-after"]) == ("CREDITS_HELD", "1")
    assert (first.result().status_code, gateway.call(max_tokens=100).status_code) == (200, 200)


@pytest.mark.parametrize(
    ("dialect", "asked", "sent"),
    [
        ("openai", {"max_tokens": 9000}, {"max_tokens": 2000}),
        ("openai", {"max_completion_tokens": 9000}, {"max_completion_tokens": 2000}),
        ("openai", {}, {"max_tokens": 2000}),
        ("responses", {}, {"max_output_tokens": 2000}),
        ("anthropic", {"max_tokens": 128_000}, {"max_tokens": 2000}),
        ("gemini", {}, {"generationConfig": {"maxOutputTokens": 2000}}),
        (
            "gemini",
            {"generation_config": {"max_output_tokens": 9000, "seed": 1}},
            {"generation_config": {"max_output_tokens": 2000, "seed": 1}},
        ),
    ],
)
def test_the_output_limit_is_lowered_to_what_the_balance_buys(serve, upstream, dialect, asked, sent):
    response = serve(providers=OUTPUT_ONLY, credit="0.002").call(dialect, **asked)
    assert response.headers["x-gateway-output-limit"] == "2000"
    assert sent.items() <= upstream.requests[0].json.items()


def test_an_unstated_limit_is_lowered_no_higher_than_16384_and_is_left_alone_when_affordable(serve, upstream):
    gateway = serve(providers=OUTPUT_ONLY, credit="0.127")
    assert gateway.call().headers["x-gateway-output-limit"] == "16384"
    assert "x-gateway-output-limit" not in gateway.call(key=gateway.new_org("rich", "0.128")).headers
    assert "max_tokens" not in upstream.requests[1].json


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        ("openai", {"max_tokens": 1500, "n": 2}),
        ("anthropic", {"max_tokens": 9000, "thinking": {"type": "enabled", "budget_tokens": 2000}}),
        ("gemini", {"generationConfig": {"candidateCount": 2}}),
    ],
)
def test_a_limit_too_low_to_be_useful_is_a_refusal(serve, dialect, fields):
    assert serve(providers=OUTPUT_ONLY, credit="0.002").call(dialect, **fields).status_code == 402


@pytest.mark.parametrize(("per", "renews"), [("day", True), ("month", True), (None, False)])
def test_a_budget_stops_a_key_until_it_renews(serve, upstream, per, renews):
    gateway = serve(providers=OUTPUT_ONLY)
    key = gateway.new_key(budget_usd="0.0001", per=per)
    upstream.default = chat_with_usage(prompt_tokens=5, completion_tokens=100)
    assert gateway.call(key=key, max_tokens=100).status_code == 200
    assert gateway.call(key=key, max_tokens=100).json()["error_code"] == "BUDGET_EXCEEDED"
    assert gateway.request("GET", "/v1/credits", key).json()["budget"]["remaining_usd"] == "0.00"
    gateway.clock.advance(86400 * (1 if per == "day" else 31))
    assert gateway.call(key=key, max_tokens=100).status_code == (200 if renews else 402)


def test_spend_counts_against_a_budget_through_changes_to_it(serve, upstream):
    def call_with(**changes):
        gateway.administer(lambda admin: admin.update_key(made["id"], KeyChanges(**changes)))
        gateway.inside(gateway.services.store.refresh())
        return gateway.call(key=made["key"], max_tokens=100).status_code

    gateway = serve(providers=OUTPUT_ONLY)
    made = gateway.command_json("keys", "create", "--org", "default")
    upstream.default = chat_with_usage(prompt_tokens=5, completion_tokens=100)  # $0.0001 a call
    budgets = ["0.0001", None, "0.0002", "0.0003", "0.0003"]
    assert [call_with(budget_usd=budget) for budget in budgets] == [200, 200, 402, 200, 402]
    assert call_with(per="day") == 402


def test_a_charge_is_flushed_to_the_stores_own_file_while_the_server_runs(gateway):
    request_id = gateway.call().headers["x-request-id"]
    assert eventually(lambda: request_id.encode() in (gateway.folder / "gateway.db").read_bytes())


def test_markup_is_added(serve):
    assert serve(billing={"markup": 0.1}).call().headers["x-gateway-cost-usd"] == "0.0000275"


def test_track_mode_records_spend_and_keeps_budgets_without_a_balance(serve):
    gateway = serve(billing={"mode": "track"}, credit=None)
    assert gateway.call().status_code == 200
    assert gateway.credits() == {"balance": 0, "held": 0, "spent": COST}
    assert gateway.call(key=gateway.new_key(budget_usd="0")).json()["error_code"] == "BUDGET_EXCEEDED"
    assert gateway.command("orgs", "create", "new").stdout == "Made new.\n"


def test_an_own_key_needs_no_credit_and_never_falls_back_to_the_platforms(serve, upstream):
    gateway = serve(orgs={"acme": {"provider_keys": {"up": ["sk-acme-0123456789"]}}})
    key = gateway.new_org("acme", None)
    assert gateway.call(key=key).status_code == 200
    upstream.default = Reply({"error": {"message": "Incorrect API key", "code": "invalid_api_key"}}, 401)
    assert gateway.call(key=key).json()["error_code"] == "UPSTREAM_AUTH_FAILED"
    assert PROVIDER_KEY not in repr(upstream.requests)
    assert gateway.credits(key) == {"balance": 0, "held": 0, "spent": 0}
    (usage,) = gateway.command_json("usage", "--org", "acme")
    assert (usage["input_tokens"], usage["cost_usd"], usage["own_key_cost_usd"]) == (11, "0.00", "0.000025")


def test_a_fallback_from_an_own_key_is_metered(serve, upstream, new_upstream):
    spare, own = new_upstream(), {"acme": {"provider_keys": {"up": ["sk-acme-0123456789"]}}}
    gateway = serve(orgs=own, providers={"spare": provider(spare)}, models={"smart": ["up/m", "spare/m"]})
    upstream.default = Reply(status=500)
    assert gateway.call(model="smart", key=gateway.new_org("acme", None)).json()["error_code"] == "UPSTREAM_UNAVAILABLE"
    assert spare.requests == []


def test_an_unpriced_model_is_charged_the_unpriced_rate_and_flagged_or_refused(serve):
    gateway = serve(providers={"up": {"prices": None}})
    line = gateway.audited(gateway.call())
    assert (line["cost_usd"], line["flags"]) == ("0.00046", "unpriced")
    gateway.reload(billing={"unpriced": "refuse"})
    assert gateway.call().json()["error_code"] == "MODEL_NOT_PRICED"


def test_a_reported_zero_is_not_estimated_and_a_missing_usage_is(gateway, upstream):
    upstream.script(chat_with_usage(prompt_tokens=0, completion_tokens=0), chat_with_usage())
    zero, missing = gateway.audited(gateway.call()), gateway.audited(gateway.call())
    assert (zero["cost_usd"], zero["flags"]) == ("0.00", None)
    assert (missing["input_tokens"], missing["output_tokens"], missing["flags"]) == (15, 3, "estimated")


def test_cost_that_the_request_does_not_show_is_charged_in_full(serve, upstream):
    gateway = serve(credit="0.001")
    upstream.script(chat_with_usage(prompt_tokens=5000, completion_tokens=0))
    assert gateway.call(max_tokens=10).status_code == 200
    assert gateway.credits()["balance"] == -4_000_000


def test_a_background_response_is_refused_where_its_cost_cannot_be_learned(serve, upstream):
    gateway = serve(providers={"up": {"serves": []}})
    assert (gateway.call("responses", background=True).status_code, upstream.requests) == (400, [])


def test_an_upstream_failure_before_output_costs_nothing(gateway, upstream):
    upstream.script(Reply(status=400), *[stream(replies.events("anthropic")[:1], "cut")] * 3)
    assert gateway.call().status_code == 400
    assert b"STREAM_INTERRUPTED" in gateway.call("anthropic", stream=True).content
    assert gateway.credits() == {"balance": 100 * 10**9, "held": 0, "spent": 0}


def test_a_plain_call_is_finished_and_charged_after_a_hang_up(gateway, upstream):
    go_on = threading.Event()
    upstream.script(Reply(replies.plain("openai"), after=go_on))
    with contextlib.closing(raw_request(gateway, "POST", *replies.request("openai"))):
        eventually(lambda: upstream.requests)
    assert gateway.credits()["held"] > 0
    go_on.set()
    assert eventually(lambda: gateway.credits()["spent"]) == COST
    assert eventually(lambda: gateway.credits()["held"] == 0)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("events_sent", [0, 2])
def test_a_stream_is_closed_and_charged_an_estimate_after_a_hang_up(gateway, upstream, dialect, events_sent):
    upstream.script(stream(replies.events(dialect)[:events_sent], "stall"))
    with contextlib.closing(raw_request(gateway, "POST", *replies.request(dialect, stream=True))) as connection:
        eventually(lambda: upstream.requests)
        if events_sent:
            assert connection.getresponse().read1()
    eventually(upstream.requests[0].closed.is_set)
    (line,) = eventually(gateway.audit_lines)
    assert (line["status"], line["flags"], line["output_tokens"]) == (499, "estimated", 2 if events_sent else 0)
    assert line["input_tokens"] > 0
    spent = line["input_tokens"] * 1000 + line["output_tokens"] * 2000
    assert gateway.credits() == {"balance": 100 * 10**9 - spent, "held": 0, "spent": spent}


@pytest.mark.parametrize("streamed", [False, True])
def test_while_the_store_takes_no_charges_no_answer_completes_and_no_charge_is_dropped(gateway, upstream, streamed):
    with contextlib.closing(sqlite3.connect(gateway.folder / "gateway.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        withheld, refused = gateway.call(stream=streamed), gateway.call()
        assert (b"GATEWAY_UNAVAILABLE" in withheld.content, b"[DONE]" in withheld.content) == (True, False)
        assert (refused.json()["error_code"], len(upstream.requests)) == ("GATEWAY_UNAVAILABLE", 1)
        assert gateway.http.get(f"{gateway.ops_url}/readyz").status_code == 503
    stored = "SELECT status, cost FROM calls WHERE request_id = $1 AND error_code = 'GATEWAY_UNAVAILABLE'"
    paid = COST if streamed else 0  # a stream's output was delivered
    (row,) = eventually(lambda: gateway.sql(stored, withheld.headers["x-request-id"]))
    assert (row, gateway.credits()["spent"]) == ({"status": 200 if streamed else 503, "cost": paid}, paid)
    assert eventually(lambda: gateway.call().status_code == 200)


def test_after_kill_9_every_delivered_reply_is_in_the_ledger(serve, upstream):
    gateway, delivered = serve(process=True), []
    upstream.default = answer_as_a_model

    def call_until_it_dies(number):
        with contextlib.suppress(httpx.TransportError):
            while True:
                with gateway.open_stream() if number % 2 else contextlib.nullcontext(gateway.call()) as response:
                    for line in response.iter_lines():
                        if "[DONE]" in line or "chat.completion" in line:
                            delivered.append(response.headers["x-request-id"])

    with ThreadPoolExecutor(16) as pool:
        callers = [pool.submit(call_until_it_dies, number) for number in range(16)]
        try:
            eventually(lambda: len(delivered) > 300)
        finally:
            gateway.process.kill()
    assert [caller.result() for caller in callers] == [None] * 16
    gateway.start()
    charged = [row["ref"] for row in gateway.sql("SELECT ref FROM ledger WHERE kind = 'charge'")]
    assert set(delivered) <= set(charged)
    assert gateway.credits() == {"balance": 100 * 10**9 - COST * len(charged), "held": 0, "spent": COST * len(charged)}


def test_a_hang_up_after_a_large_prompt_is_seen_and_its_input_charged_despite_opening_zeros(gateway, upstream):
    opening = replies.event({"type": "message_start", "message": {"usage": {"input_tokens": 0, "output_tokens": 0}}})
    upstream.script(stream([opening, replies.events("anthropic")[1]], "stall"))
    with gateway.open_stream("anthropic", system="x" * 200_000) as response:
        assert next(response.iter_raw())
    eventually(upstream.requests[0].closed.is_set)
    assert gateway.audited(response)["input_tokens"] > 50_000


def test_a_zero_beside_another_limit_is_held_as_no_limit(serve, upstream):
    serve(providers=OUTPUT_ONLY, credit="0.002").call(max_tokens=0, max_completion_tokens=1)
    assert {"max_tokens": 2000, "max_completion_tokens": 1}.items() <= upstream.requests[0].json.items()


def test_want_of_credit_for_one_target_hides_neither_an_own_key_nor_its_throttle(serve, upstream, new_upstream):
    orgs, models = {"default": {"provider_keys": {"up": "sk-own-0123456789"}}}, {"smart": ["spare/m", "up/m"]}
    gateway = serve(credit=None, orgs=orgs, providers={"spare": provider(new_upstream())}, models=models)
    upstream.script(Reply(replies.plain("openai")), Reply(status=429, headers={"retry-after": "30"}))
    assert [gateway.call(model="smart").status_code for _ in range(3)] == [200, 429, 429]
