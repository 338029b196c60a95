"""One spelling for each host and path, so that what is checked is what is sent. Bad input raises ValueError."""

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import idna

DEFAULT_PORTS = {"https": 443, "http": 80}
_AUTHORITY = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[^\[\]:@/\\?#%\s]+)(?::([0-9]{1,5}))?")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_ENDS_IN_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_SEPARATORS = re.compile(r"[/\\]")
_LONGEST_NAME = 253
LONGEST_PATH, _MOST_SEGMENTS = 2**13, 256


class Origin(NamedTuple):
    scheme: str
    host: str  # an IPv6 address keeps its brackets
    port: int

    @property
    def authority(self) -> str:
        return self.host if self.port == DEFAULT_PORTS[self.scheme] else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


class CanonicalPath(NamedTuple):
    sent: str
    checked: str  # decoded, as the most lenient server would read it


def split_authority(text: str) -> tuple[str, int | None]:
    """`host[:port]` as a canonical host and the port, if one is given."""
    match = _AUTHORITY.fullmatch(text) if len(text) < 4 * _LONGEST_NAME else None
    if match is None:
        raise ValueError("write a host as name[:port], with no user name, spaces or percent signs")
    port = int(match[2]) if match[2] else None
    if port is not None and not 0 < port < 65536:
        raise ValueError("a port is a number from 1 to 65535")
    return _canonical_host(match[1]), port


def origin_of(url: str) -> Origin:
    parts = urlsplit(url)
    if parts.scheme not in DEFAULT_PORTS:
        raise ValueError("a URL starts with https:// or http://")
    host, port = split_authority(parts.netloc)
    return Origin(parts.scheme, host, port or DEFAULT_PORTS[parts.scheme])


def _canonical_host(host: str) -> str:
    if host.startswith("["):
        return f"[{ipaddress.IPv6Address(host[1:-1]).compressed}]"
    if not host.isascii():
        try:
            host = idna.encode(host, uts46=True).decode()
        except idna.IDNAError:
            raise ValueError("that is not a valid international host name") from None
    host = host.lower().removesuffix(".")
    if len(host) > _LONGEST_NAME or not _NAME.fullmatch(host):
        raise ValueError("a host name holds letters, digits, hyphens and single dots")
    if _ENDS_IN_NUMBER.search(host):  # resolvers read 2130706433, 0x7f.1 and 127.1 as addresses
        try:
            return str(ipaddress.IPv4Address(host))
        except ValueError:
            raise ValueError("write an IPv4 address as four decimal numbers") from None
    return host


def canonical_path(raw: str) -> CanonicalPath:
    """Resolves dots and doubled slashes in a percent-encoded path. Refuses dots that only some servers would see."""
    if len(raw) > LONGEST_PATH or raw.count("/") > _MOST_SEGMENTS:
        raise ValueError(f"the path is over {LONGEST_PATH:,} bytes, or has over {_MOST_SEGMENTS} segments")
    sent: list[str] = []
    checked: list[list[str]] = []
    last = ""
    for segment in raw.split("/"):
        last = unquote(segment)
        if last == "..":
            del sent[-1:], checked[-1:]
        elif last not in ("", "."):
            sent.append(quote(segment, safe="%:@!$&'()*+,;=[]"))
            checked.append(_lenient_reading(last))
    slash = "/" if sent and last in ("", ".", "..") else ""
    read = "/".join(part for parts in checked for part in parts)
    return CanonicalPath(f"/{'/'.join(sent)}{slash}", f"/{read}{slash if read else ''}")


def _lenient_reading(segment: str) -> list[str]:
    """A decoded segment as read by a server that decodes twice, splits on backslashes and drops `;parameters`."""
    segment = unquote(segment)
    if unquote(segment) != segment:
        raise ValueError("the path is percent-encoded more than twice")
    if _CONTROL.search(segment):
        raise ValueError("the path holds a control character")
    parts = [part.partition(";")[0].strip() for part in _SEPARATORS.split(segment)]
    if "." in parts or ".." in parts:
        raise ValueError("the path hides a dot segment")
    return [part for part in parts if part]
