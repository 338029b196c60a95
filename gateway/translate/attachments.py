"""Images, documents and recordings, in the forms that the dialects write them."""

import base64
import re
from contextlib import suppress

from gateway.errors import AgentError
from gateway.formats.json_body import invalid
from gateway.translate.conversation import Attachment, Text
from gateway.translate.media_types import canonical, guessed_type, usual_ending
from gateway.translate.reading import label, untranslatable

PDF, ANY_BYTES = "application/pdf", "application/octet-stream"
STORED_FILE = {"file_id": "the file is stored at one vendor"}

# The filters must decode whatever this matches: see filters/inline_data.py.
_DATA_URL = re.compile(r"data:([\w.+/-]{0,100})(?:; ?[\w=.%+-]{1,200}){0,4}?; ?base64,", re.IGNORECASE | re.ASCII)
# Google's own file store answers only to the account that uploaded the file.
_PUBLIC_URL = re.compile(
    r"https?://(?![^/?#]{0,2048}(?:%|generativelanguage\.googleapis\.com))[^/?#]{1,2048}(?:[/?#]|$)", re.IGNORECASE
)
_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml", "application/x-yaml")
_IF_NOT_TEXT = "Save the file as UTF-8 or, if it is not text, give its media type."
_CONTROLS, _FEW_CONTROLS = bytes(range(32)).translate(None, b"\b\t\n\f\r"), 4096  # JSON takes six bytes for each


def inline(path: str, media_type: str, data: str, name: str = "") -> Attachment:
    if not data.isascii() or _is_data_url(data):
        raise invalid(f"{path} must hold base64.")
    if "-" in data or "_" in data:  # Google's SDKs write the alphabet for URLs
        data = data.replace("-", "+").replace("_", "/")
    padding = "" if "\n" in data else "=" * (-len(data) % 4)
    if (media_type := canonical(media_type)) in ("", ANY_BYTES):
        media_type = PDF if _is_pdf(data) else guessed_type(name) or media_type or "text/plain"
    elif media_type == "application/vnd.ms-excel" and guessed_type(name) == "text/csv":  # as Windows labels it
        media_type = "text/csv"
    return Attachment(path, media_type, data + padding, name=name)


def linked(path: str, url: str, usual_type: str, name: str = "", media_type: str = "") -> Attachment:
    """`url` may be a data URL. `usual_type` is for an address that does not show what it holds."""
    if found := _DATA_URL.match(url):
        return inline(path, found[1] or usual_type, url[found.end() :], name)
    if not _PUBLIC_URL.match(url):
        raise untranslatable(path, "it is neither a public http(s) URL nor a data URL in base64")
    guessed = _type_in(url) or usual_type
    medium = usual_type.partition("/")[0]
    if medium != "application" and not guessed.startswith(medium):
        guessed = usual_type
    return Attachment(path, canonical(media_type) or guessed, url=url, name=name)


def file_data(path: str, data: str, name: str) -> Attachment:
    """OpenAI takes a data URL, or base64 alone."""
    return linked(path, data, "", name) if _is_data_url(data) else inline(path, "", data, name)


def file_url(path: str, url: str, name: str) -> Attachment:
    return linked(path, url, _type_in(url) or guessed_type(name) or PDF, name)


def as_url(attachment: Attachment) -> str:
    return attachment.url or f"data:{attachment.media_type};base64,{attachment.data}"


def file_name(attachment: Attachment) -> str:
    """OpenAI tells a file's type by its name."""
    extension = usual_ending(attachment.media_type)
    name = attachment.name or "document"
    return name if name.lower().endswith(extension) else name + extension


def as_text(attachment: Attachment) -> Text | None:
    """A document of plain text is sent as its text, which every model takes."""
    if attachment.url or not attachment.media_type.startswith(_TEXT_TYPES):
        return None
    try:
        data = base64.b64decode(attachment.data)
        controls = len(data) - len(data.translate(None, _CONTROLS))
        text = data.decode("utf-8-sig")
    except ValueError:
        raise invalid(f"{attachment.path} must hold UTF-8 text, in base64.", _IF_NOT_TEXT) from None
    if controls > _FEW_CONTROLS + len(data) // 8:
        raise invalid(f"{attachment.path} must hold text, but over an eighth of it is control characters.")
    return Text(f"{attachment.name}\n\n{text}" if attachment.name else text, cache=attachment.cache)


def not_taken(attachment: Attachment) -> AgentError:
    how = "by URL" if attachment.url else "inline"
    if label(kind := attachment.media_type) != kind:
        kind = f"{usual_ending(kind) or 'such'} file"
    return untranslatable(attachment.path, f"its API takes no {kind} {how}")


def _is_data_url(data: str) -> bool:
    return data[:5].lower() == "data:"


def _is_pdf(data: str) -> bool:
    with suppress(ValueError):
        return base64.b64decode("".join(data[:40].split())[:16]).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"%PDF")
    return False


def _type_in(url: str) -> str | None:
    return guessed_type(url.partition("#")[0].partition("?")[0])
