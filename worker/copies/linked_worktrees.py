"""Taking over a worktree that version 0.1.0 left, which is a linked worktree of the user's own repository."""

import shutil

import anyio

from shared.base import files
from shared.git.commands import Git
from shared.tasks.model import Task
from worker.base.scratch import Scratch
from worker.copies import json_files
from worker.copies.branches import Branches
from worker.copies.manifest import Manifest, WorktreeFolders
from worker.copies.repository import Checkout
from worker.copies.source_repository import SourceRepository


async def adopt(git: Git, task: Task, folders: WorktreeFolders, scratch: Scratch) -> None:
    """Give the linked worktree a manifest, as any copy has, and remove it from git's list of worktrees."""
    admin = git.common_dir / "worktrees" / task.id
    linked = git.with_variables(GIT_DIR=str(admin))
    head = await linked.text("rev-parse", "HEAD")
    listed = await git.names("ls-tree", "-r", "-d", "-z", head)
    submodules = [entry.partition("\t")[2] for entry in listed if entry.startswith("160000")]
    checkout = Checkout("", head, empty=submodules)
    manifest = Manifest(
        task_id=task.id,
        root=str(git.root),
        checkout=checkout,
        is_sandboxed=task.sandboxed,
        branch=Branches(await SourceRepository.read(git), task.id).latest,
        old_tip=head,
        base=head,
        # Version 0.1.0 detached HEAD from the branch when the run ended.
        is_taken_out=await linked.find("symbolic-ref", "--quiet", "HEAD") is None,
    )
    draft = WorktreeFolders(folders.tree, scratch.root / "adopted")
    draft.state.mkdir(parents=True)
    # A worktree with no index was never checked out.
    if (admin / "index").exists():
        shutil.copy2(admin / "index", draft.index(checkout))
        json_files.write(draft.manifest, manifest)
    draft.state.rename(folders.state)
    await anyio.to_thread.run_sync(files.remove_tree, admin)
