"""What is wrong with a config file, said with the line and the fix. No message repeats a value: it may be a secret."""

import difflib
import typing
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError

KeyPath = tuple[str | int, ...]
MOST_PROBLEMS = 20  # that are shown at once

_BY_ERROR_TYPE = {
    "missing": "this key is required; add it",
    "dict_type": "write this as a mapping, such as {name: value}",
    "model_type": "write this as a mapping, such as {name: value}",
    "list_type": "write this as a list, such as [first, second], or [] for none",
    "string_type": 'write this as text, in quotes: "..."',
    "int_parsing": "write this as a whole number with no unit, or leave the key out",
    "float_parsing": "write this as a number with no unit (in seconds, if it is a duration), or leave the key out",
    "too_short": "list at least one value",
}
_SYNTAX_FIXES = (
    ("alias", 'put quotes around a value that starts with *, such as "*.example.com"'),
    ("'\\t'", "indent with spaces, not tabs"),
    ("'{'", 'put quotes around a value that holds ${...} or {...}, such as "${NAME}"'),
)


class ConfigError(Exception):
    def __init__(self, message: str, files: Iterable[Path] = ()) -> None:
        super().__init__(message)
        self.files = set(files)  # the secret files that it names


class UnreadableConfig(ConfigError):
    """A file could not be read. That may pass with no change to the file, as when descriptors run out."""


class Problem(NamedTuple):
    place: KeyPath
    message: str

    def describe(self, source: str, tree: Any) -> str:
        place = _as_written(self.place, tree)
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
        return f"{source}, line {_line_of(place, tree)}: {path or 'the file'}: {self.message}"


def suggest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` most resembles, in any letter case."""
    spellings = {each.lower(): each for each in known}
    near = difflib.get_close_matches(name.lower(), spellings, n=1)
    return spellings[near[0]] if near else None


def choose_from(name: str, known: Iterable[str]) -> str:
    """The fix for a name that is not among `known`."""
    choices = sorted(known)
    if near := suggest(name, choices):
        return f"did you mean {near}?"
    return f"choose from {', '.join(choices[:30])}" if choices else "none is defined"


def from_syntax(source: str, error: MarkedYAMLError) -> ConfigError:
    mark = error.problem_mark or error.context_mark
    if isinstance(error, DuplicateKeyError):
        message = f"{str(error.problem).partition(' with value')[0]}; remove one, or merge the two"
    else:
        said = f"{error.context or ''} {error.problem}"
        fix = next((fix for sign, fix in _SYNTAX_FIXES if sign in said), "check the indentation, quotes and brackets")
        message = f"this is not valid YAML; {fix}"
    return ConfigError(f"{source}, line {mark.line + 1}: {message}")


def from_validation(root: type[BaseModel], error: ValidationError) -> Iterator[Problem]:
    for detail in error.errors():
        place = tuple(part for part in detail["loc"] if part != "[key]")
        if detail["type"] == "extra_forbidden":
            yield Problem(place, f"unknown key; {_fix_for_key(str(place[-1]), _keys_at(root, place[:-1]))}")
        else:
            said = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            yield Problem(place, _BY_ERROR_TYPE.get(detail["type"], said))


def _fix_for_key(name: str, known: Collection[str]) -> str:
    outer, dot, inner = name.partition(".")
    if dot and outer in known:
        return f"a dot stands for nesting, so write {inner.partition('.')[0]} under {outer}"
    return choose_from(name, known)


def _keys_at(model: type[BaseModel], place: KeyPath) -> list[str]:
    annotation: Any = model
    for part in place:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            annotation = annotation.model_fields[str(part)].annotation
        else:
            annotation = typing.get_args(annotation)[-1]
        if type(None) in typing.get_args(annotation):
            annotation = typing.get_args(annotation)[0]
    return [field.alias or name for name, field in annotation.model_fields.items()]


def _as_written(place: KeyPath, tree: Any) -> KeyPath:
    """An alias may be written as its targets alone, and a target as its model alone."""
    written: list[str | int] = []
    for part in place:
        if isinstance(tree, dict):
            tree = tree.get(part)
        elif isinstance(tree, list) and isinstance(part, int):
            tree = tree[part] if part < len(tree) else None
        elif place[0] == "models" and part in ("targets", "model"):
            continue
        written.append(part)
    return tuple(written)


def _line_of(place: KeyPath, tree: Any) -> int:
    line = 0
    for part in place:
        if not isinstance(tree, CommentedMap | CommentedSeq) or part not in (tree.lc.data or ()):
            break
        line, tree = tree.lc.data[part][0], tree[part]
    return line + 1
