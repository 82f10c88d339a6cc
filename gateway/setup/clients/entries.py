"""Solar's entry among a client's servers."""

import sys
from pathlib import PurePath
from typing import Any

from gateway.setup.clients.known import Client
from gateway.setup.clients.syntax import SERVER, Table, Uneditable
from shared.installation.home import Home

_ARGUMENTS = ["-I", "-m", "gateway"]
_PACKAGE_RUNNERS = ("npx", "bunx", "pnpm", "yarn", "node", "bun", "deno", "docker", "podman", "uvx", "pipx")
_HOME, _WORKSPACE = "SOLAR_HOME", "SOLAR_WORKSPACE"


def server_command() -> list[str]:
    # Not resolved: the link's place is what tells Python its virtual environment.
    return [sys.executable, *_ARGUMENTS, "mcp"]


def wanted(client: Client, home: Home, workspace: str | None, old: Table | None = None) -> Table:
    """The entry that starts this Solar. Whatever else the user has set in the old one stays."""
    old = old or {}
    if is_foreign(old):
        raise Uneditable(f"Another server is called {SERVER}. Rename it.")
    command, *arguments = server_command()
    # A client that is started from the desktop has no shell's variables, and Codex passes almost none on.
    pins = {_HOME: str(home.root)} | ({_WORKSPACE: workspace} if workspace else {})
    for value in (command, *pins.values()):
        if not value.isprintable() or (client.expands and client.expands.search(value)):
            raise Uneditable(f"{client.name} would misread {value!a}, for a $ or an unprintable character. Rename it.")
    variables = {name: value for name, value in _variables(old).items() if name != _WORKSPACE}
    return old | client.extras | {"command": command, "args": arguments, "env": variables | pins}


def is_foreign(entry: Table) -> bool:
    """One that Solar could not have been started by: a remote server, or somebody else's package."""
    if "command" not in entry:
        return any("url" in key.lower() for key in entry)
    return PurePath(str(entry["command"])).name in _PACKAGE_RUNNERS and "solar-gateway" not in str(entry.get("args"))


def is_current(entry: Table, home: Home) -> bool:
    """Whether it starts this Solar on this store, with whatever options the user has added."""
    arguments = entry.get("args")
    starts_this = isinstance(arguments, list) and arguments[: len(_ARGUMENTS)] == _ARGUMENTS and "mcp" in arguments
    return starts_this and entry.get("command") == sys.executable and _variables(entry).get(_HOME) == str(home.root)


def is_disabled(entry: Table) -> bool:
    return entry.get("enabled") is False or entry.get("disabled") is True


def workspace_of(entry: Table) -> str | None:
    pinned = _variables(entry).get(_WORKSPACE)
    return pinned if isinstance(pinned, str) else None


def redacted(entry: Table) -> Table:
    """With every text hidden but those of the kinds that Solar writes."""
    harmless = ["stdio", *server_command(), entry.get("command"), *map(_variables(entry).get, (_HOME, _WORKSPACE))]

    def shown(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shown(item) for key, item in value.items()}
        if isinstance(value, list):
            return [shown(item) for item in value]
        return value if isinstance(value, bool) or value in harmless else "<hidden>"

    return {key: shown(value) for key, value in entry.items()}


def _variables(entry: Table) -> Table:
    variables = entry.get("env")
    return variables if isinstance(variables, dict) else {}
