"""The address guard. It stands between the resolver and the socket, so the address checked is the address dialled."""

import errno
import ipaddress
import socket
import ssl

import httpx
from aiohttp.abc import AbstractResolver, ResolveResult

from gateway.access.addresses import Address, AddressRule, literal_address
from gateway.access.hosts import DEFAULT_PORTS
from gateway.upstream.network import NetworkOptions
from gateway.upstream.transport import AiohttpTransport


class Guard(AbstractResolver):
    def __init__(self, rule: AddressRule, resolver: AbstractResolver) -> None:
        self._rule = rule
        self._resolver = resolver

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = await self._resolver.resolve(host, port, family)
        for result in results:
            self._check(ipaddress.ip_address(result["host"]), port)
        return results

    def check_literal(self, host: str, port: int) -> None:
        """aiohttp dials an address without asking the resolver, and a proxy resolves `localhost` for itself."""
        if address := literal_address(host):
            self._check(address, port)

    async def close(self) -> None:
        await self._resolver.close()

    def _check(self, address: Address, port: int) -> None:
        is_own_port = any(port == own for _, own in self._rule.listeners)
        self._rule.check(address, port, is_local=is_own_port and _is_local(address))


class GuardedTransport(httpx.AsyncBaseTransport):
    """For hosts that a caller can choose. Its pools are its own, so it never borrows an unchecked connection."""

    def __init__(
        self, settings: NetworkOptions, tls: ssl.SSLContext, resolver: AbstractResolver, rule: AddressRule
    ) -> None:
        self._settings = settings
        self._guard = Guard(rule, resolver)
        self._direct = AiohttpTransport(settings, tls, self._guard, adds_headers=False)
        self._proxied = AiohttpTransport(settings, tls, resolver, adds_headers=False)  # it dials the proxy alone

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        host, port = url.raw_host.decode(), url.port or DEFAULT_PORTS[url.scheme]
        self._guard.check_literal(host, port)
        transport = self._proxied if self._settings.proxy_for(url.scheme, host, port) else self._direct
        return await transport.handle_async_request(request)

    async def aclose(self) -> None:
        await self._direct.aclose()
        await self._proxied.aclose()


def _is_local(address: Address) -> bool:
    """Only an address of this machine can be bound. Binding sends nothing."""
    address = getattr(address, "ipv4_mapped", None) or address
    try:
        with socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as probe:
            probe.bind((str(address), 0))
    except OSError as error:  # any other failure, such as a want of descriptors, proves nothing
        return error.errno != errno.EADDRNOTAVAIL
    return True
