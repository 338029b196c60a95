"""A caller does not pay for the gateway's own trouble, or for a request that never left."""

import asyncio
import contextlib
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp.abc import AbstractResolver

from gateway.calls.model import ModelCall
from gateway.pipeline import downstream
from gateway.store.database import StoreError
from gateway.upstream.responses import UpstreamResponse
from tests.support import replies
from tests.support.gateways import eventually
from tests.support.raw import raw_request
from tests.support.replies import COST
from tests.support.upstream import Reply, stream


def test_a_commit_that_fails_once_costs_no_call_its_answer(gateway, monkeypatch):
    backend, failed = gateway.services.store.ledger.backend, threading.Event()
    commit = backend.commit

    async def fail_once(*arguments):
        if not failed.is_set():
            failed.set()
            raise StoreError("the connection had died")
        await commit(*arguments)

    monkeypatch.setattr(backend, "commit", fail_once)
    with ThreadPoolExecutor(9) as pool:
        calls = [pool.submit(gateway.call)]
        failed.wait(20)
        calls += [pool.submit(gateway.call) for _ in range(8)]
    assert ([call.result().status_code for call in calls], gateway.credits()["spent"]) == ([200] * 9, 9 * COST)


def test_a_stall_of_the_loop_is_not_taken_for_one_of_the_store(gateway, monkeypatch):
    backend = gateway.services.store.ledger.backend
    commit = backend.commit

    async def stall_meanwhile(*arguments):
        asyncio.get_running_loop().call_soon(time.sleep, 3.2)
        await commit(*arguments)

    monkeypatch.setattr(backend, "commit", stall_meanwhile)
    assert (gateway.call().status_code, gateway.credits()["spent"]) == (200, COST)


def test_answers_withheld_for_the_store_are_free_unless_they_took_effect(serve, upstream, new_upstream):
    api, go_on = new_upstream(), threading.Event()
    tools = {name: {"url": f"{api.url}/{name}", "method": name, "price": 0.5} for name in ("GET", "POST")}
    gateway = serve(egress={"allow": [api.url], "private_networks": ["127.0.0.1"]}, tools=tools)
    key = gateway.new_key(budget_usd="1.001")
    upstream.default, api.default = Reply(replies.plain("openai"), after=go_on), Reply({}, after=go_on)
    upstream.script(Reply(replies.plain("openai")))
    store = sqlite3.connect(gateway.folder / "gateway.db", isolation_level=None)
    with contextlib.closing(store), ThreadPoolExecutor() as pool:
        tool_calls = [pool.submit(gateway.request, "POST", f"/tools/{name}", key) for name in tools]
        eventually(lambda: len(api.requests) == 2)
        store.execute("BEGIN IMMEDIATE")
        in_the_commit = pool.submit(gateway.call, key=key, max_tokens=10)
        eventually(lambda: upstream.requests)
        queued = pool.submit(gateway.call, key=key, max_tokens=10)
        eventually(lambda: len(upstream.requests) == 2)
        go_on.set()
        answers = [call.result() for call in (in_the_commit, queued, *tool_calls)]
    codes = ["GATEWAY_UNAVAILABLE"] * 3 + ["OUTCOME_UNKNOWN"]
    assert [answer.json()["error_code"] for answer in answers] == codes
    assert [answer.headers["x-gateway-cost-usd"] for answer in answers] == ["0.00"] * 3 + ["0.50"]

    (refund,) = eventually(lambda: gateway.sql("SELECT ref, amount, cost FROM ledger WHERE kind = 'refund'"))
    assert refund == {"ref": answers[0].headers["x-request-id"], "amount": COST, "cost": -COST}
    for answer, code in zip(answers, codes, strict=True):
        (stored,) = gateway.command_json("audit", "--request", answer.headers["x-request-id"])
        assert (stored, stored["error_code"], stored["status"]) == (gateway.audited(answer), code, answer.status_code)
    (note,) = gateway.command_json("audit", "--agent", "ledger")
    assert note["reason"] == f"The answer to {refund['ref']} was withheld. Refunded 0.000025 USD."
    eventually(lambda: note in gateway.audit_lines())
    assert gateway.credits() == {"balance": 99_500_000_000, "held": 0, "spent": 500_000_000}
    assert gateway.request("GET", "/v1/credits", key).json()["budget"]["spent_usd"] == "0.50"
    assert [row["cost_usd"] for row in gateway.command_json("usage", "--by", "org")] == ["0.50"]
    assert gateway.command("store", "verify").returncode == 0


def test_a_stream_whose_only_event_is_withheld_is_free(gateway, upstream):
    upstream.script(stream(replies.events("gemini")[-1:]))
    with contextlib.closing(sqlite3.connect(gateway.folder / "gateway.db", isolation_level=None)) as store:
        store.execute("BEGIN IMMEDIATE")
        withheld = gateway.call("gemini", stream=True)
    assert (b"candidates" in withheld.content, b"GATEWAY_UNAVAILABLE" in withheld.content) == (False, True)
    eventually(lambda: gateway.sql("SELECT 1 FROM ledger WHERE kind = 'refund'"))
    assert gateway.credits()["spent"] == 0


class SlowResolver(AbstractResolver):
    def __init__(self):
        self.asked, self.go_on = threading.Event(), threading.Event()

    async def resolve(self, host, port=0, family=0):
        self.asked.set()
        await asyncio.to_thread(self.go_on.wait, 20)
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": 2, "proto": 0, "flags": 0}]

    async def close(self):
        self.go_on.set()


@pytest.fixture
def slow_dns(serve, upstream, new_upstream):
    resolver, url = SlowResolver(), f"http://api.test:{new_upstream().port}"
    gateway = serve(
        providers={"up": {"base_url": f"http://model.test:{upstream.port}/v1"}},
        egress={"allow": [url], "private_networks": ["127.0.0.1"]},
        mcp={"docs": {"url": f"{url}/mcp", "price": 0.1}},
        tools={"pay": {"url": f"{url}/pay", "method": "POST", "price": 0.1}},
        timeouts={"connect": 60},
        resolver=resolver,
    )
    gateway.resolver = resolver
    return gateway


REQUESTS = {
    "a stream": replies.request("openai", stream=True, user="x" * 400_000),
    "a plain call": replies.request("openai", user="x" * 400_000),
    "an MCP tool": ("/mcp/docs", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "t"}}),
    "a tool": ("/tools/pay", {}),
}


@pytest.mark.parametrize("what", REQUESTS)
def test_a_hang_up_while_connecting_sends_nothing_and_costs_nothing(slow_dns, upstream, what):
    with contextlib.closing(raw_request(slow_dns, "POST", *REQUESTS[what])):
        assert slow_dns.resolver.asked.wait(20)
    (line,) = eventually(slow_dns.audit_lines)
    slow_dns.resolver.go_on.set()
    assert (line["status"], line["cost_usd"]) == (499, "0.00")
    assert (slow_dns.credits(), upstream.requests) == ({"balance": 100 * 10**9, "held": 0, "spent": 0}, [])


@pytest.mark.parametrize("what", ["a stream", "an MCP tool"])
def test_a_hang_up_while_the_reason_for_a_failure_arrives_costs_nothing(serve, upstream, monkeypatch, what):
    next_chunk, is_reading = UpstreamResponse.next_chunk, threading.Event()
    monkeypatch.setattr(UpstreamResponse, "next_chunk", lambda *arguments: is_reading.set() or next_chunk(*arguments))
    gateway = serve(
        egress={"allow": [upstream.url], "private_networks": ["127.0.0.1"]},
        mcp={"docs": {"url": f"{upstream.url}/mcp", "price": 0.1}},
    )
    upstream.script(Reply(status=503, chunks=[b'{"error":'], end="stall"))
    with contextlib.closing(raw_request(gateway, "POST", *REQUESTS[what])):
        assert is_reading.wait(20)
    (line,) = eventually(gateway.audit_lines)
    assert (line["status"], line["trail"][0]["upstream_status"], line["cost_usd"]) == (499, 503, "0.00")
    assert gateway.credits() == {"balance": 100 * 10**9, "held": 0, "spent": 0}


def test_a_hang_up_in_a_pause_just_before_sending_sends_nothing(gateway, upstream, monkeypatch):
    attempt, is_paused, go_on = ModelCall.attempt, threading.Event(), threading.Event()

    async def paused(*arguments):
        is_paused.set()
        await asyncio.to_thread(go_on.wait, 20)
        monkeypatch.setattr(downstream, "_JUST_NOW", 0)
        return await attempt(*arguments)

    gateway.call()  # or the wait for a new connection would notice
    monkeypatch.setattr(ModelCall, "attempt", paused)
    with contextlib.closing(raw_request(gateway, "POST", *replies.request("openai"))):
        assert is_paused.wait(20)
    assert gateway.request("GET", "/healthz").status_code == 200  # so it has seen the socket close
    go_on.set()
    (line,) = eventually(lambda: gateway.audit_lines()[1:])
    assert (line["status"], line["cost_usd"], len(upstream.requests)) == (499, "0.00", 1)


def test_a_change_that_times_out_while_connecting_can_be_sent_again(slow_dns):
    with contextlib.closing(raw_request(slow_dns, "POST", "/tools/pay", {})) as connection:
        assert slow_dns.resolver.asked.wait(20)
        slow_dns.clock.advance(900)
        assert connection.getresponse().headers["x-gateway-error-code"] == "TIMEOUT"


@pytest.mark.parametrize("size", [0, 400_000])
def test_a_hang_up_while_waiting_for_a_turn_sends_nothing(serve, upstream, size):
    gateway = serve(providers={"up": {"pace": {"per_minute": 7, "burst": 1}}})
    gateway.call()
    with contextlib.closing(raw_request(gateway, "POST", *replies.request("openai", user="x" * size))):
        eventually(lambda: gateway.credits()["held"])
    eventually(lambda: 499 in [line["status"] for line in gateway.audit_lines()])
    assert (len(upstream.requests), gateway.credits()["spent"]) == (1, COST)
