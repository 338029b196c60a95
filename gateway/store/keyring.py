"""The keys that a server has seen, and the look-up of those that it has not."""

import asyncio

from gateway.access.keys import Key, digest_of
from gateway.common.bounded import BoundedMap
from gateway.store.directory import Directory

_MOST_KEYS = 250_000
_MOST_AT_ONCE = 32


class Keyring:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._known: BoundedMap[str, Key] = BoundedMap(_MOST_KEYS)
        self._gathering: tuple[list[str], asyncio.Task[dict[str, Key]]] | None = None

    async def find(self, secret: bytes) -> Key | None:
        """Calls that arrive together share one read of the store."""
        digest = digest_of(secret)
        if key := self._known.get(digest):
            return key
        if self._gathering is None or len(self._gathering[0]) == _MOST_AT_ONCE:
            digests: list[str] = []
            self._gathering = (digests, asyncio.create_task(self._read(digests)))
        self._gathering[0].append(digest)
        return (await asyncio.shield(self._gathering[1])).get(digest)

    def forget(self) -> None:
        self._known = BoundedMap(_MOST_KEYS)

    async def _read(self, digests: list[str]) -> dict[str, Key]:
        # A key that is revoked during the read goes into the map that was forgotten.
        self._gathering, known = None, self._known
        found = await self._directory.keys_with_digests(digests)
        for digest, key in found.items():
            known.put(digest, key)
        return found
