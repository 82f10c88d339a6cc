"""The released version of Solar, taken from git's history and run as a program of its own."""

import copy
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

COMMIT = "fb4acbe"
VERSION = "0.1.0"
FORMAT = 1

_REPOSITORY = Path(__file__).parents[2]


class Released:
    """It has an environment of its own, because its command starts the worker with `python -I -m worker`."""

    def __init__(self, folder):
        sources, environment = folder / "sources", folder / "environment"
        _extract(sources)
        self.program = make_environment(environment, sources)

    def at(self, installation):
        """The same installation, with each command, worker and MCP server run by the released version."""
        old = copy.copy(installation)
        old.program = str(self.program)
        return old


def make_environment(environment, sources):
    """Make a virtual environment that runs these sources, and return its `solar` command."""
    venv.create(environment, symlinks=True)
    # It borrows this environment's libraries. A folder that is named here has its own .pth files ignored,
    # and so the editable install of the present version is not among them.
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "solar.pth").write_text(f"{sources}\n{sysconfig.get_path('purelib')}\n")
    program = environment / "bin" / "solar"
    program.write_text(f'#!/bin/sh\nexec "{environment}/bin/python" -I -m gateway "$@"\n')
    program.chmod(0o755)
    return program


def _extract(folder):
    """A shallow clone or a source archive lacks the commit. Its tests are then skipped, but never in CI."""
    archive = subprocess.run(
        ["git", "-C", _REPOSITORY, "archive", COMMIT, "gateway", "shared", "worker", "docs"], capture_output=True
    )
    if archive.returncode != 0:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"This needs commit {COMMIT}, which is Solar {VERSION}. In a shallow clone, run `git fetch --unshallow`.")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
