"""A model's rates, and what usage comes to at them."""

from decimal import Decimal
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from shared.base.money import DOLLAR, MOST_USD
from shared.spend.usage import Media, Modality, Tokens

Rate: TypeAlias = Decimal | None

_MILLION = 1_000_000


class Rates(Struct, frozen=True, omit_defaults=True):
    """In dollars. A part of the input or the output that has no rate of its own takes that of the whole."""

    # For a million tokens, or characters.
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
    # For one.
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
        """None where the answer would be a zero that only says that the rates and the usage do not meet."""
        media = media or Media()
        special_input = tokens.cache_tokens + tokens.audio_input_tokens + tokens.image_input_tokens
        special_output = tokens.audio_output_tokens + tokens.image_output_tokens
        by_the_million = (
            (max(0, tokens.input_tokens - special_input), self.input),
            (tokens.cached_input_tokens, _first(self.cache_read, self.input)),
            (tokens.cache_creation_5m_tokens, _first(self.cache_write, self.input)),
            (tokens.cache_creation_1h_tokens, _first(self.cache_write_1h, self.input and 2 * self.input)),
            (tokens.audio_input_tokens, _first(self.audio_input, self.input)),
            (tokens.image_input_tokens, _first(self.image_input, self.input)),
            (max(0, tokens.output_tokens - special_output), self.output),
            (tokens.audio_output_tokens, _first(self.audio_output, self.output)),
            (tokens.image_output_tokens, _first(self.image_output, self.output)),
            (media.input_characters, self.characters),
        )
        singly = (
            (media.image_count, self.image),
            (media.generation_count, self.generation),
            (media.video_seconds, self.video_second),
            (media.audio_seconds, self.audio_second),
        )
        dollars = _sum(by_the_million) / _MILLION + _sum(singly) + (self.request or 0)
        unmatched = (rate if used is None else used and rate is None for used, rate in (*by_the_million, *singly))
        if not dollars and not self.is_free and any(unmatched):
            return None
        return round(min(dollars, Decimal(MOST_USD)) * DOLLAR)


def _first(own: Rate, otherwise: Rate) -> Rate:
    return otherwise if own is None else own


def _sum(lines: tuple[tuple[float | None, Rate], ...]) -> Decimal:
    return sum((Decimal(str(used)) * rate for used, rate in lines if used and rate), Decimal())
