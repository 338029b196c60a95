"""One replica, from start to shutdown."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from socket import socket
from typing import Any

from aiohttp.abc import AbstractResolver

from gateway.app.listeners import Listener, address_of, bind, url_of
from gateway.app.reloading import Reloader
from gateway.common.clock import Clock
from gateway.config.load import Loaded
from gateway.config.problems import ConfigError
from gateway.errors import Code
from gateway.errors.error import failure
from gateway.pipeline.services import Services
from gateway.routes.agents import AgentsApp
from gateway.routes.ops import OpsApp
from gateway.rules.rulebook import Rulebook
from gateway.store.database import StoreError
from gateway.store.opening import open_database, open_limiter
from gateway.store.serving import Store
from gateway.telemetry.lines import LineWriter
from gateway.telemetry.logs import LogHandler
from gateway.telemetry.tracing import open_tracer
from gateway.upstream.network import Settings
from gateway.upstream.transports import Transports

log = logging.getLogger("gateway")

_LAST_WORDS = 5.0  # for interrupted calls to settle and say why, and then for the last charges to be stored


class Gateway:
    """Use `opened` to make one, and `serve` to run it until `stop`."""

    def __init__(
        self,
        services: Services,
        sockets: tuple[socket, socket],
        environment: Mapping[str, str],
        resolver: AbstractResolver | None,
    ) -> None:
        self.services = services
        self.url, self.ops_url = map(url_of, sockets)
        self.reloader = Reloader(services, environment, self._adopt)
        self.log_handler: LogHandler | None = None
        self._listeners = list(map(address_of, sockets))
        self._environment = environment
        self._resolver = resolver
        self._app = AgentsApp(services)
        self._agents, self._ops = Listener(self._app, sockets[0]), Listener(OpsApp(services), sockets[1])
        self._stopping, self._hurrying = asyncio.Event(), asyncio.Event()
        self._chores: set[asyncio.Task[None]] = set()

    def stop(self) -> None:
        """Drains. Asked a second time, it ends the open calls at once."""
        (self._hurrying if self._stopping.is_set() else self._stopping).set()

    async def serve(self) -> None:
        services = self.services
        agents, ops = asyncio.create_task(self._agents.listen()), asyncio.create_task(self._ops.listen())
        self._start(services.store.keep_fresh())
        self._start(self.reloader.watch())
        self._start(_every(0.25, self._check_timeouts))
        self._start(_every(1, services.store.save_traffic))
        self._start(_every(600, lambda: services.store.prune(services.rules.config.audit_days)))
        log.info("serving agents on %s and operations on %s", self.url, self.ops_url)

        await self._stopping.wait()
        await self._drain(agents)
        self._ops.should_exit = self._ops.force_exit = True
        await ops
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)

    async def _drain(self, agents: asyncio.Task[None]) -> None:
        shutdown = self.services.rules.config.shutdown
        self.services.is_draining = True
        log.info("draining for up to %g s; signal again to end the open calls now", shutdown.delay + shutdown.grace)
        hurry = self._start(self._hurrying.wait())
        await asyncio.wait([hurry], timeout=shutdown.delay)
        self._agents.should_exit = True
        await asyncio.wait([agents, hurry], timeout=shutdown.grace, return_when=asyncio.FIRST_COMPLETED)
        self._app.pipeline.interrupt_all(
            failure(Code.GATEWAY_UNAVAILABLE, "The gateway is shutting down.", retry_after=1)
        )
        await asyncio.wait([agents], timeout=_LAST_WORDS)
        for connection in self._agents.connections:
            connection.transport.abort()
        await agents

    def _adopt(self, rules: Rulebook) -> None:
        """All that can fail comes first, and nothing here waits: no call sees half of a config."""
        services = self.services
        settings = Settings.of(rules.loaded, self._environment)
        _direct_audit(services.audit, rules.loaded)
        if settings != services.transports.settings:
            self._start(_retire(services.transports, services.rules.config.timeouts.total))
            services.transports = Transports(settings, self._listeners, self._resolver)
        services.rules = rules
        if self.log_handler:
            self.log_handler.redactor = rules.redactor

    async def _check_timeouts(self) -> None:
        now, timeouts = time.monotonic(), self.services.rules.config.timeouts
        for connection in (*self._agents.connections, *self._ops.connections):
            connection.check_progress(now, timeouts.request, timeouts.idle)
        self._app.pipeline.check_deadlines()

    def _start(self, chore: Coroutine[Any, Any, Any]) -> asyncio.Task[None]:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task


@asynccontextmanager
async def opened(
    loaded: Loaded, environment: Mapping[str, str], clock: Clock, resolver: AbstractResolver | None = None
) -> AsyncIterator[Gateway]:
    """Raises ConfigError or StoreError if it cannot start."""
    config = loaded.config
    async with AsyncExitStack() as cleanup:
        tracer = open_tracer(config.traces) if config.traces else None
        if tracer:
            cleanup.push_async_callback(asyncio.to_thread, tracer.close)
        database = await open_database(config.store, loaded.folder)
        cleanup.push_async_callback(database.close)
        store = Store(database, await database.open_books(), clock)
        cleanup.push_async_callback(store.close, _LAST_WORDS)
        await store.refresh()
        limiter = await open_limiter(config.limiter, clock)
        cleanup.push_async_callback(limiter.close)
        sockets = (
            cleanup.enter_context(bind(config.listen, "listen (GATEWAY_LISTEN)")),
            cleanup.enter_context(bind(config.ops.listen, "ops.listen (GATEWAY_OPS_LISTEN)")),
        )
        audit = LineWriter(1)
        cleanup.callback(audit.close)
        _direct_audit(audit, loaded)
        transport = Transports(Settings.of(loaded, environment), list(map(address_of, sockets)), resolver)
        services = Services(Rulebook(loaded), transport, store, limiter, audit, clock, tracer)
        cleanup.push_async_callback(lambda: services.transports.close())
        yield Gateway(services, sockets, environment, resolver)


def _direct_audit(audit: LineWriter, loaded: Loaded) -> None:
    try:
        audit.redirect(loaded.audit_path)
    except OSError as error:
        raise ConfigError(f"audit: cannot write to {loaded.audit_path}: {error.strerror}") from None


async def _retire(transport: Transports, longest_call: float) -> None:
    try:
        await asyncio.sleep(longest_call)
    finally:
        await transport.close()


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        with suppress(StoreError):  # an outage is reported once, where the store is watched
            await chore()
        await asyncio.sleep(seconds)
