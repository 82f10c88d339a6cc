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


def find(folder: Path, checkout: Path) -> list[str]:
    """Return the installed copies in a folder of dependencies or a Python prefix, as paths relative to that folder.

    A link to the sources is not a copy, and is not returned.
    """
    finder = _node_copies if folder.name == "node_modules" else _python_copies
    copies = {path for path in finder(folder, checkout) if os.path.lexists(path) and files.has_no_link(path)}
    return sorted(str(path.relative_to(folder)) for path in copies)


def note_for_agent(place: str | Path) -> str:
    return (
        f"{place} holds an installed copy of this project's own code, which is left out. "
        "Such a copy has to be installed again after each change to the sources."
    )


def _python_copies(prefix: Path, checkout: Path) -> Iterator[Path]:
    """Yield the files and folders that `pip install .` has made from the checkout."""
    for url_file in prefix.glob("lib/python*/*-packages/*.dist-info/direct_url.json"):
        with suppress(*_UNREADABLE):
            origin = json.loads(url_file.read_bytes())
            source = Path(unquote(origin["url"].removeprefix("file://")))
            is_copy_of_folder = "dir_info" in origin and not origin["dir_info"].get("editable")
            if is_copy_of_folder and source.is_relative_to(checkout):
                rows = url_file.with_name("RECORD").read_text().splitlines()
                installed = (row.rsplit(",", 2)[0] for row in rows)
                top_names = {name.partition("/")[0] for name in installed} - {"", ".", "..", "__pycache__"}
                yield from (url_file.parents[1] / name for name in top_names)


def _node_copies(modules: Path, checkout: Path) -> Iterator[Path]:
    """Yield the copies that pnpm and yarn make of a `file:` dependency, and that pnpm makes of an injected one."""
    project = modules.parent
    for folder in modules.glob(".pnpm/*file+*"):
        match = _PNPM_COPY.match(folder.name)
        if match and (project / match["up"].replace("+", "/")).resolve().is_relative_to(checkout):
            yield folder
    with suppress(*_UNREADABLE):
        package = json.loads((project / "package.json").read_bytes())
        declared = package.get("dependencies", {}) | package.get("devDependencies", {})
        for name, specifier in declared.items():
            if specifier.startswith(("file:", "./", "../")) and re.fullmatch(r"(@[^/]+/)?[^./][^/]*", name):
                source = (project / specifier.removeprefix("file:")).resolve()
                if source.is_dir() and source.is_relative_to(checkout):
                    yield modules / name
