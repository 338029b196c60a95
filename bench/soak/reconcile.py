"""Sets each call's charge beside the stand-in's bill, and each failure beside the faults that were injected."""

import json
from collections import defaultdict
from typing import NamedTuple

from bench.soak import deferred
from bench.soak.stand_in import FLAT_PRICE

EQUAL, UNEXPLAINED = "Charged what was billed", "UNEXPLAINED"
# The rows of the table in docs/credits.md.
_FAILED_FIRST = "Free: the upstream failed before any output"
_ESTIMATED = "Estimated: the stream was cut or left, or had no usage"
_UNREADABLE = "Estimated: the provider garbled the results of a batch"
_ABANDONED = "Charged: an MCP call was left before the server's refusal arrived"
_WITHHELD = "Free: withheld while the store was down"
_DRAWN = "Not compared: replies that the hostile organisation dictated"
# Seconds after an outage. A breaker is probed every five, and a probe may meet one of the stand-in's faults.
_RECOVERY = {"PostgreSQL": 5, "providers": 45}
_FROM_A_BREAKER = ("TIMEOUT", "STREAM_INTERRUPTED")  # it repeats what its last probe met
_OUT_OF_CREDIT = ("INSUFFICIENT_CREDITS", "CREDITS_HELD")
_DOWN_WITH = {
    "PostgreSQL": ("GATEWAY_UNAVAILABLE", "OUTCOME_UNKNOWN", "visibly cut"),
    "providers": ("UPSTREAM_UNAVAILABLE", "UPSTREAM_OVERLOADED"),
}
_STORED = """
    SELECT thread, request_id, kind, error_code, flags, trail, (
        SELECT SUM(cost) FROM ledger WHERE org = calls.org AND kind IN ('charge', 'refund') AND ref = request_id
    ) AS charged FROM calls WHERE thread IS NOT NULL"""


class Stored(NamedTuple):
    """A call, as the store has it."""

    request_id: str = ""
    kind: str = ""
    error_code: str | None = None
    is_estimated: bool = False
    attempts: tuple[str | None, ...] = ()  # the error code of each
    charged: int = 0
    last_status: int | None = None  # the upstream's, if one arrived


class Entry(NamedTuple):
    """A part of the difference between the bill and the ledger."""

    reason: str
    billed: int
    charged: int


def stored_calls(replica):
    """By the call's number, which is its thread. The steps of a batch, and its charge, are added up."""
    found = defaultdict(Stored)
    for row in replica.sql(_STORED):
        if row["thread"].isdigit():
            earlier = found[number := int(row["thread"])]
            trail = json.loads(row["trail"] or "[]")
            found[number] = Stored(
                *(row["request_id"], row["kind"], row["error_code"] or earlier.error_code),
                earlier.is_estimated or "estimated" in (row["flags"] or ""),
                earlier.attempts + tuple(step["error_code"] for step in trail),
                earlier.charged + int(row["charged"] or 0),
                trail[-1]["upstream_status"] if trail else None,
            )
    return found


def by_call(bill):
    lines = defaultdict(list)
    for line in bill:
        lines[line.call].append(line)
    return lines


def entries(seen, stored, lines, outages):
    """Only a call's last attempt can be charged, and only a failure allows another."""
    if stored.is_estimated and any(line.fault == "poll" for line in lines):
        return [Entry(_UNREADABLE, sum(line.amount for line in lines), stored.charged)]
    lines = [line for line in lines if (line.amount if seen.kind in deferred.KINDS else line.fault != "webhook")]
    if any(line.fault == "drawn" for line in lines):
        return [Entry(_DRAWN, sum(line.amount for line in lines), stored.charged)]
    *earlier, last = lines or [None]
    found = [Entry(_FAILED_FIRST if line.fault else UNEXPLAINED, line.amount, 0) for line in earlier if line.amount]
    billed = last.amount if last else 0
    if billed or stored.charged:
        found.append(Entry(_reason(seen, stored, billed, last and last.fault, outages), billed, stored.charged))
    return found


def _reason(seen, stored, billed, fault, outages):
    has_left = seen.manner in ("hangs up", "stops reading")
    if stored.is_estimated and stored.charged:
        return _ESTIMATED if fault or has_left else UNEXPLAINED
    if stored.charged == billed:
        return EQUAL
    is_unanswered_mcp = stored.kind == "mcp" and seen.outcome == "hung up" and stored.last_status is None
    if is_unanswered_mcp and (fault, stored.charged) == ("refuse", FLAT_PRICE):
        return _ABANDONED
    if stored.charged or (seen.outcome == "OK" and not stored.error_code):  # the hostile caller reads only heads
        return UNEXPLAINED
    if fault:
        return _FAILED_FIRST
    if stored.error_code == "GATEWAY_UNAVAILABLE" and _was_down("PostgreSQL", seen, outages):
        return _WITHHELD
    return UNEXPLAINED


def has_cause(seen, lines, outages):
    """Whether the outcome is a success, or follows from something that the soak did to this very call."""
    if seen.kind == "blocked" and seen.manner != "stops in its headers" and seen.outcome == "OK":
        return False
    return (
        seen.outcome in ("OK", "refused as it should be")
        or seen.kind == "hostile"
        or (seen.kind, seen.outcome) == ("blocked", "CONTENT_BLOCKED")
        or (seen.who == "thrifty" and seen.outcome in _OUT_OF_CREDIT)
        or seen.manner.startswith(("stops", "hangs"))
        or seen.detail == "host failed"
        or any(line.fault for line in (lines if seen.kind in deferred.KINDS else lines[-1:]))
        or (not lines and seen.outcome in _FROM_A_BREAKER and _was_down("providers", seen, outages))
        or any(seen.outcome in codes and _was_down(what, seen, outages) for what, codes in _DOWN_WITH.items())
    )


def _was_down(what, seen, outages):
    return any(
        outage.what == what and outage.began <= seen.ended and seen.began <= outage.ended + _RECOVERY[what]
        for outage in outages
    )
