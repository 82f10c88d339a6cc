"""What a run is shown in place of a repository's settings, in which a remote's URL or a header may hold a token."""

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

# Without these, git cannot read the repository, or sees changes that are none.
_NEEDED = re.compile(
    r"extensions\.\w+|core\.(repositoryformatversion|bare|worktree|filemode|symlinks|ignorecase|precomposeunicode"
    r"|autocrlf|eol|sparsecheckout|sparsecheckoutcone)"
)
_INCLUDE = re.compile(r"include(if\..*)?\.path")
_SECONDS = 10


def harmless(configs: Iterable[str]) -> dict[str, bytes]:
    """For each of these files, and each that they include, by its real path: what git needs of it."""
    kept: dict[str, bytes] = {}
    pending = list(configs)
    while pending:
        config = pending.pop()
        if (real := os.path.realpath(config)) in kept or not os.path.isfile(real):  # noqa: PTH113 (it never raises)
            continue
        settings = _read(real)
        kept[real] = os.fsencode("".join(_spelt(key, value) for key, value in settings if _NEEDED.fullmatch(key)))
        pending += [
            str(Path(config).parent / os.path.expanduser(value))  # noqa: PTH111 (it never raises)
            for key, value in settings
            if _INCLUDE.fullmatch(key)
        ]
    return kept


def _read(config: str) -> list[tuple[str, str]]:
    command = ["git", "config", "--file", config, "--list", "-z"]
    environment = {"PATH": os.environ.get("PATH", os.defpath)}
    listed = subprocess.run(command, cwd="/", env=environment, capture_output=True, timeout=_SECONDS, check=False)
    entries = (entry.partition("\n") for entry in os.fsdecode(listed.stdout).split("\0")[:-1])
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def _spelt(key: str, value: str) -> str:
    section, _, name = key.partition(".")
    quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'[{section}]\n\t{name} = "{quoted}"\n'
