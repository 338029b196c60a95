"""Connections that are reused, left idle, pipelined or not read."""

import http.client
import json
import socket
import struct
import threading
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from gateway.formats.json_body import Fields
from gateway.server import listeners
from gateway.server.protocol import Protocol
from tests.support import replies
from tests.support.gateways import eventually
from tests.support.raw import raw_exchange, raw_request
from tests.support.upstream import Reply, answer_as_a_model, stream


def test_an_idle_connection_is_kept_for_75_seconds(serve, monkeypatch):
    assert listeners.KEEP_ALIVE == 75
    monkeypatch.setattr(listeners, "KEEP_ALIVE", 1)
    gateway = serve()
    with closing(raw_request(gateway, "POST", *replies.request("openai"))) as connection:
        connection.getresponse().read()
        connection.request("GET", "/v1/credits", headers=gateway.auth())
        assert json.load(connection.getresponse())["spent_usd"] == "0.000025"
        assert connection.sock.recv(1) == b""


@pytest.mark.parametrize("late", [b"{}", b"{}\r\n"])
def test_bytes_after_an_answer_do_not_keep_a_connection_for_ever(serve, monkeypatch, late):
    monkeypatch.setattr(listeners, "KEEP_ALIVE", 1)
    with connect(serve()) as connection:
        connection.sendall(b"POST /v1/messages HTTP/1.1\r\ncontent-length: 2\r\n\r\n")
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert json.load(response)["error_code"] == "UNAUTHORIZED"
        connection.sendall(late)
        assert connection.recv(1) == b""


def connect(gateway):
    address = urlsplit(gateway.url)
    return socket.create_connection((address.hostname, address.port), timeout=30)


def completion(gateway, model, **more):
    body = json.dumps({"model": model, **more})
    head = f"POST /v1/completions HTTP/1.1\r\nx-api-key: {gateway.key}\r\ncontent-length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def test_pipelined_requests_are_answered_in_order(gateway):
    with connect(gateway) as connection:
        connection.sendall(b"".join(completion(gateway, model) for model in ["up/m", "sandbox/CONFLICT", "up/m"]))
        with connection.makefile("rb") as file:
            statuses = []
            for _ in range(3):
                statuses.append(int(file.readline().split()[1]))
                file.read(int(http.client.parse_headers(file)["content-length"]))
    assert statuses == [200, 409, 200]


def test_an_answer_arrives_whole_although_what_follows_it_closes_the_connection(gateway):
    with closing(raw_request(gateway, "POST", *replies.request("openai"))) as connection:
        eventually(gateway.audit_lines)
        connection.sock.sendall(b"not HTTP\r\n")
        assert json.load(connection.getresponse()) == replies.plain("openai")


def test_an_answer_on_its_way_outlives_the_start_of_a_shutdown(serve, upstream):
    gateway, go_on = serve(process=True, shutdown={"grace": 60}), threading.Event()
    upstream.script(Reply(replies.plain("openai"), after=go_on))
    with closing(raw_request(gateway, "POST", *replies.request("openai"))) as connection:
        eventually(lambda: upstream.requests)
        gateway.process.terminate()
        eventually(lambda: "draining" in gateway.log.read_text())
        go_on.set()
        assert json.load(connection.getresponse()) == replies.plain("openai")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_reset_after_two_pipelined_requests_is_a_quiet_hang_up(serve, upstream, streamed):
    gateway, go_on = serve(process=True), threading.Event()
    upstream.default = lambda request: replace(answer_as_a_model(request), after=go_on)
    with connect(gateway) as connection:
        connection.sendall(completion(gateway, "up/m", stream=streamed) * 2)
        eventually(lambda: upstream.requests)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    gateway.credits()
    go_on.set()
    eventually(lambda: [line for line in gateway.audit_lines() if line["kind"] == "model"])
    gateway.stop()
    assert [line["error_code"] for line in gateway.audit_lines()] == [None] * len(gateway.audit_lines())
    assert "error" not in gateway.log.read_text().lower()


def chunked_fetch(gateway, api, trailers):
    head = f"POST /fetch/{api.authority}/ HTTP/1.1\r\nx-api-key: {gateway.key}\r\ntransfer-encoding: chunked\r\n\r\n"
    return f"{head}2\r\nhi\r\n0\r\n{trailers}\r\n".encode()


@pytest.fixture
def fetching(serve, upstream):
    upstream.default = Reply({})
    return serve(egress={"allow": [upstream.url], "private_networks": ["127.0.0.1"]})


def test_trailers_are_dropped(fetching, upstream):
    assert (
        raw_exchange(fetching, chunked_fetch(fetching, upstream, "x-trailer: 1\r\nauthorization: mine\r\n"))[0] == 200
    )
    (request,) = upstream.requests
    assert (request.body, set(request.headers)) == (b"hi", {"host", "accept-encoding", "content-length"})


@pytest.mark.parametrize(("count", "size"), [(1, 600_000), (1, 140_000), (600, 1000)])
def test_trailers_have_the_size_limit_of_headers(fetching, upstream, count, size):
    status, error = raw_exchange(fetching, chunked_fetch(fetching, upstream, f"x-trailer: {'x' * size}\r\n" * count))
    assert (status, error["error_code"], upstream.requests) == (431, "REQUEST_TOO_LARGE", [])


def test_declining_an_upgrade_keeps_the_meaning_of_the_other_headers(fetching, upstream):
    offer = "connection: Upgrade, x-hop\r\nupgrade: h2c\r\nx-hop: 1\r\nx-db-connection: main\r\ncontent-length: 2"
    head = f"POST /fetch/{upstream.authority}/ HTTP/1.1\r\nx-api-key: {fetching.key}\r\n{offer}\r\n\r\n"
    assert raw_exchange(fetching, f"{head}hi".encode())[0] == 200
    (request,) = upstream.requests
    assert (request.body, "x-hop" in request.headers, request.headers["x-db-connection"]) == (b"hi", False, "main")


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
def test_a_failed_call_frees_its_request_without_waiting_for_the_collector(gateway, upstream, failure, live_instances):
    upstream.default, requests = FAILURES[failure], live_instances(Fields)
    for model in ("up/m", "unknown", "sandbox/TIMEOUT"):
        assert b"error_code" in gateway.call(model=model, stream=True).content
    eventually(lambda: not requests, 5)


def test_a_closed_connection_is_freed_without_waiting_for_the_collector(gateway, live_instances):
    connections = live_instances(Protocol)
    with closing(raw_request(gateway, "POST", *replies.request("openai"))) as connection:
        connection.getresponse().read()
        assert len(connections) == 1
    eventually(lambda: not connections, 5)
