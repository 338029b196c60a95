"""What a model's tokens cost, in integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from msgspec import Struct, structs

# Rates are in millionths of a nano-dollar, since a token may cost a fraction of one.
FINE = 10**6


class Usage(Struct):
    """`input` and `output` are totals. The counts after them are disjoint parts of those totals."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int = 0
    audio_input: int = 0
    audio_output: int = 0
    image_output: int = 0
    web_searches: int = 0
    file_searches: int = 0
    tier: str | None = None
    reported_cost: Decimal | None = None
    estimated: bool = False


class Rates(Struct, frozen=True):
    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    audio_input: int
    audio_output: int
    image_output: int
    web_search: int = 0
    file_search: int = 0
    request: int = 0

    @property
    def highest_input(self) -> int:
        return max(self.input, self.cache_read, self.cache_write, self.cache_write_long, self.audio_input)

    @property
    def highest_output(self) -> int:
        return max(self.output, self.audio_output, self.image_output)

    def cost(self, usage: Usage) -> int:
        special_input = usage.cache_read + usage.cache_write + usage.cache_write_long + usage.audio_input
        return (
            max(0, usage.input - special_input) * self.input
            + usage.cache_read * self.cache_read
            + usage.cache_write * self.cache_write
            + usage.cache_write_long * self.cache_write_long
            + usage.audio_input * self.audio_input
            + max(0, usage.output - usage.audio_output - usage.image_output) * self.output
            + usage.audio_output * self.audio_output
            + usage.image_output * self.image_output
            + usage.web_searches * self.web_search
            + usage.file_searches * self.file_search
            + self.request
        )


def make_rates(input: int, output: int, **special: int | None) -> Rates:
    """Rates in which a kind of token with no price of its own costs what the plain kind does."""
    known = {name: rate for name, rate in special.items() if rate is not None}
    write = known.get("cache_write", input)
    return structs.replace(Rates(input, output, input, write, write, input, output, output), **known)


def per_unit(usd: Decimal, units: int = 10**6) -> int:
    """The rate of one unit, from the price of `units` of them."""
    return int(usd * 10**9 * FINE / units)


@dataclass(frozen=True, slots=True)
class Tariff:
    """Past a step's count of input tokens, the whole call costs that step's rates."""

    steps: Sequence[tuple[int, Rates]]

    def at(self, input_tokens: int) -> Rates:
        for start, rates in reversed(self.steps):
            if input_tokens > start:
                return rates
        return self.steps[0][1]


def marked_up(fine: int, factor: Fraction, *, to: int = FINE) -> int:
    """Rounded up to whole nano-dollars, or to another multiple of the fine unit."""
    numerator, denominator = factor.as_integer_ratio()
    return -(-fine * numerator // (to * denominator))
