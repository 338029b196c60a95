"""How far a call has come."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from gateway.billing.attribution import Attribution
from gateway.errors import AgentError
from gateway.identity.principal import Principal
from gateway.limits.buckets import Allowance, LimitScope
from gateway.pipeline.attribution import NOTHING_STATED, StatedAttribution
from gateway.pipeline.filtering import Filtering
from gateway.pipeline.handler import Access, Settlement
from gateway.pipeline.retries import AttemptLog, RetryLoop

UNATTRIBUTED = Attribution()


class Progress(Struct):
    """The results of a call's steps, in their order. A call that ends early leaves the later ones as they are here."""

    principal: Principal | None = None
    lapsed_key_id: str | None = None  # in its place
    scopes: Sequence[LimitScope] = ()  # the rate limits that admitted it
    allowance: Allowance | None = None
    stated: StatedAttribution = NOTHING_STATED
    access: Access = Access()
    filtering: Filtering | None = None
    retries: RetryLoop[Any] | None = None
    failure: AgentError | None = None  # what ended the steps above, before any rewording
    request_left: bool = False
    was_refused: bool = False
    settlement: Settlement = Settlement()
    attribution: Attribution = UNATTRIBUTED

    @property
    def attempts(self) -> Sequence[AttemptLog[Any]]:
        return self.retries.attempts if self.retries else ()

    @property
    def has_held(self) -> bool:
        return self.retries is not None and self.retries.has_held
