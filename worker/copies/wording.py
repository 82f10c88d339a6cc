"""Formatting lists of paths for a person or an agent, so that no file name can pass for another line."""

from collections.abc import Iterable

from shared.base import text

MOST_LISTED = 20


def section(heading: str, lines: Iterable[str]) -> str:
    """Return the heading with the first lines under it, or an empty string if there are no lines."""
    listed = [f" {text.on_one_line(line)}" for line in text.truncate_list(list(lines), MOST_LISTED)]
    return text.storable("\n".join([heading, *listed])) if listed else ""
