"""URL templates, and arguments as a query or a form."""

import io
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from gateway.access.hosts import LONGEST_PATH, CanonicalPath, canonical_path, origin_of
from gateway.common.patterns import matches
from gateway.common.slices import Steps
from gateway.tools.arguments import invalid_arguments

CONTEXT = "context."
SEGMENT_RULE = (
    'must fit in one segment of a URL: not empty or very long, not "." or "..", and with no control character'
)
_PLACEHOLDER = re.compile(r"\{([\w.-]{1,80})\}")
LONGEST_URL = 2**16  # httpx takes no more
_MOST_NAME_CHARS = 2**19
_QUOTED_AT_ONCE = 2**13
_ANY_VALUE = "\N{REPLACEMENT CHARACTER}"


class UrlTemplate:
    """A URL whose path and query may hold `{name}`. Raises ValueError, which never repeats the URL."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.origin = origin_of(url)
        self._path, self._query = parts.path, quote(parts.query, safe="%:@!$&'()*+,;=/?[]{}")
        if "#" in url:
            raise ValueError("a fragment is never sent; remove the # and what follows it, or write it as %23")
        if re.search("[{}]", _PLACEHOLDER.sub("", self._path + self._query)):
            raise ValueError("write a placeholder as {name} or {context.name}, and any other brace as %7B or %7D")
        self.query_names = [name for name, _ in parse_qsl(self._query, keep_blank_values=True)]
        if any("{" in name for name in self.query_names):
            raise ValueError("a placeholder in the query stands for a value; write ?name={name}")
        self.in_path: list[str] = _PLACEHOLDER.findall(self._path)
        self.placeholders = list(dict.fromkeys(self.in_path + _PLACEHOLDER.findall(self._query)))
        self.context_names = [name.removeprefix(CONTEXT) for name in self.placeholders if name.startswith(CONTEXT)]
        # A pattern that matches this path matches whatever the values are.
        self.any_path = self.path(dict.fromkeys(self.in_path, _ANY_VALUE))

    def path(self, values: Mapping[str, Any]) -> CanonicalPath:
        return canonical_path(_filled(self._path, values))

    def can_make(self, path: CanonicalPath) -> bool:
        pattern = self.any_path.checked.replace(_ANY_VALUE, "*").rstrip("/").casefold()
        given = path.checked.rstrip("/").casefold()
        return pattern.count("/") == given.count("/") and matches(pattern, given)

    def url(self, values: Mapping[str, Any], more_query: str = "") -> str:
        query = "&".join(filter(None, (_filled(self._query, values), more_query)))
        return f"{self.origin}{self.path(values).sent}{'?' * bool(query)}{query}"


def fits_a_segment(value: Any) -> bool:
    """Also for a server that decodes twice, or drops `;parameters`."""
    try:
        text = scalar_text(value) if is_scalar(value) else ""
        return len(text) <= LONGEST_PATH and canonical_path(quote(text, safe="")).checked != "/"
    except ValueError:
        return False


def is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)


def scalar_text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def form_encoded(arguments: Mapping[str, Any], longest: float = math.inf) -> Steps[bytes]:
    """It stops soon after `longest` bytes: the caller checks the length."""
    form = io.BytesIO()
    for name, text in form_pairs(arguments):
        yield
        if text is None:
            continue
        for separator, part in ((b"&" if form.tell() else b"", name), (b"=", text)):
            form.write(separator)
            for start in range(0, len(part), _QUOTED_AT_ONCE):
                if form.tell() > longest:
                    return form.getvalue()
                form.write(quote(part[start : start + _QUOTED_AT_ONCE], safe="").encode())
                yield
    return form.getvalue()


def form_pairs(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Every value by its name in a form. Those that a form leaves out, such as null, have no text."""
    pending: list[Iterator[tuple[str, Any]]] = [iter(arguments.items())]
    name_chars = 0
    while pending:
        for name, value in pending[-1]:
            # A form repeats a name for all that lies under it, so it can be far larger than the JSON.
            if (name_chars := name_chars + len(name) + 1) > _MOST_NAME_CHARS:
                problem = f"As a form, their names come to over {_MOST_NAME_CHARS:,} characters; send less at a time."
                raise invalid_arguments([problem])
            yield name, scalar_text(value) if is_scalar(value) else None
            if isinstance(value, dict | list):
                pending.append(_under(name, value))
                break
        else:
            pending.pop()


def _under(name: str, value: dict[str, Any] | list[Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        return ((f"{name}[{key}]", item) for key, item in value.items())
    return ((name if is_scalar(item) else f"{name}[{index}]", item) for index, item in enumerate(value))


def _filled(template: str, values: Mapping[str, Any]) -> str:
    return _PLACEHOLDER.sub(lambda found: quote(scalar_text(values[found[1]]), safe=""), template)
