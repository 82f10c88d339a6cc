from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from hypothesis import given
from hypothesis import strategies as st

from shared.base import clock
from shared.base.clock import from_datetime
from shared.spend.pricing import list_prices
from shared.spend.usage import Tokens

pytestmark = pytest.mark.anyio

MILLION = 1_000_000


async def cost(ledger, provider, model, **used):
    return (await ledger.ok("record_call", {"provider": provider, "model": model} | used))["cost_usd"]


@pytest.mark.parametrize(("provider", "model"), [("anthropic", "claude-sonnet-4-6"), ("mine", "base-3")])
async def test_a_one_hour_cache_write_costs_twice_the_base_and_a_five_minute_one_a_quarter_more(
    ledger, provider, model
):
    await ledger.owner.ok("prices.set", {"provider": "mine", "model": "base-3", "input": 3, "output": 15})
    for bucket, expected in (("cache_creation_1h_tokens", 6), ("cache_creation_5m_tokens", 3.75)):
        assert await cost(ledger, provider, model, token_details={"input_tokens": MILLION, bucket: MILLION}) == expected


async def test_each_bucket_is_a_part_of_its_total_and_has_its_own_rate(ledger):
    rates = {"input": 1, "output": 2, "cache_read": 3, "cache_write": 5, "cache_write_1h": 7, "audio_input": 11}
    rates |= {"image_input": 13, "audio_output": 17, "image_output": 19}
    await ledger.owner.ok("prices.set", {"provider": "p", "model": "m"} | rates)
    parts = ("cached_input", "cache_creation_5m", "cache_creation_1h", "audio_input", "image_input", "tool_use_input")
    parts += ("audio_output", "image_output", "reasoning", "accepted_prediction", "rejected_prediction")
    details = {f"{part}_tokens": MILLION for part in parts} | {
        "input_tokens": 9 * MILLION,
        "output_tokens": 6 * MILLION,
    }
    assert await cost(ledger, "p", "m", token_details=details) == 4 * 1 + 3 + 5 + 7 + 11 + 13 + 4 * 2 + 17 + 19


async def test_media_is_priced_by_its_unit_and_its_variant(ledger):
    for price in ({"image": 0.04}, {"image": 0.08, "quality": "HD"}):
        await ledger.owner.ok("prices.set", {"provider": "p", "model": "paint"} | price)
    await ledger.owner.ok("prices.set", {"provider": "p", "model": "film", "video_second": 0.1, "generation": 1})
    assert await cost(ledger, "p", "paint", media_usage={"image_count": 3, "quality": "low"}) == 0.12
    assert await cost(ledger, "p", "paint", media_usage={"image_count": 3, "quality": "hd"}) == 0.24
    assert await cost(ledger, "p", "paint", media_usage={"image_count": 0}) == 0
    assert await cost(ledger, "p", "film", media_usage={"video_seconds": 2.5, "generation_count": 2}) == 2.25
    assert await cost(ledger, "openai", "tts-1", media_usage={"input_characters": 2000}) == 0.03
    assert await cost(ledger, "openai", "whisper-1", media_usage={"audio_seconds": 600}) == 0.06
    held = await ledger.ok(
        "budget_check", {"provider": "p", "model": "paint", "estimated_input_tokens": 9, "image_count": 2}
    )
    assert held["cost_usd"] == 0.08


@pytest.mark.parametrize(
    ("provider", "model", "used"),
    [
        ("openai", "tts-1", {"input_tokens": 1000}),
        ("openai", "whisper-1", {}),
        ("openai", "gpt-image-1", {"media_usage": {"image_count": 2}}),
        ("google", "gemma-3", {"input_tokens": 1000}),
        ("openai_compatible", "gpt-4o", {"input_tokens": 1000}),
        ("qwen", "qwen-max", {"input_tokens": 1000}),
    ],
)
async def test_what_the_table_would_silently_price_at_zero_or_by_the_wrong_provider_is_unpriced(
    ledger, provider, model, used
):
    assert await cost(ledger, provider, model, **used) is None


async def test_the_owners_price_comes_first_and_changes_no_past_charge(ledger):
    assert await cost(ledger, "openai", "gpt-4o", input_tokens=MILLION) == 2.5
    await ledger.owner.ok("prices.set", {"provider": "codex", "model": "GPT-4o", "input": 0, "output": 0})
    assert await cost(ledger, "openai", "gpt-4o", input_tokens=MILLION) == 0
    await ledger.owner.ok("prices.remove", {"provider": "openai", "model": "gpt-4o"})
    assert await cost(ledger, "openai", "gpt-4o", input_tokens=MILLION) == 2.5
    assert await ledger.spent_and_held() == (5, 0)
    assert await ledger.owner.refusal("prices.set", {"provider": "p", "model": "m", "input": 1}) == "rule_invalid"


async def test_bedrocks_tiers_scale_its_prices(ledger):
    model = "us.anthropic.claude-sonnet-4-20250514-v1:0"
    costs = [
        await cost(ledger, "bedrock", model, input_tokens=MILLION, service_tier=tier) for tier in ("default", "flex")
    ]
    assert costs == [3, 1.5]


@given(
    st.sampled_from(
        [
            ("anthropic", "claude-sonnet-4-5"),
            ("openai", "gpt-6.3-astra"),
            ("google", "gemini-2.5-pro"),
            ("perplexity", "sonar"),
        ]
    ),
    st.lists(st.integers(0, 300_000), min_size=4, max_size=4),
    st.sampled_from([None, "flex", "priority"]),
)
def test_our_sum_is_the_librarys_own(name, counts, tier):
    (provider, model), (fresh, read, written, output), at = name, counts, datetime(2027, 1, 1, tzinfo=UTC)
    total = fresh + read + written
    usage = Usage(input_tokens=total, cache_read_tokens=read, cache_write_tokens=written, output_tokens=output)
    context = {"service_tier": tier} if tier else None
    theirs = calc_price(usage, model, provider_id=provider, genai_request_timestamp=at, price_context=context)
    tokens = Tokens(
        input_tokens=total, cached_input_tokens=read, cache_creation_5m_tokens=written, output_tokens=output
    )
    assert list_prices.rates(provider, model, tier, total, from_datetime(at)).cost(tokens, None) == round(
        theirs.total_price * 10**9
    )


@pytest.mark.parametrize(
    ("provider", "spelling", "maker", "model"),
    [
        *(
            ("anthropic", spelling, "anthropic", "claude-sonnet-4-5")
            for spelling in (
                "anthropic/claude-sonnet-4.5",
                "openrouter/anthropic/claude-sonnet-4.5:thinking",
                "claude-sonnet-4-5@20250929",
                "vertex_ai/claude-sonnet-4-5@20250929",
                "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
                "Claude-Sonnet-4-5[1m]",
            )
        ),
        ("openai", "anthropic/claude-sonnet-4.5", "anthropic", "claude-sonnet-4-5"),
        ("anthropic", "openai/gpt-4.1", "openai", "gpt-4.1"),
        ("openai", "azure/gpt-4o", "openai", "gpt-4o"),
        ("google", "models/gemini-2.5-flash", "google", "gemini-2.5-flash"),
    ],
)
def test_a_gateways_or_a_clouds_name_has_its_makers_price(provider, spelling, maker, model):
    found, listed = (
        list_prices.rates(*names, None, 0, clock.now()) for names in ((provider, spelling), (maker, model))
    )
    assert (found.input, found.output) == (listed.input, listed.output)


def test_a_name_that_nobody_lists_or_that_runs_locally_gets_no_price_by_resemblance():
    assert {
        list_prices.rates("openai", name, None, 0, clock.now()) for name in ("acme/unheard-of", "ollama/gpt-4o")
    } == {None}


@pytest.mark.parametrize(("provider", "model"), [("anthropic", "claude-sonnet-4-5"), ("openai", "gpt-5")])
def test_the_batch_tier_costs_half(provider, model):
    usual, batch = (list_prices.rates(provider, model, tier, 0, clock.now()) for tier in (None, "batch"))
    assert (2 * batch.input, 2 * batch.output) == (usual.input, usual.output)
