"""Money is integer nano-dollars inside, and a decimal string outside."""

import re
from decimal import Decimal

NANO = 10**9
MOST_USD = 10**9  # sums must stay inside a 64-bit column
_AMOUNT = re.compile(r"-?(?:[0-9]{1,12}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})")


def parse_usd(text: str) -> int:
    amount = text.strip().removeprefix("$")
    if not _AMOUNT.fullmatch(amount) or abs(Decimal(amount)) > MOST_USD:
        raise ValueError(f"write an amount in US dollars such as 20 or 0.50: at most {MOST_USD}, to nine decimals")
    return to_nano(Decimal(amount))


def to_nano(dollars: Decimal) -> int:
    return int((dollars * NANO).to_integral_value("ROUND_CEILING"))


def usd(nano: int) -> str:
    digits = str(abs(nano)).zfill(10)
    return f"{'-' * (nano < 0)}{digits[:-9]}.{digits[-9:-7]}{digits[-7:].rstrip('0')}"
