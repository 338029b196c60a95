"""The replicas under test, their stores, their config, and who may call them."""

import asyncio
import sys
import threading
import time
from contextlib import closing
from types import SimpleNamespace

from bench import places
from bench.processes import Process
from bench.soak.stand_in import FLAT_PRICE, StandIn
from tests.support.gateways import NO_LIMIT, Served, merged, provider
from tests.support.issuers import ScriptedIssuer
from tests.support.servers import PostgresServer, RedisServer, free_port
from tests.support.storing import storing_provider
from tests.support.upstream import Upstream

TIMEOUTS = {"connect": 5, "idle": 6, "request": 6, "total": 30}  # long enough for a machine that is busy
BLOCKED_TEXT = "EMP-123456"
STORING = "stores"  # the provider of batches and background responses
THRIFTY_TOP_UP = "0.002"  # enough for some twenty calls, so that holds compete and credit runs out
_JOB_LASTS = 120  # a JWT's life, in seconds
_JOBS = 500  # subjects


def _config(stand_in, issuer):
    """That of the search for expensive inputs, with prices, retries, and the features that it leaves off."""
    api, price = stand_in.api_url, FLAT_PRICE / 1e9
    config, at_api = places.config(stand_in), places.config(SimpleNamespace(url=api))
    storing = SimpleNamespace(url=stand_in.storing_url)
    parameters = {"type": "object", "properties": {"id": {"type": "integer"}, "note": {}}, "required": ["id"]}
    tools = {**at_api["tools"], "get_item": {"url": f"{api}/items/{{id}}", "parameters": parameters}}
    filters = {"secrets": "mask", "patterns": {"employee": {"match": "EMP-[0-9]{6}", "mode": "block"}}}
    roomy = {**NO_LIMIT, "concurrent": 10_000, "tokens_per_minute": 10**9}
    changes = {
        "retries": {"max": 2, "cooldown": 1},
        "timeouts": TIMEOUTS,
        "limits": {"key": roomy, "org": roomy},
        "providers": {STORING: provider(storing, prices=storing_provider(storing)["prices"])},
        "models": {"either": ["up/m", "only-anthropic/m"]},
        "tools": {name: {**tool, "price": price} for name, tool in tools.items()},
        "mcp": {"server": {"url": f"{api}/mcp", "price": price}},
        "egress": {
            "allow": [api, *(f"{host}:{stand_in.tunnel_port}" for host in ("127.0.0.1", "localhost"))],
            "hosts": {api: {"price": price}},
        },
        "identity": [issuer.entry(name="jobs", org="jobs", budget=10_000, per="day")],
        "alerts": {"webhook": f"{stand_in.hooks_url}/alert", "balance_below": 0.001},
        "orgs": {
            "filtered": {"filters": {**filters, "webhook": {"url": f"{stand_in.hooks_url}/filter", "timeout": 6}}},
            "hostile": {"filters": {"secrets": "observe"}, "limits": {"org": {"per_minute": 100, "burst": 30}}},
        },
    }
    return merged(config, changes)


class Replica(Served):
    def __init__(self, folder, config):
        folder.mkdir()
        self.port, self.proxy_port, ops = free_port(), free_port(), f"127.0.0.1:{free_port()}"
        self.url, self.ops_url = f"http://127.0.0.1:{self.port}", f"http://{ops}"
        own = {"listen": f"127.0.0.1:{self.port}", "ops": {"listen": ops}}
        super().__init__(folder, merged(config, {**own, "proxy": {"listen": f"127.0.0.1:{self.proxy_port}"}}), {})
        self.http.headers["connection"] = "close"  # so that looking at it leaves no socket open

    def start(self, rig):
        command = [
            sys.executable,
            "-m",
            "bench.soak.replica",
            self.folder / "allocated",
            "serve",
            "--config",
            self.path,
        ]
        self.process = Process(command, self.port, self.folder / "log")
        rig.callback(self.process.stop)

    def memory(self):
        """Resident memory leaves out the pages of program files, which the kernel drops and reads again as it likes."""
        objects, from_malloc = map(int, (self.folder / "allocated").read_text().split())
        return {"resident_mb": self.process.memory("RssAnon"), "objects": objects, "malloc_mb": from_malloc / 1e6}

    def in_use(self):
        found = {"Dollars held": self.metric("held_usd"), "Running calls": self.metric("in_flight")}
        found["Tasks"] = self.metric("tasks")
        time.sleep(0.3)  # for the scrape's own socket to close
        return found | {"Sockets": self.process.sockets()}


class Fleet:
    """One replica has SQLite and limits in memory. More share PostgreSQL and Redis."""

    def __init__(self, rig, folder, count):
        self.loop = asyncio.new_event_loop()  # for the servers that run in this process
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.stand_in = StandIn(rig, folder)
        self.issuer = ScriptedIssuer(rig.enter_context(closing(Upstream(self.loop))))
        config, self.stores = _config(self.stand_in, self.issuer), {}
        if count > 1:
            postgres = rig.enter_context(closing(PostgresServer(durable=True))).start()
            redis = rig.enter_context(closing(RedisServer())).start()
            config |= {"store": postgres.new_database(), "limiter": redis.url()}
            self.stores = {"PostgreSQL": postgres, "Redis": redis}
        self.replicas = [Replica(folder / f"replica-{number + 1}", config) for number in range(count)]
        self.first = first = self.replicas[0]
        self.keys = {
            "default": first.new_org("default", "10000"),
            "budgeted": first.new_org("budgeted", "10000", budget_usd="10000", per="day"),
            "filtered": first.new_org("filtered", "10000"),
            "thrifty": first.new_org("thrifty", THRIFTY_TOP_UP),
        }
        first.new_org("jobs", "10000")
        self.hostile_keys = {
            "usual": first.new_org("hostile", "1000000"),
            "limited": first.new_key("hostile", agent="limited"),
            "poor": first.new_org("broke", None),
        }
        self._token, self._token_at = "", 0
        for replica in self.replicas:
            replica.start(rig)

    def credential(self, who, chance):
        """A new job starts each second, with a JWT of its own."""
        if who != "jobs":
            return self.keys[who]
        if (now := time.time()) > self._token_at + 1:
            claims = {"sub": f"job-{chance.randrange(_JOBS)}", "exp": now + _JOB_LASTS}
            self._token, self._token_at = self.issuer.token(self.first, **claims), now
        return self._token
