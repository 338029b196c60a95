"""The hostile organisation. It sends the shapes of shapes.py to the places of places.py, and draws their replies."""

import asyncio
import re
from contextlib import closing, suppress

from bench.exchanges import Exchange
from bench.places import PLACES
from bench.shapes import Shape

# The soak finds a call's record by its thread.
_NAMES = [name for name, place in PLACES.items() if b"x-gateway-thread" not in place.exchange.headers]
_PLACES = [PLACES[name] for name in _NAMES]
_DRAW = re.compile(rb"\ntracestate: \d+ (\d+) (\d+) (\d+)", re.IGNORECASE)
_ORDINARY = Exchange("")
_SIZE_WEIGHTS = (8, 4, 2, 1)


def _exchange(place, unit, size):
    place = _PLACES[place]
    return place.filled(Shape(place.kind, place.all_units[unit], size))


def _framed(headers, body):
    length = b"" if b"chunked" in headers else b"content-length: %d\r\n" % len(body)
    return b"connection: close\r\n%s%s\r\n%s" % (length, headers, body)


def is_hostile(request):
    return bool(_DRAW.search(request))


def drawn_reply(request):
    """The reply that a request's head asks the stand-in for, if its place is in the reply or needs one of its own."""
    if not (drawn := _DRAW.search(request)):
        return None
    place, unit, size = map(int, drawn.groups())
    template = _PLACES[place].exchange
    if b"@" not in template.reply + template.reply_headers and not _NAMES[place].startswith("objects"):
        return None
    exchange = _exchange(place, unit, size)
    return b"HTTP/1.1 %d X\r\n" % exchange.status + _framed(
        exchange.reply_headers, exchange.encode_reply(exchange.reply)
    )


def chosen_request(chance, keys, authority, headers, largest):
    """The name of a place, and a request for it."""
    name = chance.choice(_NAMES)
    place = PLACES[name]
    (size,) = place.sizes[-1:] if largest else chance.choices(place.sizes, _SIZE_WEIGHTS[: len(place.sizes)])
    choice = _NAMES.index(name), chance.randrange(len(place.all_units)), min(size, 10**6)
    exchange = _exchange(*choice)
    headers = {
        **headers,
        "x-gateway-key": keys[exchange.key],
        "tracestate": " ".join(map(str, (headers["tracestate"], *choice))),
    }
    head = f"{exchange.method} {exchange.path.replace('UPSTREAM', authority)} HTTP/1.1\r\nhost: a\r\n"
    head += "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return name, head.encode("latin-1") + _framed(exchange.headers, exchange.encode(exchange.body))


async def send(port, request):
    """The reply's status and error code. It may be refused unread, and so get neither."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
    head = b""
    with closing(writer), suppress(ConnectionError, EOFError):
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        while await reader.read(2**20):
            pass
    code = re.search(rb"\nx-gateway-error-code: (\w+)", head)
    return int(head[9:12] or 0), code and code[1].decode()
