"""Giving a copy a repository of its own, and the files of a commit."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from shared.base import concurrency, files, ids, paths
from shared.git.commands import Git, GitError
from worker.copies.copy import Copy
from worker.copies.source_repository import SourceRepository
from worker.sandbox import Mount, MountAccess

# This git runs outside the sandbox, where Git LFS would fetch from any server that the repository names.
_NO_FILTER = tuple(
    word for setting in ("process=", "smudge=", "required=false") for word in ("-c", f"filter.lfs.{setting}")
)


class Checkout(Struct):
    """One repository of a copy, as it was made."""

    # Relative to the top of the copy.
    path: str
    commit: str
    submodules: list["Checkout"] = []
    # The folders of the submodules that are not initialised, relative to this repository.
    empty: list[str] = []

    def with_submodules(self) -> list["Checkout"]:
        return [self, *(inner for submodule in self.submodules for inner in submodule.with_submodules())]


def make(copy: Copy, source: SourceRepository, path: str, commit: str | None, branch: str | None) -> Git:
    """Put a repository with no files at this path. The git that is returned is for use before the run begins."""
    tree = copy.tree / path
    objects = [_borrow_objects(copy, source, folder) for folder in source.object_folders()]
    source.write_git_dir(tree / ".git", commit, branch, objects, copy.git_settings)
    return source.git.for_copy(tree, tree / ".git")


async def check_out(
    copy: Copy, source: SourceRepository, git: Git, commit: str, *, without: Collection[str] = ()
) -> Checkout:
    """Write the commit's files, and those of each initialised submodule that does not lie under `without`."""
    checkout = Checkout(paths.relative(str(git.root), str(copy.tree)), commit)
    _, listing = await concurrency.both(
        git.run(*_NO_FILTER, "read-tree", "--reset", "-u", commit), git.names("ls-tree", "-r", "-d", "-z", commit)
    )
    for entry in listing:
        facts, _, name = entry.partition("\t")
        path = str(Path(checkout.path, name))
        if facts.startswith("160000") and not paths.is_under(path, without):
            if submodule := await _submodule(copy, path, facts.split()[2], without):
                checkout.submodules.append(submodule)
            else:
                checkout.empty.append(name)
    if checkout.submodules:
        await _register_submodules(git)
    if source.has_lfs:
        # This uses only the content that the user already has. What they lack stays a pointer.
        confined = source.confined(git, copy.host.scratch) if copy.host.is_sandboxed else git
        await confined.run("lfs", "checkout")
        if copy.access is MountAccess.READ:
            # Git LFS cannot compare a file with its pointer unless it has somewhere to write.
            stored = await git.run("ls-files", "-z", ":(attr:filter=lfs)")
            await git.run("update-index", "--assume-unchanged", "-z", "--stdin", stdin=stored)
    return checkout


async def source_at(folder: Path) -> SourceRepository | None:
    """For a folder that is the top of a checkout."""
    with suppress(GitError):
        if (folder / ".git").exists() and (git := await Git.around(folder)).root == folder:
            return await SourceRepository.of(git)
    return None


async def _submodule(copy: Copy, path: str, commit: str, without: Collection[str]) -> Checkout | None:
    is_in_the_copy = (copy.tree / path).is_dir() and files.has_no_link(copy.tree / path)
    if not is_in_the_copy or (source := await source_at(copy.root / path)) is None:
        return None
    if await source.git.commit_of(commit) is None:
        copy.notes.append(f"The submodule {path} is empty, because the user has not fetched its commit.")
        return None
    return await check_out(copy, source, make(copy, source, path, commit, None), commit, without=without)


async def _register_submodules(git: Git) -> None:
    """So that `git submodule` takes those that have files for initialised."""
    with suppress(GitError):
        for entry in await git.names("config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$"):
            key, _, path = entry.partition("\n")
            if (git.root / path / ".git").is_dir():
                await git.run("config", "--", f"{key.removesuffix('.path')}.url", f"./{path}")


def _borrow_objects(copy: Copy, source: SourceRepository, folder: Path) -> Path:
    """Show a folder of objects, and return its path inside. Its own path may be taken by the copy."""
    inside = Path("/solar/git", ids.random_id(), "objects") if copy.is_at_own_path else folder
    copy.mounts.append(Mount(str(inside), MountAccess.READ, str(folder)))
    if copy.is_at_own_path and (folder / "info/alternates").exists():
        # It lists paths that do not exist inside, and git would complain of each at every command.
        copy.mounts.append(Mount(str(inside / "info/alternates"), MountAccess.READ, str(copy.host.scratch.empty_file)))
    if source.has_lfs and (content := folder.with_name("lfs") / "objects").is_dir():
        copy.mounts.append(Mount(str(inside.with_name("lfs") / "objects"), MountAccess.READ, str(content)))
    return inside
