"""A quiet organisation's latency and bill, with and without a hostile one beside it. Exits 1 if a target is missed.

    python -m bench.isolation --seconds 40 --rounds 1

The hostile one keeps to the default rate limits, and spends them in bursts of 30, which is what hurts most. Its
requests are up to 1 MB, in shapes that are costly to read, and it draws failures and huge replies from the provider.
"""

import asyncio
import gzip
import itertools
import json
import statistics
import sys
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from functools import partial
from types import SimpleNamespace

import aiohttp
import uvloop

from bench.faults import JSON, SSE, head
from bench.load import CHAT, MODEL, conversation, encoded
from bench.processes import Failed, Process, rig
from bench.proxies import Gateway
from bench.report import conclude, medians, options, print_table, progress, target
from bench.upstream import read_body
from tests.support import replies
from tests.support.gateways import NO_LIMIT
from tests.support.servers import free_port

_SIZE = 10**6
_QUIET_A_SECOND = 50
_BURST, _BURST_EVERY = 30, 18.5  # an organisation's bucket holds 30 calls, and refills at 100 a minute
_KEYS = 6  # so that their own buckets are not what limits it


def _filled(start, unit, end):
    return (start + ",".join([unit] * ((_SIZE - len(start) - len(end)) // (len(unit) + 1))) + end).encode()


def _chat(unit, model=MODEL):
    return _filled(f'{{"model":"{model}","max_tokens":9,"messages":[', unit, "]}")


def _drawing(what, **more):
    return encoded(conversation(1000, user=f"draw:{what}", **more))


def hostile_requests():
    """Each is a path, a body and headers."""
    mcp = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"look","arguments":{"items":['
    return [
        *((CHAT, _chat(unit), {}) for unit in ("{}", '["["]', '"\\\\"', '{"role":"user"}', '"é"')),
        (CHAT, _chat("{}", "sandbox/echo"), {}),
        (CHAT, gzip.compress(_chat("[]", "sandbox/echo")), {"content-encoding": "gzip"}),
        ("/tools/look", _filled('{"items":[', "0", "]}"), {}),
        ("/tools/look", json.dumps({"x" * 60_000: list(range(1500))}).encode(), {}),
        ("/tools/look", json.dumps({"items": [{"a": "b" * 90}] * 9000}).encode(), {}),
        ("/mcp", _filled(mcp, "{}", "]}}}"), {}),
        (CHAT, _drawing("events", stream=True), {}),
        (CHAT, _drawing("values"), {}),
        (CHAT, _drawing("500"), {}),
        (CHAT, _drawing("echo", **{"insufficient credits": 1}), {"origin": "http://localhost:3000"}),
        (CHAT, _drawing("quota", model="up/other"), {}),
    ]


def _whole(status, kind, body, is_gzip=False):
    body = gzip.compress(body) if is_gzip else body
    return head(status, kind, len(body), b"content-encoding: gzip\r\n" * is_gzip) + body


def _drawn_replies():
    plain, events = replies.plain("openai"), replies.events("openai")
    error = {"echo": (400, "Unrecognized request argument: insufficient credits"), "quota": (402, "Pay up.")}
    return {
        b"": _whole(200, JSON, encoded(plain)),
        b"events": _whole(200, SSE, b"".join([events[1], b"data: {}\n\n" * 100_000, *events[2:]]), is_gzip=True),
        b"values": _whole(200, JSON, encoded({**plain, "padding": [{}] * (_SIZE // 3)}), is_gzip=True),
        b"500": _whole(500, JSON, b"{}"),
        **{
            name.encode(): _whole(status, JSON, encoded({"error": {"message": message}}))
            for name, (status, message) in error.items()
        },
    }


async def _serve_upstream(ports):
    drawn = _drawn_replies()

    async def serve(reader, writer):
        with closing(writer), suppress(OSError, EOFError, RuntimeError):
            while True:
                body = await read_body(reader, (await reader.readuntil(b"\r\n\r\n")).lower())
                writer.write(drawn[body[:2000].partition(b'"draw:')[2].partition(b'"')[0]])

    servers = [await asyncio.start_server(serve, "127.0.0.1", port, limit=2**20) for port in ports]
    await servers[-1].serve_forever()


async def _quiet(session, key, seconds):
    """Calls start on a schedule, whatever became of those before, and are timed from when they were due."""
    body, began = encoded(conversation(1000)), time.perf_counter()

    async def call(due):
        await asyncio.sleep(began + due - time.perf_counter())
        async with session.post(CHAT, data=body, headers={"x-api-key": key}) as reply:
            await reply.read()
        is_right = (reply.status, reply.headers.get("x-gateway-cost-usd")) == (200, "0.000025")
        return time.perf_counter() - began - due, is_right

    return await asyncio.gather(*(call(n / _QUIET_A_SECOND) for n in range(int(seconds * _QUIET_A_SECOND))))


async def _hostile(keys, requests, seconds, outcomes, session):
    async def call(key, path, body, headers):
        async with session.post(path, data=body, headers={"x-api-key": key, **headers}) as reply:
            await reply.read()
        outcomes[reply.headers.get("x-gateway-error-code", "OK")] += 1

    async def burst(at):
        await asyncio.sleep(at)
        await asyncio.gather(*(call(keys[n % _KEYS], *next(requests)) for n in range(_BURST)))

    await asyncio.gather(*(burst(0.5 + n * _BURST_EVERY) for n in range(max(1, int(seconds / _BURST_EVERY)))))


async def _round(gateway, seconds, hostile=None):
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(gateway.url, connector=connector) as session:
        calls, *_ = await asyncio.gather(
            _quiet(session, gateway.key, seconds), *([hostile(session)] if hostile else [])
        )
    cuts = statistics.quantiles([seconds * 1000 for seconds, _ in calls], n=100)
    figures = {"p50_ms": cuts[49], "p99_ms": cuts[98], "slowest_ms": max(calls)[0] * 1000}
    return figures, len(calls), sum(not is_right for _, is_right in calls)


def _start(stack):
    ports = free_port(), free_port()
    command = [sys.executable, "-m", "bench.isolation", "upstream", *ports]
    stack.callback(Process(command, ports[-1], stack.folder() / "upstream.log").stop)
    upstream = SimpleNamespace(url=f"http://127.0.0.1:{ports[0]}", api_url=f"http://127.0.0.1:{ports[1]}")
    items = {"type": "array", "items": {"type": "string"}}
    gateway = Gateway(
        stack,
        upstream,
        limits=None,
        orgs={"default": {"limits": {"key": NO_LIMIT, "org": NO_LIMIT}}},
        agents={"looping": {"roles": ["default"], "max_iterations": 10}},
        tools={"look": {"url": f"{upstream.api_url}/look", "parameters": {"properties": {"items": items}}}},
    )
    gateway.start()
    return gateway


def main():
    settings, outcomes, rounds = options(__doc__, rounds=3, seconds=19.0), Counter(), defaultdict(list)
    with rig() as stack:
        gateway, requests, wrong = _start(stack), itertools.cycle(hostile_requests()), 0
        neighbours = {"alone": None}
        for name, org, credit in (("beside", "hostile", "100"), ("beside one with no credit", "broke", None)):
            keys = [gateway.new_org(org, credit, agent="looping")]
            keys += [gateway.new_key(org, agent="looping") for _ in range(_KEYS - 1)]
            neighbours[name] = partial(_hostile, keys, requests, settings.seconds, outcomes)
        for _, (name, hostile) in itertools.product(range(settings.rounds), neighbours.items()):
            figures, calls, failed = uvloop.run(_round(gateway, settings.seconds, hostile))
            gateway.calls, wrong = gateway.calls + calls, wrong + failed
            rounds[name].append(figures)
            progress(f"{name}: p99 {figures['p99_ms']:.1f} ms, {failed} of {calls} calls wrong")
        if outcomes["RATE_LIMITED"]:
            raise Failed("the hostile organisation went past its rate limits, so some of its work was never done")
        overcharge, peak = gateway.credits()["spent"] - gateway.calls * replies.COST, gateway.process.peak_memory()
        gateway.verify_store()
    found = {name: medians(figures) for name, figures in rounds.items()}
    print_table(("The quiet one", "p50, ms", "p99, ms", "Slowest, ms"), [[n, *f.values()] for n, f in found.items()])
    print_table(("The hostile one got", "Calls"), outcomes.most_common())
    rise = max(figures["p99_ms"] for figures in found.values()) - found["alone"]["p99_ms"]
    targets = [
        target("Rise in the quiet one's p99, ms", rise, "under", 50),
        target("Its calls that failed or had a wrong cost", wrong, "at most", 0),
        target("Error in its bill, nano-dollars", abs(overcharge), "at most", 0),
    ]
    return conclude("isolation", settings, {"medians": found, "rounds": rounds, "peak_mb": peak}, targets)


if __name__ == "__main__":
    if sys.argv[1:2] == ["upstream"]:
        uvloop.run(_serve_upstream(map(int, sys.argv[2:])))
    sys.exit(int(main()))
