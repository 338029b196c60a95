"""Swaps the config while calls run."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from pathlib import Path

from gateway.config.load import LoadedConfig, load
from gateway.config.problems import ConfigError
from gateway.pipeline.services import Services
from gateway.rules.rulebook import Rulebook

log = logging.getLogger("gateway")

_LOOK_EVERY = 0.4
_NEED_A_RESTART = ("listen", "ops.listen", "store", "limiter", "traces")

Stamps = dict[Path, tuple[int, ...] | None]


class Reloader:
    def __init__(self, services: Services, environment: Mapping[str, str], adopt: Callable[[Rulebook], None]) -> None:
        self._services = services
        self._environment = environment
        self._adopt = adopt
        self._first: LoadedConfig = services.rules.loaded
        self._files = set(self._first.files)
        self._stamps = _stamps(self._files)
        self._is_requested = False

    def request_reload(self) -> None:
        self._is_requested = True

    async def watch(self) -> None:
        previous = self._stamps
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            current = _stamps(self._files)
            # A file is read once it has stopped changing. Half of one can be a valid config, without its denies.
            if self._is_requested or (current != self._stamps and current == previous):
                self._is_requested, self._stamps = False, current
                await self.reload()
            previous = current

    async def reload(self) -> None:
        try:
            rules = await asyncio.to_thread(self._read)
            self._adopt(rules)
        except Exception as error:
            is_bug = not isinstance(error, ConfigError)
            log.error("config not reloaded, and the old one still serves: %s", "" if is_bug else error, exc_info=is_bug)
            self._services.metrics.reloaded(is_good=False)
            self._files |= getattr(error, "files", set())  # so that mending a secret file is noticed
        else:
            self._files = set(rules.loaded.files)
            self._services.metrics.reloaded(is_good=True)
            log.info("config %s loaded", rules.loaded.digest)
            for name in _NEED_A_RESTART:
                if attrgetter(name)(rules.config) != attrgetter(name)(self._first.config):
                    log.warning("the change to %s takes effect at the next start", name)
        self._stamps = {path: self._stamps.get(path, stamp) for path, stamp in _stamps(self._files).items()}

    def _read(self) -> Rulebook:
        path = self._first.path
        loaded = load(path, self._environment)
        if path and not path.stat().st_size:
            raise ConfigError(f"{path} is empty; write {{}} to mean the defaults")
        return Rulebook(loaded)


def _stamps(paths: Iterable[Path]) -> Stamps:
    def stamp(path: Path) -> tuple[int, ...] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return {path: stamp(path) for path in paths}
