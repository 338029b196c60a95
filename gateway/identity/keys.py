"""Authentication by gateway key."""

from collections.abc import Mapping

from gateway.access.keys import GatewayKey, digest_of, presented_key
from gateway.common.batching import Batcher, Job
from gateway.common.bounded import BoundedMap
from gateway.errors import Code
from gateway.errors.error import as_denial, failure
from gateway.identity.principal import Principal
from gateway.store.serving import Store

_MOST_CACHED = 250_000
_BATCH_SIZE = 100


class KeyAuthenticator:
    """It caches the keys that it has seen, until any key is changed or revoked."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: BoundedMap[str, GatewayKey] = BoundedMap(_MOST_CACHED)
        self._edits = store.revision.edits
        self._lookups: Batcher[str, GatewayKey | None] = Batcher(self._look_up, _BATCH_SIZE)

    async def authenticate(self, headers: Mapping[bytes, bytes], now: float) -> Principal:
        """Raises UNAUTHORIZED, in the same words whatever is wrong."""
        key = None
        if secret := presented_key(headers):
            digest = digest_of(secret)
            key = self._current_cache().get(digest) or await self._lookups.submit(digest)
        if key is None or not key.is_valid(now):
            reason = "No valid key" if key is None else f"Key {key.id} has expired or was revoked"
            raise as_denial(failure(Code.UNAUTHORIZED), reason)
        return Principal.of(key)

    def _current_cache(self) -> BoundedMap[str, GatewayKey]:
        if self._edits != self._store.revision.edits:
            self._cache, self._edits = BoundedMap(_MOST_CACHED), self._store.revision.edits
        return self._cache

    async def _look_up(self, jobs: list[Job[str, GatewayKey | None]]) -> None:
        cache = self._current_cache()  # a key that is revoked during the read goes into a cache that is then dropped
        found = await self._store.directory.keys_with_digests([job.item for job in jobs])
        for digest, key in found.items():
            cache.put(digest, key)
        for job in jobs:
            job.answer(found.get(job.item))
