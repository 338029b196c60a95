"""Connections to upstreams: names, the address guard, TLS, proxies and pools. No aiohttp exception gets out."""

import asyncio
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.connector import Connection
from yarl import URL

from gateway.access.addresses import AddressRule
from gateway.common.bounded import BoundedMap
from gateway.config.load import Loaded
from gateway.config.problems import ConfigError
from gateway.config.values import proxy_url
from gateway.errors import AgentError, Category, Code
from gateway.upstream.guard import Guard
from gateway.upstream.messages import Outbound
from gateway.upstream.wire import Wire


class NeverSent(AgentError):
    """No connection was made, so the request cannot have had any effect."""


# The first match decides. No message names an address.
_FAILURES: dict[type[Exception], tuple[Code, str]] = {
    aiohttp.InvalidURL: (Code.UPSTREAM_UNAVAILABLE, "The upstream's URL cannot be dialled."),
    TimeoutError: (Code.TIMEOUT, "Connecting to the upstream service timed out."),
    aiohttp.ClientConnectorDNSError: (Code.UPSTREAM_UNAVAILABLE, "The upstream's name did not resolve."),
    aiohttp.ClientConnectorCertificateError: (Code.UPSTREAM_UNAVAILABLE, "The TLS certificate is not trusted."),
    aiohttp.ClientSSLError: (Code.UPSTREAM_UNAVAILABLE, "The TLS handshake with the upstream failed."),
    aiohttp.ClientProxyConnectionError: (Code.UPSTREAM_UNAVAILABLE, "The outbound proxy cannot be reached."),
    aiohttp.ClientHttpProxyError: (Code.UPSTREAM_UNAVAILABLE, "The outbound proxy did not connect to the upstream."),
    Exception: (Code.UPSTREAM_UNAVAILABLE, "The upstream refused the connection or is unreachable."),
}
_UNASKED_HEADERS = ("User-Agent", "Accept", "Accept-Encoding")
_MOST_ORIGINS = 10_000


@dataclass(frozen=True)
class Settings:
    connect: float
    idle: float
    addresses: AddressRule
    proxy: str | None = field(repr=False)
    proxies_plain_http: bool
    no_proxy: tuple[str, ...]
    certificates: str | None = field(repr=False)

    @classmethod
    def of(cls, loaded: Loaded, environment: Mapping[str, str], addresses: AddressRule) -> Self:
        network, timeouts = loaded.config.network, loaded.config.timeouts

        def variable(name: str) -> str | None:
            return environment.get(name) or environment.get(name.lower())

        certificates = None
        if ca_file := network.ca_file or environment.get("SSL_CERT_FILE"):
            try:
                certificates = (loaded.folder / ca_file).read_text("ascii", errors="ignore")
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
            except (OSError, ValueError):
                raise ConfigError(f"network.ca_file: cannot read {ca_file} as PEM certificates") from None
        no_proxy = network.no_proxy or (variable("NO_PROXY") or "").split(",")
        try:
            proxy = network.proxy or ((named := variable("HTTPS_PROXY")) and proxy_url(named))
        except ValueError as error:
            raise ConfigError(f"HTTPS_PROXY: {error}") from None
        return cls(
            timeouts.connect,
            timeouts.idle,
            addresses,
            proxy or None,
            proxies_plain_http=network.proxy is not None,
            no_proxy=tuple(entry.strip().lower().removeprefix("*.").lstrip(".") for entry in no_proxy if entry.strip()),
            certificates=certificates,
        )

    def proxy_for(self, url: URL) -> str | None:
        if self.proxy is None or (url.scheme == "http" and not self.proxies_plain_http):
            return None
        names = (f".{url.raw_host}", f".{url.raw_host}:{url.port}")
        is_exempt = any(entry == "*" or name.endswith(f".{entry}") for entry in self.no_proxy for name in names)
        return None if is_exempt else self.proxy


class _Way(NamedTuple):
    """How one origin is reached."""

    pool: aiohttp.TCPConnector
    template: aiohttp.ClientRequest  # never sent: it tells the pool where to connect, and holds the usual headers


class Transport:
    def __init__(self, settings: Settings, resolver: AbstractResolver | None = None) -> None:
        self.settings = settings
        resolver = resolver or aiohttp.ThreadedResolver()
        self._guard = Guard(settings.addresses, resolver)
        context = ssl.create_default_context()
        if settings.certificates:
            context.load_verify_locations(cadata=settings.certificates)
        # Two pools, so that a guarded call can never borrow a connection that was made unguarded.
        self._open = aiohttp.TCPConnector(limit=0, ssl=context, resolver=resolver)
        self._guarded = aiohttp.TCPConnector(limit=0, ssl=context, resolver=self._guard)
        self._timeout = aiohttp.ClientTimeout(connect=settings.connect)
        self._ways: BoundedMap[tuple[str, str, bool], _Way] = BoundedMap(_MOST_ORIGINS)

    async def send(self, request: Outbound) -> Wire:
        """Returns once the request is on its way. The caller reads the reply's head, and closes it in any case."""
        url = URL(request.url, encoded=True)
        if request.guarded:
            self._guard.check_literal(url.raw_host or "", url.port or 0)
        name = (url.scheme, url.raw_authority, request.guarded)
        try:
            way = self._ways.get(name) or self._ways.put(name, self._way_to(url, request.guarded))
            connection = await self._connect(way)
        except (aiohttp.ClientError, OSError) as error:
            code, message = next(said for kind, said in _FAILURES.items() if isinstance(error, kind))
            raise NeverSent(Category.TRANSIENT, message, error_code=code) from None
        asks_proxy = way.template.proxy and url.scheme == "http"  # HTTPS goes through a tunnel instead
        target = str(url.with_fragment(None)) if asks_proxy else url.raw_path_qs
        wire = Wire(connection, self.settings.idle)
        try:
            wire.ask(request, target, way.template.headers)
        except ValueError:
            wire.close()
            raise
        return wire

    async def close(self) -> None:
        await asyncio.gather(self._open.close(), self._guarded.close())

    def _way_to(self, url: URL, is_guarded: bool) -> _Way:
        proxy = self.settings.proxy_for(url)
        template = aiohttp.ClientRequest(
            "GET",
            url.origin(),
            proxy=URL(proxy) if proxy else None,
            skip_auto_headers=_UNASKED_HEADERS if is_guarded else None,  # a provider does not mind them
        )
        return _Way(self._guarded if is_guarded and proxy is None else self._open, template)

    async def _connect(self, way: _Way) -> Connection:
        while True:
            connection = await way.pool.connect(way.template, [], self._timeout)
            unread_replies = connection.protocol  # a queue
            if not unread_replies:
                return connection
            connection.close()  # one came while it lay idle, and would be taken for the answer to this call
