"""Copying skills, each a folder with a SKILL.md and whatever that refers to."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

from worker.providers.home_files import File
from worker.providers.homes import front_matter
from worker.providers.homes.sources import SetupSource

MANIFEST = "SKILL.md"
# The front matter keys that are copied. Other keys can start a hook or a server, or grant a permission.
KEYS = frozenset(
    {"name", "description", "when_to_use", "argument-hint", "arguments", "metadata", "model", "effort", "context"}
    | {"agent", "paths", "user-invocable", "disable-model-invocation", "disallowed-tools"}
)


class SkillFolder(NamedTuple):
    source: SetupSource
    folder: PurePath
    # The skill's folder, relative to the folder of skills that it was found in.
    name: PurePath


def find(source: SetupSource, top: PurePath) -> list[SkillFolder]:
    """Return the skills under a folder. A SKILL.md inside another skill is part of that skill."""
    folders = {path.parent for path in source.walk(top, MANIFEST) if path.name == MANIFEST} - {top}
    outermost = sorted(folder for folder in folders if folders.isdisjoint(folder.parents))
    return [SkillFolder(source, folder, folder.relative_to(top)) for folder in outermost]


def copy_all(skills: Iterable[SkillFolder], target: str) -> dict[str, File]:
    """Return the skills' files, by their paths under `target`. Of two skills with one name, the first is taken.

    A skill's dot folders are not copied, and so neither is the `.claude-plugin` that would make it a plugin.
    """
    files: dict[str, File] = {}
    chosen: dict[str, SkillFolder] = {}
    # Every manifest comes first, so that one huge skill cannot use up the allowance of the others.
    for skill in skills:
        folder = f"{target}/{'-'.join(skill.name.parts)}"
        if folder in chosen:
            continue
        manifest = _copy(skill.source, skill.folder / MANIFEST)
        if manifest:
            chosen[folder] = skill
            files[f"{folder}/{MANIFEST}"] = manifest
    for folder, skill in chosen.items():
        for path in skill.source.walk(skill.folder):
            name = f"{folder}/{path.relative_to(skill.folder)}"
            if name in files:
                continue
            file = _copy(skill.source, path)
            if file:
                files[name] = file
    return files


def _copy(source: SetupSource, path: PurePath) -> File | None:
    if path.name.lower() != MANIFEST.lower():
        return source.file(path)
    text = source.text(path)
    return File(front_matter.keep_only(KEYS, text.content)) if text else None
