"""The PATH that a service needs: a manager's own finds neither the agent CLIs nor the `node` that runs them."""

import os
import re
import shutil
from pathlib import Path

from shared.installation.config import Config

_ENV_LINE = re.compile(rb"#![ \t]*\S*/env[ \t]+(?:(?:-\S*|\w+=\S*)[ \t]+)*(\S+)")
_FIRST_LINE_BYTES = 512


def for_service(config: Config) -> str:
    """Return this shell's PATH in a form that still works after the shell has ended."""
    entries = map(os.path.expanduser, os.get_exec_path())
    # A relative entry would find its programs in whichever folder a task runs in.
    folders = [_stable_path(Path(entry)) for entry in entries if entry.startswith("/")]
    if not folders:
        folders = os.defpath.split(os.pathsep)
    for agent, interpreter in _interpreters(config).items():
        # Tools such as nvm put `node` beside the CLI, and config.toml may name that CLI though neither is on PATH.
        agent_folder = _stable_path(agent.parent)
        is_on_path = shutil.which(interpreter, path=os.pathsep.join(folders))
        if not is_on_path and shutil.which(interpreter, path=agent_folder):
            folders.append(agent_folder)
    return os.pathsep.join(dict.fromkeys(folders))


def missing_from(search_path: str, config: Config) -> list[str]:
    """Return the programs that the agents installed here need, and that this PATH does not find."""
    needed = []
    for name in config.installed_agents():
        command = config.written_command(name)
        needed.append(os.path.expanduser(command[0]))  # noqa: PTH111 (Path would drop a leading ./)
    needed += _interpreters(config).values()
    return [program for program in dict.fromkeys(needed) if not shutil.which(program, path=search_path)]


def _stable_path(folder: Path) -> str:
    # fnm gives each shell a link of its own. Other links stay as they are, since upgrades repoint them.
    return str(folder.resolve() if "fnm_multishells" in folder.parts else folder)


def _interpreters(config: Config) -> dict[Path, str]:
    """Return, for each agent that is a script, the program that its `#!/usr/bin/env` line looks up on PATH."""
    interpreters = {}
    for name in config.agents:
        command = config.command(name)
        if not command:
            continue
        agent = Path(command[0])
        if os.access(agent, os.R_OK):
            with agent.open("rb") as file:
                env_line = _ENV_LINE.match(file.readline(_FIRST_LINE_BYTES))
            if env_line:
                interpreters[agent] = os.fsdecode(env_line[1])
    return interpreters
