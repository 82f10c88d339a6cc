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
from worker.providers.home_files import MOST_BYTES, MOST_NAMES, File, ReadAllowance

_TEXT_BYTES = 1 * MIB
_MOST_DEPTH = 16
# One git command uses up as much of the allowance as looking at this many names.
_GIT_COST_IN_NAMES = 250

_AGENT_FOLDERS = frozenset({".claude", ".codex", ".gemini", ".agents", ".cursor"})
_PACKAGE_FOLDERS = frozenset({"node_modules", "site-packages", "__pycache__", "venv"})


class SetupFile(NamedTuple):
    """A text file of an agent's set-up."""

    name: PurePath
    # The path with every link resolved.
    real: Path
    content: str


class SetupSource(ABC):
    """A place that set-up files are read from.

    Names are relative to the source's roots. A file that is unreadable or not permitted is treated as missing.
    """

    _skipped_folders: ClassVar[frozenset[str]] = _PACKAGE_FOLDERS

    def __init__(self, roots: tuple[Path, ...], allowance: ReadAllowance) -> None:
        self._roots = roots
        self.allowance = allowance

    @abstractmethod
    def _locate(self, name: PurePath, *, is_import: bool = False) -> Path | None:
        """Return the real path of a file, or None if the file may not be read."""

    @abstractmethod
    def _real_folders(self, folder: PurePath) -> list[Path]:
        """Return the real folders whose entries together make up this folder."""

    @abstractmethod
    def imported(self, reference: str, importer: SetupFile) -> SetupFile | None:
        """Return the file that `importer` names with `@reference`."""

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
        """Yield the files under a folder, nearest first. Installed packages and dot folders are not entered."""
        pending = deque([top])
        seen: set[Path] = set()
        while pending:
            folder = pending.popleft()
            real_folders = [real for real in self._real_folders(folder) if real not in seen]
            seen.update(real_folders)
            for name, is_folder in self._entries(folder, real_folders):
                if not is_folder and name.endswith(suffix):
                    yield folder / name
                elif is_folder and self._may_enter(name) and len(folder.parts) - len(top.parts) < _MOST_DEPTH:
                    pending.append(folder / name)

    def _may_enter(self, folder_name: str) -> bool:
        return not folder_name.startswith(".") and folder_name not in self._skipped_folders

    def _entries(self, folder: PurePath, real_folders: list[Path]) -> list[tuple[str, bool]]:
        """Return the name of each entry, and whether the entry is a folder."""
        entries: dict[str, bool] = {}
        for real in real_folders:
            with suppress(OSError), os.scandir(real) as listing:
                for entry in islice(listing, max(self.allowance.names, 0)):
                    self.allowance.names -= 1
                    target = _resolve(Path(entry)) if entry.is_symlink() else entry
                    entries.setdefault(entry.name, target is not None and target.is_dir())
            if self.allowance.names <= 0:
                self.allowance.left_out.append(str(folder))
        return sorted(entries.items())

    def _read(self, name: PurePath, real: Path, most_bytes: int) -> File | None:
        with suppress(OSError):
            status = real.stat()
            if not stat.S_ISREG(status.st_mode):
                return None
            if self.allowance.files == 0 or status.st_size > min(most_bytes, self.allowance.bytes):
                self.allowance.left_out.append(str(name))
                return None
            self.allowance.files -= 1
            self.allowance.bytes -= status.st_size
            with files.open_untrusted(real) as file:
                return File(file.read(status.st_size), is_executable=bool(status.st_mode & stat.S_IXUSR))
        return None


class UserSource(SetupSource):
    """The user's own files, whose links and imports may lead anywhere but to a secret. Names may be absolute."""

    def __init__(self, allowance: ReadAllowance) -> None:
        super().__init__((Path.home(),), allowance)

    def imported(self, reference: str, importer: SetupFile) -> SetupFile | None:
        if reference.startswith("~/"):
            return self.text(Path.home() / reference.removeprefix("~/"))
        # If the importer is a link, the reference may be relative to the link or to its target.
        return self.text(importer.name.parent / reference) or self.text(importer.real.parent / reference)

    def _locate(self, name: PurePath, *, is_import: bool = False) -> Path | None:
        real = _resolve(self._roots[0] / name)
        return real if real and _may_read_directly(real) else None

    def _real_folders(self, folder: PurePath) -> list[Path]:
        real = _resolve(self._roots[0] / folder)
        return [real] if real else []


class ProjectSource(SetupSource):
    """A project's files. What they name, by an import or a link, must lie in the project and be no secret.

    A reader gets the files of the user's checkout. A writer gets those of its copy first, and then those of the
    checkout, which also has the untracked files.
    """

    def __init__(self, settings: RunSettings, allowance: ReadAllowance) -> None:
        assert settings.project is not None
        self._copy = settings.project.copy.resolve()
        self._checkout = settings.project.checkout.resolve()
        roots = (self._checkout,) if settings.reads_only else (self._copy, self._checkout)
        super().__init__(roots, allowance)
        self.folder = PurePath(settings.folder).relative_to(settings.project.root)
        # The folders from the top of the project down to the task's folder.
        self.levels = [*reversed(self.folder.parents), self.folder]
        self.is_reviewed = settings.profile is RunProfile.REPOSITORY_REVIEW
        self._untracked_links: dict[Path, bool] = {}

    def imported(self, reference: str, importer: SetupFile) -> SetupFile | None:
        names_in_roots = (_relative_to(importer.real, root) for root in self._roots)
        importer_name = next(filter(None, names_in_roots), importer.name)
        name = PurePath(os.path.normpath(importer_name.parent / reference))
        if name.is_absolute() or ".." in name.parts:
            return None
        return self.text(name, is_import=True)

    def is_in_copy(self, name: PurePath) -> bool:
        real = _resolve(self._copy / name)
        return real is not None and real.is_relative_to(self._copy)

    def exists(self, name: PurePath) -> bool:
        return any(os.path.lexists(root / name) for root in self._roots)

    def folders_below(self, names: set[str]) -> list[PurePath]:
        """Return the copy's folders, below the task's folder, in which the project has one of these names."""
        folders: dict[PurePath, None] = {}
        for root in self._roots:
            for folder in self._folders_with(root / self.folder, names):
                folders[folder.relative_to(root)] = None
        return [folder for folder in sorted(folders) if folder != self.folder and self.is_in_copy(folder)]

    def _locate(self, name: PurePath, *, is_import: bool = False) -> Path | None:
        root = next((root for root in self._roots if os.path.lexists(root / name)), None)
        if root is None:
            return None
        real = _resolve(root / name)
        target = _relative_to(real, root) if real else None
        if target:
            if target == name and not is_import:
                return real if _may_read_directly(name) else None
            # A link or an import leads here. A git-ignored file that is not set-up may hold a key under any name.
            is_harmless = _is_set_up(target) or self.is_in_copy(target)
            return real if is_harmless and not _is_secret(target) else None
        # The name leads out of the project, or nowhere. Only a link that the user made may lead out.
        if is_import:
            return None
        real = self._follow_users_link(name)
        if real is None or _is_secret(real):
            return None
        return real if _is_set_up(real) or "skills" in name.parts else None

    def _real_folders(self, folder: PurePath) -> list[Path]:
        inside = []
        for root in self._roots:
            real = _resolve(root / folder)
            if real and real.is_relative_to(root):
                inside.append(real)
        if inside:
            return inside
        linked = self._follow_users_link(folder)
        return [linked] if linked else []

    def _folders_with(self, top: Path, names: set[str]) -> Iterator[Path]:
        """Yield the folders under `top` that have an entry with one of the names. No link is followed.

        The search has a limit of its own and leaves the allowance alone, so that a huge project still gets its skills.
        """
        pending = deque([str(top)] if _resolve(top) == top else [])
        names_left = MOST_NAMES
        while pending and names_left:
            folder = pending.popleft()
            with suppress(OSError), os.scandir(folder) as listing:
                entries = list(islice(listing, names_left))
                names_left -= len(entries)
                folders = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
                pending += (entry.path for entry in folders if self._may_enter(entry.name))
                if not names.isdisjoint(entry.name for entry in entries):
                    yield Path(folder)

    def _follow_users_link(self, name: PurePath) -> Path | None:
        """Return the real path of a name that leads through a link of the user's own, or else None.

        A link is the user's own if git does not track it. An example is a link into a dotfiles repository.
        """
        steps = (self._checkout / step for step in (*reversed(name.parents), name))
        link = next(filter(os.path.islink, steps), None)
        if link is None:
            return None
        if link not in self._untracked_links and self.allowance.names > 0:
            self.allowance.names -= _GIT_COST_IN_NAMES
            self._untracked_links[link] = anyio.from_thread.run(_is_untracked, self._checkout, link)
        target = _resolve(link)
        real = _resolve(self._checkout / name)
        if not (self._untracked_links.get(link) and target and real):
            return None
        # The user's link vouches only for what lies in its own target. It does not vouch for a further link, whether
        # that lies in the target or back in the project.
        if _leads_inside(link, self._checkout):
            return None
        return real if real.is_relative_to(target) else None


class CopySource(ProjectSource):
    """The files of the copy alone, which show what a CLI will find there by itself."""

    _skipped_folders = frozenset()

    def __init__(self, settings: RunSettings) -> None:
        super().__init__(settings, ReadAllowance())
        self._roots = (self._copy,)

    def strict_text(self, name: PurePath) -> str | None:
        """Return a file's content, or None if the file cannot be read or is not UTF-8."""
        file = self.file(name)
        if file:
            with suppress(UnicodeDecodeError):
                return file.content.decode()
        return None

    def _follow_users_link(self, name: PurePath) -> None:
        return None


async def _is_untracked(checkout: Path, link: Path) -> bool:
    with suppress(GitError):
        git = await Git.discover(checkout)
        name = os.path.relpath(link, git.root)
        return await git.names("ls-files", "-z", "--others", "--", f":(literal){name}") == [name]
    return False


def _resolve(path: Path) -> Path | None:
    with suppress(OSError, ValueError, RecursionError):
        return Path(os.path.realpath(path, strict=True))
    return None


def _relative_to(real: Path, root: Path) -> PurePath | None:
    return real.relative_to(root) if real.is_relative_to(root) else None


def _leads_inside(link: Path, root: Path) -> bool:
    return Path(os.path.normpath(link.parent / link.readlink())).is_relative_to(root)


def _is_markdown(name: PurePath) -> bool:
    return name.suffix.lower() in (".md", ".mdc", ".markdown")


def _may_read_directly(name: PurePath) -> bool:
    return _is_markdown(name) or not _is_secret(name)


def _is_set_up(name: PurePath) -> bool:
    is_codex_subagent = name.suffix == ".toml" and name.parent.name == "agents"
    return _is_markdown(name) or is_codex_subagent or "skills" in name.parts


def _is_secret(name: PurePath) -> bool:
    parts = (part.lower() for part in name.parts)
    return any(part == ".git" or (paths.is_hidden_name(part) and part not in _AGENT_FOLDERS) for part in parts)
