"""The clients, and where each keeps its settings."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from msgspec import Struct

from gateway.setup.clients.json_syntax import Json
from gateway.setup.clients.syntax import Syntax, Table
from gateway.setup.clients.toml_syntax import Toml

_BRACED_VARIABLE = re.compile(r"\$\{")


class Client(Struct, frozen=True, kw_only=True):
    name: str
    programs: tuple[str, ...]
    locate: Callable[[], Path]
    syntax: Syntax
    # The keys that this client's entries have beside `command`, `args` and `env`.
    extras: Table = {}
    # This matches what the client would expand as a variable in a value. No client has a way to escape that.
    expands: re.Pattern[str] | None = None

    @property
    def is_present(self) -> bool:
        """Whether the client is installed, or has been used."""
        path = self.locate()
        has_folder = path.parent != Path.home() and os.path.isdir(path.parent)
        return has_folder or os.path.lexists(path) or any(map(shutil.which, self.programs))


def _folder(variable: str, default: str = "") -> Path:
    """Return the folder that an environment variable names, or else `default` in the user's home."""
    return Path(os.environ.get(variable) or Path.home() / default).absolute()


CLIENTS = {
    client.name: client
    for client in (
        Client(
            name="claude",
            programs=("claude",),
            locate=lambda: _folder("CLAUDE_CONFIG_DIR") / ".claude.json",
            syntax=Json(allows_comments=False),
            extras={"type": "stdio"},
            expands=_BRACED_VARIABLE,
        ),
        Client(
            name="claude-desktop",
            programs=("claude-desktop",),
            locate=lambda: platformdirs.user_config_path("Claude") / "claude_desktop_config.json",
            syntax=Json(allows_comments=False),
        ),
        Client(
            name="codex",
            programs=("codex",),
            locate=lambda: _folder("CODEX_HOME", ".codex") / "config.toml",
            syntax=Toml(),
        ),
        Client(
            name="cursor",
            programs=("cursor", "cursor-agent"),
            locate=lambda: Path.home() / ".cursor" / "mcp.json",
            syntax=Json(allows_comments=True),
            expands=_BRACED_VARIABLE,
        ),
        Client(
            name="gemini",
            programs=("gemini",),
            locate=lambda: _folder("GEMINI_CLI_HOME") / ".gemini" / "settings.json",
            syntax=Json(allows_comments=True),
            expands=re.compile(r"\$[{\w]"),
        ),
    )
}


def present_clients() -> list[Client]:
    return [client for client in CLIENTS.values() if client.is_present]
