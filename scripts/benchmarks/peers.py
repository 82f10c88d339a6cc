"""Other people's programs, to measure against: installed apart from Solar, and run with no network."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_VENVS = Path(__file__).resolve().parents[2] / ".venv-peers"

# Solar is compatible with these versions, and claims no others.
SOLWYN = ("solwyn-cli==0.3.0", "solwyn[openai]==0.8.0")


@cache
def python(*requirements: str) -> str:
    """An interpreter that has these packages. PyPI is asked only for what is missing."""
    # Each set has its own, since two peers may need different versions of one package.
    folder = _VENVS / re.split(r"[=~<>\[]", requirements[0])[0]
    interpreter = folder / "bin" / "python"
    # Several test processes may ask at once.
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not interpreter.exists():
            print(f"Setting up {folder} ...", file=sys.stderr)
            venv.create(folder, clear=True, symlinks=True, with_pip=True)
        pip = ["pip", "install", "--quiet", "--disable-pip-version-check", *requirements]
        subprocess.run([interpreter, "-I", "-m", *pip], stdout=sys.stderr, check=True)
    return str(interpreter)


@cache
def node_program(package: str, name: str) -> str:
    folder = _VENVS / name
    npm = ["npm", "install", "--no-audit", "--no-fund", "--no-package-lock", "--loglevel=error"]
    subprocess.run([*npm, "--prefix", folder, package], stdout=sys.stderr, check=True)
    return str(folder / "node_modules" / ".bin" / name)


@cache
def conda_programs(package: str) -> Path:
    """Return the folder of a conda-forge package's programs. Installing it needs micromamba."""
    folder = _VENVS / package.partition("=")[0]
    if not (folder / "bin").exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--channel=conda-forge", f"--prefix={folder}", package]
        subprocess.run(create, stdout=sys.stderr, check=True)
    return folder / "bin"


def environment(home: str) -> dict[str, str]:
    return {"PATH": "/usr/bin:/bin", "HOME": home}


@contextmanager
def start(command: list[str], home: str, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A peer's process, in an environment built from nothing. It can reach Unix sockets, and no host."""
    is_root = options.get("user", os.geteuid()) == 0
    offline = ["unshare", "--net", *(() if is_root else ("--map-current-user",))]
    with subprocess.Popen([*offline, *command], env=environment(home), cwd=home, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def own_network(server: list[str], variables: dict[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Start a server in a network of its own.

    Yield the first line that it prints, and the prefix that runs a command there.
    """
    ip = shutil.which("ip", path="/usr/sbin:/sbin:/usr/bin:/bin")
    as_root = os.geteuid() == 0
    unshare = ["unshare", "--net", *(() if as_root else ("--user", "--map-current-user", "--keep-caps"))]
    command = [*unshare, "sh", "-c", f'{ip} link set lo up && exec "$@"', "sh", *server]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        try:
            as_user = () if as_root else ("--user", "--preserve-credentials")
            yield process.stdout.readline().strip(), ["nsenter", f"--target={process.pid}", "--net", *as_user]
        finally:
            process.terminate()
