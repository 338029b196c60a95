"""From a tool's arguments and the thread's context to the HTTP request that they stand for."""

import re
from typing import Any, NamedTuple

import msgspec

from gateway.access.hosts import CanonicalPath
from gateway.formats.json_values import Json
from gateway.tools import context
from gateway.tools.arguments import Parameters, field_name, invalid_arguments
from gateway.tools.urls import CONTEXT, SEGMENT_RULE, UrlTemplate, fits_a_segment, form_encoded, form_pairs, is_scalar

_SCALAR_RULE = "must be a string, a number or a boolean"
_PLAIN_NAME = re.compile(r"[^\[\]\x00-\x1f]+(?:\[[^\[\]\x00-\x1f]*\])*")
_CONTENT_TYPES = {"json": "application/json", "form": "application/x-www-form-urlencoded"}


class ToolRequest(NamedTuple):
    url: str
    path: CanonicalPath
    body: bytes = b""
    content_type: str | None = None


class RequestBuilder:
    def __init__(self, method: str, template: UrlTemplate, parameters: Parameters, encoding: str) -> None:
        self._template, self._parameters, self._encoding = template, parameters, encoding
        self._has_body = method not in ("GET", "DELETE")
        # Many servers merge the path's, query's and body's fields, so an argument could override the URL or the method.
        unlisted = {*template.context_names, "_method"}.difference(parameters.names)
        self._fixed = set(map(_as_servers_read, (*template.query_names, *unlisted)))

    def _overrides_url(self, name: str, value: Any) -> bool:
        """`a`, `a[]` and `a[b]` can each replace the others. `a[b]` and `a[c]` stand side by side."""
        spellings = [spelling for spelling, _ in form_pairs(name, value)] if isinstance(value, dict) else []
        if not _PLAIN_NAME.fullmatch(name):  # some servers read "[a]" or "a]" as "a"
            return bool(self._fixed)
        return any(
            given.startswith(fixed) or fixed.startswith(given)
            for given in map(_as_servers_read, spellings or [name])
            for fixed in self._fixed
        )

    def build(self, arguments: Json, thread: Json) -> ToolRequest:
        template = self._template
        values = {name: arguments.get(name) for name in template.placeholders}
        for name in template.context_names:
            if name not in thread:
                raise context.missing(name)
            values[CONTEXT + name] = thread[name]
            if rule := self._broken_rule(CONTEXT + name, values):
                raise context.unusable(name, rule)
        rest = {name: value for name, value in arguments.items() if name not in values}
        problems = self._parameters.problems(arguments) or [
            *(f"{field_name(name)} {rule}." for name in values if (rule := self._broken_rule(name, values))),
            *(
                f"{field_name(name)} is set by the gateway; leave it out."
                for name in rest
                if self._overrides_url(name, rest[name])
            ),
        ]
        if problems:
            raise invalid_arguments(problems)
        try:
            path = template.path(values)
        except ValueError:  # a value made a dot segment together with the text beside it
            raise invalid_arguments([f"{field_name(name)} {SEGMENT_RULE}." for name in template.in_path]) from None
        if not self._has_body:
            return ToolRequest(template.url(values, form_encoded(rest)), path)
        body = form_encoded(rest).encode() if self._encoding == "form" else msgspec.json.encode(rest)
        return ToolRequest(template.url(values), path, body, _CONTENT_TYPES[self._encoding])

    def _broken_rule(self, name: str, values: Json) -> str | None:
        if not is_scalar(values[name]):
            return _SCALAR_RULE
        return SEGMENT_RULE if name in self._template.in_path and not fits_a_segment(values[name]) else None


def _as_servers_read(name: str) -> str:
    """Some ignore case, or turn dots and spaces into underscores. The bracket marks where a name ends."""
    return re.sub("[. ]", "_", name.strip().removesuffix("[]").casefold()) + "["
