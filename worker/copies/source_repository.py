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
from shared.git.commands import Git, quoted
from worker.base.scratch import Scratch
from worker.sandbox import SANDBOX, Mount, MountAccess, SandboxView
from worker.sandbox.installs import Installs

# Without these, git cannot read the repository, or sees changes that are none.
_LAYOUT = (
    *("core.filemode", "core.symlinks", "core.ignorecase", "core.precomposeunicode", "core.autocrlf", "core.eol"),
    *("core.sparsecheckout", "core.sparsecheckoutcone", "extensions.objectformat"),
)
_OWN_SETTINGS = {
    "core.repositoryformatversion": "1",
    "core.editor": "true",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "checkout.workers": "0",
}
_LFS_SETTINGS = {
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
    "lfs.skipdownloaderrors": "true",
}


class SourceRepository(Struct, frozen=True):
    git: Git
    # Branches and tags by their full names, and the branch that is checked out.
    refs: dict[str, str]
    branch: str | None
    # Whether it has content in Git LFS, whose filter is the only one that a copy gets.
    has_lfs: bool

    @classmethod
    async def of(cls, git: Git) -> Self:
        listed = await git.run(
            "for-each-ref", "--format=%(HEAD)%(objectname) %(refname)", "refs/heads", "refs/remotes", "refs/tags"
        )
        refs, branch = {}, None
        for line in os.fsdecode(listed).split("\n")[:-1]:
            object_id, _, name = line[1:].partition(" ")
            refs[name] = object_id
            if line.startswith("*"):
                branch = name.removeprefix("refs/heads/")
        has_lfs = "lfs" in git.cleaners and (git.common_dir / "lfs/objects").is_dir() and bool(shutil.which("git-lfs"))
        return cls(replace(git, cleaners=git.cleaners - {"lfs"}) if has_lfs else git, refs, branch, has_lfs)

    async def commit_named(self, name: str | None) -> str | None:
        """That of a branch, of a remote's branch, or of HEAD if there is no name. A commit names itself."""
        name = name or self.branch or "HEAD"
        found = self.refs.get(f"refs/heads/{name}") or self.refs.get(f"refs/remotes/{name}")
        return found or await self.git.commit_of(name)

    def object_folders(self) -> list[Path]:
        """Its own, and those that it borrows from in turn."""
        found = [(self.git.common_dir / "objects").resolve()]
        if snapshot := self.git.environment.get("GIT_OBJECT_DIRECTORY"):
            found.append(Path(snapshot))
        for folder in found:  # The list grows as it is walked.
            for line in _lines_of(folder / "info/alternates"):
                other = (folder / line.strip('"')).resolve()
                if not line.startswith("#") and other not in found and (other / "pack").is_dir():
                    found.append(other)
        return found

    def write_git_dir(
        self,
        git_dir: Path,
        commit: str | None,
        branch: str | None,
        objects: Iterable[Path],
        settings: dict[str, str] | None = None,
    ) -> None:
        """`objects` are the folders to borrow from, at the paths at which git will find them."""
        for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
            (git_dir / name).mkdir(parents=True)
        refs = self.refs | ({f"refs/heads/{branch}": commit} if branch and commit else {})
        content = {
            "HEAD": f"ref: refs/heads/{branch or 'main'}\n" if branch or not commit else f"{commit}\n",
            "config": "".join(_spelt(key, value) for key, value in (self._settings() | (settings or {})).items()),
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
        """The same git in a sandbox, where it has its own files and what it borrows, each at its real path."""
        installs = Installs(os.environ.get("PATH", os.defpath), [str(self.git.root)])
        program, *others = (shutil.which(name) or name for name in ("git", *(["git-lfs"] if self.has_lfs else ())))
        installs.add_command([program, *others])
        borrowed = [*self.object_folders(), *([self.git.common_dir / "lfs/objects"] if self.has_lfs else ())]
        mounts = [Mount(str(path)) for path in (*installs.readable, *borrowed)]
        mounts += [Mount(str(path), MountAccess.WRITE) for path in (git.root, git.git_dir)]
        view = SandboxView(str(git.root), scratch, tuple(mounts), installs.links, keeps_root=True)
        return replace(git, program=tuple(SANDBOX.wrap(view, [program])))

    def _settings(self) -> dict[str, str]:
        config = self.git.config
        name, email = self.git.identity
        settings = {key: config[key] for key in _LAYOUT if key in config} | {"user.name": name, "user.email": email}
        if self.git.is_partial:
            settings["remote.origin.promisor"] = "true"
        return settings | _OWN_SETTINGS | (_LFS_SETTINGS if self.has_lfs else {})

    def _ignore_rules(self) -> list[str]:
        """The user's own, for all their repositories and for this one."""
        default = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
        everywhere = os.path.expanduser(self.git.config.get("core.excludesfile", default))  # noqa: PTH111 (it never raises)
        return [*_lines_of(self.git.root / everywhere), *_lines_of(self.git.common_dir / "info/exclude")]


def trailer(task_id: str) -> str:
    return f"Solar-Task: {task_id}"


def with_trailer(message: str, task_id: str) -> str:
    return f"{message}\n\n{trailer(task_id)}"


def add_trailer_hook(git_dir: Path, task_id: str) -> None:
    """With the trailer there from the start, the agent's commits keep the ids by which it knows them."""
    options = f"--in-place --no-divider --if-exists doNothing --trailer '{trailer(task_id)}'"
    hook = git_dir / "hooks/commit-msg"
    hook.write_text(f'#!/bin/sh\nexec git interpret-trailers {options} "$1"\n')
    hook.chmod(0o755)


def exclude(git_dir: Path, paths: Iterable[str]) -> None:
    """Have git ignore exactly these paths. A `setup` command may have been at this folder, so no link is followed."""
    patterns = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in paths)
    if files.has_no_link(rules := git_dir / "info/exclude") and rules.is_file():
        with rules.open("ab") as file:
            file.write(os.fsencode("".join(f"/{pattern}\n" for pattern in patterns)))


def _spelt(key: str, value: str) -> str:
    section, _, name = key.rpartition(".")
    section, _, subsection = section.partition(".")
    heading = f"{section} {quoted(subsection)}" if subsection else section
    return f"[{heading}]\n\t{name} = {quoted(value)}\n"


def _lines_of(path: Path) -> list[str]:
    with suppress(OSError):
        if path.is_file():
            return os.fsdecode(path.read_bytes()).removeprefix("\ufeff").splitlines()
    return []
