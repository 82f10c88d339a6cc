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

# The checkout runs outside the sandbox, where Git LFS would fetch from any server that the repository names.
_NO_FILTER = ("-c", "filter.lfs.process=", "-c", "filter.lfs.smudge=", "-c", "filter.lfs.required=false")


class Checkout(Struct):
    """One repository of a copy, as it was made."""

    # The path is relative to the top of the copy, and is empty for the outermost repository.
    path: str
    commit: str
    submodules: list["Checkout"] = []
    # The folders of the submodules that are not initialised, relative to this repository.
    empty: list[str] = []

    def with_submodules(self) -> list["Checkout"]:
        """Return this repository, followed by its submodules at every depth."""
        checkouts = [self]
        for submodule in self.submodules:
            checkouts += submodule.with_submodules()
        return checkouts


def make(copy: Copy, source: SourceRepository, path: str, commit: str | None, branch: str | None) -> Git:
    """Create a repository with no files at this path. Use the `Git` that is returned only before the run begins."""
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
        details, _, name = entry.partition("\t")
        path = str(Path(checkout.path, name))
        is_submodule = details.startswith("160000")
        if is_submodule and not paths.is_under(path, without):
            submodule = await _check_out_submodule(copy, path, details.split()[2], without)
            if submodule:
                checkout.submodules.append(submodule)
            else:
                checkout.empty.append(name)
    if checkout.submodules:
        await _register_submodules(git)
    if source.has_lfs:
        # This uses only the content that the user already has. Any other file stays a pointer.
        confined = source.confined(git, copy.confinement.scratch) if copy.confinement.is_sandboxed else git
        await confined.run("lfs", "checkout")
        if copy.access is MountAccess.READ:
            # Git LFS cannot compare a file with its pointer unless it has somewhere to write.
            stored = await git.run("ls-files", "-z", ":(attr:filter=lfs)")
            await git.run("update-index", "--assume-unchanged", "-z", "--stdin", stdin=stored)
    return checkout


async def source_at(folder: Path) -> SourceRepository | None:
    """Return the user's repository whose top is exactly this folder, or None if there is none."""
    with suppress(GitError):
        if (folder / ".git").exists():
            git = await Git.discover(folder)
            if git.root == folder:
                return await SourceRepository.read(git)
    return None


async def _check_out_submodule(copy: Copy, path: str, commit: str, without: Collection[str]) -> Checkout | None:
    """Check a submodule out from the user's own clone of it. Return None if it has to stay empty."""
    is_in_the_copy = (copy.tree / path).is_dir() and files.has_no_link(copy.tree / path)
    if not is_in_the_copy:
        return None
    source = await source_at(copy.root / path)
    if source is None:
        return None
    if await source.git.commit_of(commit) is None:
        copy.notes.append(f"The submodule {path} is empty, because the user has not fetched its commit.")
        return None
    git = make(copy, source, path, commit, None)
    return await check_out(copy, source, git, commit, without=without)


async def _register_submodules(git: Git) -> None:
    """Give each submodule that was checked out a URL, so that `git submodule` treats it as initialised."""
    with suppress(GitError):
        for entry in await git.names("config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$"):
            key, _, path = entry.partition("\n")
            if (git.root / path / ".git").is_dir():
                await git.run("config", "--", f"{key.removesuffix('.path')}.url", f"./{path}")


def _borrow_objects(copy: Copy, source: SourceRepository, folder: Path) -> Path:
    """Mount a folder of git objects, and return the path at which the run sees it.

    The folder cannot keep its own path when the copy is mounted over the user's checkout.
    """
    inside = Path("/solar/git", ids.random_id(), "objects") if copy.is_at_own_path else folder
    copy.mounts.append(Mount(str(inside), MountAccess.READ, str(folder)))
    if copy.is_at_own_path and (folder / "info/alternates").exists():
        # This file lists paths that do not exist in the sandbox, and git would complain of each at every command.
        copy.mounts.append(
            Mount(str(inside / "info/alternates"), MountAccess.READ, str(copy.confinement.scratch.empty_file))
        )
    content = folder.with_name("lfs") / "objects"
    if source.has_lfs and content.is_dir():
        copy.mounts.append(Mount(str(inside.with_name("lfs") / "objects"), MountAccess.READ, str(content)))
    return inside
