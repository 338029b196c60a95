"""Which alerts a budget or a balance calls for, and what each says."""

import hashlib
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from gateway.billing.budgets import NEVER
from gateway.billing.money import usd
from gateway.common.clock import DAY
from gateway.store.alerts import Alert
from gateway.store.budgets import Reading
from gateway.store.records import timestamp

# A call is refused before it would pass its budget, so the last cents are seldom spent. Past this share, a refusal
# means that the budget is used up. Before it, only that the call was a large one.
_NEARLY_SPENT = Decimal("0.8")
_KEPT_AFTER_PERIOD = 35 * DAY  # longer than any call, or any retrying
# Chat services read these as mentions and links.
_AS_TEXT = str.maketrans(dict.fromkeys("<>&@[]`", " "))


def budget_alerts(reading: Reading, thresholds: Sequence[Decimal], *, has_refused: bool) -> Iterator[Alert]:
    budget, spent = reading.budget, reading.spent
    for threshold in sorted(set(thresholds)):
        if spent > 0 and spent >= threshold * budget.limit:
            yield _budget_alert(reading, "budget", threshold, f"has reached {_plain(threshold * 100)}%")
        elif has_refused and threshold == 1 and spent >= _NEARLY_SPENT * budget.limit:
            yield _budget_alert(reading, "budget", threshold, "is used up, and calls are being refused")
        elif has_refused and threshold == 1:
            yield _budget_alert(reading, "budget_refusal", threshold, "has refused a call that could have exceeded it")


def balance_alert(org: str, balance: int, below: int, top_ups: int) -> Alert:
    """It can fire again once credit has been added."""
    text = f"The organisation {org} has ${usd(balance)} of credit left, which is under ${usd(below)}."
    facts = {"text": text, "kind": "balance", "org": org, "balance_usd": usd(balance), "threshold_usd": usd(below)}
    return _alert((org, below, top_ups), Decimal(0), facts, NEVER)


def _budget_alert(reading: Reading, kind: str, threshold: Decimal, event: str) -> Alert:
    budget, start, spent, key_name = reading
    whose = f"the organisation {budget.org}"
    if budget.key_id:
        name = f" ({key_name.translate(_AS_TEXT)})" if key_name else ""
        whose = f"the key {budget.key_id.translate(_AS_TEXT)}{name} in {whose}"
    facts = {
        "text": f"The {budget.title} of {whose} {event}: ${usd(spent)} of ${usd(budget.limit)} is spent.",
        "kind": kind,  # not "type", which some chat services read as their own
        "org": budget.org,
        "key_id": budget.key_id,
        "key_name": key_name,
        "threshold": float(threshold),
        "budget_usd": usd(budget.limit),
        "spent_usd": usd(spent),
        "per": budget.period,
        "period_start": timestamp(start) if budget.period else None,
    }
    return _alert((budget, start), threshold, facts, budget.end(start) + _KEPT_AFTER_PERIOD)


def _alert(subject: tuple[Any, ...], threshold: Decimal, facts: dict[str, Any], kept_until: int) -> Alert:
    """Every replica gives it the same id. The ids of one budget's alerts sort by threshold, and so are sent."""
    digest = hashlib.sha256(msgspec.json.encode([facts["kind"], *subject])).hexdigest()[:24]
    id = f"alert_{digest}_{_plain(threshold)}"
    return Alert(id, msgspec.json.encode({**facts, "id": id}).decode(), kept_until)


def _plain(number: Decimal) -> str:
    return f"{number.normalize():f}"
