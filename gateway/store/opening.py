"""From the config's `store` and `limiter` to the things they name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.common.clock import Clock
from gateway.limits.limiter import Limiter, MemoryLimiter
from gateway.store.database import Database, StoreError
from gateway.store.directory import Directory
from gateway.store.sqlite import Sqlite

if TYPE_CHECKING:
    from gateway.store.postgres import Postgres

_REPORT_WAIT, _LOOK_WAIT = 30.0, 3.0


def sqlite_path(url: str, folder: Path) -> Path | None:
    """None for another engine's URL. A relative path starts at `folder`."""
    return folder / Path(url.removeprefix("sqlite:///")).expanduser() if url.startswith("sqlite:///") else None


async def open_database(url: str, folder: Path, report_wait: float = _REPORT_WAIT, *, create: bool = True) -> Database:
    """Migrates it too. Without `create`, raises NoStore where there is none."""
    path = sqlite_path(url, folder)
    return await Sqlite.open(path, create=create) if path else await open_postgres(url, report_wait, create=create)


async def open_postgres(url: str, report_wait: float, *, create: bool = True) -> "Postgres":
    return await _postgres().open(url, report_wait, create=create)


async def read_org_names(url: str, folder: Path) -> list[str]:
    """Neither creates nor migrates the store, which an older release may be serving. Raises StoreError."""
    path = sqlite_path(url, folder)
    database: Database = Sqlite(path) if path else _postgres()(url, _LOOK_WAIT)
    try:
        return await Directory(database).org_names()
    finally:
        await database.close()


async def open_limiter(url: str, clock: Clock) -> Limiter:
    if url == "memory":
        return MemoryLimiter(clock)
    with _extra("redis", "a Valkey or Redis limiter"):
        from gateway.store.valkey import ValkeyLimiter
    return await ValkeyLimiter.open(url, clock)


def _postgres() -> type["Postgres"]:
    with _extra("postgres", "a PostgreSQL store"):
        from gateway.store.postgres import Postgres
    return Postgres


@contextmanager
def _extra(name: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"in the gateway's source folder, run: pip install '.[{name}]'"
        raise StoreError(f"{purpose} needs the package {error.name}; {advice}") from None
