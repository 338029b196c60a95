"""The sandbox has to parse its requests, so they have a limit on values."""

import gzip

from tests.support import replies
from tests.support.costs import MB, repeated


def test_4_mb_of_empty_messages_are_refused(gateway):
    body = gzip.compress(b'{"model":"sandbox/echo","messages":%s}' % repeated(b"{}", 4 * MB))
    response = gateway.request("POST", "/v1/chat/completions", headers={"content-encoding": "gzip"}, content=body)
    assert (response.status_code, response.json()["error_code"]) == (400, "INVALID_REQUEST")
    assert "more than 25,000 objects and arrays" in response.json()["message"]


def test_a_long_conversation_is_echoed(gateway):
    messages = [*[{"role": "user", "content": "Earlier"}] * 10_000, {"role": "user", "content": "a " * 8000}, {}]
    response = gateway.call(
        model="sandbox/echo", stream=True, messages=messages, stream_options={"include_usage": True}
    )
    usage = replies.last_event(response.content.removesuffix(b"data: [DONE]\n\n"))["usage"]
    assert (response.content.count(b'"content":"a "'), usage["completion_tokens"]) == (8000, 8000)
