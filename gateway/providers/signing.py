"""How a request to a provider proves who sent it. Signing is the last step before sending, so it sees every byte."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from gateway.dialects.base import Dialect

if TYPE_CHECKING:  # commands read the profiles, and start sooner without it
    import httpx

# Given the request, the attempt's provider key (empty if there is none) and the provider's dialect.
Signer = Callable[["httpx.Request", str, Dialect], Awaitable["httpx.Request"]]


def key_in_header(header: str | None = None) -> Signer:
    """With no `header`, the key goes where the dialect's own API takes it."""

    async def sign(request: "httpx.Request", key: str, dialect: Dialect) -> "httpx.Request":
        name = header or dialect.key_header
        if key and name.encode() not in dict(request.headers.raw):  # one that the operator wrote comes first
            request.headers[name] = f"Bearer {key}" if name == "authorization" else key
        return request

    return sign
