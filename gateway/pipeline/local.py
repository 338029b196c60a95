"""Calls that the gateway answers itself."""

from collections.abc import Sequence
from typing import Any

from gateway.billing.money import usd
from gateway.dialects.base import Dialect
from gateway.errors import AgentError, Code
from gateway.errors.error import failure
from gateway.limits.buckets import Limit, Scope
from gateway.pipeline.call import Call, Kind, Reply, json_reply
from gateway.pipeline.model import InDialect

_LOOKING_AT_CREDITS = Limit(per_minute=1200, burst=200)


class ModelList(InDialect):
    """What this key may call, in a shape that the OpenAI, Anthropic and Gemini SDKs can each read."""

    def __init__(self, call: Call, dialect: Dialect, model: str | None = None) -> None:
        super().__init__(call, dialect)
        self._model = model

    async def authorise(self) -> Reply:
        call, models = self.call, self.call.rules.models
        is_for_google = b"x-goog-api-key" in call.downstream.headers
        if self._model:
            if not any(self._may_call(route.name) for route in models.resolve(self._model)):
                raise failure(Code.MODEL_NOT_FOUND)
            return json_reply((_google_entry if is_for_google else _entry)(self._model))
        names = [name for name, targets in models.listed().items() if any(map(self._may_call, targets))]
        if is_for_google:
            return json_reply({"models": list(map(_google_entry, names))})
        ends = {"first_id": names[0] if names else None, "last_id": names[-1] if names else None}
        return json_reply({"object": "list", "data": list(map(_entry, names)), "has_more": False, **ends})

    def _may_call(self, target: str) -> bool:
        rules, key = self.call.rules, self.call.key
        provider = rules.models.providers[target.partition("/")[0]]
        is_reachable = provider.keys_for(key.org) and not rules.egress.is_denied(provider.origin, key.org)
        return bool(is_reachable) and rules.decide(key, "call", f"model:{target}").allowed


def _google_entry(name: str) -> dict[str, Any]:
    return {"name": f"models/{name}", "displayName": name}


def _entry(name: str) -> dict[str, Any]:
    return {
        "id": name,
        "object": "model",
        "created": 0,
        "owned_by": name.partition("/")[0] if "/" in name else "gateway",
        "type": "model",
        "display_name": name,
        "created_at": "1970-01-01T00:00:00Z",
    }


class Credits(Kind[None]):
    def scopes(self) -> Sequence[Scope]:
        """A bucket of its own: checking the balance must not use up the calls that it pays for."""
        return [Scope("credits", self.call.key.id, _LOOKING_AT_CREDITS)]

    async def authorise(self) -> Reply:
        key, store = self.call.key, self.call.services.store
        org = await store.directory.org(key.org) or {"balance": 0, "spent": 0}
        held = await store.ledger.books.held(key.org)
        budget = None
        if key.budget is not None:
            spent = await store.directory.key_spend(key, self.call.record.time)
            left = max(0, key.budget - spent)
            budget = {
                "limit_usd": usd(key.budget),
                "per": key.period,
                "spent_usd": usd(spent),
                "remaining_usd": usd(left),
            }
        return json_reply(
            {
                "org": key.org,
                "mode": self.call.rules.config.billing.mode,
                "balance_usd": usd(org["balance"]),
                "held_usd": usd(held.get(key.org, 0)),
                "spent_usd": usd(org["spent"]),
                "budget": budget,
            }
        )


class Refusal(Kind[None]):
    """A request that no route serves. It needs no key to be told so."""

    needs_key = False

    def __init__(self, call: Call, dialect: Dialect | None, error: AgentError) -> None:
        super().__init__(call)
        self._told = InDialect(call, dialect) if dialect else Kind(call)
        self._error = error

    async def authorise(self) -> Reply:
        raise self._error

    def error_reply(self, error: AgentError, document: dict[str, Any]) -> Reply:
        return self._told.error_reply(error, document)
