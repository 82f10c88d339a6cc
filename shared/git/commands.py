"""Running git so that it never starts a program named by a repository's hooks, attributes or settings.

A repository that Solar makes for a copy has only the settings that Solar gives it.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

import anyio
from msgspec import Struct, field
from msgspec.structs import replace

from shared.base import concurrency
from shared.base.limits import HELPER_SECONDS

_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "core.splitIndex": "false",
    "core.safecrlf": "false",
    "submodule.recurse": "false",
    "maintenance.auto": "false",
}
# A repository chooses the names of its filters, hooks and merge drivers, so each one that it defines is switched off by
# name.
_DISABLING_SETTINGS = {
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "hook": {"enabled": "false"},
    "merge": {"driver": "git merge-file %A %O %B"},
}
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_FLUSH": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
}
_CLEAN_FILTER_KEY = re.compile(r"filter\.(.+)\.(?:clean|process)")
# Git LFS is the one filter that Solar ever lets run, and only under these fixed commands.
LFS_SETTINGS = {
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
    "lfs.skipdownloaderrors": "true",
}
PLAIN_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short")
NOT_OWNED = (
    "Git refuses the repository because of its ownership: another user owns it. If you trust it, "
    "add its path to safe.directory with `git config --global --add safe.directory PATH`."
)


class GitError(Exception):
    """Git failed. The message can be git's own, so it belongs in a run's log and not in a hint to a caller."""


class NotOwned(GitError):
    """Git refuses to use the repository because another user owns it."""


class Git(Struct, frozen=True):
    """One repository, and the environment in which git commands run against it."""

    root: Path
    git_dir: Path
    common_dir: Path
    environment: dict[str, str]
    # The user's git settings.
    config: dict[str, str]
    # The names of the clean filters that those settings define. Solar runs none of them.
    cleaners: frozenset[str]
    # The command that starts git. It may wrap git in a sandbox. A bare name would cost a process for each folder of
    # PATH that is tried.
    program: tuple[str, ...] = field(default_factory=lambda: (shutil.which("git") or "git",))

    @classmethod
    def at(cls, folder: str | Path) -> Self:
        """Return a `Git` for reading refs alone. It does without the two commands that `discover` takes."""
        return cls(
            root=Path(folder),
            git_dir=Path(),
            common_dir=Path(),
            environment=_environment(_SETTINGS),
            config={},
            cleaners=frozenset(),
        )

    @classmethod
    async def discover(cls, folder: str | Path) -> Self:
        """Open the repository that contains this folder."""
        probe = cls.at(folder)
        locations, entries = await concurrency.both(
            probe.run("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"),
            probe.names("config", "--list", "-z"),
        )
        root, git_dir, common_dir = (Path(os.fsdecode(path)) for path in locations.splitlines()[:3])
        # The list ends with Solar's own settings, which would hide the user's.
        config = _parse_config(entries[: -len(_SETTINGS)])
        git = cls(
            root=root,
            git_dir=git_dir,
            common_dir=common_dir,
            environment=_environment(_safe_settings(config)),
            config=config,
            cleaners=frozenset(match[1] for key in config if (match := _CLEAN_FILTER_KEY.fullmatch(key))),
        )
        name, email = git.identity
        return git.with_variables(
            GIT_WORK_TREE=str(root),
            GIT_DIR=str(git_dir),
            GIT_AUTHOR_NAME=name,
            GIT_AUTHOR_EMAIL=email,
            GIT_COMMITTER_NAME=name,
            GIT_COMMITTER_EMAIL=email,
        )

    @property
    def identity(self) -> tuple[str, str]:
        """The name and email for a commit: the user's if git is configured with them, and otherwise Solar's."""
        return self.config.get("user.name") or "Solar", self.config.get("user.email") or "solar@localhost"

    @property
    def is_partial(self) -> bool:
        """Whether the repository is a partial clone."""
        return any(key.endswith(".promisor") or key == "extensions.partialclone" for key in self.config)

    @property
    def has_lfs(self) -> bool:
        """Whether the repository has content in Git LFS, and the program to read it."""
        is_set_up = "filter.lfs.clean" in self.config or "filter.lfs.process" in self.config
        return is_set_up and (self.common_dir / "lfs/objects").is_dir() and bool(shutil.which("git-lfs"))

    def is_on(self, key: str) -> bool:
        return self.config.get(key, "").lower() in ("true", "yes", "on", "1")

    def with_variables(self, **variables: str) -> Self:
        return replace(self, environment=self.environment | variables)

    def with_settings(self, settings: dict[str, str]) -> Self:
        """Return a `Git` in which these settings override every other."""
        return self.with_variables(**_settings_as_variables(settings, int(self.environment["GIT_CONFIG_COUNT"])))

    def with_objects_in(self, objects: Path) -> Self:
        """Return a `Git` that also reads objects from this folder, and writes new ones there, safe from pruning."""
        return self._with_alternate_objects(self.common_dir / "objects").with_variables(
            GIT_OBJECT_DIRECTORY=str(objects)
        )

    def for_copy(self, root: Path, git_dir: Path) -> Self:
        """Return a `Git` for a copy that Solar made. It shares this one's objects, and reads only its own settings."""
        kept = {name: value for name, value in self.environment.items() if not name.startswith("GIT_CONFIG_")}
        copy = replace(self, root=root, git_dir=git_dir, common_dir=git_dir, environment=kept | _environment(_SETTINGS))
        return copy._with_alternate_objects(self.common_dir / "objects").with_variables(
            GIT_WORK_TREE=str(root), GIT_DIR=str(git_dir), GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1"
        )

    async def run(self, *arguments: str, stdin: bytes | BinaryIO = b"", stdout: BinaryIO | None = None) -> bytes:
        """Run a git command and return its output. Raise `GitError` if it fails."""
        process = await self._execute(arguments, stdin, stdout)
        if process.returncode == 0:
            return process.stdout or b""
        if b"safe.directory" in process.stderr:
            raise NotOwned(NOT_OWNED)
        raise GitError(f"git: {process.stderr.decode(errors='replace').strip()}")

    async def attempt(self, *arguments: str) -> tuple[int, bytes]:
        """Return the exit status and the output of a command that has something to say even when it fails."""
        process = await self._execute(arguments, b"", None)
        return process.returncode, process.stdout

    async def head(self, most_bytes: int, *arguments: str) -> bytes:
        """Return the beginning of a command's output. The rest is never read, since a commit can be of any size."""
        output = bytearray()
        async with await anyio.open_process(
            [*self.program, *arguments],
            cwd=self.root,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process:
            assert process.stdout is not None
            async for data in process.stdout:
                output += data
                if len(output) >= most_bytes:
                    with suppress(ProcessLookupError):
                        process.kill()
                    return bytes(output[:most_bytes])
        if process.returncode:
            raise GitError(f"git {arguments[0]} failed.")
        return bytes(output)

    async def text(self, *arguments: str, stdin: bytes = b"") -> str:
        return (await self.run(*arguments, stdin=stdin)).decode(errors="replace").rstrip("\n")

    async def names(self, *arguments: str, stdin: bytes = b"") -> list[str]:
        """Run a command that was given `-z`, and return the NUL-separated items of its output."""
        return os.fsdecode(await self.run(*arguments, stdin=stdin)).split("\0")[:-1]

    async def find(self, *arguments: str) -> str | None:
        """Return a command's output as text, or None if it fails. It is for commands that answer no by failing."""
        with suppress(GitError):
            return await self.text(*arguments)
        return None

    async def commit_of(self, ref: str) -> str | None:
        return await self.find("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    async def contains(self, commit: str, ancestor: str) -> bool:
        """Return whether `ancestor` is `commit` or one of its ancestors."""
        return commit == ancestor or await self.find("merge-base", "--is-ancestor", ancestor, commit) is not None

    async def is_on_a_branch(self, commit: str) -> bool:
        return bool(await self.text("for-each-ref", "--count=1", "--contains", commit, "refs/heads", "refs/remotes"))

    async def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        """Create a commit and return its id. No ref is changed."""
        options = (word for parent in parents for word in ("-p", parent))
        return await self.text("commit-tree", "--no-gpg-sign", *options, tree, stdin=os.fsencode(f"{message}\n"))

    async def tree_of(self, commit: str) -> str:
        return await self.text("rev-parse", f"{commit}^{{tree}}")

    async def ignored(self, paths: list[str]) -> set[str]:
        """Return the paths that git ignores."""
        if not paths:
            return set()
        try:
            matches = await self.names("check-ignore", "-z", "--stdin", stdin=nul_joined(f"./{path}" for path in paths))
        except GitError:  # The command fails when none of the paths is ignored.
            return set()
        return {path.removeprefix("./") for path in matches}

    async def filtered(self, paths: list[str]) -> set[str]:
        """Return the paths that have a clean filter. Stored unfiltered, an encrypted file would be in plain text."""
        if not (self.cleaners and paths):
            return set()
        fields = await self.names("check-attr", "-z", "--stdin", "filter", stdin=nul_joined(paths))
        # The output has three fields for each path: the path, the attribute and the attribute's value.
        return {path for path, name in zip(fields[::3], fields[2::3], strict=True) if name in self.cleaners}

    async def _execute(
        self, arguments: tuple[str, ...], stdin: bytes | BinaryIO, stdout: BinaryIO | None
    ) -> subprocess.CompletedProcess[bytes]:
        input_bytes: bytes | None = None
        input_file: BinaryIO | int | None = None
        if not stdin:
            input_file = subprocess.DEVNULL
        elif isinstance(stdin, bytes):
            input_bytes = stdin
        else:
            input_file = stdin
        try:
            with anyio.fail_after(HELPER_SECONDS):
                return await anyio.run_process(
                    [*self.program, *arguments],
                    input=input_bytes,
                    stdin=input_file,
                    stdout=stdout or subprocess.PIPE,
                    cwd=self.root,
                    env=self.environment,
                    check=False,
                )
        except TimeoutError:
            raise GitError(f"git did not end within {HELPER_SECONDS} seconds.") from None
        except (OSError, anyio.BrokenResourceError) as error:
            raise GitError(f"git could not be run in {self.root}: {error}") from error

    def _with_alternate_objects(self, objects: Path) -> Self:
        # The path is quoted because the variable is a list, and a path may contain the list's separator.
        return self.with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES=quoted(str(objects)))


def nul_joined(paths: Iterable[str]) -> bytes:
    """Join paths with NULs, as the input of a command that was given `-z`."""
    return os.fsencode("".join(f"{path}\0" for path in paths))


def quoted(value: str) -> str:
    """Quote a value in the way that git expects in a configuration file or in a list of paths."""
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _parse_config(entries: list[str]) -> dict[str, str]:
    """Parse the entries of `git config --list -z`. A key with no value means true."""
    config = {}
    for entry in entries:
        key, separator, value = entry.partition("\n")
        config[key] = value if separator else "true"
    return config


def _safe_settings(config: dict[str, str]) -> dict[str, str]:
    """Return Solar's fixed settings, plus those that disable each filter, hook and merge driver in `config`."""
    settings = dict(_SETTINGS)
    for key in config:
        section = key.rpartition(".")[0]
        kind, _, name = section.partition(".")
        if name and kind in _DISABLING_SETTINGS:
            settings |= {f"{section}.{option}": value for option, value in _DISABLING_SETTINGS[kind].items()}
    return settings


def _environment(settings: dict[str, str]) -> dict[str, str]:
    """Return a minimal environment for git, in which `settings` override every configuration file."""
    environment = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ}
    return environment | _ENVIRONMENT | _settings_as_variables(settings, 0)


def _settings_as_variables(settings: dict[str, str], first_number: int) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(first_number + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first_number):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
