"""A pause of the shared limiter leaves no concurrency slot taken by a call that has ended."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis

from tests.support import replies
from tests.support.gateways import eventually
from tests.support.servers import redis_server  # noqa: F401
from tests.support.upstream import Reply


@pytest.mark.parametrize("in_the_pause", ["it begins and ends", "it ends", "it ends late", "others are refused"])
def test_concurrent_recovers_with_the_limiter(serve, upstream, redis_server, in_the_pause):  # noqa: F811
    gateway = serve(limiter=redis_server.url(), limits={"key": {"concurrent": 3}, "org": {"concurrent": 1}})
    go_on, limiter = threading.Event(), gateway.services.limiter
    assert gateway.call().status_code == 200
    upstream.default = Reply(replies.plain("openai"), after=go_on)
    with ThreadPoolExecutor() as pool:
        calls = []
        if in_the_pause in ("it ends", "it ends late"):
            calls.append(pool.submit(gateway.call))
            eventually(lambda: len(upstream.requests) == 2)
        with redis_server.frozen():
            if in_the_pause == "it ends late":
                eventually(lambda: not limiter.is_up)
            elif not calls:
                calls += [pool.submit(gateway.call) for _ in range(3 if in_the_pause == "others are refused" else 1)]
                eventually(lambda: sum(call.done() for call in calls) == len(calls) - 1)
            go_on.set()
            assert sorted(call.result().status_code for call in calls) == [200, 429, 429][: len(calls)]
    eventually(lambda: limiter.is_up)
    assert gateway.call().status_code == 200
    with Redis.from_url(redis_server.url()) as redis:
        assert redis.keys("gateway:running:*") == []
    eventually(lambda: not (limiter._sent or limiter._unreleased or limiter._released_once))
