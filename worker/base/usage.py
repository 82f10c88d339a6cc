"""Reading token counts out of what an agent's CLI wrote, which may be anything."""

from typing import Any

from shared.base import text
from shared.spend.usage import MOST_UNITS, Tokens
from shared.tasks.runs.metering import UNKNOWN_MODEL

_MODEL_CHARS = 200


def count(usage: object, name: str) -> int:
    """Return the token count under this key, or 0 if it is missing or is not a plausible count."""
    value: Any = usage.get(name) if isinstance(usage, dict) else None
    return value if isinstance(value, int) and 0 <= value < 2**53 else 0


def model_name(name: object) -> str:
    return text.storable(name[:_MODEL_CHARS]) if isinstance(name, str) and name else UNKNOWN_MODEL


def tokens(fresh: int, read: int, written: int, output: int, *, written_1h: int = 0, reasoning: int = 0) -> Tokens:
    """Build `Tokens` from uncached input, cache reads, cache writes and output, which do not overlap.

    `written_1h` is part of `written`, and `reasoning` is part of `output`.
    """
    fresh, read, written, output = (max(0, min(number, MOST_UNITS)) for number in (fresh, read, written, output))
    written_1h = max(0, min(written_1h, written))
    return Tokens(
        input_tokens=min(fresh + read + written, MOST_UNITS),
        output_tokens=output,
        cached_input_tokens=read,
        cache_creation_5m_tokens=written - written_1h,
        cache_creation_1h_tokens=written_1h,
        reasoning_tokens=min(reasoning, output),
    )
