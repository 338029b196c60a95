"""Holds kept in memory, for a store that has one server. They end with the process, as its calls do.

Stored holds are taken off the funds, and are not counted as held: they last too long for a call to wait for them.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from gateway.billing.budgets import Budget
from gateway.billing.holds import Funds, Hold, size_hold
from gateway.common.bounded import BoundedMap, add_to
from gateway.common.locks import KeyedLock
from gateway.errors import AgentError, Code
from gateway.store.database import Database, HoldRequest, Insert, Step, commit_once
from gateway.store.directory import Directory
from gateway.store.records import Record
from gateway.store.stored_holds import StoredHolds, StoredTotals, opened_by

_MOST_REMEMBERED = 200_000

_Spend = BoundedMap[str, tuple[int, int]]  # since when, and how much


class _Held(Struct):
    org: str
    key_id: str
    of_balance: int
    of_budget: int


class LocalBackend:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._directory = Directory(database)
        self._stored_holds = StoredHolds(database)
        # Copies of stored totals. They are set and commits are made under one lock, so a charge counts once.
        self._lock = asyncio.Lock()
        self._balances: BoundedMap[str, int] = BoundedMap(_MOST_REMEMBERED)
        self._spend: _Spend = BoundedMap(_MOST_REMEMBERED)
        self._org_spend: _Spend = BoundedMap(_MOST_REMEMBERED)
        self._stored: BoundedMap[str, StoredTotals] = BoundedMap(_MOST_REMEMBERED)  # by organisation
        self._loading = KeyedLock()  # by key, so that calls which arrive together share one read
        self._uncharged: set[str] = set()  # keys whose spend is being read, and has not changed since the read began
        self._holds: dict[str, _Held] = {}
        self._held_by_org: Counter[str] = Counter()
        self._held_by_key: Counter[str] = Counter()
        self._held_of_org_budget: Counter[str] = Counter()  # also counts calls that need no balance

    async def hold(self, request: HoldRequest) -> Hold:
        self._release(request.request_id)
        try:
            if (sources := self._sources(request)) is not None:
                return self._take(request, sources)
        except AgentError as refusal:
            if refusal.error_code is not Code.INSUFFICIENT_CREDITS:  # credit may have been added this moment
                raise
        while True:
            if request.principal.budget is not None:
                await self._load_spend(request)
            async with self._lock:
                await self._load_balance(request.principal.org)
                await self._load_stored(request.principal.org)
                if budget := request.principal.org_budget:
                    await self._load_org_spend(budget, request.now)
                if (sources := self._sources(request)) is not None:  # or the spend was forgotten meanwhile
                    return self._take(request, sources)

    async def commit(self, steps: Sequence[Insert], records: Sequence[Record]) -> None:
        async with self._lock:
            if not await commit_once(self._database, self._database.write(*steps), records):
                self._forget_totals()
            for hold in opened_by(steps):
                self._stored.pop(hold.org, None)
                self._release(hold.id)
            self._count(records)

    async def end_stored_hold(self, org: str, steps: Sequence[Step], records: Sequence[Record]) -> None:
        async with self._lock:
            try:
                await self._database.write(*steps)
            except BaseException:
                self._forget_totals()
                raise
            self._stored.pop(org, None)
            self._count(records)

    async def held(self, org: str | None = None) -> dict[str, int]:
        held = await self._stored_holds.held(org)
        held.update({name: amount for name, amount in self._held_by_org.items() if org in (None, name)})
        return dict(+held)

    async def refresh(self, changed: bool) -> None:
        if changed:
            async with self._lock:
                self._balances.clear()  # spend stays: only calls change it

    async def close(self) -> None:
        pass

    def _forget_totals(self) -> None:
        """After a write whose outcome is not known: they may or may not count it."""
        for totals in (self._balances, self._spend, self._org_spend, self._stored, self._uncharged):
            totals.clear()

    def _count(self, records: Sequence[Record]) -> None:
        for record in records:
            self._release(record.request_id)
            if record.org and record.org in self._balances:
                self._balances[record.org] -= record.debit
            if record.key_id and (record.cost or record.own_key_cost):
                self._uncharged.discard(record.key_id)
            for spend, name in ((self._spend, record.key_id), (self._org_spend, record.org)):
                if name and name in spend:
                    since, spent = spend[name]
                    if record.time >= since:
                        spend[name] = (since, spent + record.cost + record.own_key_cost)

    def _sources(self, request: HoldRequest) -> list[Funds] | None:
        """None if a total must be read first."""
        principal, sources, stored = request.principal, [], self._stored.get(request.principal.org)
        if request.needs_balance:
            if stored is None or principal.org not in self._balances:
                return None
            left = self._balances[principal.org] - stored.of_balance
            sources.append(Funds(left, self._held_by_org[principal.org], Code.INSUFFICIENT_CREDITS))
        for budget in principal.budgets():
            name = budget.key_id or budget.org
            spend, held = (
                (self._spend, self._held_by_key) if budget.key_id else (self._org_spend, self._held_of_org_budget)
            )
            if stored is None or (spent := _known(spend, name, budget.start(request.now))) is None:
                return None
            spent += stored.by_key.get(name, 0) if budget.key_id else stored.of_org_budget
            sources.append(Funds(budget.limit - spent, held[name], budget))
        return sources

    async def _load_org_spend(self, budget: Budget, now: float) -> None:
        """It is short enough to be read between commits."""
        if _known(self._org_spend, budget.org, budget.start(now)) is None:
            self._org_spend.put(budget.org, (budget.start(now), await self._directory.spent_of(budget, now)))

    async def _load_balance(self, org: str) -> None:
        rows = await self._database.fetch("SELECT balance FROM balances WHERE org = $1", org)
        self._balances.put(org, rows[0]["balance"] if rows else 0)

    async def _load_stored(self, org: str) -> None:
        if org not in self._stored:
            self._stored.put(org, await self._stored_holds.totals_of(org))

    async def _load_spend(self, request: HoldRequest) -> None:
        """The read may be long, so commits go on beside it. If one of them charges this key, it is read again.

        That ends, since the key's new calls wait here.
        """
        principal, key_id = request.principal, request.principal.key_id
        async with self._loading[key_id]:
            try:
                while _known(self._spend, key_id, principal.period_start(request.now)) is None:
                    self._uncharged.add(key_id)
                    spent = await self._directory.spend(principal, request.now)
                    async with self._lock:  # a commit that is under way ends first
                        if key_id in self._uncharged:
                            self._spend.put(key_id, (principal.period_start(request.now), spent))
            finally:
                self._uncharged.discard(key_id)

    def _take(self, request: HoldRequest, sources: list[Funds]) -> Hold:
        hold = size_hold(request.quote, sources)
        held = self._holds[request.request_id] = _Held(
            request.principal.org, request.principal.key_id, hold.amount * request.needs_balance, hold.amount
        )
        self._held_by_org[held.org] += held.of_balance
        self._held_by_key[held.key_id] += held.of_budget
        self._held_of_org_budget[held.org] += held.of_budget
        return hold

    def _release(self, request_id: str) -> None:
        if held := self._holds.pop(request_id, None):
            add_to(self._held_by_org, held.org, -held.of_balance)
            add_to(self._held_by_key, held.key_id, -held.of_budget)
            add_to(self._held_of_org_budget, held.org, -held.of_budget)


def _known(spend: _Spend, name: str, start: int) -> int | None:
    since, spent = spend.get(name, (None, 0))
    return spent if since == start else None
