"""Starts calls on a schedule, whatever became of those before, and notes what each caller saw."""

import asyncio
import json
import time
from typing import NamedTuple

import aiohttp

from bench.soak import callers, deferred, hostile, tunnels
from bench.soak.callers import LARGE_KINDS, MANNERS, Wrong
from bench.soak.fleet import TIMEOUTS
from bench.soak.stand_in import CALL_HEADER, CALL_PREFIX
from tests.filters.made_up import AWS

KINDS = [*callers.KINDS, *tunnels.KINDS, *deferred.KINDS, "hostile"]
_WEIGHTS = {**dict.fromkeys(LARGE_KINDS, 0.1), "conversation": 0.5, "blocked": 0.3, "tunnel-fronted": 0.3}
_WEIGHTS |= dict.fromkeys(deferred.KINDS, 0.4)  # each is several calls
_WEIGHTS["hostile"] = 3  # which now and then takes it past its rate limit
_CALLERS = {"default": 35, "budgeted": 20, "jobs": 20, "filtered": 20, "thrifty": 5}
_PATIENCE = TIMEOUTS["total"] + 40


class Seen(NamedTuple):
    """A call, as its caller saw it."""

    number: int
    kind: str
    who: str
    manner: str
    began: float
    ended: float
    outcome: str
    detail: str = ""  # what was wrong; or "host failed" for a tunnel; or the place of a hostile input


class Traffic:
    def __init__(self, fleet, chance, journal):
        self._fleet, self._chance, self._journal = fleet, chance, journal
        self.seen, self._calls_at_peak = [], 0

    async def run(self, kinds, seconds, rate):
        # The heap rises to fit the largest parse. If that came at random, a late one would look like a leak.
        self._calls_at_peak = seconds * rate / 3
        weights = [_WEIGHTS.get(kind, 1) for kind in kinds]
        # Within the gateway's own wait for a request, so that it never closes a connection as it is taken up.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2, socket_factory=callers.small_window)
        session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        async with session, asyncio.TaskGroup() as calls:
            began = time.monotonic()
            for number in range(seconds * rate):
                await asyncio.sleep(began + number / rate - time.monotonic())
                calls.create_task(self._call(session, number, self._chance.choices(kinds, weights)[0]))

    async def _call(self, session, number, kind):
        manner, who = (self._chance.choices(list(table), table.values())[0] for table in (MANNERS, _CALLERS))
        who, began = {"blocked": "filtered", "hostile": "hostile"}.get(kind, who), time.time()
        try:
            async with asyncio.timeout(_PATIENCE):
                outcome, detail = await self._make(session, number, kind, who, manner)
        except (Wrong, OSError, EOFError) as wrong:
            outcome, detail = "WRONG", repr(wrong)
        self.seen.append(Seen(number, kind, who, manner, began, time.time(), outcome, detail))
        print(json.dumps(self.seen[-1]), file=self._journal)

    async def _make(self, session, number, kind, who, manner):
        fleet, chance = self._fleet, self._chance
        replica, api_url = chance.choice(fleet.replicas), fleet.stand_in.api_url
        headers = {CALL_HEADER: str(number), "x-gateway-thread": str(number)}
        if kind == "hostile":
            place, request = hostile.chosen_request(
                chance, fleet.hostile_keys, api_url.removeprefix("http://"), headers, number < self._calls_at_peak
            )
            status, code = await hostile.send(replica.port, request)
            return code or ("OK" if status == 200 else f"status {status}"), place
        is_proxied = kind in (*tunnels.KINDS, "proxied")
        if manner == "stops in its headers":
            return await callers.half_a_head(replica.proxy_port if is_proxied else replica.port), ""
        headers["proxy-authorization" if is_proxied else "authorization"] = f"Bearer {fleet.credential(who, chance)}"
        if who == "budgeted":
            headers |= {"x-gateway-tags": f"project=p{number % 7}", "x-gateway-user": f"user-{number % 40}"}
        if kind in tunnels.KINDS:
            host_port = fleet.stand_in.tunnel_port
            outcome, has_failed = await tunnels.call(replica.proxy_port, host_port, kind, manner, headers, chance)
            return outcome, "host failed" * has_failed
        note = AWS if who == "filtered" else "nothing-secret"
        if kind in deferred.KINDS:
            caller = deferred.Caller(session, fleet.replicas, headers, manner, chance)
            return await caller.call(kind, f"{CALL_PREFIX}{number}", note), ""
        path, body, more = callers.request_for(kind, number, note, api_url, chance)
        return await callers.call(session, replica, kind, manner, path, body, headers | more, chance), ""
