"""A model's rates, and the cost of usage at those rates."""

from decimal import Decimal
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from shared.base.money import DOLLAR, MAX_USD
from shared.spend.usage import Media, Modality, Tokens

Rate: TypeAlias = Decimal | None

_MILLION = 1_000_000


class Rates(Struct, frozen=True, omit_defaults=True):
    """A model's rates in dollars. A kind of token that has no rate of its own takes the input or output rate."""

    # These rates are per million tokens or characters.
    input: Rate = None
    output: Rate = None
    cache_read: Rate = None
    cache_write: Rate = None
    cache_write_1h: Rate = None
    audio_input: Rate = None
    audio_output: Rate = None
    image_input: Rate = None
    image_output: Rate = None
    characters: Rate = None
    # These rates are per unit.
    image: Rate = None
    generation: Rate = None
    video_second: Rate = None
    audio_second: Rate = None
    request: Rate = None

    @property
    def is_free(self) -> bool:
        return not any(astuple(self))

    @property
    def modality(self) -> Modality:
        if self.video_second is not None:
            return "video"
        if self.image is not None or self.image_output is not None:
            return "image"
        if self.audio_second is not None or self.characters is not None:
            return "audio"
        return "embedding" if self.output is None else "text"

    def cost(self, tokens: Tokens, media: Media | None) -> int | None:
        """Return the cost in nanodollars, or None if it would be zero only because the rates do not fit the usage."""
        media = media or Media()
        special_input = tokens.cache_tokens + tokens.audio_input_tokens + tokens.image_input_tokens
        special_output = tokens.audio_output_tokens + tokens.image_output_tokens
        double_input_rate = None if self.input is None else 2 * self.input
        per_million = (
            (max(0, tokens.input_tokens - special_input), self.input),
            (tokens.cached_input_tokens, _rate_or(self.cache_read, self.input)),
            (tokens.cache_creation_5m_tokens, _rate_or(self.cache_write, self.input)),
            (tokens.cache_creation_1h_tokens, _rate_or(self.cache_write_1h, double_input_rate)),
            (tokens.audio_input_tokens, _rate_or(self.audio_input, self.input)),
            (tokens.image_input_tokens, _rate_or(self.image_input, self.input)),
            (max(0, tokens.output_tokens - special_output), self.output),
            (tokens.audio_output_tokens, _rate_or(self.audio_output, self.output)),
            (tokens.image_output_tokens, _rate_or(self.image_output, self.output)),
            (media.input_characters, self.characters),
        )
        per_unit = (
            (media.image_count, self.image),
            (media.generation_count, self.generation),
            (media.video_seconds, self.video_second),
            (media.audio_seconds, self.audio_second),
        )
        dollars = _total(per_million) / _MILLION + _total(per_unit) + (self.request or 0)
        if not dollars and not self.is_free and _has_mismatch((*per_million, *per_unit)):
            return None
        return round(min(dollars, Decimal(MAX_USD)) * DOLLAR)


def _rate_or(rate: Rate, fallback: Rate) -> Rate:
    return fallback if rate is None else rate


def _has_mismatch(lines: tuple[tuple[float | None, Rate], ...]) -> bool:
    """Return whether some rate has no observed quantity, or some quantity that was used has no rate."""
    for used, rate in lines:
        if used is None and rate:
            return True
        if used and rate is None:
            return True
    return False


def _total(lines: tuple[tuple[float | None, Rate], ...]) -> Decimal:
    return sum((Decimal(str(used)) * rate for used, rate in lines if used and rate), Decimal())
