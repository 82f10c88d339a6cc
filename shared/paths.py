"""Judgements about paths, by their names alone. Callers pass real paths: nothing here looks at the disk."""

import fnmatch
import re

_STANDARD_FOLDERS = frozenset(
    {"desktop", "documents", "downloads", "movies", "music", "pictures", "public", "templates", "videos"}
)

# What no confined agent is shown, at any depth: secrets, and the settings that make an agent CLI start programs.
HIDDEN_NAMES = (
    *(".env*", ".netrc", ".npmrc", ".pypirc", ".git-credentials", "credentials.json", "auth.json"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore"),
    *(".ssh", ".aws", ".gnupg"),
    *(".claude", ".claude.json", ".codex", ".gemini", ".cursor", ".agy", ".agents", ".mcp.json"),
)
_HIDDEN = re.compile("|".join(map(fnmatch.translate, HIDDEN_NAMES)), re.IGNORECASE)


def is_hidden_name(name: str) -> bool:
    return _HIDDEN.match(name) is not None


def hidden_part(path: str) -> str | None:
    """The path up to its first hidden name, if it has one."""
    parts = path.split("/")
    return next(("/".join(parts[:depth]) for depth, part in enumerate(parts, 1) if is_hidden_name(part)), None)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def overlap(one: str, other: str) -> bool:
    """Case is ignored, as it is on most Macs."""
    one, other = one.casefold(), other.casefold()
    return is_within(one, other) or is_within(other, one)


def is_personal(path: str, user_home: str) -> bool:
    """The home folder, its parents, its dot folders, and its standard folders themselves."""
    path, user_home = path.casefold(), user_home.casefold()
    if is_within(user_home, path):
        return True
    if not is_within(path, user_home):
        return False
    first, _, rest = path.removeprefix(user_home).lstrip("/").partition("/")
    # On macOS, Library is where the dot folders' contents live.
    return first.startswith(".") or first == "library" or (first in _STANDARD_FOLDERS and not rest)
