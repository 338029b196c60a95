"""Reads the few fields of a JSON request that the gateway decides on, and edits them without touching the rest."""

import codecs
import operator
import re
from collections import Counter
from collections.abc import Collection
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from gateway.common.slices import Steps
from gateway.errors import AgentError, Category, Code
from gateway.errors.error import failure
from gateway.formats.json_spans import Span, span_of
from gateway.formats.json_structure import is_deeper_than
from gateway.formats.scanning import check_utf8

T = TypeVar("T")

BODY = "The request body"
_MOST_FIELDS = 1000
_LONGEST_UNCOUNTED = _MOST_FIELDS * len('"":0,')
LONGEST_STRING = 2**16  # of a field that the gateway reads, and of one object's names together
_LARGEST_COUNT = 2**31
_TYPE_NAMES: dict[type, str] = {str: "a string", int: "an integer", bool: "true or false", list: "an array"}
_LONGEST_GLANCED_AT = 8192
# msgspec has two wordings for half a surrogate pair, and takes one that is near the end for a cut body.
_HALF_PAIR_FAULT = re.compile("surrogate pair|end of hex escape")
_HALF_PAIR_AT_END = re.compile(rb"\\u[dD][89abAB]\w\w(?!\\u).{1,5}\Z", re.DOTALL)


class _Name(str):
    """A type that msgspec does not know, and whose values all differ, so that a repeated key is kept."""

    __slots__ = ()
    __hash__ = object.__hash__


_MEMBERS = dict[_Name, Raw]
_decode_short_object = msgspec.json.Decoder(_MEMBERS, dec_hook=operator.call).decode
_NULL = Raw(b"null")


class NotJson(AgentError):
    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(Category.INVALID_INPUT, message, error_code=Code.INVALID_REQUEST, recovery_hint=hint)


class Fields:
    """The members of one JSON object, each still as the bytes that came."""

    _repeated: Collection[str] = ()

    def __init__(self, body: bytes | Raw, prefix: str = "", subject: str = BODY) -> None:
        self._body = body
        self._prefix = prefix
        try:
            members = _decode_short_object(body) if len(body) <= _LONGEST_UNCOUNTED else _decode_long_object(body)
        except msgspec.ValidationError:
            msgspec.json.decode(body, type=Raw)  # raises if it is not JSON at all
            raise invalid(f"{prefix.rstrip('.') or subject} must be a JSON object.") from None
        self._members = {str(name): value for name, value in members.items()}
        self._spellings = {name.casefold(): name for name in self._members}
        if len(self._spellings) < len(members):
            self._repeated = {name for name, count in Counter(map(str.casefold, members)).items() if count > 1}

    def raw(self, name: str) -> Raw | None:
        """A field that is present and not null. The upstream must not be able to read another value for it."""
        spelling = self._spellings.get(name.casefold())
        if spelling is None:
            return None
        if self._repeated and name.casefold() in self._repeated:
            raise invalid(f"The request gives {self._prefix}{name} twice.", "Send the field once.")
        if spelling != name:
            raise invalid(f"The field {self._prefix}{name} is written in the wrong letter case.", f"Write {name}.")
        value = self._members[name]
        return None if value == _NULL else value

    def has(self, name: str) -> bool:
        """In any letter case."""
        return name.casefold() in self._spellings

    def names(self) -> list[str]:
        return list(self._members)

    def has_any(self, folded_names: frozenset[str]) -> bool:
        return not self._spellings.keys().isdisjoint(folded_names)

    def path_of(self, name: str) -> str:
        return self._prefix + name

    def spelling(self, *names: str) -> str:
        """Which of a field's accepted spellings the request uses."""
        present = [name for name in names if name.casefold() in self._spellings]
        if len(present) > 1:
            raise invalid(f"The request gives {self._prefix}{names[0]} twice.", "Send the field once.")
        return (present or names)[0]

    def get(self, name: str, kind: type[T]) -> T | None:
        """`kind` is a type of scalar."""
        value = self._short(name, kind)
        try:
            return None if value is None else msgspec.json.decode(value, type=kind)
        except msgspec.ValidationError:
            raise self._wrong_type(name, kind) from None

    def count(self, name: str, least: int = 0) -> int | None:
        if (value := self.raw(name)) is None:
            return None
        try:
            number = msgspec.json.decode(value, type=float)  # some SDKs send 1024.0
        except msgspec.ValidationError:
            raise self._wrong_type(name, int) from None
        if not (least <= number <= _LARGEST_COUNT and number.is_integer()):
            raise invalid(f"{self._prefix}{name} must be an integer from {least} to {_LARGEST_COUNT}.")
        return int(number)

    def is_array(self, name: str) -> bool:
        value = self.raw(name)
        return value is not None and memoryview(value)[0] == ord("[")

    def is_object(self, name: str) -> bool:
        value = self.raw(name)
        return value is not None and memoryview(value)[0] == ord("{")

    def expect_array(self, name: str) -> None:
        if not self.is_array(name) and self.raw(name) is not None:
            raise self._wrong_type(name, list)

    def array(self, name: str) -> Span | None:
        """The field, if it is an array that has items."""
        value = self.raw(name)
        span = None if value is None else span_of(value)
        return span if span and span.opener == "[" and not span.is_empty else None

    def child(self, name: str) -> "Fields":
        value = self.raw(name)
        return Fields(b"{}" if value is None else value, f"{self._prefix}{name}.")

    def item(self, array: str, value: Raw) -> "Fields":
        """An object in one of its arrays."""
        return Fields(value, f"{self._prefix}{array}[].")

    def options(self, name: str) -> "Fields":
        """A `child` that holds only a few settings."""
        self._short(name, dict)
        return self.child(name)

    def edited(self, changes: dict[str, Any], without: Collection[str] = ()) -> bytes:
        if not (changes or without):
            return bytes(self._body)
        members = self._members | changes
        for name in without:
            members.pop(name, None)
        return msgspec.json.encode(members)

    def _short(self, name: str, kind: type) -> Raw | None:
        value = self.raw(name)
        if value is not None and len(value) > LONGEST_STRING:
            wanted = _TYPE_NAMES.get(kind, "an object")
            raise invalid(f"{self._prefix}{name} must be {wanted}, of at most {LONGEST_STRING:,} bytes.")
        return value

    def _wrong_type(self, name: str, kind: type) -> AgentError:
        return invalid(f"{self._prefix}{name} must be {_TYPE_NAMES.get(kind, 'an object')}.")


def _decode_long_object(body: bytes | Raw) -> dict[_Name, Raw]:
    """Stops at the first name that is past a limit."""
    count = chars = 0

    def counted(_: type, name: str) -> _Name:
        nonlocal count, chars
        count, chars = count + 1, chars + len(name)
        if count > _MOST_FIELDS:
            raise invalid(f"The request has more than {_MOST_FIELDS} fields in one object.")
        if chars > LONGEST_STRING:
            raise invalid(f"The field names of one object in the request are over {LONGEST_STRING:,} characters.")
        return _Name(name)

    return msgspec.json.decode(body, type=_MEMBERS, dec_hook=counted)


def read_fields(body: bytes, max_depth: int, subject: str = BODY) -> Steps[Fields]:
    """The request's top-level fields, once the whole body is known to be JSON of a bearable depth.

    `subject` is what errors call the body.
    """
    body = body.removeprefix(codecs.BOM_UTF8)
    if not body or body.isspace():
        raise NotJson(f"{subject} is empty.", "Send a JSON object.")
    try:
        yield from check_utf8(body)
        fields = Fields(body, subject=subject)
        yield
        is_shallow = len(body) < _LONGEST_GLANCED_AT and body.count(b"{") + body.count(b"[") <= max_depth
        too_deep = not is_shallow and (yield from is_deeper_than(max_depth, body))
    except UnicodeError:
        raise NotJson(f"{subject} is not valid JSON: it is not UTF-8.") from None
    except msgspec.DecodeError as error:
        raise _not_json(subject, str(error).removeprefix("JSON is malformed: "), body) from None
    except RecursionError:
        too_deep = True
    if too_deep:
        raise invalid(f"The request's JSON is nested more than {max_depth} levels deep.", "Flatten it.")
    return fields


def _not_json(subject: str, fault: str, body: bytes) -> NotJson:
    """JavaScript writes half a surrogate pair for a string that was cut inside an emoji."""
    if _HALF_PAIR_FAULT.search(fault) or ("truncated" in fault and _HALF_PAIR_AT_END.search(body[-11:])):
        _, bracket, position = fault.partition(" (")
        cause = f"a string holds half of a surrogate pair, such as \\ud83d alone{bracket}{position}"
        return NotJson(f"{subject} is not valid JSON: {cause}.", "Cut text between characters, or remove that half.")
    return NotJson(f"{subject} is not valid JSON: {fault}.")


def invalid(message: str, hint: str | None = None) -> AgentError:
    return failure(Code.INVALID_REQUEST, message, hint=hint)
