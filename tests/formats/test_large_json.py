"""JSON that is read in parts says what it would say whole, in bounded memory and in short steps."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.common.slices import at_once
from gateway.errors import AgentError, classify
from gateway.formats import json_spans
from gateway.formats.json_abridged import abridged
from gateway.formats.json_body import read_fields
from gateway.formats.json_build import RepeatedName, build, check_buildable
from gateway.formats.json_spans import Child, batches, open_reply, span_of, string_pieces
from gateway.formats.json_structure import count_values
from tests.support.costs import MB, most_calls_between_pauses, pauses_in, peak_of, repeated

texts = st.text('[]{}",:\\ un9\n\xe9\u4e2d\U0001f600')
values = st.recursive(
    st.none() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
)
layouts = st.fixed_dictionaries({"indent": st.sampled_from([None, 1]), "ensure_ascii": st.booleans()})


def put_together(span):
    if span.opener == '"':
        return "".join(string_pieces(span))
    if span.opener not in "{[":
        return span.parsed()
    whole = {} if span.opener == "{" else []
    for batch in batches(span):
        if isinstance(batch, Child):
            value = put_together(batch.value)
            batch = {batch.key.parsed(): value} if batch.key else [value]
        whole = whole | batch if span.opener == "{" else whole + batch
    return whole


@given(values, layouts, st.integers(20, 60))
def test_the_parts_make_up_the_whole_wherever_they_are_cut(value, layout, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_spans, "SMALL", size)
        span = at_once(open_reply(b" %s\n" % json.dumps(value, **layout).encode()))
        assert json.dumps(put_together(span)) == json.dumps(value)


@pytest.mark.parametrize(
    "data", [b"", b"[1", b"[1] x", pytest.param(b"[" * 10**6 + b"]" * 10**6, id="deep"), b"[NaN,]"]
)
def test_what_is_not_json_is_not_opened(data):
    assert at_once(open_reply(data)) is None


def test_values_are_counted_outside_strings_alone():
    body = repeated(b'{"a,[":"\\",{\\\\","b":[1,2]}', 100_000)
    items = len(json.loads(body))
    assert at_once(count_values(body, MB)) == (1 + 5 * items, 1 + 2 * items, False)


def test_the_depth_of_16_mb_of_brackets_in_strings_is_checked_in_steps_without_a_copy():
    body = b'{"messages":%s}' % repeated(b'["["]', 16 * MB)
    assert pauses_in(read_fields(body, 3)) > 900
    with pytest.raises(AgentError, match="nested more than 2"):
        at_once(read_fields(body, 2))
    fields, peak = peak_of(read_fields(body[:12] + repeated(b'["["]', 2 * MB) + b"}", 3))
    assert (fields.is_array("messages"), peak < MB) == (True, True)


@pytest.mark.parametrize(
    ("body", "read", "said"),
    [
        ({"a" * 40_000: 0, "b" * 40_000: 0}, lambda fields: None, "field names of one object"),
        ({"model": "a" * 70_000}, lambda fields: fields.get("model", str), "model must be a string, of at most 65,536"),
        ({"thinking": {"a": "a" * 70_000}}, lambda fields: fields.options("thinking"), "thinking must be an object"),
    ],
)
def test_what_the_gateway_reads_of_a_request_is_short(body, read, said):
    with pytest.raises(AgentError, match=said):
        read(at_once(read_fields(json.dumps(body).encode(), 10)))


def test_a_large_value_is_built_exactly_and_in_short_steps():
    value = {"rows": [{"id": number, "at": [1e300, "é"]} for number in range(5000)], "n" * 20_000: "x" * 20_000}
    span = span_of(json.dumps(value).encode())
    assert at_once(build(span, "It", refuses_repeats=True)) == value
    assert most_calls_between_pauses(build(span, "It", refuses_repeats=True)) < 5000


@pytest.mark.parametrize("body", [b'{"a":1,"b":%s,"\\u0061":2}', b'[%s,{"a":1,"a":2}]', b'{"a":%s,"a":0}'])
def test_a_repeated_name_is_found_across_parts(body):
    with pytest.raises(RepeatedName) as raised:
        at_once(build(span_of(body % repeated(b"0", 30_000)), "It", refuses_repeats=True))
    assert raised.value.name == "a"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (repeated(b"0", 500_002), "more than 250,000 values"),
        (repeated(b"{}", 75_003), "more than 25,000 objects and arrays"),
        (json.dumps(dict.fromkeys(range(10_001))).encode(), "more than 10,000 names"),
        (repeated(b"9" * 400, 10_000), "out of range"),
        (b"[" * 21 + repeated(b"0", 10_000) + b"]" * 21, "more than 20 levels deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_must_be_built_has_limits(body, said):
    with pytest.raises(AgentError, match=said):
        at_once(check_buildable(body, "It"))
        at_once(build(span_of(body), "It"))


MANY = [{"loc": ["body", number], "msg": "Field required"} for number in range(20_000)]
QUOTA = {"message": "No.", "code": "insufficient_quota", "details": MANY}


@pytest.mark.parametrize(
    ("status", "body", "model_call"),
    [
        (422, {"detail": MANY}, False),
        (429, {"trace": MANY, "error": QUOTA}, True),
        (429, [{"error": QUOTA}, *MANY], True),
        (200, [*MANY, {"error": {"message": "Overloaded", "code": 503}}], True),
        (200, {"errors": [{"message": "Denied"}] * 20_000, "data": None}, False),
        (200, {"errors": [{"message": "Denied"}] * 20_000, "data": {"found": MANY[:2000]}}, False),
        (400, {"error": {"message": "prompt is too long: 9 tokens > 8 maximum " + "a, " * 200_000}}, True),
    ],
    ids=range(7),
)
def test_an_abridged_reply_is_classified_as_the_whole_one(status, body, model_call):
    data = json.dumps(body, separators=(",", ":")).encode()
    short, peak = peak_of(abridged(data))
    errors = [classify(status, {}, given, model_call=model_call) for given in (body, short)]
    whole, of_short = [error and (error.error_code, error.message) for error in errors]
    assert (of_short, peak < MB) == (whole, True)
