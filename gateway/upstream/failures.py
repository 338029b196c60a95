"""Failures that say how far a request got. After any other, the upstream may have acted on it."""

import httpx

from gateway.errors import AgentError


class NeverSent(AgentError):
    """The request did not leave, so it cannot have had any effect."""


class StaleConnection(AgentError):
    """A pooled connection broke as soon as it was used again. That says nothing of the upstream's health."""


class StaleConnectionError(httpx.ReadError):
    """How a transport reports a `StaleConnection`. It must not reuse the origin's other idle connections."""
