"""Git, run so that no program named by a repository's hooks, attributes or settings is ever started."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import anyio

_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "core.splitIndex": "false",
    "core.safecrlf": "false",
    "submodule.recurse": "false",
    "maintenance.auto": "false",
}
# Filters and hooks are named by the repository, so each one that it defines is switched off by name.
_SWITCHES = {"filter": {"clean": "", "smudge": "", "process": "", "required": "false"}, "hook": {"enabled": "false"}}
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    **{f"GIT_{role}_NAME": "Solar" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "solar@localhost" for role in ("AUTHOR", "COMMITTER")},
}
_CLEANER = re.compile(r"filter\.(.+)\.(?:clean|process)")
# How the message of a snapshot that is made for a review begins. A JSON list of what it lacks follows.
SNAPSHOT_HEADING = "Uncommitted work\n\n"
PLAIN_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short")


class GitError(Exception):
    """Its text is git's own, so it is for a run's log and not for a caller's hint."""


class Snapshot(NamedTuple):
    tree: str
    # What differs from the tree: unwanted files, those that need a filter, and nested repositories, which end in "/".
    left_out: list[str]


class Git:
    def __init__(
        self, root: Path, git_dir: Path, common_dir: Path, environment: dict[str, str], cleaners: set[str]
    ) -> None:
        self.root = root
        self.git_dir = git_dir
        self.common_dir = common_dir
        self.environment = environment
        self._cleaners = cleaners

    @classmethod
    async def around(cls, folder: str | Path) -> Self:
        """The repository that holds this folder."""
        asked = ("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
        root, git_dir, common_dir = (await _run(asked, Path(folder), _environment(_SETTINGS))).splitlines()[:3]
        return await cls.at(*(Path(os.fsdecode(path)) for path in (root, git_dir, common_dir)))

    @classmethod
    async def at(cls, root: Path, git_dir: Path, common_dir: Path) -> Self:
        """A repository by its known parts. A `.git` file in `root` is not consulted."""
        where = {"GIT_WORK_TREE": str(root), "GIT_DIR": str(git_dir)}
        settings = dict(_SETTINGS)
        listed = await _run(("config", "--list", "--name-only", "-z"), root, _environment(settings) | where)
        for key in (keys := os.fsdecode(listed).split("\0")):
            name = key.rpartition(".")[0]
            if "." in name:
                settings |= {f"{name}.{off}": value for off, value in _SWITCHES.get(name.partition(".")[0], {}).items()}
        cleaners = {match[1] for key in keys if (match := _CLEANER.fullmatch(key))}
        return cls(root, git_dir, common_dir, _environment(settings) | where, cleaners)

    def with_objects_in(self, objects: Path) -> Self:
        """Read objects from that folder too, and write new ones there, where the repository never prunes them."""
        # Quoted, because the variable is a list and a path may hold its separator.
        theirs = str(self.common_dir / "objects").replace("\\", "\\\\").replace('"', '\\"')
        return self._with(GIT_OBJECT_DIRECTORY=str(objects), GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{theirs}"')

    async def run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return await _run(arguments, self.root, self.environment, stdin)

    async def text(self, *arguments: str) -> str:
        return (await self.run(*arguments)).decode(errors="replace").rstrip("\n")

    async def names(self, *arguments: str, stdin: bytes = b"") -> list[str]:
        """The output of a command that was given `-z`."""
        return os.fsdecode(await self.run(*arguments, stdin=stdin)).split("\0")[:-1]

    async def find(self, *arguments: str) -> str | None:
        """`text`, for a question that git answers by failing."""
        with suppress(GitError):
            return await self.text(*arguments)
        return None

    async def commit_of(self, ref: str) -> str | None:
        return await self.find("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    async def snapshot(self, wanted: Callable[[str], bool] = lambda path: True) -> Snapshot:
        """Store the files as they are, touching no ref and no index."""
        with tempfile.TemporaryDirectory() as folder:
            git = self._with(GIT_INDEX_FILE=f"{folder}/index")
            # A copy knows which files are unchanged, and which a sparse checkout left out.
            with suppress(FileNotFoundError):
                shutil.copy2(self.git_dir / "index", f"{folder}/index")
            await git._forget_displaced(wanted)
            # Not `git add`, which would run git inside any nested repository, under that one's settings.
            listed = await git.names("ls-files", "-z", "--cached", "--others", "--exclude-standard")
            filtered = await git.filtered(listed)
            passed_over = {path for path in listed if path in filtered or path.endswith("/") or not wanted(path)}
            options = ("--add", "--remove", "--replace", "--ignore-skip-worktree-entries", "-z", "--stdin")
            await git.run("update-index", *options, stdin=_joined(path for path in listed if path not in passed_over))
            await git._take_our_side(passed_over)
            return Snapshot(await git.text("write-tree"), sorted(passed_over.intersection(await git.uncommitted())))

    async def uncommitted(self) -> list[str]:
        """The paths that differ from the index, or are neither in it nor ignored."""
        return await self.names("ls-files", "-z", "--modified", "--others", "--exclude-standard")

    async def commit(self, tree: str, parent: str, message: str, *, even_if_empty: bool = False) -> str:
        """Commit a tree on top of `parent`, touching no ref. With no change, `parent`."""
        if not even_if_empty and tree == await self.text("rev-parse", f"{parent}^{{tree}}"):
            return parent
        made = await self.run("commit-tree", "--no-gpg-sign", "-p", parent, tree, stdin=f"{message}\n".encode())
        return made.decode().strip()

    async def _forget_displaced(self, wanted: Callable[[str], bool]) -> None:
        """Take out of the index what is gone, since a folder or a link may now stand in its place or above it."""
        gone = await self.names("diff-files", "-z", "--name-only", "--diff-filter=D", "--ignore-submodules=all")
        await self._forget(filter(wanted, gone))
        # That leaves submodules, what a sparse checkout lacks, and what a repository or a loop of links has displaced.
        if in_the_way := tuple(f"{path.rstrip('/')}/" for path in await self.names("ls-files", "-z", "--killed")):
            displaced = (path for path in await self.names("ls-files", "-z") if f"{path}/".startswith(in_the_way))
            await self._forget(filter(wanted, displaced))

    async def _forget(self, paths: Iterable[str]) -> None:
        if listed := _joined(paths):
            await self.run("update-index", "--force-remove", "-z", "--stdin", stdin=listed)

    async def _take_our_side(self, paths: set[str]) -> None:
        """Of any merge conflict in these, which no tree could hold."""
        entries = []
        for entry in await self.names("ls-files", "-z", "--unmerged") if paths else ():
            facts, _, path = entry.partition("\t")
            mode, object_id, stage = facts.split()
            if path in paths:
                entries.append((stage == "2", f"{mode if stage == '2' else 0} {object_id}\t{path}"))
        if entries:
            await self.run("update-index", "-z", "--index-info", stdin=_joined(line for _, line in sorted(entries)))

    async def filtered(self, paths: list[str]) -> set[str]:
        """The files that git would clean. Stored without that, an encrypted one would be in plain text."""
        if not self._cleaners:
            return set()
        fields = await self.names("check-attr", "-z", "--stdin", "filter", stdin=_joined(paths))
        named = (path for path, name in zip(fields[::3], fields[2::3], strict=True) if name in self._cleaners)
        # Neither a deletion nor a link passes through a filter.
        return await anyio.to_thread.run_sync(set, (path for path in named if _is_plain_file(self.root / path)))

    def _with(self, **variables: str) -> Self:
        return type(self)(self.root, self.git_dir, self.common_dir, self.environment | variables, self._cleaners)


def _joined(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _environment(settings: dict[str, str]) -> dict[str, str]:
    environment = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ}
    for number, (key, value) in enumerate(settings.items()):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return environment | _ENVIRONMENT | {"GIT_CONFIG_COUNT": str(len(settings))}


async def _run(arguments: tuple[str, ...], folder: Path, environment: dict[str, str], stdin: bytes = b"") -> bytes:
    try:
        done = await anyio.run_process(
            ["git", *arguments],
            input=stdin or None,
            stdin=None if stdin else subprocess.DEVNULL,
            cwd=folder,
            env=environment,
            check=False,
        )
    except (OSError, anyio.BrokenResourceError) as error:
        raise GitError(f"git could not be run in {folder}: {error}") from error
    if done.returncode != 0:
        raise GitError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
