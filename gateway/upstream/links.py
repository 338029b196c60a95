"""Rewrites the URLs in a reply to point at `/fetch/…`, so that the next hop or page is checked like any call."""

import re
from contextlib import suppress
from urllib.parse import urljoin, urlsplit

from gateway.access.hosts import DEFAULT_PORTS, Origin, canonical_path, origin_of
from gateway.common.slices import Steps
from gateway.formats.http import Headers

HEADERS = frozenset((b"location", b"link", b"refresh"))
_LINK_TARGET = re.compile(r"(?<=<)([^<>]*)(?=>)")
_MOST_LINKS = 1000  # in one header
_MOST_LINK_CHARS = 2**17  # in one reply. A short link can stand for the whole of a long request's URL


def fetch_url(gateway_url: str, origin: Origin) -> str:
    """The port shows unless the origin is https on 443, which /fetch takes for granted."""
    is_usual = (origin.scheme, origin.port) == ("https", 443)
    return f"{gateway_url}/fetch/{origin.host if is_usual else f'{origin.host}:{origin.port}'}"


def rewritten(headers: Headers, request_url: str, gateway_url: str) -> Steps[Headers]:
    """Without a header that leads somewhere that could not be checked, or that has links past the limit."""
    kept, room = [], _MOST_LINK_CHARS
    for name, value in headers:
        if name not in HEADERS:
            kept.append((name, value))
        elif name != b"refresh":
            with suppress(ValueError):
                # Every second part is a URL.
                parts = ["", value.decode()] if name == b"location" else _LINK_TARGET.split(value.decode(), _MOST_LINKS)
                for index in range(1, len(parts), 2):
                    if room < 0 or len(parts) > 2 * _MOST_LINKS:
                        raise ValueError
                    parts[index] = _through(parts[index], request_url, gateway_url)
                    room -= len(parts[index])
                    yield
                kept.append((name, "".join(parts).encode()))
        yield
    return kept


def _through(reference: str, request_url: str, gateway_url: str) -> str:
    url = urlsplit(urljoin(request_url, reference.strip()))
    if url.scheme not in DEFAULT_PORTS:
        return reference
    origin = origin_of(f"{url.scheme}://{url.netloc.rpartition('@')[2]}")
    # Without dots, which a client would resolve against the gateway's own path.
    rest = url._replace(scheme="", netloc="", path=canonical_path(url.path).sent)
    return fetch_url(gateway_url, origin) + rest.geturl()
