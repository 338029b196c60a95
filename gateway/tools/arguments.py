"""Reads a tool's arguments and checks them against its JSON Schema. No message repeats an argument's value."""

import difflib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from gateway.errors import AgentError, Code
from gateway.errors.error import failure
from gateway.formats.json_body import BODY, read_object
from gateway.formats.json_values import Json

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_MOST_PROBLEMS, _MOST_CHOICES, _LONGEST_NAME = 50, 30, 64
_LARGEST_SEARCHED = 2**18  # finding every fault in more bytes than this would hold up other calls
_TYPES = {"integer": "an integer", "array": "an array", "object": "an object", "null": "null"}
# What a value must do, by the keyword that it failed. The keyword's own value fills the gap.
_RULES = {
    "const": "be {}",
    "minimum": "be at least {}",
    "maximum": "be at most {}",
    "exclusiveMinimum": "be more than {}",
    "exclusiveMaximum": "be less than {}",
    "multipleOf": "be a multiple of {}",
    "minLength": "have a length of at least {}",
    "maxLength": "have a length of at most {}",
    "minItems": "have a length of at least {}",
    "maxItems": "have a length of at most {}",
    "pattern": "match the pattern {}",
    "format": "be in the format {}",
    "uniqueItems": "not repeat an item",
    "falseSchema": "be left out",
}


class BadSchema(ValueError):
    def __init__(self, message: str, path: Sequence[str | int] = ()) -> None:
        super().__init__(message)
        self.path = path


class Parameters:
    """A tool's schema, compiled. Raises BadSchema."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        import jsonschema_rs  # here, so that a config without tools starts sooner

        try:
            written = json.loads(json.dumps(schema, allow_nan=False))
        except (TypeError, ValueError):
            raise BadSchema("it holds a value that JSON lacks, such as a date; put quotes around it") from None
        # An invented argument must not reach the upstream, unless the schema asks for that.
        self.schema: Json = {"type": "object", "properties": {}, "additionalProperties": False, **written}
        if self.schema["type"] != "object":
            raise BadSchema("arguments are an object; write type: object, and list them under properties", ["type"])
        try:
            self._validator = jsonschema_rs.validator_for(self.schema, validate_formats=True, offline=True, mask="it")
        except jsonschema_rs.ValidationError as error:
            raise BadSchema(_schema_fix(error), error.instance_path) from None
        if written.keys() & {"$ref", "allOf", "anyOf", "oneOf"} and not written.keys() & {
            "properties",
            "additionalProperties",
        }:
            raise BadSchema("every argument would be refused; list the arguments under properties, at the top")
        self.names: list[str] = list(self.schema["properties"])
        self.required: list[str] = self.schema.get("required", [])

    def problems(self, arguments: Json) -> list[str]:
        from jsonschema_rs import ValidationError

        try:
            self._validator.validate(arguments)
        except ValidationError as first:
            is_small = len(msgspec.json.encode(arguments)) <= _LARGEST_SEARCHED
            errors = self._validator.iter_errors(arguments) if is_small else [first]
            return list(islice((said for error in errors for said in self._described(error)), _MOST_PROBLEMS + 1))
        except ValueError:  # the library's own limit, which limits.json_depth may exceed
            return ["They are nested too deeply."]
        return []

    def _described(self, error: "ValidationError") -> Iterator[str]:
        keyword, details, path = error.kind.name, error.kind.as_dict(), error.instance_path
        if keyword == "required":
            name = details["property"]
            expected = _expected(self._properties_beside(error).get(name))
            yield f"{field_name(*path, name)} is required{f' and must be {expected}' if expected else ''}."
        elif keyword in ("additionalProperties", "unevaluatedProperties"):
            for name in details["unexpected"]:
                yield f"{field_name(*path, name)} is not a parameter; {_instead(name, self._properties_beside(error))}"
        elif keyword in ("anyOf", "oneOf") and (rules := _alternatives(error)):
            yield f"{field_name(*path)} must {' or '.join(rules)}."
        elif rule := _rule(error):
            yield f"{field_name(*path)} must {rule}."
        else:
            yield f"{field_name(*path)} must satisfy the {keyword} rule of its schema."

    def _properties_beside(self, error: "ValidationError") -> Json:
        node: Any = self.schema
        try:
            for step in error.schema_path[:-1]:
                node = node[int(step) if isinstance(node, list) else str(step)]
            return dict(node["properties"])
        except (LookupError, TypeError, ValueError):
            return {}


def read_arguments(body: bytes, max_depth: int) -> Json:
    """Models send nothing at all for a tool that takes no arguments."""
    if body.strip() in (b"", b"null"):
        return {}
    try:
        return read_strictly(body, max_depth, "The text of the arguments")
    except AgentError as error:
        hint = "Call the tool again, with its arguments as one JSON object that gives each name once."
        raise failure(Code.INVALID_ARGUMENTS, error.message, hint=hint) from None


def read_strictly(body: bytes, max_depth: int, subject: str = BODY) -> Json:
    """A JSON object that every parser reads alike."""
    text = read_object(body, max_depth, subject).edited({})
    try:
        json.loads(text, object_pairs_hook=partial(_refuse_repeats, subject))
        return msgspec.json.decode(text, type=dict[str, Any])
    except ValueError:
        raise failure(Code.INVALID_REQUEST, f"{subject} holds a number or a character out of range.") from None


def invalid_arguments(problems: Sequence[str]) -> AgentError:
    more = " There are more." * (len(problems) > _MOST_PROBLEMS)
    return failure(Code.INVALID_ARGUMENTS, f"Invalid arguments: {' '.join(problems[:_MOST_PROBLEMS])}{more}")


def field_name(*path: str | int) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:_LONGEST_NAME]}" for step in path)
    return _shown("".join(steps).removeprefix(".")) if path else "The arguments"


def _refuse_repeats(subject: str, pairs: list[tuple[str, Any]]) -> None:
    seen = set()
    for name, _ in pairs:
        if name in seen:
            raise failure(Code.INVALID_REQUEST, f"{subject} gives {field_name(name)} twice.")
        seen.add(name)


def _rule(error: "ValidationError") -> str | None:
    keyword, details = error.kind.name, error.kind.as_dict()
    if keyword == "type":
        return f"be {_expected({'type': details['types']})}"
    if keyword == "enum":
        return f"be {_expected({'enum': details['options']})}"
    return _RULES[keyword].format(*map(_shown, details.values())) if keyword in _RULES else None


def _alternatives(error: "ValidationError") -> list[str]:
    """What would satisfy each branch, if that can be said of the value as a whole."""
    branches = error.kind.as_dict().get("context") or ()
    rules = [_rule(found[0]) if found and found[0].instance_path == error.instance_path else None for found in branches]
    return list(dict.fromkeys(filter(None, rules))) if all(rules) else []


def _expected(schema: Any) -> str:
    if not isinstance(schema, dict):
        return ""
    if "enum" in schema:
        return f"one of {_listed(map(_shown, schema['enum']))}"
    types = schema.get("type", [])
    return " or ".join(_TYPES.get(name, f"a {name}") for name in ([types] if isinstance(types, str) else types))


def _instead(name: str, known: Json) -> str:
    by_lower = {candidate.lower(): candidate for candidate in known}
    name = name[:_LONGEST_NAME].lower()
    near = difflib.get_close_matches(name, by_lower, n=1) or [
        candidate for candidate in by_lower if name.endswith(candidate) or (name and name in candidate.split("_"))
    ]
    if near:
        return f"did you mean {_shown(by_lower[near[0]])}?"
    return f"choose from {_listed(map(_shown, known))}." if known else "leave it out."


def _listed(choices: Iterable[str]) -> str:
    first = list(islice(choices, _MOST_CHOICES + 1))
    return ", ".join(first[:_MOST_CHOICES]) + " and more" * (len(first) > _MOST_CHOICES)


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _schema_fix(error: "ValidationError") -> str:
    if error.kind.name in ("$ref", "referencing"):
        return 'a $ref or $schema cannot be resolved; define the type under $defs and write "#/$defs/name"'
    if error.instance_path[-1:] == ["type"]:
        return "a type is string, integer, number, boolean, array, object or null"
    if error.instance_path[-1:] == ["required"]:
        return "write required as a list of names, beside properties: required: [id]"
    return f"this is not valid JSON Schema: it must {_rule(error) or 'be written as the specification says'}"
