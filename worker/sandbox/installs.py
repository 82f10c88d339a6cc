"""Finding what an agent CLI needs in order to start, wherever it is installed, and nothing around it."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from shared import paths
from worker.sandbox.view import links_along

_SCRIPT_BYTES = 8192
_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")


class Install:
    def __init__(self, words: Iterable[str], search_path: str, user_home: str, protected: Iterable[str]) -> None:
        """`words` are a command's. No folder that holds any of `protected` counts as part of an install."""
        self.readable: set[str] = set()
        self.links: dict[str, str] = {}
        self._search_path = search_path
        self._user_home = user_home
        self._protected = (user_home, *protected)
        self._seen: set[Path] = set()
        for word in words:
            if word.startswith("/") and os.path.isfile(word):  # noqa: PTH113 (Path.is_file raises for an overlong name)
                self._add(Path(word))

    def add_path(self, path: str) -> None:
        """Show a file or folder as it is, if it exists."""
        if (found := Path(path).expanduser()).exists():
            self.readable.add(str(found.resolve()))
            self.links |= links_along(str(found))

    def _add(self, program: Path) -> None:
        if program in self._seen:
            return
        self._seen.add(program)
        real = program.resolve()
        if (program.parent.parent / "pyvenv.cfg").exists():
            self._add_around(program.parent.resolve() / program.name)
        self.add_path(str(program))
        self._add_around(real)
        if program.is_symlink():
            self._add(program.parent.resolve() / program.readlink())
        for needed in self._started_by(real):
            self._add(needed)

    def _add_around(self, program: Path) -> None:
        if "node_modules" in program.parts:
            # The outermost, since npm hoists a package's dependencies beside it.
            self.readable.add(str(Path(*program.parts[: program.parts.index("node_modules") + 1])))
        elif program.parent.name != "bin":
            if self._is_dedicated(program.parent):
                self.readable.add(str(program.parent))
        elif self._is_dedicated(prefix := program.parent.parent):
            self.readable |= {str((prefix / part).resolve()) for part in _PREFIX_PARTS if (prefix / part).exists()}

    def _is_dedicated(self, folder: Path) -> bool:
        """Whether it can be one program's own, unlike /opt, ~/.local or ~/.codex, which hold much else."""
        depth = len((folder.relative_to(self._user_home) if folder.is_relative_to(self._user_home) else folder).parts)
        holds_more = any(paths.is_within(path, str(folder)) for path in self._protected)
        is_shared = folder == Path(self._user_home, ".local/share")
        return depth >= (2 if folder.is_relative_to(self._user_home) else 3) and not holds_more and not is_shared

    def _started_by(self, program: Path) -> list[Path]:
        """A script's interpreter and, for a wrapper in a shell, the programs that it names by their full paths."""
        with program.open("rb") as file:
            head = os.fsdecode(file.read(_SCRIPT_BYTES))
        if not head.startswith("#!"):
            return []
        first_line, _, body = head[2:].partition("\n")
        names = [word for word in first_line.split() if not word.startswith("-")]
        if any(name.endswith("sh") for name in names):
            names += [*re.findall(r"(?<![\w$}/.])/[\w@+./-]+", body), *re.findall(r"\bexec +(\w+)", body)]
        return [Path(found).absolute() for name in names if (found := shutil.which(name, path=self._search_path))]
