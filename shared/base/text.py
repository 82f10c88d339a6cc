"""Making other people's text safe to show, and cutting it to size."""

import re

from shared.base.limits import CHUNK_CHARS

_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_SURROGATES = re.compile(r"[\ud800-\udfff]")
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
_BEYOND_PLAIN_ASCII = re.compile(r"[^\t\n -~]")
# Unicode classes these as letters, marks or symbols, yet they draw nothing.
_BLANK_GLYPHS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def _spell(match: re.Match[str]) -> str:
    return f"<U+{ord(match[0]):04X}>"


def inert(text: str) -> str:
    """Drop colours, and spell out whatever else a terminal would obey."""
    return _TERMINAL_CONTROLS.sub(_spell, _COLOURS.sub("", text))


def visible(text: str) -> str:
    """Spell out whatever a reader could not see, so that what is read is what is meant."""
    return _BEYOND_PLAIN_ASCII.sub(
        lambda match: match[0] if match[0].isprintable() and not _BLANK_GLYPHS.match(match[0]) else _spell(match), text
    )


def on_one_line(text: str) -> str:
    """For a fact in a form, where a line of its own could pass for another fact."""
    return text.replace("\n", "<U+000A>")


def length_in_lines(text: str) -> str:
    count = text.count("\n") + 1
    return f"{count} line{'s' * (count > 1)}"


def first_of(names: list[str], most: int) -> list[str]:
    """With a last item that counts the rest, if there are more."""
    return names if len(names) <= most else [*names[:most], f"and {len(names) - most} more"]


def storable(text: str) -> str:
    """PostgreSQL takes no NUL in text, and UTF-8 no half of a surrogate pair."""
    text = text.replace("\0", _REPLACEMENT)
    return text if text.isascii() else _SURROGATES.sub(_REPLACEMENT, text)


def chunks(text: str) -> list[str]:
    return [text[start : start + CHUNK_CHARS] for start in range(0, len(text), CHUNK_CHARS)]
