"""Reading an agent's set-up from the user's folders, and from a project that may be a stranger's."""

import os
import stat
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath
from typing import ClassVar, NamedTuple

import anyio.from_thread

from shared.base import files, paths
from shared.base.limits import MIB
from shared.git.commands import Git, GitError
from shared.tasks.spec import RunProfile
from worker.providers.base import RunSettings
from worker.providers.home_files import MOST_BYTES, MOST_NAMES, Allowance, File

_TEXT_BYTES = 1 * MIB
_MOST_DEPTH = 16
# What one question to git counts as, in names looked at.
_GIT_NAMES = 250

_AGENT_FOLDERS = frozenset({".claude", ".codex", ".gemini", ".agents", ".cursor"})
_PACKAGE_FOLDERS = frozenset({"node_modules", "site-packages", "__pycache__", "venv"})


class SetupFile(NamedTuple):
    name: PurePath
    real: Path
    content: str


class SetupSource(ABC):
    """Names are relative to the source's roots. Whatever is missing, unreadable or not permitted is absent."""

    _not_entered: ClassVar[frozenset[str]] = _PACKAGE_FOLDERS

    def __init__(self, roots: tuple[Path, ...], allowance: Allowance) -> None:
        self._roots = roots
        self.allowance = allowance

    @abstractmethod
    def _locate(self, name: PurePath, *, is_import: bool = False) -> Path | None:
        """The real path of a file that may be read."""

    @abstractmethod
    def _real_folders(self, folder: PurePath) -> list[Path]: ...

    @abstractmethod
    def imported(self, reference: str, importer: SetupFile) -> SetupFile | None:
        """The file that another names with `@reference`."""

    def file(self, name: PurePath) -> File | None:
        real = self._locate(name)
        return self._read(name, real, MOST_BYTES) if real else None

    def text(self, name: PurePath, *, is_import: bool = False) -> SetupFile | None:
        real = self._locate(name, is_import=is_import)
        file = self._read(name, real, _TEXT_BYTES) if real else None
        if real is None or file is None or b"\0" in file.content:
            return None
        return SetupFile(name, real, file.content.decode("utf-8-sig", "replace").replace("\r\n", "\n"))

    def walk(self, top: PurePath, suffix: str = "") -> Iterator[PurePath]:
        """The files under a folder, nearest first. Installed packages and dot folders are not entered."""
        pending, seen = deque([top]), set()
        while pending:
            folder = pending.popleft()
            real_folders = [real for real in self._real_folders(folder) if real not in seen]
            seen.update(real_folders)
            for name, is_folder in self._entries(folder, real_folders):
                if not is_folder and name.endswith(suffix):
                    yield folder / name
                elif is_folder and self._enters(name) and len(folder.parts) - len(top.parts) < _MOST_DEPTH:
                    pending.append(folder / name)

    def _enters(self, folder_name: str) -> bool:
        return not folder_name.startswith(".") and folder_name not in self._not_entered

    def _entries(self, folder: PurePath, real_folders: list[Path]) -> list[tuple[str, bool]]:
        """Each name, and whether it is a folder."""
        found: dict[str, bool] = {}
        for real in real_folders:
            with suppress(OSError), os.scandir(real) as listing:
                for entry in islice(listing, max(self.allowance.names, 0)):
                    self.allowance.names -= 1
                    target = _real(Path(entry)) if entry.is_symlink() else entry
                    found.setdefault(entry.name, target is not None and target.is_dir())
            if self.allowance.names <= 0:
                self.allowance.left_out.append(str(folder))
        return sorted(found.items())

    def _read(self, name: PurePath, real: Path, most_bytes: int) -> File | None:
        with suppress(OSError):
            facts = real.stat()
            if not stat.S_ISREG(facts.st_mode):
                return None
            if self.allowance.files == 0 or facts.st_size > min(most_bytes, self.allowance.bytes):
                self.allowance.left_out.append(str(name))
                return None
            self.allowance.files -= 1
            self.allowance.bytes -= facts.st_size
            with files.open_untrusted(real) as file:
                return File(file.read(facts.st_size), is_executable=bool(facts.st_mode & stat.S_IXUSR))
        return None


class UserSource(SetupSource):
    """The user's own files, whose links and imports may lead anywhere but to a secret. Names may be absolute."""

    def __init__(self, allowance: Allowance) -> None:
        super().__init__((Path.home(),), allowance)

    def imported(self, reference: str, importer: SetupFile) -> SetupFile | None:
        if reference.startswith("~/"):
            return self.text(Path.home() / reference.removeprefix("~/"))
        # A file that is a link may mean what lies beside the link, or beside its target.
        return self.text(importer.name.parent / reference) or self.text(importer.real.parent / reference)

    def _locate(self, name: PurePath, *, is_import: bool = False) -> Path | None:
        real = _real(self._roots[0] / name)
        return real if real and (_is_markdown(real) or not _is_secret(real)) else None

    def _real_folders(self, folder: PurePath) -> list[Path]:
        real = _real(self._roots[0] / folder)
        return [real] if real else []


class ProjectSource(SetupSource):
    """A project's files. What they name, by an import or a link, must lie in the project and be no secret.

    A reader's are those of the user's checkout. A writer's are those of its copy, and then the checkout's, which also
    has the untracked ones.
    """

    def __init__(self, setting: RunSettings, allowance: Allowance) -> None:
        assert setting.project is not None
        self._copy, self._checkout = setting.project.copy.resolve(), setting.project.checkout.resolve()
        super().__init__((self._checkout,) if setting.reads_only else (self._copy, self._checkout), allowance)
        self.folder = PurePath(setting.folder).relative_to(setting.project.root)
        # From the top of the project down to the current folder.
        self.levels = [*reversed(self.folder.parents), self.folder]
        self.is_reviewed = setting.profile is RunProfile.REPOSITORY_REVIEW
        self._untracked_links: dict[Path, bool] = {}

    def imported(self, reference: str, importer: SetupFile) -> SetupFile | None:
        beside = next(filter(None, (_inside(importer.real, root) for root in self._roots)), importer.name).parent
        name = PurePath(os.path.normpath(beside / reference))
        return None if name.is_absolute() or ".." in name.parts else self.text(name, is_import=True)

    def is_in_copy(self, name: PurePath) -> bool:
        real = _real(self._copy / name)
        return real is not None and real.is_relative_to(self._copy)

    def is_there(self, name: PurePath) -> bool:
        return any(os.path.lexists(root / name) for root in self._roots)

    def folders_below(self, marks: set[str]) -> list[PurePath]:
        """The folders of the copy, under the current one, in which the project has one of these names."""
        found: dict[PurePath, None] = {}
        for root in self._roots:
            for folder in self._folders_with(root / self.folder, marks):
                found[folder.relative_to(root)] = None
        return [folder for folder in sorted(found) if folder != self.folder and self.is_in_copy(folder)]

    def _locate(self, name: PurePath, *, is_import: bool = False) -> Path | None:
        root = next((root for root in self._roots if os.path.lexists(root / name)), None)
        if root is None:
            return None
        real = _real(root / name)
        if real and (target := _inside(real, root)):
            if target == name and not is_import:
                return real if _is_markdown(name) or not _is_secret(name) else None
            # An ignored file of another kind may hold a key under any name.
            is_harmless = _is_set_up(target) or self.is_in_copy(target)
            return real if is_harmless and not _is_secret(target) else None
        real = None if is_import else self._through_users_link(name)
        return real if real and (_is_set_up(real) or "skills" in name.parts) and not _is_secret(real) else None

    def _real_folders(self, folder: PurePath) -> list[Path]:
        inside = [real for root in self._roots if (real := _real(root / folder)) and real.is_relative_to(root)]
        if not inside and (linked := self._through_users_link(folder)):
            return [linked]
        return inside

    def _folders_with(self, top: Path, marks: set[str]) -> Iterator[Path]:
        """No link is followed. The search has a limit of its own, so that a huge project still gets its skills."""
        pending = deque([str(top)] if _real(top) == top else [])
        names_left = MOST_NAMES
        while pending and names_left:
            folder = pending.popleft()
            with suppress(OSError), os.scandir(folder) as listing:
                entries = list(islice(listing, names_left))
                names_left -= len(entries)
                folders = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
                pending += (entry.path for entry in folders if self._enters(entry.name))
                if not marks.isdisjoint(entry.name for entry in entries):
                    yield Path(folder)

    def _through_users_link(self, name: PurePath) -> Path | None:
        """A link that git does not track is the user's own, such as one into a dotfiles repository."""
        steps = (self._checkout / step for step in (*reversed(name.parents), name))
        link = next(filter(os.path.islink, steps), None)
        if link is None:
            return None
        if link not in self._untracked_links and self.allowance.names > 0:
            self.allowance.names -= _GIT_NAMES
            self._untracked_links[link] = anyio.from_thread.run(_is_untracked, self._checkout, link)
        target, real = _real(link), _real(self._checkout / name)
        # It vouches for its own target, and not for a link that lies there or on the way back into the project.
        if not (self._untracked_links.get(link) and target and real) or _leads_inside(link, self._checkout):
            return None
        return real if real.is_relative_to(target) else None


class CopySource(ProjectSource):
    """The copy alone, to learn what a CLI will find there by itself."""

    _not_entered = frozenset()

    def __init__(self, setting: RunSettings) -> None:
        super().__init__(setting, Allowance())
        self._roots = (self._copy,)

    def strict_text(self, name: PurePath) -> str | None:
        """Its content, if it is UTF-8."""
        if file := self.file(name):
            with suppress(UnicodeDecodeError):
                return file.content.decode()
        return None

    def _through_users_link(self, name: PurePath) -> None:
        return None


async def _is_untracked(checkout: Path, link: Path) -> bool:
    with suppress(GitError):
        git = await Git.around(checkout)
        name = os.path.relpath(link, git.root)
        return await git.names("ls-files", "-z", "--others", "--", f":(literal){name}") == [name]
    return False


def _real(path: Path) -> Path | None:
    with suppress(OSError, ValueError, RecursionError):
        return Path(os.path.realpath(path, strict=True))
    return None


def _inside(real: Path, root: Path) -> PurePath | None:
    return real.relative_to(root) if real.is_relative_to(root) else None


def _leads_inside(link: Path, root: Path) -> bool:
    return Path(os.path.normpath(link.parent / link.readlink())).is_relative_to(root)


def _is_markdown(name: PurePath) -> bool:
    return name.suffix.lower() in (".md", ".mdc", ".markdown")


def _is_set_up(name: PurePath) -> bool:
    return _is_markdown(name) or (name.suffix == ".toml" and name.parent.name == "agents") or "skills" in name.parts


def _is_secret(name: PurePath) -> bool:
    parts = (part.lower() for part in name.parts)
    return any(part == ".git" or (paths.is_hidden_name(part) and part not in _AGENT_FOLDERS) for part in parts)
