"""The few ways in which the project's SQL is spelled for PostgreSQL, so that it means what it does in SQLite."""

import itertools
from functools import lru_cache

from psycopg.abc import Buffer
from psycopg.adapt import Loader

from shared.store import sql_text

# Prefix ranges, cursors and sorted pages all expect text in byte order. SQLite's integers all have 64 bits.
_TYPES = {"TEXT": 'TEXT COLLATE "C"', "INTEGER": "BIGINT", "BLOB": "BYTEA"}
# A cast takes no collation, so `AS TEXT` is matched whole and left as it is.
_TYPE = rf"\b(AS\s+TEXT|{'|'.join(_TYPES)})\b"


def definition(script: str) -> str:
    return sql_text.substitute(_TYPE, lambda name: _TYPES.get(name, name), script)


@lru_cache(maxsize=1024)
def numbered(sql: str) -> bytes:
    """With the server's own `$1` for each `?`. Nothing else in the text is special then, not even `%`."""
    numbers = itertools.count(1)
    return sql_text.substitute(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class NumericLoader(Loader):
    """A sum of integers is a `numeric` here, and would arrive as a Decimal."""

    def load(self, data: Buffer) -> int | float:
        digits = bytes(data)
        return float(digits) if b"." in digits else int(digits)
