"""Naming the `solar` command in a hint, and starting the worker in one of its modes."""

import shlex
import shutil
import sys
from functools import cache
from pathlib import Path


@cache
def solar() -> str:
    """Return the `solar` command as this user can type it from any folder."""
    installed = Path(sys.executable).with_name("solar")
    on_path = shutil.which("solar")
    if on_path and Path(on_path).resolve() == installed.resolve():
        return "solar"
    return shlex.quote(str(installed))


def worker_command(*arguments: str) -> list[str]:
    # `-I` isolates Python, so that a project's own `worker` or `shared` folder is never imported in place of ours.
    return [sys.executable, "-I", "-m", "worker", *arguments]
