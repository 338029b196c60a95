"""What a caller wrote that will leave the gateway, whatever the kind of call."""

import io
import re
from collections.abc import Callable
from functools import cache

import msgspec
from msgspec import Struct

from gateway.common.slices import Steps
from gateway.errors import AgentError
from gateway.filters.escapes import Syntax
from gateway.filters.linear import Regex, compile_bytes
from gateway.formats.compression import READABLE, Decoder
from gateway.formats.http import Headers
from gateway.formats.json_body import Fields
from gateway.formats.scanning import check_utf8

# zip, zstd, xz, bzip2, 7z, lz4, and a pack that git pushes.
_ARCHIVE = re.compile(rb"PK\x03\x04|\x28\xb5\x2f\xfd|\xfd7zXZ\0|BZh[1-9]1AY&SY|7z\xbc\xaf|\x04\x22\x4d\x18|PACK\0\0\0")
_GIT_PUSH = b"application/x-git-receive-pack-request"
_GZIP = b"\x1f\x8b\x08"
_WIDE_TEXT = re.compile(rb"\xff\xfe[^\xff]\0|\xfe\xff\0|(?:[ -~\t-\r]\0){4}|(?:\0[ -~\t-\r]){4}|(?:\0{3}[ -~]){3}")
_WIDE_CHARSET = re.compile(rb"""charset\s*=\s*["']?(?:utf-?(?:7|16|32)|ucs)""")
_TOKEN_IDS = re.compile(rb"(?:\[\s{0,200}){1,2}[0-9]")
_FORM = b"application/x-www-form-urlencoded"


class Content(Struct, frozen=True, kw_only=True):
    path: str = ""  # these two are percent-encoded
    query: str = ""
    headers: Headers = msgspec.field(default_factory=list)
    body: bytes = b""
    is_json: bool = False  # whether the body is known to be valid JSON. If not, `headers` describe it
    body_name: str = "body"  # in a finding's place
    host: str | None = None  # where the caller's own credentials may be meant for
    has_signed_text: bool = False
    unreadable: str | None = None  # why a body that is JSON cannot be scanned all the same


class Body(Struct, frozen=True):
    """A body as it is scanned."""

    data: bytes
    syntax: Syntax = "json"
    is_text: bool = True
    is_archive: bool = False  # a gzip file, which is not the same thing once decompressed
    unreadable: str | None = None  # why it cannot be scanned


def readable_body(content: Content, limit: int, reserve: Callable[[int], None]) -> Steps[Body]:
    """`reserve` is told how much has been decompressed, and may refuse."""
    if content.is_json or not content.body:
        return Body(content.body, "json" if content.body else "text", unreadable=content.unreadable)
    data, content_type = content.body, _header(content.headers, b"content-type")
    encoding = _header(content.headers, b"content-encoding").decode("latin-1")
    try:
        if encoding not in ("", "identity"):
            data = yield from _decompressed(data, encoding, limit, reserve)
        if is_archive := data.startswith(_GZIP):
            data = yield from _decompressed(data, "gzip", limit, reserve)
    except ValueError as problem:
        return Body(content.body, "text", is_text=False, unreadable=str(problem))
    if _ARCHIVE.match(data) or data.startswith(_GZIP) or (content_type == _GIT_PUSH and b"PACK\0" in data):
        return Body(data, "text", False, is_archive, "it is a compressed archive")
    if content_type.startswith(b"multipart/") and _archive_in_part().search(data):
        return Body(data, "text", False, is_archive, "one of its parts is a compressed archive")
    if _WIDE_TEXT.match(data) or _WIDE_CHARSET.search(content_type):
        return Body(data, "text", False, is_archive, "its text is not in UTF-8")
    try:
        yield from check_utf8(data)
    except UnicodeError:
        return Body(data, "text", False, is_archive)
    syntax: Syntax = "json" if is_valid_json(data) else "url" if content_type.startswith(_FORM) else "text"
    yield
    return Body(data, syntax, True, is_archive)


def model_content(request: Fields, body_name: str = "body") -> Content:
    """The body of a request to a model, in any dialect."""
    unreadable = _why_unreadable(request)
    return Content(
        body=request.edited({}), is_json=True, body_name=body_name, has_signed_text=True, unreadable=unreadable
    )


def _why_unreadable(model_request: Fields) -> str | None:
    """Embeddings and legacy completions take a tokeniser's numbers in place of text."""
    for name in ("input", "prompt"):
        if (value := model_request.raw(name)) and _TOKEN_IDS.match(memoryview(value)):
            return f"its {name} is token ids, so send the text instead"
    return None


def is_valid_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def with_body(content: Content, body: bytes) -> Content:
    """It goes uncompressed, and without the old one's checksums."""
    stale = (b"content-encoding", b"content-md5", b"digest", b"content-digest", b"repr-digest")
    return msgspec.structs.replace(content, body=body, headers=[h for h in content.headers if h[0] not in stale])


@cache
def _archive_in_part() -> Regex:
    return compile_bytes(rb"\r\n\r\n(?:%s|\x1f\x8b\x08)" % _ARCHIVE.pattern)


def _header(headers: Headers, wanted: bytes) -> bytes:
    return b",".join([value for name, value in headers if name.replace(b"_", b"-") == wanted]).strip().lower()


def _decompressed(data: bytes, encoding: str, limit: int, reserve: Callable[[int], None]) -> Steps[bytes]:
    if encoding not in READABLE:
        raise ValueError("its Content-Encoding is neither gzip nor deflate")
    decoder, plain = Decoder(encoding), io.BytesIO()
    decoder.feed(data)
    while not decoder.needs_input:
        try:
            plain.write(decoder.step())
            if decoder.needs_input:
                decoder.end()
        except AgentError:
            raise ValueError("its compression is damaged") from None
        if plain.tell() > limit:
            raise ValueError(f"it is over {limit:,} bytes once decompressed")
        reserve(plain.tell())
        yield
    return plain.getvalue()
