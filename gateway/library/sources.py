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
# This reaches a plugin's skills in a marketplace that was cloned into a root: `MARKET/plugins/PLUGIN/skills/NAME`.
_MOST_LEVELS = 5
# The folders are scanned again for most searches, so a large tree that holds no skills is not searched to its end.
_MOST_FOLDERS_WITHOUT_A_SKILL = 200


class LibrarySource(Struct, frozen=True):
    id: str
    kind: Kind
    namespace: str
    path: str
    status: os.stat_result

    @property
    def name(self) -> str:
        """The id without its namespace and its categories."""
        return unicodedata.normalize("NFKC", self.id.rpartition(":")[2].rpartition("/")[2])


class Skipped(Struct, frozen=True):
    path: str
    reason: str


class _Candidate:
    """An entry under a root of skills. It may be a skill, a category of skills, or a plugin."""

    def __init__(self, parent: str, name: str, prefix: str, *, level: int) -> None:
        self.folder = f"{parent}/{name}"
        # macOS may store an accent apart from its letter.
        self.id = unicodedata.normalize("NFC", prefix + name)
        self.level = level
        self._parent = parent
        # A plugin keeps its skills in `skills`, which would add nothing to their ids.
        self._prefix_below = prefix if name == "skills" else f"{self.id}/"

    def subfolders(self, names: list[str]) -> list["_Candidate"]:
        """Return the folders and links among this folder's entries. A link back to a folder above has none."""
        if os.path.islink(self.folder) and paths.is_within(
            os.path.realpath(self._parent), os.path.realpath(self.folder)
        ):
            return []
        return [
            _Candidate(self.folder, name, self._prefix_below, level=self.level + 1)
            for name in names
            if name not in _IGNORED_FOLDERS and not os.path.isfile(f"{self.folder}/{name}")
        ]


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
            self._add_tree(namespace, _Candidate(root, name, prefix, level=1))

    def _add_tree(self, namespace: str, top: _Candidate) -> None:
        """Add the skill in a folder of a root. If the folder is a category or a plugin, add the skills below it."""
        searched = 0
        candidates = [top]
        for candidate in candidates:  # The list grows as it is walked.
            if self._excluded.match(candidate.id) or self._add_skill(namespace, candidate):
                continue
            names = self._names_in(candidate.folder)
            if self._explain_mistake(candidate.folder, names):
                continue
            below = candidate.subfolders(names)
            searched += bool(below)
            if searched > _MOST_FOLDERS_WITHOUT_A_SKILL:
                reason = "It has too many folders to search them all. Add those that hold skills to skills.roots."
                self._skip(top.folder, reason)
                return
            if candidate.level < _MOST_LEVELS:
                candidates += below
                continue
            for deeper in below:
                if os.path.isfile(f"{deeper.folder}/{SKILL_FILE}"):
                    self._skip(deeper.folder, "It lies too deep. Move it up, or add its parent to skills.roots.")

    def _add_skill(self, namespace: str, candidate: _Candidate) -> bool:
        """Add the folder's skill, or record why it is skipped. Return False if the folder has no SKILL.md."""
        folder = candidate.folder
        path = f"{folder}/{SKILL_FILE}"
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                path = os.path.realpath(path)
                status = os.stat(path)
                # Without this check, a repository could have any of the user's files served as one of its skills.
                if not (path.endswith(f"/{SKILL_FILE}") or paths.is_within(path, os.path.realpath(folder))):
                    self._skip(folder, f"Its {SKILL_FILE} links to some other file, outside the skill. Copy it in.")
                    return True
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            self._skip(path, f"{error.strerror}.")
            return True
        if candidate.id.startswith((DOC_PREFIX, OPERATION_PREFIX)):
            self._skip(path, "Its id would start with a prefix that is Solar's own. Rename the folder.")
        else:
            self._add(LibrarySource(id=candidate.id, kind="skill", namespace=namespace, path=path, status=status))
        return True

    def _explain_mistake(self, folder: str, names: list[str]) -> bool:
        """If a folder with no readable SKILL.md looks like a skill that was set up wrongly, record why and say so."""
        misnamed = [name for name in names if name.casefold() in ("skill.md", "skill.md.txt")]
        if not os.path.exists(folder) or SKILL_FILE in names:
            self._skip(folder, "A link leads nowhere. Mend or remove it.")
        elif misnamed:
            self._skip(f"{folder}/{misnamed[0]}", f"Rename it to {SKILL_FILE}.")
        elif folder.endswith(f"/{SKILL_FILE}"):
            self._skip(folder, "Move it into a folder of its own, which names the skill.")
        else:
            return False
        return True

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
