"""The retry-loop guard, on tools and on `/fetch`."""

from gateway.limits.limiter import MemoryLimiter
from tests.support.upstream import Reply

pytest_plugins = ["tests.support.shop"]

THREAD = {"x-gateway-thread": "t1"}
MISSING = Reply({"message": "No such order"}, 404)
TO_FATAL = [("error", 0), ("error", 1), ("error", 2), ("error", 3), ("fatal", 4)]


def outcome(response):
    document = response.json()
    return document.get("status"), document.get("metadata", {}).get("retry_count")


def test_the_fifth_failure_is_fatal_and_a_corrected_call_then_succeeds(serve_shop, shop):
    gateway = serve_shop()
    responses = [gateway.tool("get_order", {"id": f"guess {n}"}, headers=THREAD) for n in range(5)]
    assert list(map(outcome, responses)) == TO_FATAL
    fatal = responses[-1].json()
    assert (responses[-1].status_code, fatal["error_code"], fatal["next_action"]) == (
        422,
        "RETRY_LIMIT_EXCEEDED",
        "abort",
    )
    assert '"id" must be an integer' in fatal["message"]
    assert shop.requests == []
    assert outcome(gateway.tool("get_order", {"id": 1}, headers=THREAD)) == ("success", None)
    assert outcome(gateway.tool("get_order", {"id": "guess 4"}, headers=THREAD)) == ("error", 0)


def test_the_fatal_call_stays_away_for_a_minute_but_changed_arguments_are_tried(serve_shop, shop):
    gateway, shop.default = serve_shop(), MISSING
    for _ in range(5):
        gateway.tool("get_order", {"id": 1, "full": True}, headers=THREAD)
    gateway.clock.advance(59)
    assert outcome(gateway.tool("get_order", {"full": True, "id": 1}, headers=THREAD)) == ("fatal", 4)
    assert len(shop.requests) == 5
    assert outcome(gateway.tool("get_order", {"id": 2}, headers=THREAD)) == ("fatal", 5)
    gateway.clock.advance(2)
    shop.script(Reply({"id": 1}))
    assert outcome(gateway.tool("get_order", {"id": 1, "full": True}, headers=THREAD)) == ("success", None)
    assert len(shop.requests) == 7


def test_counts_are_kept_apart_by_key_thread_and_tool_and_without_a_thread_by_arguments(serve_shop, shop):
    gateway, shop.default = serve_shop(other={}), MISSING
    calls = [
        ("get_order", {"id": 1}, None, THREAD),
        ("get_order", {"id": 1}, None, {"x-gateway-thread": "t2"}),
        ("get_order", {"id": 1}, gateway.new_key(), THREAD),
        ("other", {}, None, THREAD),
        ("get_order", {"id": 1}),
        ("get_order", {"id": 2}),
    ]
    for count in (0, 1):
        assert [outcome(gateway.tool(*call)) for call in calls] == [("error", count)] * len(calls)


def test_a_failure_that_waiting_cures_neither_counts_nor_clears(serve_shop, shop):
    gateway = serve_shop({"retries": {"max": 0}})
    shop.script(MISSING, Reply(status=503), Reply(status=429), MISSING)
    assert [outcome(gateway.tool("get_order", {"id": 1}))[1] for _ in range(4)] == [0, None, None, 1]


def test_a_denial_is_still_audited_once_it_is_fatal(serve_shop):
    gateway = serve_shop()
    gateway.reload(egress={"private_networks": []})
    responses = [gateway.tool("get_order", {"id": 1}) for _ in range(5)]
    assert list(map(outcome, responses)) == TO_FATAL
    assert gateway.audited(responses[-1])["decision"] == "deny"


def test_a_failing_fetch_is_a_loop_but_polling_is_not(serve_shop, shop):
    gateway, shop.default = serve_shop(), MISSING

    def fetch(method, path="/a", **more):
        return outcome(gateway.request(method, f"/fetch/{shop.authority}{path}", **more))

    assert [fetch("GET", headers=THREAD) for _ in range(6)] == [("error", None)] * 6
    assert [fetch("POST", content=b"1") for _ in range(6)] == [*TO_FATAL, ("fatal", 4)]
    assert len(shop.requests) == 11
    changed = [{"content": b"2"}, {"content": b"1", "path": "/a?b"}, {"content": b"1", "headers": {"if-match": "2"}}]
    assert [fetch("POST", **call) for call in changed] == [("error", 0)] * 3
    assert [fetch("POST", content=b"%d" % n, headers=THREAD) for n in range(5)] == TO_FATAL
    assert [fetch("PUT", headers=THREAD), fetch("POST", "/b", headers=THREAD)] == [("error", 0)] * 2


def test_a_success_asks_the_limiter_one_question(serve_shop):
    gateway, asked = serve_shop(), []

    class Watched(MemoryLimiter):
        def __getattribute__(self, name):
            asked.append(name)
            return super().__getattribute__(name)

    gateway.services.limiter = Watched(gateway.clock)
    assert gateway.tool("get_order", {"id": 1}, headers=THREAD).status_code == 200
    assert [name for name in asked if name in ("count", "bump", "clear")] == ["count"]
