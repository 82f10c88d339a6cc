"""Finding the copies of a project's own sources that its package managers have installed.

Tests that import such a copy pass whatever a run does to the sources. Everything here blocks.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from shared.base import files

# Any of these means that a package manager's record is missing, or is not what it should be.
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError)
# Pnpm names the copy of a folder after its path, with a plus for each slash.
_PNPM_COPY = re.compile(r"(?:@?[^@]+@)?file\+(?P<up>(?:\.\.\+)*)(?!.*\.(?:tgz|tar))")


def within(folder: Path, checkout: Path) -> list[str]:
    """Relative to a folder of dependencies, or to the prefix of a Python. A link is no copy."""
    finder = _of_node if folder.name == "node_modules" else _of_python
    found = {path for path in finder(folder, checkout) if os.path.lexists(path) and files.has_no_link(path)}
    return sorted(str(path.relative_to(folder)) for path in found)


def note(place: str | Path) -> str:
    return (
        f"{place} holds an installed copy of this project's own code, which is left out. "
        "Such a copy has to be installed again after each change to the sources."
    )


def _of_python(prefix: Path, checkout: Path) -> Iterator[Path]:
    """What `pip install .` makes."""
    for origin in prefix.glob("lib/python*/*-packages/*.dist-info/direct_url.json"):
        with suppress(*_UNREADABLE):
            facts = json.loads(origin.read_bytes())
            came_from = Path(unquote(facts["url"].removeprefix("file://")))
            if "dir_info" in facts and not facts["dir_info"].get("editable") and came_from.is_relative_to(checkout):
                recorded = (line.rsplit(",", 2)[0] for line in origin.with_name("RECORD").read_text().splitlines())
                tops = {name.partition("/")[0] for name in recorded} - {"", ".", "..", "__pycache__"}
                yield from (origin.parents[1] / name for name in tops)


def _of_node(modules: Path, checkout: Path) -> Iterator[Path]:
    """What pnpm and yarn make of a `file:` dependency, and pnpm of an injected one."""
    project = modules.parent
    for folder in modules.glob(".pnpm/*file+*"):
        named = _PNPM_COPY.match(folder.name)
        if named and (project / named["up"].replace("+", "/")).resolve().is_relative_to(checkout):
            yield folder
    with suppress(*_UNREADABLE):
        manifest = json.loads((project / "package.json").read_bytes())
        for name, wanted in (manifest.get("dependencies", {}) | manifest.get("devDependencies", {})).items():
            if wanted.startswith(("file:", "./", "../")) and re.fullmatch(r"(@[^/]+/)?[^./][^/]*", name):
                source = (project / wanted.removeprefix("file:")).resolve()
                if source.is_dir() and source.is_relative_to(checkout):
                    yield modules / name
