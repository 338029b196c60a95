"""What recent attempts say about each upstream and each of its keys."""

from dataclasses import dataclass
from typing import NamedTuple

from gateway.common.bounded import BoundedMap
from gateway.errors import AgentError
from gateway.errors.error import changed

_FAILURES_TO_OPEN = 10
_OPEN_FOR = 5.0
# The retry budget: a reserve that successes and time refill, and that each repeat draws on.
_MOST_RETRIES, _RETRIES_A_SUCCESS, _RETRIES_A_SECOND = 20.0, 0.5, 1.0
_MOST_TRACKED = 10_000


class Cooldown(NamedTuple):
    """Why something cannot be used, and until when."""

    until: float
    error: AgentError


@dataclass(slots=True)
class Breaker:
    label: str
    in_flight: int = 0
    failures: int = 0  # in a row
    cooldown: Cooldown | None = None
    _retries: float = _MOST_RETRIES
    _refilled_at: float | None = None

    def active_cooldown(self, now: float) -> Cooldown | None:
        return self.cooldown if self.cooldown and now < self.cooldown.until else None

    def begin(self, now: float) -> None:
        self.in_flight += 1
        if self.cooldown:  # this attempt is the probe, and the others stay out until it ends or its time is up
            self.cooldown = Cooldown(now + _OPEN_FOR, self.cooldown.error)

    def abandon(self) -> None:
        self.in_flight -= 1

    def succeed(self) -> None:
        self.in_flight -= 1
        self.failures, self.cooldown = 0, None
        self._retries = min(_MOST_RETRIES, self._retries + _RETRIES_A_SUCCESS)

    def fail(self, error: AgentError, now: float) -> None:
        self.in_flight -= 1
        self.failures += 1
        # Failures return sooner than answers do, so a run of them says little while more attempts are still out.
        if self.cooldown or self.failures >= max(_FAILURES_TO_OPEN, self.in_flight):
            self.cooldown = Cooldown(now + _OPEN_FOR, changed(error))

    def allow_retry(self, now: float) -> bool:
        elapsed = 0 if self._refilled_at is None else now - self._refilled_at
        self._retries, self._refilled_at = min(_MOST_RETRIES, self._retries + elapsed * _RETRIES_A_SECOND), now
        if self._retries < 1:
            return False
        self._retries -= 1
        return True


class Health:
    def __init__(self) -> None:
        self.breakers: BoundedMap[tuple[str, str | None], Breaker] = BoundedMap(_MOST_TRACKED)
        self._key_cooldowns: BoundedMap[tuple[str, str, str | None], Cooldown] = BoundedMap(_MOST_TRACKED)

    def breaker(self, upstream: str, owner: str | None, label: str) -> Breaker:
        """An organisation that brings its own keys is the `owner` of a breaker of its own."""
        return self.breakers.get((upstream, owner)) or self.breakers.put((upstream, owner), Breaker(label))

    def start_cooldown(self, upstream: str, credential: str, model: str | None, cooldown: Cooldown) -> None:
        """With no model, it holds for all of them."""
        self._key_cooldowns.put((upstream, credential, model), Cooldown(cooldown.until, changed(cooldown.error)))

    def key_cooldown(self, upstream: str, credential: str, model: str | None, now: float) -> Cooldown | None:
        for name in ((upstream, credential, None), (upstream, credential, model)):
            cooldown = self._key_cooldowns.get(name)
            if cooldown and now < cooldown.until:
                return cooldown
        return None

    def open_breakers(self) -> dict[str, bool]:
        """By label, whether the breaker that organisations share is open."""
        states: dict[str, bool] = {}
        for (_, owner), breaker in self.breakers.items():
            if owner is None:
                states[breaker.label] = states.get(breaker.label, False) or breaker.cooldown is not None
        return states
