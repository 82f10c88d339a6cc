"""The hosts that a sandboxed run may reach: how they are written, and which connections each entry allows.

An entry is a name, `*.suffix`, either of those with `:PORT`, `localhost:PORT`, or `*` for the whole network.
"""

import re
from collections.abc import Iterable

ANY = "*"
LOCALHOST = "localhost"
MAX_ENTRIES = 64
SYNTAX = "names such as pypi.org, *.example.com, localhost:5432 or *, with no https:// and no path"

_NAME = r"[a-z0-9_](?:[a-z0-9_-]{0,62})(?:\.[a-z0-9_][a-z0-9_-]{0,62})*"
_ENTRY = re.compile(rf"(?P<name>(?:\*\.)?{_NAME})\.?(?::(?P<port>[1-9][0-9]{{0,4}}))?")
_MAX_NAME_CHARS = 253
_MAX_PORT = 65_535


def normalize(entries: Iterable[str]) -> tuple[str, ...]:
    """Return the entries in one spelling and order. Raise ValueError, with what is allowed, if any is malformed."""
    normalized = set()
    for number, entry in enumerate(entries, 1):
        try:
            normalized.add(_normalize_entry(entry.strip().lower()))
        except ValueError as error:
            raise ValueError(f"{error}. Correct entry {number}") from None
    if len(normalized) > MAX_ENTRIES:
        raise ValueError(f"at most {MAX_ENTRIES} entries")
    return tuple(sorted(normalized))


def is_name(host: str) -> bool:
    return len(host) <= _MAX_NAME_CHARS and re.fullmatch(_NAME, host) is not None


def is_local(host: str) -> bool:
    return host in (LOCALHOST, "127.0.0.1", "::1")


def entry_for(host: str, port: int) -> str:
    """Return the usual entry that allows a connection."""
    return f"{LOCALHOST}:{port}" if is_local(host) else host


def allows(allowed: Iterable[str], host: str, port: int) -> bool:
    return covers(allowed, f"{LOCALHOST if is_local(host) else host}:{port}")


def covers(allowed: Iterable[str], entry: str) -> bool:
    """Return whether everything that `entry` allows is allowed by one of `allowed`."""
    name, _, port = entry.partition(":")
    for other in allowed:
        other_name, _, other_port = other.partition(":")
        is_subdomain = other_name.startswith("*.") and name.endswith(other_name.removeprefix("*"))
        if other == ANY or ((name == other_name or is_subdomain) and other_port in ("", port)):
            return True
    return False


def local_ports(allowed: Iterable[str]) -> list[int]:
    return sorted({int(entry.partition(":")[2]) for entry in allowed if entry.startswith(f"{LOCALHOST}:")})


def _normalize_entry(entry: str) -> str:
    if entry == ANY:
        return entry
    match = _ENTRY.fullmatch(entry)
    if match is None or len(match["name"]) > _MAX_NAME_CHARS or int(match["port"] or 0) > _MAX_PORT:
        raise ValueError(SYNTAX)
    if match["name"].isdigit():
        raise ValueError("a port only after a name, such as localhost:5432")
    name = LOCALHOST if is_local(match["name"]) else match["name"]
    if name == LOCALHOST and match["port"] is None:
        raise ValueError("localhost only with a port, such as localhost:5432")
    return f"{name}:{match['port']}" if match["port"] else name
