"""The few changes that make the project's SQL mean in PostgreSQL what it means in SQLite."""

import itertools
from functools import lru_cache

from psycopg.abc import Buffer
from psycopg.adapt import Loader

from shared.store import sql_text

# Prefix ranges, cursors and sorted pages all expect text in byte order. SQLite's integers all have 64 bits.
_TYPES = {"TEXT": 'TEXT COLLATE "C"', "INTEGER": "BIGINT", "BLOB": "BYTEA"}
# A cast takes no collation, so `AS TEXT` is matched whole and left as it is.
_TYPE = rf"\b(AS\s+TEXT|{'|'.join(_TYPES)})\b"


def translate_types(script: str) -> str:
    """Replace the column types in a migration with PostgreSQL's equivalents."""
    return sql_text.substitute(_TYPE, lambda name: _TYPES.get(name, name), script)


@lru_cache(maxsize=1024)
def number_parameters(sql: str) -> bytes:
    """Replace each `?` with the server's own `$1`, `$2` and so on. No other character is then special, not even `%`."""
    numbers = itertools.count(1)
    return sql_text.substitute(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class NumericLoader(Loader):
    """Loads a `numeric` as an int or float. A sum of integers has that type, and would otherwise be a Decimal."""

    def load(self, data: Buffer) -> int | float:
        digits = bytes(data)
        return float(digits) if b"." in digits else int(digits)
