"""Where skills and documents lie. A caller's id is only ever looked up among these, and never made into a path."""

import fnmatch
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from gateway.library.model import DOC_PREFIX, ID_CHARS, OPERATION_PREFIX, Kind
from shared.base import paths
from shared.installation.config import SkillsConfig

SKILL_FILE = "SKILL.md"

_IN_WORKSPACE = ("skills", ".claude/skills", ".agents/skills")
_IN_USER_HOME = (".claude/skills", ".codex/skills", ".agents/skills")
# Large, and full of other people's files.
_NOT_ENTERED = frozenset({".git", ".venv", "__pycache__", "node_modules", "site-packages", "venv"})


class LibrarySource(Struct, frozen=True):
    id: str
    kind: Kind
    namespace: str
    path: str
    status: os.stat_result

    @property
    def name(self) -> str:
        """Without its namespace."""
        return unicodedata.normalize("NFKC", self.id.rpartition(":")[2])


class Skipped(Struct, frozen=True):
    path: str
    reason: str


class SourceListing:
    """The files of one kind by id, and those that were passed over."""

    def __init__(self, kind: Kind, workspace: str, settings: SkillsConfig) -> None:
        self.sources: dict[str, LibrarySource] = {}
        self.skipped: list[Skipped] = []
        self._excluded = re.compile("|".join(map(fnmatch.translate, settings.exclude)) or "(?!)")
        if kind == "skill":
            self._add_skills(workspace, settings)
        else:
            self._add_docs(workspace)

    def _add_skills(self, workspace: str, settings: SkillsConfig) -> None:
        self._add_root("core", f"{workspace}/core/skills", prefix="")
        for root in _IN_WORKSPACE:
            self._add_root("workspace", f"{workspace}/{root}", prefix="")
        for root in _IN_USER_HOME:
            self._add_root("user", os.path.expanduser(f"~/{root}"), prefix="user:")
        for namespace, root in settings.roots.items():
            if not os.path.exists(root := os.path.expanduser(root)):
                self._skip(root, f"There is no such folder. Correct skills.roots.{namespace} in config.toml.")
            self._add_root(namespace, root, prefix=f"{namespace}:")
        # Last, so that a planet's name cannot take an id from the user's own skills.
        for planet in self._names_in(f"{workspace}/planets"):
            for parent, folders, _ in walk(f"{workspace}/planets/{planet}"):
                if "skills" in folders:
                    folders.remove("skills")
                    self._add_root(planet, f"{parent}/skills", prefix=f"{planet}:")

    def _add_root(self, namespace: str, root: str, *, prefix: str) -> None:
        for name in self._names_in(root):
            # macOS may store an accent apart from its letter.
            if self._excluded.match(skill_id := unicodedata.normalize("NFC", prefix + name)):
                continue
            folder = f"{root}/{name}"
            path = f"{folder}/{SKILL_FILE}"
            try:
                if stat.S_ISLNK((status := os.lstat(path)).st_mode):
                    status = os.stat(path := os.path.realpath(path))
                    # Otherwise a repository could have any of the user's files served as one of its skills.
                    if not (path.endswith(f"/{SKILL_FILE}") or paths.is_within(path, os.path.realpath(folder))):
                        self._skip(folder, f"Its {SKILL_FILE} links to some other file, outside the skill. Copy it in.")
                        continue
            except (FileNotFoundError, NotADirectoryError):
                self._explain_absence(folder)
            except OSError as error:
                self._skip(path, f"{error.strerror}.")
            else:
                if skill_id.startswith((DOC_PREFIX, OPERATION_PREFIX)):
                    self._skip(path, "Its id would start with a prefix that is Solar's own. Rename the folder.")
                else:
                    self._add(LibrarySource(skill_id, "skill", namespace, path, status))

    def _explain_absence(self, folder: str) -> None:
        names = {name.casefold(): name for name in self._names_in(folder)}
        if not os.path.exists(folder) or SKILL_FILE in names.values():
            self._skip(folder, "A link leads nowhere. Mend or remove it.")
        elif name := names.get("skill.md") or names.get("skill.md.txt"):
            self._skip(f"{folder}/{name}", f"Rename it to {SKILL_FILE}.")
        elif folder.endswith(f"/{SKILL_FILE}"):
            self._skip(folder, "Move it into a folder of its own, which names the skill.")
        elif nested := [name for name in names.values() if os.path.isfile(f"{folder}/{name}/{SKILL_FILE}")]:
            self._skip(f"{folder}/{nested[0]}", "It lies too deep. Move it up, or add its parent to skills.roots.")

    def _add_docs(self, workspace: str) -> None:
        own = f"{workspace}/core/docs"
        if paths.is_within(os.path.realpath(own), workspace):
            self._add_folder_of_docs("core", own)
        else:
            self._skip(own, "It links to a folder outside the workspace. Copy the documents in.")
        # A wheel carries the manual here. In a checkout it is at the top.
        packaged = Path(__file__).with_name("manual")
        self._add_folder_of_docs("solar", str(packaged if packaged.is_dir() else packaged.parents[2] / "docs"))

    def _add_folder_of_docs(self, namespace: str, folder: str) -> None:
        for name in self._names_in(folder):
            stem, suffix = os.path.splitext(name)
            if namespace == "solar" and DOC_PREFIX + stem in self.sources:
                stem = f"solar-{stem}"
            if suffix == ".md" and not self._excluded.match(DOC_PREFIX + stem):
                path = f"{folder}/{name}"
                try:
                    # Some installers make every file of a package a link.
                    status = os.stat(path, follow_symlinks=namespace == "solar")
                except OSError as error:
                    self._skip(path, f"{error.strerror}.")
                else:
                    self._add(LibrarySource(DOC_PREFIX + stem, "doc", namespace, path, status))

    def _add(self, source: LibrarySource) -> None:
        if not stat.S_ISREG(source.status.st_mode):
            self._skip(source.path, "It is not a plain file. Put one in its place.")
        elif len(source.id) > ID_CHARS or not source.id.isprintable():
            self._skip(source.path, f"Its id must be at most {ID_CHARS} printable characters of UTF-8. Rename it.")
        elif not os.path.samestat((first := self.sources.setdefault(source.id, source)).status, source.status):
            self._skip(source.path, f"{first.path} has the same id. Rename or remove one.")

    def _names_in(self, folder: str) -> list[str]:
        try:
            return sorted(name for name in os.listdir(folder) if not name.startswith("."))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            self._skip(folder, f"{error.strerror}.")
            return []

    def _skip(self, path: str, reason: str) -> None:
        self.skipped.append(Skipped(path, reason))


def walk(root: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """`os.walk` in a fixed order. It follows no link below `root`."""
    for parent, folders, files in os.walk(root):
        folders[:] = sorted(set(folders) - _NOT_ENTERED)
        yield parent, folders, sorted(files)
