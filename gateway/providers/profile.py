"""A provider's profile: all that the gateway knows of it, as data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gateway.dialects.base import Dialect
from gateway.formats.sse import EventSplitter, Splitter
from gateway.providers.signing import Signer, key_in_header


@dataclass(frozen=True)
class Profile:
    base_url: str | None = None
    # The dialects that it serves, each with what its paths add to the base URL.
    dialects: Mapping[str, str] = field(default_factory=lambda: {"openai": ""})
    key_variables: tuple[str, ...] = ()
    price_source: str | None = None  # its id in genai-prices
    claims: tuple[str, ...] = ()  # bare model names that mean this provider
    sign: Signer = field(default=key_in_header())
    splitter: Callable[[], EventSplitter] = Splitter  # cuts its streams into events
    limit_field: str = "max_tokens"  # the chat field that caps output
    optional_prefix: str = ""  # of a model's name
    reports_cost: bool = False
    needs_usage_opt_in: bool = True  # whether a chat stream reports usage only when asked to
    # Body fields that would have it run a model other than the one that was authorised and priced.
    refused_fields: tuple[str, ...] = ()
    trace_name: str | None = None  # where OpenTelemetry's conventions know it by another name
    is_sandbox: bool = False  # it is free, and answered inside the gateway


@dataclass(frozen=True)
class Endpoint:
    """Where a configured provider serves one dialect."""

    dialect: Dialect
    url: str
    headers: Mapping[bytes, bytes] = field(repr=False)  # the operator's, added to every request
