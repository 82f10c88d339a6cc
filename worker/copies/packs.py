"""Bringing commits from a copy into the user's repository, which checks every object before it takes one."""

import hashlib
import re
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import anyio

from shared.base import files
from shared.git.commands import Git
from worker.copies import source_repository

_LFS_OBJECT = re.compile(r"([0-9a-f]{2})/([0-9a-f]{2})/(\1\2[0-9a-f]{60})")
_COMMIT_FIELDS = ("%H", "%T", "%P", "%an", "%ae", "%ad", "%cn", "%ce", "%B")


async def transfer(source: Git, repository: Git, tips: list[str], known: list[str], stack: ExitStack) -> None:
    """Copy into `repository` the objects that are reachable from `tips` but not from `known`.

    Git cannot prune the objects until `stack` closes, so the caller must give them a ref by then.
    """
    excluded = [f"^{commit}" for commit in known]
    wanted = "".join(f"{revision}\n" for revision in (*tips, *excluded))
    with tempfile.TemporaryFile(dir=repository.common_dir) as pack:
        await source.run("pack-objects", "--revs", "--stdout", "--quiet", stdin=wanted.encode(), stdout=pack)
        pack.seek(0)
        pack_folder = repository.common_dir / "objects/pack"
        room = shutil.disk_usage(repository.common_dir).free // 2
        reply = await repository.run(
            "index-pack", "--stdin", "--fsck-objects", "--keep", f"--max-input-size={room}", stdin=pack
        )
    verb, name = reply.decode().split()[:2]
    if verb == "keep":
        stack.callback((pack_folder / f"pack-{name}.keep").unlink, missing_ok=True)
    await repository.run("rev-list", "--objects", "--quiet", "--missing=allow-promisor", *tips, "--not", "--all")


async def transfer_lfs_content(git_dir: Path, repository: Git) -> None:
    """Copy the content of Git LFS files into `repository`, because a pack holds only their pointers."""
    await anyio.to_thread.run_sync(_copy_lfs_objects, git_dir / "lfs/objects", repository.common_dir / "lfs/objects")


def _copy_lfs_objects(source: Path, store: Path) -> None:
    if not files.has_no_link(source):
        return
    for path, entry in files.walk(source):
        match = _LFS_OBJECT.fullmatch(path)
        if match and entry.is_file(follow_symlinks=False) and not (store / path).exists():
            with Path(entry).open("rb") as content:
                if hashlib.file_digest(content, "sha256").hexdigest() != match[3]:
                    continue
            (store / path).parent.mkdir(parents=True, exist_ok=True)
            draft = store / f"{path}.draft"
            shutil.copyfile(entry, draft)
            draft.replace(store / path)


async def rewrite_attribution(repository: Git, tip: str, task_id: str) -> str:
    """Rewrite each new commit that lacks the user as its committer or the task's trailer, and return the new tip."""
    trailer = source_repository.trailer(task_id)
    layout = f"--format={'%x00'.join(_COMMIT_FIELDS)}"
    options = ("-z", "--reverse", "--topo-order", "--date=raw", "--no-show-signature", "--encoding=UTF-8", layout)
    fields = await repository.names("log", *options, tip, "--not", "--all", "--")
    remade: dict[str, str] = {}
    for start in range(0, len(fields), len(_COMMIT_FIELDS)):
        commit, tree, parents, name, email, date, *committer, message = fields[start : start + len(_COMMIT_FIELDS)]
        is_attributed = trailer in message and tuple(committer) == repository.identity
        has_same_parents = remade.keys().isdisjoint(parents.split())
        if is_attributed and has_same_parents:
            continue
        # A commit that the agent only picked or rebased keeps its author.
        if [name, email] == committer:
            name, email = repository.identity
        add_trailer = ("interpret-trailers", "--no-divider", "--if-exists=addIfDifferent", "--trailer", trailer)
        message = await repository.text(*add_trailer, stdin=f"{message.rstrip()}\n".encode(errors="replace"))
        author = repository.with_variables(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_AUTHOR_DATE=date)
        remade[commit] = await author.commit(tree, [remade.get(parent, parent) for parent in parents.split()], message)
    return remade.get(tip, tip)
