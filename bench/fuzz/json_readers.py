"""The readers of large JSON, beside Python's own parser."""

import json
import re
from unittest import mock

import msgspec

from bench.fuzz.checks import enlarged, may_refuse, seeded
from gateway.common.slices import at_once
from gateway.filters.json_strings import paths_to
from gateway.formats import scanning
from gateway.formats.json_build import RepeatedName, build
from gateway.formats.json_spans import Child, batches, open_reply, span_of, string_pieces
from gateway.formats.json_structure import count_values, is_deeper_than
from gateway.formats.json_values import parse_reply
from gateway.formats.text import quoted

_SEEDS = (
    b'{"a":\t[1, -2.5e3, {"b": "`"}, [], null], "`": {"c\\"": "\\ud83d\\ude00\\\\`", "d": [[true]\t]}}',
    b'[\t"`\\u00e9", NaN, -Infinity, "\\ud800`", {\t}]',
)


def _walked(span):
    if span.opener == '"':
        return "".join(string_pieces(span))
    if span.opener not in "{[":
        return span.parsed()
    items, members = [], {}
    for batch in batches(span):
        if isinstance(batch, Child):
            batch = [_walked(batch.value)] if batch.key is None else {_walked(batch.key): _walked(batch.value)}
        items.extend(batch) if isinstance(batch, list) else members.update(batch)
    return members if span.opener == "{" else items


@seeded(*_SEEDS)
def json_spans(data):
    """An upstream's JSON reads the same in parts as whole."""
    data = enlarged(data.decode(errors="replace").encode())
    span = at_once(open_reply(data))
    if span and data.count(b"[") + data.count(b"{") < 100 and (whole := parse_reply(data)) is not None:
        assert json.dumps(_walked(span)) == json.dumps(whole), "it reads as another value"


def _measures(value):
    """Depth and containers. Objects are lists of their values here, so that repeated keys count too."""
    if not isinstance(value, list):
        return 0, 0
    inner = [(0, 0), *map(_measures, value)]
    return 1 + max(depth for depth, _ in inner), 1 + sum(count for _, count in inner)


@seeded(_SEEDS[0])
def json_structure(data):
    """A caller's JSON is measured, built, and found by offset."""
    data, has_repeats = enlarged(data).strip(), []

    def values_of(pairs):
        has_repeats.append(len(dict(pairs)) < len(pairs))
        return [value for _, value in pairs]

    try:
        msgspec.json.decode(data, type=msgspec.Raw)
        depth, containers = _measures(json.loads(data.decode(), object_pairs_hook=values_of))
    except (ValueError, RecursionError):
        return
    assert not at_once(is_deeper_than(depth, data)), "it is taken for deeper than it is"
    assert not depth or at_once(is_deeper_than(depth - 1, data)), "it is taken for shallower than it is"
    assert at_once(count_values(data, 10**6)).containers == containers, "containers were miscounted"
    assert json.loads(bytes(at_once(quoted(data)))) == data.decode(), "quoting changed it"
    offsets = range(0, len(data), len(data) // 9 + 1)
    assert len(at_once(paths_to(data, offsets))) == len(offsets), "an offset has no path"
    try:
        with may_refuse():
            built = at_once(build(span_of(data), "It", refuses_repeats=True))
            assert built == json.loads(data) and not any(has_repeats), "it was built as another value"
    except RepeatedName:
        assert any(has_repeats), "a name is said to be repeated"


@seeded('{"é漢🙂": {"file_id": "\\u0061"}}'.encode())
def scanned_pieces(data):
    """A body that is cut every few bytes is checked and searched as it would be whole."""
    pattern, is_utf8 = r'"file_id"|\\u00[4-7]', data.decode(errors="ignore").encode() == data
    with mock.patch.multiple(scanning, _PIECE=5, _LONGEST_SHORT=0, _LONGEST_MATCH=9):
        is_found = scanning.may_match(pattern, data)
        try:
            at_once(scanning.check_utf8(data))
        except UnicodeError:
            assert not is_utf8, "it is taken not to be UTF-8"
        else:
            assert is_utf8, "it is taken for UTF-8"
    assert is_found == bool(re.search(pattern.encode(), data) or not is_utf8), "the search gave the wrong answer"
