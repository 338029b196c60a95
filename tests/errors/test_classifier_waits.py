"""How long a reply says to wait."""

import pytest

from gateway.errors import classify

NOW = 1_800_000_000  # 2027-01-15 08:00:00 UTC


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after": "7, 7"}, 7),
        ({"retry-after": "0"}, 0),
        ({"retry-after": "Fri, 15 Jan 2027 08:01:00 GMT"}, 60),
        ({"retry-after": "Fri Jan 15 08:01:00 2027"}, 60),
        ({"retry-after": "2", "retry-after-ms": "1250"}, 1.25),
        ({"retry-after": "2", "retry-after-ms": "0"}, 2),
        ({"x-ms-retry-after-ms": "300"}, 0.3),
        ({"retry-after": "5", "x-ratelimit-reset": "50"}, 5),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(NOW + 40)}, 40),
        ({"x-rate-limit-reset": str((NOW + 40) * 1000)}, 40),
        ({"x-ratelimit-reset": str(NOW + 40), "x-ratelimit-reset-after": "3.5"}, 3.5),
        ({"x-ratelimit-reset-tokens": "1m30s", "x-ratelimit-reset-requests": "20ms"}, 90),
        ({"anthropic-ratelimit-tokens-remaining": "0", "anthropic-ratelimit-tokens-reset": "2027-01-15T08:00:09Z"}, 9),
        ({"RateLimit": '"default";r=0;t=12'}, 12),
        ({"x-ratelimit-remaining": "3", "x-ratelimit-reset": str(NOW + 40)}, None),
        *(({"retry-after": junk}, None) for junk in ("-1", "nan", "inf", "1e9", "soon", "9" * 400, str(NOW - 5))),
    ],
)
def test_a_wait_is_read_from_headers(headers, wait):
    assert classify(429, headers, b"", now=NOW).retry_after == wait


@pytest.mark.parametrize(
    ("body", "wait"),
    [
        ("Please try again in 250ms.", 0.25),
        ("Try again in 1h2m3.5s. Upgrade for more.", 3723.5),
        ("Retry after 4 seconds.", 4),
        ("Please wait 2 minutes and 5 seconds before retrying.", 125),
        ("Try again in a minute.", 60),
        ("Your limit resets at 2027-01-15T08:10:00Z", 600),
        ("Limit of 5 per 60s exceeded. Wait a moment.", None),
        ({"retry_after": 0.4}, 0.4),
        ({"error": {"details": [{"retryDelay": "11s"}]}}, 11),
        ({"error": {"details": [{"retryDelay": {"seconds": 11}}]}}, 11),
        ({"error": {"metadata": {"headers": {"X-RateLimit-Reset": str((NOW + 8) * 1000)}}}}, 8),
    ],
)
def test_a_wait_is_read_from_the_body(body, wait):
    assert classify(429, {}, body, now=NOW).retry_after == wait


def test_a_wait_is_given_only_where_waiting_helps():
    assert classify(503, {"retry-after": "3"}, b"").recovery_hint == "Wait 3 seconds, then send the same request."
    assert classify(503, {"x-ratelimit-reset": "30"}, b"").retry_after is None
    assert classify(429, {"retry-after": "3"}, {"error": {"code": "insufficient_quota"}}).retry_after is None
