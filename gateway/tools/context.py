"""Thread context: values that the agent's program supplies, and its model cannot."""

from collections.abc import Mapping
from typing import Any, Protocol

import msgspec

from gateway.errors import AgentError
from gateway.formats.json_body import invalid
from gateway.tools.arguments import read_strictly

_HINT = "No argument can fix this. Tell the user that the agent's program must correct its x-gateway-context header."
_TYPES: dict[str, tuple[type, ...]] = {"string": (str,), "number": (int, float), "boolean": (bool,)}
_DEEPEST, _LONGEST = 20, 2**14


class Param(Protocol):
    @property
    def type(self) -> str: ...

    @property
    def required(self) -> bool: ...


def read_context(header: bytes, pinned: Mapping[str, str], declared: Mapping[str, Param]) -> dict[str, Any]:
    """Values pinned on the key beat the header's."""
    if len(header) > _LONGEST:
        raise invalid(f"x-gateway-context is over {_LONGEST:,} bytes.", _HINT)
    try:
        given = read_strictly(header, _DEEPEST) if header else {}
    except AgentError:
        raise invalid("x-gateway-context must be a JSON object that gives each name once.", _HINT) from None
    values = {name: value for name, value in given.items() if value is not None} | dict(pinned)
    for name, param in declared.items():
        if name not in values:
            if param.required:
                raise missing(name)
        elif type(_typed(values[name], param) if name in pinned else values[name]) not in _TYPES[param.type]:
            raise unusable(name, f"must be a {param.type}")
    return values


def missing(name: str) -> AgentError:
    return invalid(f"Missing required thread context param: {name}", _HINT)


def unusable(name: str, rule: str) -> AgentError:
    return invalid(f'Thread context param "{name}" {rule}', _HINT)


def _typed(pinned: str, param: Param) -> Any:
    """A key stores every value as text."""
    try:
        return pinned if param.type == "string" else msgspec.json.decode(pinned)
    except ValueError:
        return pinned
