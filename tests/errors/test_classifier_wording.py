"""What is kept of an upstream's wording."""

import json

import pytest

from gateway.errors import classify
from gateway.errors.catalogue import CATALOGUE
from gateway.errors.scrub import LONGEST_WORDING


def worded(message):
    return classify(400, {}, json.dumps({"error": {"message": message}})).message


@pytest.mark.parametrize(
    "message",
    [
        "messages.1.content.0: Invalid `signature` in `thinking` block",
        "Expected <string>, got <|im_end|>; 3 < 4 > 2\n  second line",
        "See https://example.com/docs?a=1 or 8.8.8.8 at 10:30:00 about generic::invalid and settings.local.json",
        "An org-level rule forbids org_name and org-settings.",
        "The key sk-proj-org-AbCdEf123456 is odd.",
        'Arguments {"message": "hi"} are wrong. 请求无效',
    ],
)
def test_ordinary_wording_is_kept_to_the_letter(message):
    assert worded(message) == message


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("No route to 10.1.2.3:8000.", "No route to [address]."),
        ("No route to fd00::12 or db.prod.svc.cluster.local:5432", "No route to [address] or [address]"),
        ("POST http://user:pw@worker:8000/hook/secret failed", "POST [address] failed"),
        ("Pool(host='worker', port=80)", "Pool(host='[address]', port=80)"),
        ("Not for org-AbC123xyz or proj_9fKq2LmZ", "Not for [account] or [account]"),
        ("projects/123456789/x and project_number:123456789", "projects/[account]/x and project_number:[account]"),
        ("arn:aws:iam::123456789012:user/a", "arn:aws:iam::[account]:user/a"),
        ("A <b>bad</b> field", "A bad field"),
        ("Bad reply: <html><body>x</body></html>", "Bad reply"),
        ('Bad field\nTraceback (most recent call last):\n  File "a.py", line 1', "Bad field"),
        ("TypeError: x\n    at run (/srv/a.js:1:2)", "TypeError: x"),
        ("half \ud83d of a pair", "half ? of a pair"),
    ],
)
def test_private_details_and_debris_are_removed(message, kept):
    assert worded(message) == kept


@pytest.mark.parametrize(
    "body", [b"", b"{}", b"<!DOCTYPE html><p>No", b"Traceback (most recent call last):", b"\0\xff"]
)
def test_with_no_usable_wording_the_catalogue_speaks(body):
    found = classify(502, {}, body)
    assert (found.message, found.native) == (CATALOGUE[found.error_code].message, None)


def test_shortening_never_leaves_part_of_a_key():
    key = "sk-live/Ab+Cd.0123456789"
    for padding in range(LONGEST_WORDING - len(key) - 3, LONGEST_WORDING + 3):
        message = worded(f"{'é' * padding} {key} and more")
        assert len(message) <= LONGEST_WORDING
        assert key in message or "s" not in message


def test_the_innermost_error_gives_the_wording_and_the_native_fields():
    inner = {"error": {"message": "Bad tool.", "type": "invalid_request_error", "param": "tools", "code": None}}
    found = classify(400, {}, {"error": {"message": f"Relay error: {json.dumps(inner)} (group a)", "code": "400"}})
    assert (found.message, found.native) == ("Bad tool.", {"type": "invalid_request_error", "param": "tools"})


def test_a_body_cut_short_still_gives_its_message():
    assert classify(400, {}, '{"error": {"message": "Bad \\"x\\".", "echo": "aaa').message == 'Bad "x".'


def test_native_details_are_scrubbed_too():
    details = [{"@type": "x/google.rpc.DebugInfo", "detail": "trace"}, {"consumer": "projects/123456789"}]
    found = classify(400, {}, {"error": {"message": "No.", "details": details}})
    assert found.native == {"details": [{"consumer": "projects/[account]"}]}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"message": "Invalid", "errors": [{"field": "title", "code": "missing"}]}, "Invalid: title: missing"),
        ({"detail": [{"loc": ["body", 0], "msg": "Required"}]}, "body.0: Required"),
        ({"message": {"detail": [{"loc": ["n"], "msg": "Too big"}]}}, "n: Too big"),
        ({"title": "Invalid", "detail": "See fields.", "invalid-params": [{"name": "a", "reason": "odd"}]},
         "Invalid. See fields. a: odd"),
        ({"message": "Invalid", "errors": {"embeds": {"0": {"_errors": [{"message": "Empty"}]}}}},
         "Invalid: embeds.0: Empty"),
        ({"errors": {"email": ["is blank", "is short"]}}, "email: is blank; email: is short"),
        ({"ok": False, "error": "missing_scope", "needed": "files:read"}, "missing_scope (needed: files:read)"),
    ],
)  # fmt: skip
def test_field_level_details_are_folded_into_the_message(body, message):
    assert classify(422, {}, body).message == message


@pytest.mark.parametrize(
    ("status", "message", "about_account"),
    [
        (401, "Who are you?", True),
        (402, "Add credits.", True),
        (429, "Not so fast.", True),
        (413, "Request too large for m on tokens per minute", True),
        (403, "Your API key may not do that.", True),
        (403, "Admins only.", False),
        (413, "Too many bytes.", False),
        (400, "The billing field is unknown.", False),
    ],
)
def test_wording_about_the_account_is_marked(status, message, about_account):
    assert classify(status, {}, message).about_account is about_account
