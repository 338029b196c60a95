"""Warns about the config that is serving, and keeps count of the organisations that it names and the store lacks."""

import asyncio
import logging

from gateway.config.schema import Config
from gateway.config.warnings import config_warnings, named_orgs, unknown_org_warnings, unknown_orgs
from gateway.store.directory import Directory, Revision

log = logging.getLogger("gateway")


class ConfigChecks:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._config: Config | None = None
        self._unknown: dict[str, list[str]] = {}
        self._checked_at: Revision | None = None

    async def check(self, config: Config, revision: Revision) -> int:
        """Returns how many organisations are unknown. It warns once for each config. Raises StoreError."""
        if config is not self._config:
            for warning in config_warnings(config):
                log.warning("%s", warning)
            self._config, self._unknown, self._checked_at = config, named_orgs(config), None
        if self._unknown and revision != self._checked_at:  # an organisation is never removed
            existing = await self._directory.org_names()
            if self._checked_at is None:
                for warning in await asyncio.to_thread(unknown_org_warnings, self._unknown, existing):
                    log.warning("%s", warning)
            self._unknown = {name: self._unknown[name] for name in unknown_orgs(self._unknown, existing)}
            self._checked_at = revision
        return len(self._unknown)
