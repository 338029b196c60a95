"""URL templates, and arguments as a query or a form."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from gateway.access.hosts import CanonicalPath, canonical_path, origin_of
from gateway.common.patterns import matches

CONTEXT = "context."
SEGMENT_RULE = 'must fit in one segment of a URL: not empty, not "." or "..", and with no control character'
_PLACEHOLDER = re.compile(r"\{([\w.-]{1,80})\}")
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
        return is_scalar(value) and canonical_path(quote(scalar_text(value), safe="")).checked != "/"
    except ValueError:
        return False


def is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)


def scalar_text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def form_encoded(arguments: Mapping[str, Any]) -> str:
    return urlencode([pair for name, value in arguments.items() for pair in form_pairs(name, value)], quote_via=quote)


def form_pairs(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from form_pairs(f"{name}[{key}]", item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from form_pairs(name if is_scalar(item) else f"{name}[{index}]", item)
    elif value is not None:
        yield name, scalar_text(value)


def _filled(template: str, values: Mapping[str, Any]) -> str:
    return _PLACEHOLDER.sub(lambda found: quote(scalar_text(values[found[1]]), safe=""), template)
