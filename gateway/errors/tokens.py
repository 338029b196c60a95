"""The token counts that an error states, each read from the words around it."""

import re
from typing import NamedTuple

from gateway.errors.failed_reply import FailedReply
from gateway.errors.values import parse_count

_COUNT = r"(?<![\d.])(\d{1,3}(?:,\d{3}){1,3}|\d{1,12})(?!\d|k\b)"


def _patterns(*phrases: str) -> tuple[re.Pattern[str], ...]:
    """In order of trust. `#` marks the count."""
    return tuple(re.compile(phrase.replace("#", _COUNT)) for phrase in phrases)


_LIMIT = _patterns(
    r"context (?:length|window|size|limit)(?: limit)?(?: is| of)?(?: only)?[: (]{1,3}#(?![\d,]{0,12} \+)",
    r"max(?:imum)?(?: allowed)? (?:prompt|input|model|sequence) (?:length|tokens)(?: is| of)?[: (]{1,3}#",
    r"(?:tokens|\d|\)) > #",
    r"# maximum context length",
    r"(?:tokens allowed|allowed length|max_model_len|n_ctx|max size|token limit)(?: of| is)?[: (=]{1,3}#",
    r"(?:must be <=|have less than|cannot exceed|limit of|limit is|for this model is|supports up to) \(?#",
    r"input length should be \[\d, ?#",
)
_INPUT = _patterns(
    r"resulted in # tokens",
    r"# (?:`inputs` |input |prompt )tokens",
    r"# (?:tokens )?(?:in|from) (?:the|your) (?:input )?(?:messages|prompt)",
    r"# of text input",
    r"(?:(?:prompt|request|input) (?:contains|has|is)|keep the first)(?: at least| about)? # tokens",
    r"too long[: (]{1,3}#",
    r"context limit: # \+",
    r"\b(?:input|prompt|request)(?: token count| tokens?| length)?(?: is| of)?[: (]{1,3}(?:(?:total )?length )?#"
    r"(?:\)| tokens| exceeds| is )",
    r"(?:current length is|n_keep:|given:|- received|input token count(?: is|:)) #",
)
_TOTAL = _patterns(r"requested (?:about |a total of )?# tokens")
_OUTPUT = _patterns(r"# (?:tokens )?(?:in|for) the (?:completion|output)")
# "The maximum input length is 100" can follow from the output asked for, and is neither count.
_DERIVED_LIMIT = re.compile(r"resulting in a maximum input length of \d{1,12}")
_LOWER_BOUND = re.compile(r"at least [\d,]{1,15} input tokens")

_CAP = _patterns(r"\blimit:? #")
_REQUESTED = _patterns(r"\brequested:? ~?#")


class Overflow(NamedTuple):
    limit_tokens: int | None
    input_tokens: int | None
    is_exact: bool  # False when the upstream stopped counting the prompt at the limit


def overflow(reply: FailedReply) -> Overflow:
    text = _DERIVED_LIMIT.sub("", reply.text)
    total, output = _find(_TOTAL, text), _find(_OUTPUT, text)
    # The prompt may be itemised (messages, tools, images), so it is whatever is not output.
    remainder = total - output if total and output is not None and total > output else None
    return Overflow(
        limit_tokens=_field(reply, "n_ctx") or _find(_LIMIT, text) or None,
        input_tokens=_field(reply, "n_prompt_tokens") or remainder or _find(_INPUT, text) or None,
        is_exact=_LOWER_BOUND.search(text) is None,
    )


def above_allowance(reply: FailedReply) -> tuple[int, int] | None:
    """The tokens requested and allowed, when one request is larger than a throttle ever lets through."""
    allowed, requested = _find(_CAP, reply.text), _find(_REQUESTED, reply.text)
    return (requested, allowed) if allowed and requested and requested > allowed else None


def _field(reply: FailedReply, name: str) -> int | None:
    return next((count for part in reply.parts if (count := parse_count(part.get(name)))), None)


def _find(patterns: tuple[re.Pattern[str], ...], text: str) -> int | None:
    return next((int(found[1].replace(",", "")) for pattern in patterns if (found := pattern.search(text))), None)
