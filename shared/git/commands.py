"""Git, run so that no program named by a repository's hooks, attributes or settings is ever started.

A repository that Solar makes for a copy has only the settings that Solar gives it.
"""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

import anyio
from msgspec import Struct
from msgspec.structs import replace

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
# Filters and hooks are named by the repository, so each one that it defines is switched off by name.
_SWITCHES = {"filter": {"clean": "", "smudge": "", "process": "", "required": "false"}, "hook": {"enabled": "false"}}
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_FLUSH": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
}
_CLEANER = re.compile(r"filter\.(.+)\.(?:clean|process)")
PLAIN_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short")
NOT_OWNED = (
    "Git refuses the repository because of its ownership: another user owns it. If you trust it, "
    "add its path to safe.directory with `git config --global --add safe.directory PATH`."
)


class GitError(Exception):
    """Its text is git's own, so it is for a run's log and not for a caller's hint."""


class NotOwned(GitError):
    pass


class Git(Struct, frozen=True):
    root: Path
    git_dir: Path
    common_dir: Path
    environment: dict[str, str]
    # The user's settings, and the names of the filters that they define, none of which is run.
    config: dict[str, str]
    cleaners: frozenset[str]
    # The command that starts git, which may be a sandbox's.
    program: tuple[str, ...] = ("git",)

    @classmethod
    async def around(cls, folder: str | Path) -> Self:
        """The repository that holds this folder."""
        unknown = cls(Path(folder), Path(), Path(), _environment(_SETTINGS), {}, frozenset())
        found = await unknown.run(
            "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"
        )
        root, git_dir, common_dir = (Path(os.fsdecode(path)) for path in found.splitlines()[:3])
        entries = (entry.partition("\n") for entry in await unknown.names("config", "--list", "-z"))
        config = {key: value if has_value else "true" for key, has_value, value in entries}
        settings = dict(_SETTINGS)
        for key in config:
            section = key.rpartition(".")[0]
            kind, _, name = section.partition(".")
            if name and kind in _SWITCHES:
                settings |= {f"{section}.{switch}": value for switch, value in _SWITCHES[kind].items()}
        cleaners = frozenset(match[1] for key in config if (match := _CLEANER.fullmatch(key)))
        git = cls(root, git_dir, common_dir, _environment(settings), config, cleaners)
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
        """The name and email for a commit: the user's, if they have told git."""
        return self.config.get("user.name") or "Solar", self.config.get("user.email") or "solar@localhost"

    @property
    def is_partial(self) -> bool:
        return any(key.endswith(".promisor") or key == "extensions.partialclone" for key in self.config)

    def is_on(self, key: str) -> bool:
        return self.config.get(key, "").lower() in ("true", "yes", "on", "1")

    def with_variables(self, **variables: str) -> Self:
        return replace(self, environment=self.environment | variables)

    def with_objects_in(self, objects: Path) -> Self:
        """Read objects from that folder too, and write new ones there, where the repository never prunes them."""
        return self._borrowing(self.common_dir / "objects").with_variables(GIT_OBJECT_DIRECTORY=str(objects))

    def for_copy(self, root: Path, git_dir: Path) -> Self:
        """For a repository that Solar has made, which has this one's objects and reads no settings but its own."""
        kept = {name: value for name, value in self.environment.items() if not name.startswith("GIT_CONFIG_")}
        copy = replace(self, root=root, git_dir=git_dir, common_dir=git_dir, environment=kept | _environment(_SETTINGS))
        return copy._borrowing(self.common_dir / "objects").with_variables(
            GIT_WORK_TREE=str(root), GIT_DIR=str(git_dir), GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1"
        )

    async def run(self, *arguments: str, stdin: bytes | BinaryIO = b"", stdout: BinaryIO | None = None) -> bytes:
        given = stdin if isinstance(stdin, bytes) else None
        try:
            with anyio.fail_after(HELPER_SECONDS):
                done = await anyio.run_process(
                    [*self.program, *arguments],
                    input=given or None,
                    stdin=None if given else stdin or subprocess.DEVNULL,  # type: ignore[arg-type]
                    stdout=stdout or subprocess.PIPE,
                    cwd=self.root,
                    env=self.environment,
                    check=False,
                )
        except TimeoutError:
            raise GitError(f"git did not end within {HELPER_SECONDS} seconds.") from None
        except (OSError, anyio.BrokenResourceError) as error:
            raise GitError(f"git could not be run in {self.root}: {error}") from error
        if done.returncode == 0:
            return done.stdout or b""
        if b"safe.directory" in done.stderr:
            raise NotOwned(NOT_OWNED)
        raise GitError(f"git: {done.stderr.decode(errors='replace').strip()}")

    async def text(self, *arguments: str, stdin: bytes = b"") -> str:
        return (await self.run(*arguments, stdin=stdin)).decode(errors="replace").rstrip("\n")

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

    async def contains(self, commit: str, ancestor: str) -> bool:
        return commit == ancestor or await self.find("merge-base", "--is-ancestor", ancestor, commit) is not None

    async def is_on_a_branch(self, commit: str) -> bool:
        return bool(await self.text("for-each-ref", "--count=1", "--contains", commit, "refs/heads", "refs/remotes"))

    async def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        """Make a commit, touching no ref."""
        options = (word for parent in parents for word in ("-p", parent))
        return await self.text("commit-tree", "--no-gpg-sign", *options, tree, stdin=os.fsencode(f"{message}\n"))

    async def tree_of(self, commit: str) -> str:
        return await self.text("rev-parse", f"{commit}^{{tree}}")

    async def ignored(self, paths: list[str]) -> set[str]:
        with suppress(GitError):  # It fails if none is.
            if paths:
                found = await self.names("check-ignore", "-z", "--stdin", stdin=joined(f"./{path}" for path in paths))
                return {path.removeprefix("./") for path in found}
        return set()

    async def filtered(self, paths: list[str]) -> set[str]:
        """The paths that git would clean. Stored without that, an encrypted file would be in plain text."""
        if not (self.cleaners and paths):
            return set()
        fields = await self.names("check-attr", "-z", "--stdin", "filter", stdin=joined(paths))
        return {path for path, name in zip(fields[::3], fields[2::3], strict=True) if name in self.cleaners}

    def _borrowing(self, objects: Path) -> Self:
        # Quoted, because the variable is a list and a path may hold its separator.
        return self.with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES=quoted(str(objects)))


def joined(paths: Iterable[str]) -> bytes:
    """The input of a command that was given `-z`."""
    return os.fsencode("".join(f"{path}\0" for path in paths))


def quoted(value: str) -> str:
    """As git reads a value in its settings, or a path in a list."""
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _environment(settings: dict[str, str]) -> dict[str, str]:
    environment = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ}
    for number, (key, value) in enumerate(settings.items()):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return environment | _ENVIRONMENT | {"GIT_CONFIG_COUNT": str(len(settings))}
