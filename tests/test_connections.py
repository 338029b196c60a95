"""Connections that are reused, left idle, pipelined or not read."""

import http.client
import json
import socket
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from gateway.pipeline.call import Call
from gateway.routes.protocol import Protocol
from tests.support import replies
from tests.support.gateways import eventually
from tests.support.raw import raw_request
from tests.support.upstream import Reply, stream


def as_if_later(gateway, seconds):
    async def check():
        for connection in gateway.gateway._agents.connections:
            connection.check_progress(time.monotonic() + seconds, 60, 300)

    gateway.inside(check())


def test_an_idle_connection_is_kept_for_75_seconds(gateway):
    with closing(raw_request(gateway, "POST", *replies.request("openai"))) as connection:
        connection.getresponse().read()
        as_if_later(gateway, 70)
        connection.request("GET", "/v1/credits", headers=gateway.auth())
        assert json.load(connection.getresponse())["spent_usd"] == "0.000025"
        as_if_later(gateway, 76)
        assert connection.sock.recv(1) == b""


def test_pipelined_requests_are_answered_in_order(gateway):
    def request(model):
        body = json.dumps({"model": model})
        return f"POST /v1/completions HTTP/1.1\r\nx-api-key: {gateway.key}\r\ncontent-length: {len(body)}\r\n\r\n{body}"

    address = urlsplit(gateway.url)
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        connection.sendall("".join(map(request, ["up/m", "sandbox/CONFLICT", "up/m"])).encode())
        with connection.makefile("rb") as file:
            statuses = []
            for _ in range(3):
                statuses.append(int(file.readline().split()[1]))
                file.read(int(http.client.parse_headers(file)["content-length"]))
    assert statuses == [200, 409, 200]


@pytest.mark.parametrize("interruption", ["data_received", "shutdown"])
def test_an_answer_about_to_leave_outlives_what_closes_its_connection(gateway, monkeypatch, interruption):
    def answer_and_interrupt(connection, *reply):
        is_taken = answer(connection, *reply)
        connection.shutdown() if interruption == "shutdown" else connection.data_received(b"not HTTP\r\n")
        return is_taken

    answer = Protocol.answer
    monkeypatch.setattr(Protocol, "answer", answer_and_interrupt)
    assert gateway.call().json() == replies.plain("openai")


def test_a_caller_that_never_reads_is_dropped_and_charged(serve, upstream):
    gateway = serve(timeouts={"idle": 0.5})
    event = replies.event({"choices": [{"delta": {"content": "x" * 100_000}}]})
    upstream.script(stream(iter(lambda: event, None)))
    with closing(raw_request(gateway, "POST", *replies.request("openai", stream=True))) as connection:
        (line,) = eventually(gateway.audit_lines)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            connection.getresponse().read()
    assert (line["status"], line["flags"], gateway.credits()["held"]) == (499, "estimated", 0)


FAILURES = {
    "refused": Reply(status=400),
    "retried": Reply(status=500),
    "reset": Reply(status=None, end="reset"),
    "cut early": stream(replies.events("openai")[:1], "cut"),
    "cut late": stream(replies.events("openai")[:2], "cut"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_call_frees_its_request_without_waiting_for_the_collector(gateway, upstream, failure, no_collector):
    upstream.default = FAILURES[failure]
    for model in ("up/m", "unknown", "sandbox/TIMEOUT"):
        assert b"error_code" in gateway.call(model=model, stream=True).content
    eventually(lambda: not no_collector(Call), 5)


def test_a_closed_connection_is_freed_without_waiting_for_the_collector(gateway, no_collector):
    with closing(raw_request(gateway, "POST", *replies.request("openai"))) as connection:
        connection.getresponse().read()
        assert no_collector(Protocol) == 1
    eventually(lambda: not no_collector(Protocol), 5)
