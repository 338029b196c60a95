"""No reply makes the classifier raise, or do work that grows with the reply's size."""

import json
import math
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.errors import classify
from gateway.errors.classifier import classify_event
from gateway.errors.document import document, error_headers
from gateway.errors.scrub import LONGEST_WORDING
from gateway.errors.values import LONGEST_BODY

KEYS = (
    "error errors message detail details code type status param metadata raw headers response choices data ok title "
    "object finish_reason promptFeedback blockReason retry_after retryDelay seconds n_ctx n_prompt_tokens loc field "
    "violations quotaId extensions response_metadata messages needed @type"
)
PIECES = (
    'prompt is too long|maximum context length is | tokens|try again in |resets at |Limit |Requested |per min|{"error":'
    '|{"message":"|data: |event: error\n|error: |\n\n|<html>|<b>|http://|10.0.0.1|::1|org-|0|1.5|s|m|\ud800|\0|\u0663|\xb2'
    '|99999999999999999999|9999-12-31T23:59:59-23:59|Fri, 99 Jan 99999999999 08:00:00 +9999|error|failed|nan|[|"|\\| '
)
HEADERS = [
    "Retry-After",
    "retry-after-ms",
    "x-ratelimit-reset",
    "x-ratelimit-remaining",
    "ratelimit",
    "x-amzn-errortype",
]

texts = st.lists(st.sampled_from(PIECES.split("|")) | st.text(max_size=3), max_size=8).map("".join)
scalars = st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from([429, 10**400]) | texts
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
    max_leaves=12,
)


def assert_can_be_sent(error):
    assert 0 < len(error.message) <= LONGEST_WORDING
    assert error.retry_after is None or (math.isfinite(error.retry_after) and error.retry_after >= 0)
    assert json.dumps([document(error, "id", 0), error.native], allow_nan=False, ensure_ascii=False).encode()
    assert error_headers(error)


@settings(derandomize=True, database=None, deadline=None, max_examples=400, suppress_health_check=list(HealthCheck))
@given(
    status=st.sampled_from([200, 400, 403, 429, 503]) | st.integers(),
    headers=st.dictionaries(st.sampled_from(HEADERS), texts, max_size=3),
    body=values | values.map(json.dumps) | texts | st.binary(),
    model_call=st.booleans(),
)
def test_any_reply_is_a_success_or_an_error_that_can_be_sent(status, headers, body, model_call):
    error = classify(status, headers, body, now=1_800_000_000, model_call=model_call)
    if status >= 400 or error is not None:
        assert_can_be_sent(error)
    assert_can_be_sent(classify_event(body, now=1_800_000_000))


@pytest.mark.parametrize(
    "unit", ["[", '{"error":', "9", "1,", "a.", " ", "<a ", "\n at", "wait 1s", '"message":"', "model "]
)
def test_a_long_repetition_is_an_ordinary_error(unit):
    run = unit * (2 * LONGEST_BODY // len(unit))
    for body in (run, {"error": {"message": f"prompt is too long {run}", "details": [run]}}):
        assert_can_be_sent(classify(429, {"retry-after": run}, body))


def test_a_parsed_body_may_contain_itself():
    body = {"message": "Again."}
    body.update(error=body, errors=body, details=[body] * 10)
    assert_can_be_sent(classify(400, {}, body))


def test_work_stops_growing_with_the_size_of_a_body():
    def calls_made(items):
        body = {"errors": [{"message": "x", "path": ["y"] * items}] * items, "details": [{"reason": "z"}] * items}
        calls = []
        previous = sys.getprofile()
        sys.setprofile(
            lambda frame, event, _: calls.append(event) if "gateway" in frame.f_globals["__name__"] else None
        )
        try:
            classify(400, {}, body)
        finally:
            sys.setprofile(previous)
        return len(calls)

    assert calls_made(10_000) == calls_made(100) > 0


def test_a_failure_is_found_at_the_end_of_a_long_stream():
    stream = b'data: {"text": "' + b"a" * 2 * LONGEST_BODY + b'"}\n\nevent: error\ndata: Overloaded\n\n'
    assert classify(200, {}, stream).message == "Overloaded"


def test_a_model_answer_too_long_to_parse_is_a_success():
    assert classify(200, {}, json.dumps({"data": "a" * 2 * LONGEST_BODY}), model_call=True) is None
