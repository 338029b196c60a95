"""What the filters report of a call: kinds and places, and never a value."""

import heapq
from collections.abc import Iterable, Sequence

from msgspec import Struct

from gateway.errors import AgentError, Code
from gateway.errors.error import as_denial, changed, failure
from gateway.filters.matches import UNSCANNABLE

WEBHOOK, PYTHON = "webhook", "python"
MOST_FINDINGS = 20  # in one record
ACTIONS = ("block", "error", "replace", "mask", "observe")  # the gravest first

_MOST_NAMED = 3
_HINT = (
    "Do not resend this content, or encode it to get it through. Remove it from the request, earlier messages"
    " included, or tell the user that the gateway's filters refused it."
)
_HINT_IF_UNSCANNABLE = "Send it in a form that can be scanned, or tell the user that the gateway's filters refused it."


class Finding(Struct, gc=False):
    kind: str
    place: str
    action: str
    count: int = 1


def gravest(findings: Iterable[Finding]) -> list[Finding]:
    """As many as a record keeps. Each kind is named once before any is named again."""
    first: dict[tuple[str, str], Finding] = {}
    ranks = [
        (first.setdefault((each.kind, each.action), each) is not each, ACTIONS.index(each.action), number, each)
        for number, each in enumerate(findings)
    ]
    return [rank[-1] for rank in heapq.nsmallest(MOST_FINDINGS, ranks)]


def blocked(findings: Sequence[Finding], problem: str | None = None) -> AgentError:
    """`problem` is why something could not be scanned or masked."""
    named = [
        f"{each.place} cannot be scanned" if each.kind == UNSCANNABLE else f"{each.kind} in {each.place}"
        for each in findings[:_MOST_NAMED]
    ]
    more = ", and more" * (len(findings) > _MOST_NAMED)
    message = f"The gateway's filters blocked this request: {', '.join(named)}{more}{f' ({problem})' * bool(problem)}."
    hint = _HINT_IF_UNSCANNABLE if all(each.kind == UNSCANNABLE for each in findings) else _HINT
    return as_denial(failure(Code.CONTENT_BLOCKED, message, hint=hint, kind=findings[0].kind, place=findings[0].place))


def blocked_by(kind: str, reason: str) -> AgentError:
    """A filter's reason may quote the request, so the audit treats it as it does an upstream's wording."""
    message = f"The gateway's {kind} filter blocked this request."
    hint = f'The filter said: "{reason}" {_HINT}' if reason else _HINT
    error = failure(Code.CONTENT_BLOCKED, message, hint=hint, kind=kind, place="request")
    return as_denial(changed(error, has_upstream_hint=bool(reason)))
