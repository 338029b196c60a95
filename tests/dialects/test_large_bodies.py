"""A large request or reply is read in bounded memory, and metered as exactly as a small one."""

import gzip
import itertools
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway import dialects
from gateway.common import slices
from gateway.common.slices import at_once
from gateway.dialects.base import Meter
from gateway.dialects.id_fields import IN_CHAT
from gateway.dialects.plain import meter_plain
from gateway.dialects.stream import StreamScanner
from gateway.formats import json_outline, json_spans
from gateway.formats.json_body import Fields, read_fields
from gateway.formats.sse import Splitter
from gateway.translate.parsing import parsed_request
from tests.calls.test_iteration_limit import HISTORY_FIELD, ROUND, USER
from tests.support import replies
from tests.support.costs import MB, most_calls_between_pauses, peak_of, repeated
from tests.support.replies import COST, DIALECTS
from tests.support.upstream import Reply, stream

NAMES = (
    "type error object choices delta message text index finish_reason usage prompt_tokens input_tokens response"
    " output id status candidates finishReason usageMetadata promptTokenCount promptFeedback blockReason content"
    " data role groundingMetadata webSearchQueries service_tier embeddings other"
    " x_groq model action tools tool_usage trigger category content_block stop_reason stop_details"
)
WORDS = ["error", "message_start", "message_delta", "content_block_delta", "response.completed", "web_search_call", ""]
objects = st.recursive(
    st.none() | st.integers(0, 9) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=8),
).filter(lambda value: isinstance(value, dict) and "output" not in value)
outputs = st.fixed_dictionaries({"output": st.lists(objects, max_size=3)})


def assert_outline_means_the_same(dialect, value, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_spans, "SMALL", size)
        patch.setattr(json_outline, "SMALL", size)
        outlined = at_once(
            json_outline.outline(json_spans.span_of(json.dumps(value, indent=0).encode()), dialect.metered)
        )
    for read in (dialect.meter_event, dialect.operations[0].meter_reply):
        whole, of_outline = Meter(), Meter()
        assert (read(outlined, of_outline), of_outline) == (read(value, whole), whole)


@given(st.sampled_from(DIALECTS), objects | outputs, st.sampled_from([40, 100, 8192]))
def test_an_outline_is_metered_as_the_whole_would_be(name, value, size):
    assert_outline_means_the_same(dialects.DIALECTS[name], value, size)


@pytest.mark.parametrize(("name", "size"), list(itertools.product(DIALECTS, (40, 100, 8192))))
def test_a_dialects_shape_names_all_that_it_meters(name, size):
    searched = {"output": [{"type": "web_search_call"}], "service_tier": "flex"}
    grounded = {"candidates": [{"groundingMetadata": {"webSearchQueries": ["a"]}}]}
    plain = replies.plain(name)
    unmetered = {key: value for key, value in plain.items() if not key.startswith("usage")}
    events = [replies.last_event(event) for event in replies.events(name) if b"[DONE]" not in event]
    for value in (plain, unmetered, plain | searched, plain | grounded, *events):
        assert_outline_means_the_same(dialects.DIALECTS[name], value, size)


@pytest.mark.parametrize("unit", [b"{}", b"[[[[0]]]]", b"-Infinity", b'"\\ud800"'])
@pytest.mark.parametrize("body", [b'{"choices":%s,', b'{"choices":[{"logprobs":%s}],', b'{"data":%s,'])
def test_a_reply_of_tiny_values_is_metered_without_building_it(body, unit):
    body, meter = body % repeated(unit, 400_000) + b'"usage":{"prompt_tokens":3,"completion_tokens":4}}', Meter()
    _, peak = peak_of(meter_plain(dialects.OPENAI, dialects.OPENAI.operations[0], body, meter))
    assert (meter.usage.input, meter.usage.output, peak < MB + 2 * len(body)) == (3, 4, True)


@pytest.mark.parametrize(
    ("start", "has_reached"),
    [
        (lambda body, reserved: IN_CHAT.named_in(Fields(body)), lambda reserved: True),
        (lambda body, reserved: parsed_request(body, reserved.append), bool),
    ],
    ids=["the search for ids", "a translation that has reserved its memory"],
)
def test_long_work_holds_no_copy_of_the_body_where_many_calls_may_wait(start, has_reached):
    body, reserved = json.dumps({"messages": [{"content": "x" * 2 * MB, "audio": {"id": "a"}}]}).encode(), []
    steps = start(body, reserved)
    tracemalloc.start()
    try:
        held = next(tracemalloc.get_traced_memory()[0] for _ in steps if has_reached(reserved))
    finally:
        tracemalloc.stop()
    assert held < MB


def test_a_60_mb_embeddings_reply_arrives_whole_and_is_charged_exactly(gateway, upstream):
    item = b'{"object":"embedding","embedding":%s}' % repeated(b"-0.012345678", 30_000)
    body = b'{"data":%s,"usage":{"prompt_tokens":1234}}' % repeated(item, 60 * MB)
    upstream.script(Reply(body))
    response = gateway.request("POST", "/v1/embeddings", json={"model": "up/m", "input": "Hi"})
    assert (response.content == body, gateway.credits()["spent"]) == (True, 1234 * 1000)


def test_a_30_mb_request_arrives_whole(gateway, upstream):
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "Ab/9" * 750_000}}] * 10}]
    assert gateway.call(messages=messages).status_code == 200
    assert (upstream.requests[0].json["messages"] == messages, gateway.credits()["spent"]) == (True, COST)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_events_with_many_logprobs_arrive_whole_and_are_charged_exactly(gateway, upstream, dialect):
    extra = b'data: {"logprobs":%s,' % repeated(b'{"token":"a","logprob":-Infinity,"bytes":[97]}', 300_000)
    sent = [event.replace(b"data: {", extra) for event in replies.events(dialect)]
    upstream.script(stream(sent))
    assert gateway.call(dialect, stream=True, stream_options={"include_usage": True}).content == b"".join(sent)
    assert gateway.credits()["spent"] == COST


def test_a_long_stream_sent_as_one_array_is_metered_to_its_end(gateway, upstream):
    first, middle, last = map(replies.last_event, replies.events("gemini"))
    upstream.script(Reply([first | middle, *[middle] * 20_000, last]))
    response = gateway.request("POST", "/v1beta/models/up/m:streamGenerateContent", json={})
    assert (len(response.json()), gateway.credits()["spent"]) == (20_002, COST)


def test_a_small_gzip_reply_of_100_000_events_gives_other_calls_turns(gateway, upstream, monkeypatch):
    first, content, *last = replies.events("openai")
    sent, read_by_turn, queue_of = b"".join([first, content * 100_000, *last]), [], slices._queue_of
    monkeypatch.setattr(slices, "_queue_of", lambda loop: read_by_turn.append(1) or queue_of(loop))
    monkeypatch.setattr("gateway.upstream.responses.perf_counter", itertools.count(0, 0.001).__next__)
    upstream.script(Reply(gzip.compress(sent), headers={"content-encoding": "gzip"}))
    response = gateway.call(stream=True, stream_options={"include_usage": True})
    assert (response.content == sent, gateway.credits()["spent"]) == (True, COST)
    assert len(read_by_turn) > 100


def test_a_chunk_of_many_events_is_put_off_and_read_in_short_steps():
    scanner = StreamScanner(dialects.OPENAI, Splitter(), Meter(), keep_usage=True, most_bytes=MB)
    data = b"data:{}\n\n" * 1800 + b"".join(replies.events("openai"))
    scanner.feed(data)
    assert (scanner.is_behind, scanner.take()) == (True, b"")
    assert most_calls_between_pauses(scanner.catch_up()) < 1000
    assert (scanner.is_complete, scanner.take() + scanner.tail) == (True, data)


@pytest.mark.parametrize("name", DIALECTS)
def test_the_rounds_of_a_long_conversation_are_counted_without_building_it(name):
    large = [entry | {"padding": [{}] * 5000} for entry in ROUND[name]]
    history = [USER[name], *ROUND[name] * 9, USER[name] | {"text": "a" * 20_000}, *ROUND[name] * 3000, *large * 3]
    fields = at_once(read_fields(json.dumps({HISTORY_FIELD[name]: history}).encode(), 20))
    rounds, peak = peak_of(dialects.DIALECTS[name].count_tool_rounds(fields))
    assert (rounds, peak < MB) == (3003, True)


@pytest.mark.parametrize(
    ("prompt", "prompts"),
    [(["a"] * 9000, 9000), ([[1] * 9000] * 3, 3), ([1] * 9000, 1), ([], 1), ("a", 1)],
    ids=range(5),
)
def test_each_prompt_of_a_completion_is_counted(prompt, prompts):
    body = json.dumps({"model": "m", "n": 2, "prompt": prompt}).encode()
    size = at_once(dialects.OPENAI.read("completions", at_once(read_fields(body, 9)), len(body), None)).size
    assert (size.prompts, size.answers) == (prompts, 2 * prompts)


def test_every_item_of_an_embedding_batch_names_the_authorised_model(gateway, upstream):
    def call(requests):
        return gateway.request("POST", "/v1beta/models/up/m:batchEmbedContents", json={"requests": requests})

    upstream.default = Reply({"embeddings": []})
    requests = [{"model": "other", "content": {"parts": [{"text": "a" * size}]}} for size in (1, 20_000, 1)]
    assert call([*requests, {}]).status_code == 200
    assert upstream.requests[0].json["requests"] == [request | {"model": "models/m"} for request in [*requests, {}]]
    assert "more than 2,048 items" in call([{}] * 2049).json()["message"]
