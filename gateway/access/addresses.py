"""The address guard's rule: which addresses a call made for an agent may connect to."""

import ipaddress
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

from gateway.errors import Code
from gateway.errors.error import as_denial, failure

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")  # leaves out NAT64, IPv4-compatible and site-local addresses
# `is_global` passes these on some Python versions.
_NOT_PUBLIC = tuple(
    map(
        ipaddress.ip_network,
        (
            "168.63.129.16/32",  # Azure's host agent
            "192.0.0.0/24",  # protocol assignments, and one cloud's metadata service
            "192.88.99.0/24",  # 6to4 relays
            "2001::/23",  # protocol assignments, Teredo among them
            "2002::/16",  # 6to4, which wraps any IPv4 address
            "3fff::/20",  # documentation
        ),
    )
)


def literal_address(host: str) -> Address | None:
    """The address that a host stands for with no look-up, if it does."""
    try:
        return ipaddress.ip_address("127.0.0.1" if f".{host}".endswith(".localhost") else host)
    except ValueError:
        return None


def is_public(address: Address) -> bool:
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _NOT_PUBLIC)


@dataclass(frozen=True)
class AddressRule:
    private_networks: Sequence[Network] = ()
    # The gateway's own listeners. One bound to every interface is listed with the unspecified address.
    listeners: Collection[tuple[Address, int]] = ()

    def permits(self, address: Address, port: int, *, is_local: bool = False) -> bool:
        """`is_local` says that the address belongs to this machine."""
        if isinstance(address, IPv6Address) and address.ipv4_mapped:
            return self._is_opened(address.ipv4_mapped) and self.permits(address.ipv4_mapped, port, is_local=is_local)
        if address.is_unspecified:  # dialling it reaches this machine
            return False
        for listening, own_port in self.listeners:
            if port == own_port and (address == listening or (listening.is_unspecified and is_local)):
                return False
        return is_public(address) or self._is_opened(address)

    def check(self, address: Address, port: int, *, is_local: bool = False) -> None:
        if not self.permits(address, port, is_local=is_local):
            message = "That host's address is not public, so the gateway will not connect to it."
            hint = "Do not try other addresses. Tell the user, whose security team can open a private network."
            raise as_denial(failure(Code.DOMAIN_NOT_ALLOWED, message, hint=hint))

    def _is_opened(self, address: Address) -> bool:
        return any(address in network for network in self.private_networks)
