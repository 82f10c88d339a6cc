"""The user's repository, and the git folders that Solar makes to borrow from it.

Such a folder is written file by file. It has the user's history, branches, name and email, and nothing else of their
settings, in which a remote's URL or a header may hold a token.
"""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from shared.base import files
from shared.git.commands import LFS_SETTINGS, Git, quoted
from worker.base.scratch import Scratch
from worker.sandbox import SANDBOX, Mount, MountAccess, SandboxView
from worker.sandbox.installs import Installs

# These of the user's settings are copied. Without them, git cannot read the repository, or reports false changes.
_LAYOUT_SETTINGS = (
    "core.filemode",
    "core.symlinks",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.autocrlf",
    "core.eol",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "extensions.objectformat",
)
_OWN_SETTINGS = {
    "core.repositoryformatversion": "1",
    "core.editor": "true",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "checkout.workers": "0",
}


class SourceRepository(Struct, frozen=True):
    """The user's repository, with its refs as they were when it was read."""

    git: Git
    # The object id of each branch and tag, by the ref's full name.
    refs: dict[str, str]
    # The branch that is checked out.
    branch: str | None
    # Whether the repository has content in Git LFS. That is the only filter that a copy gets.
    has_lfs: bool

    @classmethod
    async def read(cls, git: Git) -> Self:
        listed = await git.run(
            "for-each-ref", "--format=%(HEAD)%(objectname) %(refname)", "refs/heads", "refs/remotes", "refs/tags"
        )
        refs = {}
        branch = None
        for line in os.fsdecode(listed).split("\n")[:-1]:
            object_id, _, name = line[1:].partition(" ")
            refs[name] = object_id
            if line.startswith("*"):
                branch = name.removeprefix("refs/heads/")
        has_lfs = git.has_lfs
        if has_lfs:
            git = replace(git, cleaners=git.cleaners - {"lfs"})
        return cls(git=git, refs=refs, branch=branch, has_lfs=has_lfs)

    async def commit_named(self, name: str | None) -> str | None:
        """Return the commit that a branch, a remote's branch or a commit id names. With no name, return HEAD's."""
        name = name or self.branch or "HEAD"
        tip = self.refs.get(f"refs/heads/{name}") or self.refs.get(f"refs/remotes/{name}")
        return tip or await self.git.commit_of(name)

    def object_folders(self) -> list[Path]:
        """Return the repository's own folder of objects, and every folder that it borrows objects from."""
        folders = [(self.git.common_dir / "objects").resolve()]
        snapshot = self.git.environment.get("GIT_OBJECT_DIRECTORY")
        if snapshot:
            folders.append(Path(snapshot))
        for folder in folders:  # The list grows as it is walked.
            for line in _read_lines(folder / "info/alternates"):
                other = (folder / line.strip('"')).resolve()
                if not line.startswith("#") and other not in folders and (other / "pack").is_dir():
                    folders.append(other)
        return folders

    def write_git_dir(
        self,
        git_dir: Path,
        commit: str | None,
        branch: str | None,
        objects: Iterable[Path],
        settings: dict[str, str] | None = None,
    ) -> None:
        """Create a git folder. `objects` are the folders to borrow from, at the paths at which git will find them."""
        for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
            (git_dir / name).mkdir(parents=True)
        refs = dict(self.refs)
        if branch and commit:
            refs[f"refs/heads/{branch}"] = commit
        is_detached = commit and not branch
        config = self._settings() | (settings or {})
        content = {
            "HEAD": f"{commit}\n" if is_detached else f"ref: refs/heads/{branch or 'main'}\n",
            "config": "".join(_config_entry(key, value) for key, value in config.items()),
            "packed-refs": "".join(f"{object_id} {name}\n" for name, object_id in refs.items()),
            "objects/info/alternates": "".join(f"{quoted(str(folder))}\n" for folder in objects),
            "info/exclude": "".join(f"{line}\n" for line in self._ignore_rules()),
        }
        for name, text in content.items():
            (git_dir / name).write_bytes(os.fsencode(text))
        for folder, name in (
            (self.git.common_dir, "shallow"),
            (self.git.common_dir, "info/attributes"),
            (self.git.git_dir, "info/sparse-checkout"),
        ):
            with suppress(FileNotFoundError):
                shutil.copyfile(folder / name, git_dir / name)

    def confined(self, git: Git, scratch: Scratch) -> Git:
        """Return `git` wrapped in a sandbox that shows its own files and what it borrows, each at its real path."""
        installs = Installs(os.environ.get("PATH", os.defpath), [str(self.git.root)])
        program = list(self.git.program)
        installs.add_command(program)
        borrowed = self.object_folders()
        if self.has_lfs:
            installs.add_command([shutil.which("git-lfs") or "git-lfs"])
            borrowed.append(self.git.common_dir / "lfs/objects")
        mounts = [Mount(str(path)) for path in (*installs.readable, *borrowed)]
        mounts += [Mount(str(path), MountAccess.WRITE) for path in (git.root, git.git_dir)]
        view = SandboxView(
            folder=str(git.root), scratch=scratch, mounts=tuple(mounts), links=installs.links, keeps_root=True
        )
        return replace(git, program=tuple(SANDBOX.wrap(view, program)))

    def _settings(self) -> dict[str, str]:
        config = self.git.config
        name, email = self.git.identity
        settings = {key: config[key] for key in _LAYOUT_SETTINGS if key in config}
        settings |= {"user.name": name, "user.email": email}
        if self.git.is_partial:
            settings["remote.origin.promisor"] = "true"
        settings |= _OWN_SETTINGS
        if self.has_lfs:
            settings |= LFS_SETTINGS
        return settings

    def _ignore_rules(self) -> list[str]:
        """Return the user's own ignore rules: their global ones, and then their private ones for this repository."""
        default = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
        everywhere = os.path.expanduser(self.git.config.get("core.excludesfile", default))  # noqa: PTH111 (it never raises)
        return [*_read_lines(self.git.root / everywhere), *_read_lines(self.git.common_dir / "info/exclude")]


def trailer(task_id: str) -> str:
    return f"Solar-Task: {task_id}"


def with_trailer(message: str, task_id: str) -> str:
    return f"{message}\n\n{trailer(task_id)}"


def add_trailer_hook(git_dir: Path, task_id: str) -> None:
    """Have git add the task's trailer to each commit, so that the export need not rewrite it and change its id."""
    options = f"--in-place --no-divider --if-exists doNothing --trailer '{trailer(task_id)}'"
    hook = git_dir / "hooks/commit-msg"
    hook.write_text(f'#!/bin/sh\nexec git interpret-trailers {options} "$1"\n')
    hook.chmod(0o755)


def exclude(git_dir: Path, paths: Iterable[str]) -> None:
    """Have git ignore these paths, and the bytecode that any run of a Python project's tests leaves.

    No link is followed, since a `setup` command may have changed the folder.
    """
    patterns = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in paths)
    rules = git_dir / "info/exclude"
    if files.has_no_link(rules) and rules.is_file():
        with rules.open("ab") as file:
            file.write(os.fsencode("__pycache__/\n" + "".join(f"/{pattern}\n" for pattern in patterns)))


def _config_entry(key: str, value: str) -> str:
    section, _, name = key.rpartition(".")
    section, _, subsection = section.partition(".")
    heading = f"{section} {quoted(subsection)}" if subsection else section
    return f"[{heading}]\n\t{name} = {quoted(value)}\n"


def _read_lines(path: Path) -> list[str]:
    with suppress(OSError):
        if path.is_file():
            return os.fsdecode(path.read_bytes()).removeprefix("\ufeff").splitlines()
    return []
