"""Telling whether a change alters what a project depends on. A check against the old packages would prove little."""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from shared.base.limits import MIB
from shared.git.commands import Git, GitError
from shared.git.diffs import ChangedFile

# These files say nothing but what is depended on.
_LISTS = re.compile(
    r"(^|/)((uv|poetry|pdm|pixi|Pipfile|yarn|bun|Cargo|Gemfile|composer|mix|Podfile|pubspec|deno)\.lock|bun\.lockb"
    r"|pylock[^/]*\.toml|package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|go\.(mod|sum)|Pipfile|Gemfile"
    r"|environment\.ya?ml|([^/]*[-_])?(requirements|constraints)[^/]*\.(txt|in)|requirements/[^/]+\.(txt|in))$"
)
# These have other settings too, so only their keys about dependencies are compared.
_MANIFESTS: dict[str, Callable[[str], Any]] = {
    "package.json": json.loads,
    "composer.json": json.loads,
    "pyproject.toml": tomllib.loads,
    "Cargo.toml": tomllib.loads,
}
_DEPENDENCY_KEY = re.compile(r"dependenc|^requires?(-dev)?$|^(overrides|resolutions|patch|sources)$", re.IGNORECASE)
_MANIFEST_BYTES = 1 * MIB


async def changed(git: Git, base: str, tip: str, files: list[ChangedFile]) -> list[str]:
    """Return those of the files in which a list of dependencies has changed."""
    lists = []
    for file in files:
        if _LISTS.search(file.path):
            lists.append(file.path)
        elif PurePosixPath(file.path).name in _MANIFESTS:
            before = await _dependencies_in(git, base, file.paths[0])
            if before != await _dependencies_in(git, tip, file.path):
                lists.append(file.path)
    return lists


async def _dependencies_in(git: Git, commit: str, path: str) -> dict[str, Any]:
    """Return a manifest's settings about dependencies. A file that is absent or cannot be parsed has none."""
    try:
        content = await git.head(_MANIFEST_BYTES, "cat-file", "blob", f"{commit}:{path}")
        return _dependency_settings(_MANIFESTS[PurePosixPath(path).name](content.decode("utf-8-sig")), "")
    except (GitError, LookupError, ValueError, RecursionError):
        return {}


def _dependency_settings(table: Any, prefix: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if isinstance(table, dict):
        for key, value in table.items():
            if not _DEPENDENCY_KEY.search(key):
                found |= _dependency_settings(value, f"{prefix}{key}.")
            elif value:
                found[prefix + key] = value
    return found
