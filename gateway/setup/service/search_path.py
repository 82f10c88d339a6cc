"""The PATH that a service needs: a manager's own finds neither the agent CLIs nor the `node` that runs them."""

import os
import re
import shutil
from pathlib import Path

from shared.installation.config import Config
from shared.installation.providers import AGENTS

_ENV_LINE = re.compile(rb"#![ \t]*\S*/env[ \t]+(?:(?:-\S*|\w+=\S*)[ \t]+)*(\S+)")
_FIRST_LINE_BYTES = 512


def for_service(config: Config) -> str:
    """This shell's PATH, made to outlast the shell."""
    entries = map(os.path.expanduser, os.get_exec_path())
    # A relative entry would find its programs in whichever folder a task runs in.
    folders = [_lasting(Path(entry)) for entry in entries if entry.startswith("/")] or os.defpath.split(os.pathsep)
    for agent, interpreter in _interpreters(config).items():
        # nvm and its like put `node` beside the CLI, which config.toml may name though neither is on PATH.
        beside = _lasting(agent.parent)
        if not shutil.which(interpreter, path=os.pathsep.join(folders)) and shutil.which(interpreter, path=beside):
            folders.append(beside)
    return os.pathsep.join(dict.fromkeys(folders))


def missing_from(search_path: str, config: Config) -> list[str]:
    """The programs that the agents installed here need, and that this PATH does not find."""
    agents = ((config.provider(name).command or (name,))[0] for name in config.installed_agents())
    needed = dict.fromkeys([*map(os.path.expanduser, agents), *_interpreters(config).values()])
    return [program for program in needed if not shutil.which(program, path=search_path)]


def _lasting(folder: Path) -> str:
    # fnm gives each shell a link of its own. Other links stay as they are, since upgrades repoint them.
    return str(folder.resolve() if "fnm_multishells" in folder.parts else folder)


def _interpreters(config: Config) -> dict[Path, str]:
    """For each agent that is a script, the program that its `#!/usr/bin/env` line looks up on PATH."""
    found = {}
    for command in filter(None, map(config.command, AGENTS)):
        if os.access(agent := Path(command[0]), os.R_OK):
            with agent.open("rb") as file:
                if line := _ENV_LINE.match(file.readline(_FIRST_LINE_BYTES)):
                    found[agent] = os.fsdecode(line[1])
    return found
