"""Making other people's text safe to show, and cutting it to size."""

import re

from shared.base.limits import CHUNK_CHARS

_HEADLINE_CHARS = 80

_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_SURROGATES = re.compile(r"[\ud800-\udfff]")
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
_BEYOND_PLAIN_ASCII = re.compile(r"[^\t\n -~]")
# Unicode classes these as letters, marks or symbols, yet they draw nothing.
_BLANK_GLYPHS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def _code_point_label(match: re.Match[str]) -> str:
    return f"<U+{ord(match[0]):04X}>"


def terminal_safe(text: str) -> str:
    """Make text safe for a terminal: drop colour codes, and write other control characters as `<U+001B>`."""
    return _TERMINAL_CONTROLS.sub(_code_point_label, _COLOURS.sub("", text))


def reveal_invisible(text: str) -> str:
    """Write each character that a reader could not see as its code point, so that the text hides nothing."""
    return _BEYOND_PLAIN_ASCII.sub(_label_if_invisible, text)


def _label_if_invisible(match: re.Match[str]) -> str:
    character = match[0]
    if character.isprintable() and not _BLANK_GLYPHS.match(character):
        return character
    return _code_point_label(match)


def on_one_line(text: str) -> str:
    """Write line breaks as `<U+000A>`, so that a value in a form cannot add a line that looks like another field."""
    return text.replace("\n", "<U+000A>")


def headline(text: str) -> str:
    """Return the text's first line, fit to be a title."""
    first_line = text.strip().partition("\n")[0]
    single_spaced = " ".join(first_line.split())
    title = "".join(filter(str.isprintable, single_spaced)).strip() or "Untitled"
    if len(title) > _HEADLINE_CHARS:
        title = title[: _HEADLINE_CHARS - 1] + "\N{HORIZONTAL ELLIPSIS}"
    return title


def length_in_lines(text: str) -> str:
    count = text.count("\n") + 1
    return "1 line" if count == 1 else f"{count} lines"


def truncate_list(names: list[str], most: int) -> list[str]:
    """Return the first `most` names. If there are more, add an item that says how many were left out."""
    if len(names) <= most:
        return names
    return [*names[:most], f"and {len(names) - most} more"]


def storable(text: str) -> str:
    """Replace NULs, which PostgreSQL refuses in text, and lone surrogates, which UTF-8 cannot encode."""
    text = text.replace("\0", _REPLACEMENT)
    return text if text.isascii() else _SURROGATES.sub(_REPLACEMENT, text)


def chunks(text: str) -> list[str]:
    return [text[start : start + CHUNK_CHARS] for start in range(0, len(text), CHUNK_CHARS)]
