"""Solar's entry among a client's servers."""

import os
import sys
from pathlib import PurePath
from typing import Any

from gateway.setup.clients.known import Client
from gateway.setup.clients.syntax import SERVER, Table, Uneditable
from shared.installation.home import Home

_ARGUMENTS = ["-I", "-m", "gateway"]
_PACKAGE_RUNNERS = ("npx", "bunx", "pnpm", "yarn", "node", "bun", "deno", "docker", "podman", "uvx", "pipx")
_HOME = "SOLAR_HOME"
_WORKSPACE = "SOLAR_WORKSPACE"


def server_command() -> list[str]:
    # The path is not resolved, because Python finds its virtual environment from where the link is.
    return [sys.executable, *_ARGUMENTS, "mcp"]


def desired_entry(client: Client, home: Home, workspace: str | None, old: Table | None = None) -> Table:
    """Return the entry that starts this Solar, keeping whatever else the user has set in the old entry."""
    old = old or {}
    if is_foreign(old):
        raise Uneditable(f"Another server is called {SERVER}. Rename it.")
    command, *arguments = server_command()
    # A client that is started from the desktop has no shell's variables, and Codex passes almost none on.
    pins = {_HOME: str(home.root)}
    if workspace:
        pins[_WORKSPACE] = workspace
    for value in (command, *pins.values()):
        if not value.isprintable() or (client.expands and client.expands.search(value)):
            raise Uneditable(f"{client.name} would misread {value!a}, for a $ or an unprintable character. Rename it.")
    variables = {name: value for name, value in _variables(old).items() if name != _WORKSPACE}
    return old | client.extras | {"command": command, "args": arguments, "env": variables | pins}


def is_foreign(entry: Table) -> bool:
    """Return whether the entry cannot be Solar's, because it names a remote server or somebody else's package."""
    if "command" not in entry:
        return any("url" in key.lower() for key in entry)
    return PurePath(str(entry["command"])).name in _PACKAGE_RUNNERS and "solar-gateway" not in str(entry.get("args"))


def is_current(entry: Table, home: Home) -> bool:
    """Return whether the entry starts this Solar on this store, whatever options the user has added."""
    arguments = entry.get("args")
    starts_server = isinstance(arguments, list) and arguments[: len(_ARGUMENTS)] == _ARGUMENTS and "mcp" in arguments
    uses_this_python = entry.get("command") == sys.executable
    uses_this_home = _variables(entry).get(_HOME) == str(home.root)
    return starts_server and uses_this_python and uses_this_home


def pins_another_home(entry: Table, home: Home) -> bool:
    pinned = _variables(entry).get(_HOME)
    return isinstance(pinned, str) and os.path.realpath(os.path.expanduser(pinned)) != str(home.root)


def is_disabled(entry: Table) -> bool:
    return entry.get("enabled") is False or entry.get("disabled") is True


def workspace_of(entry: Table) -> str | None:
    pinned = _variables(entry).get(_WORKSPACE)
    return pinned if isinstance(pinned, str) else None


def redacted(entry: Table) -> Table:
    """Return the entry with its values hidden, except for booleans and the values that Solar itself writes."""
    variables = _variables(entry)
    harmless = ["stdio", *server_command(), entry.get("command"), variables.get(_HOME), variables.get(_WORKSPACE)]

    def redact(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: redact(item) for key, item in value.items()}
        if isinstance(value, list):
            return [redact(item) for item in value]
        return value if isinstance(value, bool) or value in harmless else "<hidden>"

    return {key: redact(value) for key, value in entry.items()}


def _variables(entry: Table) -> Table:
    variables = entry.get("env")
    return variables if isinstance(variables, dict) else {}
