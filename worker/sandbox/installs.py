"""Finding what a program needs in order to start, wherever it is installed, and nothing around it."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from shared.base import paths
from worker.sandbox import SANDBOX
from worker.sandbox.view import links_along

_SCRIPT_BYTES = 8192
# A prefix is a folder that holds a `bin`, and these are the parts of it that are shown. Its settings, which may hold
# tokens, lie in `etc` and at its top.
_PREFIX_PARTS = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
# Each file marks a toolchain (Go, a JDK or conda) that needs these further parts of its prefix.
_TOOLCHAIN_PARTS = {
    "go.env": ("go.env", "VERSION", "src", "pkg"),
    "release": ("release", "conf", "jmods"),
    "conda-meta": ("conda-meta", "ssl"),
}
# Under the home folder, these hold many programs' data.
_SHARED_FOLDERS = (".local/share", ".local/state", ".cache", ".config", "Library/Application Support")


class Installs:
    """Collects the real paths that programs need, to be shown read-only, and the links that lead to those paths."""

    def __init__(self, search_path: str, protected: Iterable[str]) -> None:
        """No folder that holds any of `protected` counts as part of an install."""
        self.readable: set[str] = set()
        self.links: dict[str, str] = {}
        # The real folders that hold a `bin`, and whose parts are shown.
        self.prefixes: set[Path] = set()
        self.search_path = search_path
        self.home = Path(paths.user_home())
        self._protected = (str(self.home), *protected)
        self._seen: set[Path] = set()

    def add_path(self, path: str | Path) -> None:
        """Show a file or folder as it is, if it exists."""
        if os.path.exists(path):  # noqa: PTH110 (it never raises)
            self.readable.add(os.path.realpath(path))
            self.links |= links_along(str(path))

    def add_folder(self, folder: Path) -> None:
        """Show a folder that Solar chose by itself, without the secrets at its top."""
        if not self.may_show(folder.resolve()):
            return
        with suppress(OSError):
            entries = list(folder.iterdir())
            harmless = [entry for entry in entries if entry.name != ".git" and not paths.is_hidden_name(entry.name)]
            if harmless == entries:
                self.add_path(folder)
                return
            for entry in harmless:
                if entry.is_symlink():
                    self.links |= links_along(str(entry))
                else:
                    self.add_path(entry)

    def may_show(self, folder: Path) -> bool:
        """Return whether a folder is narrow enough to show: it holds neither a protected path nor many tools' data."""
        is_shared = any(folder == self.home / name for name in _SHARED_FOLDERS)
        return not is_shared and not any(paths.is_within(path, str(folder)) for path in self._protected)

    def add_command(self, words: Iterable[str]) -> None:
        """Show the files in a command that the owner chose, such as an agent CLI's. They need not be executable."""
        for word in words:
            if word.startswith("/") and os.path.isfile(word):  # noqa: PTH113 (Path.is_file raises for an overlong name)
                self._add(Path(word), is_chosen=True)

    def add_program(self, program: Path) -> None:
        """Show an executable that Solar found by itself, with what it needs."""
        if os.path.isfile(program) and os.access(program, os.X_OK):  # noqa: PTH113
            self._add(program, is_chosen=False)

    def add_prefix(self, prefix: Path) -> None:
        """Show the parts of the folder that holds a `bin`."""
        if not self.may_show(prefix):
            return
        self.prefixes.add(prefix.resolve())
        toolchain_parts: tuple[str, ...] = ()
        for marker, parts in _TOOLCHAIN_PARTS.items():
            if os.path.lexists(prefix / marker):
                toolchain_parts = parts
                break
        for name in (*_PREFIX_PARTS, *toolchain_parts):
            part = prefix / name
            if os.path.isdir(part):  # noqa: PTH112 (it never raises)
                if name != "share" or not os.path.lexists(prefix / ".git"):
                    self.add_folder(part)
            else:
                self.add_path(part)

    def _add(self, program: Path, *, is_chosen: bool) -> None:
        """Show a program, its install and whatever it starts. More is allowed for one that the owner has chosen."""
        if program in self._seen:
            return
        self._seen.add(program)
        real = program.resolve()
        self.links |= links_along(str(program))
        if os.path.lexists(program.parent.parent / "pyvenv.cfg"):
            self.add_prefix(program.parent.parent.resolve())
        if program.is_symlink():
            self._add(program.parent.resolve() / program.readlink(), is_chosen=is_chosen)
        elif not is_system(real) and (is_chosen or not paths.is_hidden_name(real.name)):
            self.readable.add(str(real))
            self._add_around(real, is_chosen=is_chosen)
            for needed in self._started_by(real):
                self._add(needed, is_chosen=is_chosen)

    def _add_around(self, program: Path, *, is_chosen: bool) -> None:
        folder = program.parent
        if "node_modules" in program.parts:
            # The outermost `node_modules` is shown, because npm hoists a package's dependencies beside it.
            self.readable.add(str(Path(*program.parts[: program.parts.index("node_modules") + 1])))
        elif folder.name == "bin":
            if folder.parent != self.home / ".local":
                self.add_prefix(folder.parent)
        elif self._is_dedicated(folder, is_chosen=is_chosen):
            self.add_folder(folder)

    def _is_dedicated(self, folder: Path, *, is_chosen: bool) -> bool:
        """Return whether a folder can belong to one program, unlike /opt, ~/.codex, or a project that is on PATH."""
        if not folder.is_relative_to(self.home):
            return len(folder.parts) >= 3 and (is_chosen or folder.is_relative_to("/opt"))
        top, *rest = folder.relative_to(self.home).parts or ("",)
        is_for_programs = top.startswith(".") and top != ".config" and not paths.is_hidden_name(top)
        return bool(rest) and (is_chosen or is_for_programs)

    def _started_by(self, program: Path) -> list[Path]:
        """Return a script's interpreter and, for a shell script, the programs that it names by full path or `exec`s."""
        head = ""
        with suppress(OSError), program.open("rb") as file:
            head = os.fsdecode(file.read(_SCRIPT_BYTES))
        if not head.startswith("#!"):
            return []
        first_line, _, body = head[2:].replace("\0", "").partition("\n")
        names = [word for word in first_line.split() if not word.startswith("-")]
        if any(name.endswith("sh") for name in names):
            body = re.sub(r"\$HOME\b|\$\{HOME\}|(?<=\s)~(?=/)", lambda _: str(self.home), body)
            names += re.findall(r"(?<![\w$}/.])/[\w@+./-]+", body)
            names += re.findall(r"\bexec +(\w+)", body)
        programs = (shutil.which(name, path=self.search_path) for name in names)
        return [Path(program).absolute() for program in programs if program]


def is_system(path: Path) -> bool:
    return any(paths.is_within(str(path), folder) for folder in SANDBOX.system)
