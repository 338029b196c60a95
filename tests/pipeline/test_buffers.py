"""Large bodies share one budget, and a call lasts until its last byte has left."""

import asyncio
import gzip
import http.client
import json
import socket
import threading
import tracemalloc
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest

from gateway.common import slices
from gateway.pipeline.buffers import BufferBudget, Buffers
from tests.support import replies
from tests.support.gateways import eventually
from tests.support.raw import raw_request
from tests.support.replies import COST
from tests.support.upstream import Reply, stream

MB = 10**6
CHAT = "/v1/chat/completions"


def large(size, model="up/m", **more):
    return {"model": model, "max_tokens": 10, "messages": [{"role": "user", "content": "x" * size}], **more}


def large_reply(size, **more):
    return Reply({**replies.plain("openai"), "padding": "x" * size}, **more)


def refusal(response):
    return response.status_code, response.json()["error_code"], response.headers.get("retry-after")


def start_sending(gateway, declared, key, start=b'{"model": "up/m", "messages": ['):
    address = urlsplit(gateway.url)
    connection = socket.create_connection((address.hostname, address.port), timeout=30)
    connection.sendall(
        f"POST {CHAT} HTTP/1.1\r\nx-api-key: {key}\r\ncontent-length: {declared}\r\n\r\n".encode() + start
    )
    return connection


def status_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status


@pytest.mark.parametrize("sent_as", ["plain", "chunked", "gzip"])
def test_an_organisation_gets_three_quarters_and_ordinary_calls_always_pass(serve, upstream, sent_as):
    gateway, go_on = serve(limits={"buffered_bytes": 8 * MB}), threading.Event()
    first, second, third = gateway.key, gateway.new_org("second"), gateway.new_org("third")

    def send(key, size):
        body = json.dumps(large(size)).encode()
        content = {"plain": body, "chunked": iter([body]), "gzip": gzip.compress(body)}[sent_as]
        return gateway.request(
            "POST", CHAT, key, {"content-encoding": "gzip"} if sent_as == "gzip" else {}, content=content
        )

    upstream.script(*[Reply(replies.plain("openai"), after=go_on)] * 2)
    with closing(raw_request(gateway, "POST", CHAT, large(5 * MB), first)) as held:
        eventually(lambda: upstream.requests)
        assert refusal(send(first, 2 * MB)) == (429, "RATE_LIMITED", "1")
        with closing(raw_request(gateway, "POST", CHAT, large(2 * MB), second)) as also_held:
            eventually(lambda: len(upstream.requests) == 2)
            assert refusal(send(third, 2 * MB)) == (503, "GATEWAY_UNAVAILABLE", "1")
            assert [send(key, MB).status_code for key in (first, third)] == [200, 200]
            go_on.set()
            assert [held.getresponse().status, also_held.getresponse().status] == [200, 200]
    assert send(first, 5 * MB).status_code == 200
    assert refusal(send(first, 7 * MB)) == (413, "REQUEST_TOO_LARGE", None)


def test_a_request_that_is_abandoned_gives_its_room_back(serve):
    gateway = serve(limits={"buffered_bytes": 8 * MB})

    def takes_the_room():  # not if the other request gets there first
        with start_sending(gateway, 5 * MB, gateway.key):
            return gateway.request("POST", CHAT, json=large(2 * MB)).status_code == 429

    eventually(takes_the_room)
    eventually(lambda: gateway.request("POST", CHAT, json=large(5 * MB)).status_code == 200)


@pytest.mark.parametrize("lacks", ["credit", "budget"])
def test_large_requests_with_nothing_to_spend_are_refused_unread(serve, lacks):
    gateway = serve(credit=None if lacks == "credit" else "100")
    key = gateway.key if lacks == "credit" else gateway.new_key(budget_usd="0")
    with ExitStack() as connections:
        sending = [connections.enter_context(start_sending(gateway, 33 * MB, key)) for _ in range(20)]
        assert list(map(status_on, sending)) == [402] * 20


@pytest.mark.parametrize("free_by", ["the sandbox", "a price of zero", "an own key", "counting", "track mode"])
def test_a_large_call_that_is_free_needs_no_credit(serve, free_by):
    sections = {
        "a price of zero": {"providers": {"up": {"prices": {"m": {"input": 0, "output": 0}}}}},
        "an own key": {"orgs": {"default": {"provider_keys": {"up": "sk-own-0123456789"}}}},
        "track mode": {"billing": {"mode": "track"}},
    }
    gateway, path = serve(credit=None, **sections.get(free_by, {})), CHAT
    body = large(2 * MB, "sandbox/echo" if free_by == "the sandbox" else "up/m")
    assert gateway.request("POST", "/v1/messages/count_tokens" if free_by == "counting" else path, json=body).is_success


def test_a_stream_lets_go_of_its_request_at_the_first_output(serve, upstream):
    gateway, events = serve(limits={"buffered_bytes": 8 * MB}), replies.events("openai")
    upstream.script(stream(events[:2], "stall"))
    body = json.dumps(large(5 * MB, stream=True)).encode()
    tracemalloc.start()
    try:
        with gateway.http.stream("POST", gateway.url + CHAT, content=body, headers=gateway.auth()) as response:
            chunks = response.iter_raw()
            next(chunks)
            upstream.requests[0].body = b""
            assert tracemalloc.get_traced_memory()[0] < MB
            assert gateway.request("POST", CHAT, json=large(5 * MB)).status_code == 200
    finally:
        tracemalloc.stop()


def test_an_unread_reply_keeps_its_concurrency_slot_until_the_deadline_cuts_it(serve, upstream):
    gateway = serve(limits={"key": {"concurrent": 1}})
    upstream.script(large_reply(20 * MB))
    with closing(raw_request(gateway, "POST", *replies.request("openai"))) as unread:
        response = unread.getresponse()
        assert [refusal(gateway.call())[:2] for _ in range(14)] == [(429, "RATE_LIMITED")] * 14
        gateway.clock.advance(900)
        eventually(lambda: gateway.call().status_code == 200)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()
    assert gateway.credits()["spent"] == 2 * COST


def test_one_call_after_another_never_finds_the_slot_taken(serve, upstream):
    gateway = serve(limits={"key": {"concurrent": 1}})
    upstream.script(*[large_reply(size) for size in (0, 2**18, 3 * MB)] * 3)
    assert [gateway.call(stream=number >= 9).status_code for number in range(12)] == [200] * 12


@pytest.mark.parametrize("encoding", [{}, {"content-encoding": "gzip"}])
def test_unread_replies_count_against_the_budget(serve, upstream, encoding):
    gateway, reply = serve(limits={"buffered_bytes": 40 * MB}), large_reply(20 * MB)
    upstream.default = Reply(gzip.compress(json.dumps(reply.body).encode(), 1), headers=encoding) if encoding else reply
    other, third = gateway.new_org("other"), gateway.new_org("third")
    with closing(raw_request(gateway, "POST", *replies.request("openai"))) as unread:
        response = unread.getresponse()
        own = gateway.call(max_tokens=10)
        with closing(raw_request(gateway, "POST", *replies.request("openai"), key=other)) as crowded_out:
            assert crowded_out.getresponse().status == 503
        assert (*refusal(own), own.headers["x-gateway-attempts"]) == (429, "RATE_LIMITED", "1", "1")
        assert (gateway.audited(own)["flags"], gateway.credits(other)["spent"]) == ("estimated", 0)
        assert len(response.read()) > 20 * MB
    assert gateway.call(key=third).status_code == 200


def test_a_change_whose_reply_finds_no_room_is_not_to_be_repeated(serve, upstream):
    egress = {"allow": [upstream.url], "private_networks": ["127.0.0.1"]}
    tools = {"pay": {"url": f"{upstream.url}/pay", "method": "POST"}}
    gateway, upstream.default = (
        serve(egress=egress, tools=tools, limits={"buffered_bytes": 2 * MB}),
        large_reply(2 * MB),
    )
    assert (gateway.request("POST", "/tools/pay").json()["error_code"], len(upstream.requests)) == (
        "OUTCOME_UNKNOWN",
        1,
    )


@pytest.mark.parametrize(
    ("orgs", "size", "order"), [("aa", 2 * MB, "000111"), ("ab", 2 * MB, "010101"), ("aa", 1000, "010101")]
)
def test_only_one_organisations_large_parses_wait_for_each_other(monkeypatch, orgs, size, order):
    monkeypatch.setattr(slices, "TIME_SLICE", -1)
    budget, built = BufferBudget(), []

    def parse(number, buffers):
        buffers.hold_work(size)
        for _ in range(3):
            yield
            built.append(str(number))
        return number

    async def call(number, org):
        buffers = Buffers(budget, 100 * MB)
        buffers.org = org
        return await buffers.work(parse(number, buffers))

    async def together():
        return await asyncio.gather(*(call(number, org) for number, org in enumerate(orgs)))

    assert asyncio.run(together()) == [0, 1]
    assert ("".join(built), budget.total) == (order, 0)
