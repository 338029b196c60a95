"""Translation builds a whole body as objects, so it limits how many there may be."""

from collections.abc import Callable
from typing import Any

from gateway.common.slices import Steps
from gateway.errors import AgentError
from gateway.formats.json_build import Limits, build_counted, check_buildable
from gateway.formats.json_values import Json, as_object
from gateway.translate.answer import cannot_carry

Reserve = Callable[[int], None]  # told how many bytes of memory some work is about to take; it may refuse

LIMITS = Limits(values=500_000, containers=40_000)  # about 5,000 tool calls with their results
_SUBJECT = "A request that is translated"
# Parsed, in the neutral form and written again. A string with one emoji takes four bytes for each character.
_COPIES, _BYTES_A_CONTAINER, _BYTES_A_VALUE = 4, 1000, 60


def parsed_request(body: bytes, reserve: Reserve) -> Steps[Any]:
    return _parsed(body, reserve, is_reply=False)


def parsed_reply(body: bytes, reserve: Reserve) -> Steps[Json]:
    try:
        return as_object((yield from _parsed(body, reserve, is_reply=True)))
    except AgentError as error:
        raise (cannot_carry("too many values") if error.message.startswith(_SUBJECT) else error) from None


def _parsed(body: bytes, reserve: Reserve, *, is_reply: bool) -> Steps[Any]:
    if counts := (yield from check_buildable(body, _SUBJECT, LIMITS)):
        reserve(_COPIES * len(body) + _BYTES_A_CONTAINER * counts.containers + _BYTES_A_VALUE * counts.values)
        yield  # where large work waits its turn, before anything is built
    return (yield from build_counted(body, _SUBJECT, counts, is_reply=is_reply))
