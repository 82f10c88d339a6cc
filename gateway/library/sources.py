"""Finding the files of skills and documents. A caller's id is only looked up among them, never made into a path."""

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

_WORKSPACE_ROOTS = ("skills", ".claude/skills", ".agents/skills")
_USER_ROOTS = (".claude/skills", ".codex/skills", ".agents/skills")
# These folders are large, and full of other people's files.
_IGNORED_FOLDERS = frozenset({".git", ".venv", "__pycache__", "node_modules", "site-packages", "venv"})


class LibrarySource(Struct, frozen=True):
    id: str
    kind: Kind
    namespace: str
    path: str
    status: os.stat_result

    @property
    def name(self) -> str:
        """The id without its namespace."""
        return unicodedata.normalize("NFKC", self.id.rpartition(":")[2])


class Skipped(Struct, frozen=True):
    path: str
    reason: str


class SourceListing:
    """The files of one kind by id, and the files that were skipped."""

    def __init__(self, kind: Kind, workspace: str, settings: SkillsConfig) -> None:
        self.sources: dict[str, LibrarySource] = {}
        self.skipped: list[Skipped] = []
        # With nothing excluded, the pattern is `(?!)`, which never matches.
        self._excluded = re.compile("|".join(map(fnmatch.translate, settings.exclude)) or "(?!)")
        if kind == "skill":
            self._add_skills(workspace, settings)
        else:
            self._add_docs(workspace)

    def _add_skills(self, workspace: str, settings: SkillsConfig) -> None:
        self._add_root("core", f"{workspace}/core/skills", prefix="")
        for root in _WORKSPACE_ROOTS:
            self._add_root("workspace", f"{workspace}/{root}", prefix="")
        for root in _USER_ROOTS:
            self._add_root("user", os.path.expanduser(f"~/{root}"), prefix="user:")
        for namespace, configured_root in settings.roots.items():
            root = os.path.expanduser(configured_root)
            if not os.path.exists(root):
                self._skip(root, f"There is no such folder. Correct skills.roots.{namespace} in config.toml.")
            self._add_root(namespace, root, prefix=f"{namespace}:")
        # Planets come last, so that a planet's name cannot take an id from the user's own skills.
        for planet in self._names_in(f"{workspace}/planets"):
            for parent, folders, _ in walk(f"{workspace}/planets/{planet}"):
                if "skills" in folders:
                    folders.remove("skills")
                    self._add_root(planet, f"{parent}/skills", prefix=f"{planet}:")

    def _add_root(self, namespace: str, root: str, *, prefix: str) -> None:
        for name in self._names_in(root):
            # macOS may store an accent apart from its letter.
            skill_id = unicodedata.normalize("NFC", prefix + name)
            if self._excluded.match(skill_id):
                continue
            folder = f"{root}/{name}"
            path = f"{folder}/{SKILL_FILE}"
            try:
                status = os.lstat(path)
                if stat.S_ISLNK(status.st_mode):
                    path = os.path.realpath(path)
                    status = os.stat(path)
                    # Without this check, a repository could have any of the user's files served as one of its skills.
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
                    self._add(LibrarySource(id=skill_id, kind="skill", namespace=namespace, path=path, status=status))

    def _explain_absence(self, folder: str) -> None:
        """Record why a folder has no readable SKILL.md, if it looks like a skill that was set up wrongly."""
        names = {name.casefold(): name for name in self._names_in(folder)}
        misnamed = names.get("skill.md") or names.get("skill.md.txt")
        if not os.path.exists(folder) or SKILL_FILE in names.values():
            self._skip(folder, "A link leads nowhere. Mend or remove it.")
        elif misnamed:
            self._skip(f"{folder}/{misnamed}", f"Rename it to {SKILL_FILE}.")
        elif folder.endswith(f"/{SKILL_FILE}"):
            self._skip(folder, "Move it into a folder of its own, which names the skill.")
        else:
            nested = [name for name in names.values() if os.path.isfile(f"{folder}/{name}/{SKILL_FILE}")]
            if nested:
                self._skip(f"{folder}/{nested[0]}", "It lies too deep. Move it up, or add its parent to skills.roots.")

    def _add_docs(self, workspace: str) -> None:
        own = f"{workspace}/core/docs"
        if paths.is_within(os.path.realpath(own), workspace):
            self._add_folder_of_docs("core", own)
        else:
            self._skip(own, "It links to a folder outside the workspace. Copy the documents in.")
        # A wheel carries the manual here. In a checkout it is at the top.
        packaged = Path(__file__).with_name("manual")
        manual = packaged if packaged.is_dir() else packaged.parents[2] / "docs"
        self._add_folder_of_docs("solar", str(manual))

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
                    self._add(
                        LibrarySource(id=DOC_PREFIX + stem, kind="doc", namespace=namespace, path=path, status=status)
                    )

    def _add(self, source: LibrarySource) -> None:
        if not stat.S_ISREG(source.status.st_mode):
            self._skip(source.path, "It is not a plain file. Put one in its place.")
        elif len(source.id) > ID_CHARS or not source.id.isprintable():
            self._skip(source.path, f"Its id must be at most {ID_CHARS} printable characters of UTF-8. Rename it.")
        else:
            first = self.sources.setdefault(source.id, source)
            if not os.path.samestat(first.status, source.status):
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
    """Walk like `os.walk`, but in sorted order and past the ignored folders. No link below `root` is followed."""
    for parent, folders, files in os.walk(root):
        folders[:] = sorted(set(folders) - _IGNORED_FOLDERS)
        yield parent, folders, sorted(files)
