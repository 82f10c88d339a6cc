"""Reading SQL as text: where its statements end, and which parts of it are code."""

import re
import sqlite3
from collections.abc import Callable, Iterator

# A doubled quote inside a literal is matched as two adjacent literals, which covers the same text.
_NOT_CODE = r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/"""


def substitute(pattern: str, replacement: Callable[[str], str], sql: str) -> str:
    """Replace each match of the pattern, except in string literals, quoted names and comments."""

    def replace(match: re.Match[str]) -> str:
        return match[0] if match["code"] is None else replacement(match[0])

    return re.sub(f"{_NOT_CODE}|(?P<code>{pattern})", replace, sql, flags=re.DOTALL)


def statements(script: str) -> Iterator[str]:
    """Split a script as SQLite would. Its own `executescript` would commit the open transaction."""
    start = 0
    for semicolon in re.finditer(";", script):
        statement = script[start : semicolon.end()]
        if sqlite3.complete_statement(statement):
            yield statement
            start = semicolon.end()
    last = script[start:].strip()
    if last:
        yield last
