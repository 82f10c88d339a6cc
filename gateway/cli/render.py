"""Tables and text for a terminal. Control characters are dropped or spelled out, so a terminal never obeys them."""

import sys
from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal

from gateway.cli import options
from shared.base import money, text

_COLOURS = {
    "green": ("completed", "ok", "healthy", "passed"),
    "red": ("error", "failed", "timeout", "unknown", "problem", "problems", "refused", "incomplete"),
    "yellow": (
        "awaiting approval",
        "degraded",
        "warning",
        "needs answer",
        "question",
        "consent",
        "blocked",
        "unchecked",
    ),
    "cyan": ("active", "queued"),
    "dim": ("archived", "cancelled", "idle"),
}
_STYLES = {word: colour for colour, words in _COLOURS.items() for word in words}
# A file or a pipe has no right-hand edge to fold at.
_UNBOUNDED_COLUMNS = 10_000


def write(content: str, *, to_stderr: bool = False) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    stream.buffer.write(text.terminal_safe(content).encode())
    stream.buffer.flush()


def line(content: str = "", *, to_stderr: bool = False) -> None:
    write(f"{content}\n", to_stderr=to_stderr)


def table(
    headings: Iterable[str], rows: Iterable[Iterable[object]], *, title: str | None = None, folds: bool = True
) -> None:
    """Print a table. With `folds`, the last column wraps at a terminal's edge; the others always keep their width."""
    # A command that prints no table, as none does with --json, starts a tenth sooner without these.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    headings = list(headings)
    grid = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for position, heading in enumerate(headings, 1):
        grid.add_column(heading.upper(), no_wrap=position < len(headings), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(words, _STYLES.get(words, "")) for words in map(_cell, row)))
    # For both settings, None leaves the choice to rich, which looks at the terminal and at NO_COLOR.
    width = None if folds and sys.stdout.isatty() else _UNBOUNDED_COLUMNS
    no_color = None if options.wants_color() else True
    console = Console(width=width, no_color=no_color)
    with console.capture() as captured:
        if title:
            console.print(Text(f"\n{title}", "bold underline"))
        console.print(grid)
    padded_lines = captured.get().split("\n")[:-1]
    output = "".join(f"{padded.rstrip()}\n" for padded in padded_lines)
    sys.stdout.buffer.write(output.encode())
    sys.stdout.buffer.flush()


def fields(values: Mapping[str, object]) -> None:
    """Print names and values in two columns, leaving out the values that are empty."""
    rows = ((name.replace("_", " "), value) for name, value in values.items() if value not in (None, "", []))
    table(("", ""), rows)


def next_page_hint(next_cursor: str | None) -> None:
    if next_cursor:
        line(f"\nFor the next page, add --cursor {next_cursor}")


def usd(dollars: float | None) -> str:
    return "" if dollars is None else money.in_words(money.nanodollars(dollars))


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone().strftime("%Y-%m-%d %H:%M:%S")
    if isinstance(value, float):
        return f"{Decimal(str(value)):f}"  # A small amount of money would otherwise get an exponent.
    words = "" if value is None else str(value)
    return text.terminal_safe(words).replace("\r", "<U+000D>")
