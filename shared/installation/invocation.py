"""Naming the `solar` command in a hint."""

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
