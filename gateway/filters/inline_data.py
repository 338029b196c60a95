"""Base64 in a JSON body. A text file is decoded, to be scanned. Media and signatures must be left as they are."""

import base64
import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import msgspec

from gateway.common.slices import Steps
from gateway.filters.json_strings import string_end
from gateway.filters.linear import Regex, compile_bytes


def _spelled(word: str) -> bytes:
    """In either case, with any of its characters escaped."""
    return b"".join(rb"(?i:%c|\\u00(?:%x|%x))" % (ord(c), ord(c), ord(c.upper())) for c in word)


# A field that holds a file, or a data URL. The stated type is ignored, since the bytes tell text from the rest.
DOCUMENT_SIGN = rb'"(?:(?:%s)?%s"|%s)' % (_spelled("file_"), _spelled("data"), _spelled("data:"))
_OPAQUE_SIGN = (
    rb'(?:"(?:data|file_data|blob|result|signature|thought_?[sS]ignature|encrypted_(?:content|index))"\s{0,9}:\s{0,9}"'
    rb'|"data:[^",]{0,200}; ?base64,)(?:[\w+/-]|\\/|\\u002[bB]){40}'
)
_OPAQUE_REST = re.compile(rb"[\w+/=\\-]*+")
_BEFORE_VALUE = re.compile(rb'\s*+:\s*+"')
_DATA_URL = re.compile(rb"data:.{0,1000}?; {0,9}base64 {0,9},", re.IGNORECASE | re.DOTALL)
_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")
_SNIFFED = 2048


class Document(NamedTuple):
    start: int  # of the JSON string's content
    end: int
    prefix: bytes  # of a data URL
    text: bytes

    def with_text(self, text: bytes) -> bytes:
        """The string's content, for another text."""
        return msgspec.json.encode(self.prefix.decode())[1:-1] + base64.b64encode(text)


def document_at(body: bytes, sign: re.Match[bytes]) -> Steps[Document | None]:
    """`sign` is a match of DOCUMENT_SIGN. It reads base64 as leniently as translation does."""
    if body.endswith(b"\\", 0, sign.start()):  # a quote inside a string
        return None
    start = sign.start() + 1
    if sign[0].endswith(b'"'):
        if not (before := _BEFORE_VALUE.match(body, sign.end())):
            return None
        start = before.end()
        if document_signs().match(body, start - 1, start + 100):  # a data URL, which is a sign of its own
            return None
    head = body[start : start + _SNIFFED]
    if b"\\" not in head and not _begins_as_text(_split(head.partition(b'"')[0])[1]):  # most media stop here
        return None
    end = yield from string_end(body, start)
    try:
        prefix, data = _split(msgspec.json.decode(memoryview(body)[start - 1 : end + 1], type=str).encode())
    except ValueError:
        return None
    yield
    return Document(start, end, prefix, _decoded(data)) if _begins_as_text(data[:_SNIFFED]) else None


def documents_in(body: bytes) -> Steps[list[Document]]:
    documents = []
    for sign in document_signs().finditer(body):
        if document := (yield from document_at(body, sign)):
            documents.append(document)
        yield
    return documents


def opaque_spans(body: bytes) -> Iterator[tuple[int, int]]:
    """Of the strings that are media, signatures or encrypted state, in order. A candidate that is none is empty."""
    position = 0
    while sign := _opaque_signs().search(body, position):
        rest = _OPAQUE_REST.match(body, sign.end())
        position = rest.end() if rest else sign.end()
        is_whole = body.startswith(b'"', position) and not body.endswith(b"\\", 0, position)
        yield body.rindex(b'"', 0, sign.end()) + 1 if is_whole else position, position


@cache
def document_signs() -> Regex:
    return compile_bytes(DOCUMENT_SIGN)


@cache
def _opaque_signs() -> Regex:
    return compile_bytes(_OPAQUE_SIGN)


def _split(value: bytes) -> tuple[bytes, bytes]:
    url = _DATA_URL.match(value)
    return (url[0], value[url.end() :]) if url else (b"", value)


def _decoded(data: bytes) -> bytes:
    data = data.translate(_STANDARD_ALPHABET)
    for padding in (b"==", b"A=="):  # one of them fits, wherever it was cut
        with suppress(ValueError):
            return base64.b64decode(data + padding)
    return b""


def _begins_as_text(data: bytes) -> bool:
    try:
        codecs.utf_8_decode(_decoded(data)[:-1], "strict", False)
    except UnicodeError:
        return False
    return bool(data)
