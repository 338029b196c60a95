"""From a reply's usage to nano-dollars, checked against the price library's own arithmetic."""

import time
from decimal import Decimal
from fractions import Fraction

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.billing.holds import Funds, Quote, size_hold
from gateway.billing.money import parse_usd, to_nano, usd
from gateway.billing.prices import PriceList, RequestSize
from gateway.billing.rates import Usage
from gateway.errors import AgentError, Code
from gateway.providers.presets import PRESETS
from tests.support import replies
from tests.support.gateways import provider
from tests.support.upstream import Reply

MODELS = [("openai", "gpt-5"), ("anthropic", "claude-sonnet-4-5"), ("google", "gemini-2.5-pro"), ("x-ai", "grok-4")]
tokens = st.integers(0, 400_000)


def library_price(source, model, context=None, **counts):
    usage = genai_prices.Usage(**counts)
    return to_nano(genai_prices.calc_price(usage, model, provider_id=source, price_context=context).total_price)


@given(st.sampled_from(MODELS), tokens, tokens, tokens, tokens, st.sampled_from([None, "flex", "priority"]))
def test_costs_equal_the_librarys(model, fresh, read, written, output, tier):
    total = fresh + read + written
    usage = Usage(total, output, cache_read=read, cache_write=written, tier=tier)
    counts = {"input_tokens": total, "output_tokens": output, "cache_read_tokens": read, "cache_write_tokens": written}
    expected = library_price(*model, tier and {"service_tier": tier}, **counts)
    assert PriceList({}, model[0], None).of(model[1]).cost(usage, Fraction(1), time.time()) == expected


@given(st.sampled_from(MODELS), st.integers(1, 900_000), st.integers(1, 100_000), st.integers(1, 3), st.data())
def test_a_hold_covers_whatever_the_call_can_cost(model, size, limit, answers, data):
    price, markup, now = PriceList({}, model[0], None).of(model[1]), Fraction(11, 10), time.time()
    demand = RequestSize(size, limit, answers, tier=data.draw(st.sampled_from([None, "flex", "priority"])))
    used = data.draw(st.integers(0, price.input_bound(demand)))
    part = {data.draw(st.sampled_from(["cache_read", "cache_write", "cache_write_long", "audio_input"])): used}
    usage = Usage(used, limit * answers, tier=data.draw(st.sampled_from([None, demand.tier])), **part)
    assert price.cost(usage, markup, now) <= price.quote(demand, markup, now).cost(limit)


@given(
    st.builds(Quote, st.integers(0, 10**12), st.integers(0, 10**10), st.integers(0, 128_000), st.booleans()),
    st.lists(st.tuples(st.integers(-(10**6), 10**9), st.integers(0, 10**8)), min_size=1, max_size=2),
)
def test_a_hold_fits_every_source_and_never_raises_the_limit(quote, amounts):
    sources = [Funds(left, held, Code.INSUFFICIENT_CREDITS) for left, held in amounts]
    try:
        hold = size_hold(quote, sources)
    except AgentError:
        assert any(quote.cost(quote.output_limit) > funds.left - funds.held for funds in sources)
    else:
        assert hold.amount == 0 or all(hold.amount <= funds.left - funds.held for funds in sources)
        assert hold.amount == quote.cost(hold.lowered_limit or quote.output_limit)
        assert hold.lowered_limit is None or 1024 <= hold.lowered_limit < quote.output_limit


@given(st.integers(-(10**18), 10**18))
def test_money_survives_being_written(nano):
    assert parse_usd(usd(nano)) == nano == Decimal(usd(nano)).scaleb(9)


@pytest.mark.parametrize("text", ["", "1,000", "1e3", "NaN", "0.0000000001", "ten", "1000000001", "\u0663"])
def test_an_amount_that_is_unclear_is_refused(text):
    with pytest.raises(ValueError, match="US dollars"):
        parse_usd(text)


def test_every_preset_has_prices_for_the_source_that_it_names():
    sources = [preset.price_source for preset in PRESETS.values() if preset.price_source]
    assert all(PriceList({}, source, None).public_names() for source in sources)


ANTHROPIC_USAGE = {
    "input_tokens": 10,
    "output_tokens": 20,
    "cache_read_input_tokens": 300,
    "cache_creation_input_tokens": 4000,
    "cache_creation": {"ephemeral_1h_input_tokens": 1000},
    "server_tool_use": {"web_search_requests": 2},
    "iterations": [
        {"type": "compaction", "input_tokens": 500, "output_tokens": 60},
        {"type": "message", "input_tokens": 10},
    ],
}


@pytest.mark.parametrize(
    ("dialect", "preset", "model", "reported", "counts"),
    [
        (
            "openai", "openai", "gpt-5",
            {"usage": {"prompt_tokens": 900, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 800}}},
            {"input_tokens": 900, "output_tokens": 50, "cache_read_tokens": 800},
        ),
        (
            "openai", "xai", "grok-4",
            {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}},
            {"input_tokens": 10, "output_tokens": 105},
        ),
        (
            "responses", "openai", "gpt-5",
            {"output": [{"type": "web_search_call"}], "service_tier": "priority"},
            {"input_tokens": 11, "output_tokens": 7, "web_searches": 1, "context": {"service_tier": "priority"}},
        ),
        (
            "anthropic", "anthropic", "claude-sonnet-4-5",
            {"usage": ANTHROPIC_USAGE},
            {"input_tokens": 4810, "output_tokens": 80, "cache_read_tokens": 300, "cache_write_tokens": 4000,
             "cache_write_1h_tokens": 1000, "web_searches": 2},
        ),
        (
            "gemini", "gemini", "gemini-2.5-pro",
            {"usageMetadata": {"promptTokenCount": 250_000, "candidatesTokenCount": 5, "thoughtsTokenCount": 70,
                               "cachedContentTokenCount": 1000, "toolUsePromptTokenCount": 9}},
            {"input_tokens": 250_009, "output_tokens": 75, "cache_read_tokens": 1000},
        ),
    ],
)  # fmt: skip
def test_each_dialects_usage_is_priced(serve, upstream, dialect, preset, model, reported, counts):
    gateway = serve(providers={"up": provider(upstream, preset=preset, prices=None)})
    upstream.script(Reply({**replies.plain(dialect), **reported}))
    gateway.call(dialect, f"up/{model}")
    assert gateway.credits()["spent"] == library_price(PRESETS[preset].price_source, model, **counts)


@pytest.mark.parametrize(("preset", "cost"), [("openrouter", "0.0123"), ("ollama", "0.00046")])
def test_a_reported_cost_counts_only_where_the_provider_is_known_to_report_one(serve, upstream, preset, cost):
    gateway = serve(providers={"up": provider(upstream, preset=preset, prices=None)})
    upstream.script(
        Reply({**replies.plain("openai"), "usage": {"prompt_tokens": 11, "completion_tokens": 7, "cost": 0.0123}})
    )
    assert gateway.call().headers["x-gateway-cost-usd"] == cost


def test_the_most_specific_price_pattern_wins(serve):
    prices = {"big-*": {"input": 10, "output": 0}, "big-cheap": {"input": 0.0375, "output": 0}}
    gateway = serve(providers={"up": {"prices": prices}})
    costs = [gateway.call(model=f"up/{name}").headers["x-gateway-cost-usd"] for name in ("big-1", "big-cheap", "m")]
    assert costs == ["0.00011", "0.000000413", "0.000025"]
