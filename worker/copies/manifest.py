"""The manifest of a worktree task's copy: how the copy was made, which is all that exporting its work needs."""

import os
from pathlib import Path

from msgspec import Struct

from shared.base import ids, paths
from shared.tasks.endings import BranchChanges
from worker.copies.file_stamps import Stamp
from worker.copies.repository import Checkout


class Manifest(Struct, kw_only=True):
    task_id: str
    run_id: str | None = None
    # The top of the user's checkout. The other paths are relative to it.
    root: str
    checkout: Checkout
    is_sandboxed: bool
    branch: str
    # The tip of that branch in the user's repository before the run, if the branch existed.
    old_tip: str | None = None
    # The commit at which the task's work branches off from the user's history.
    base: str
    from_ref: str | None = None
    # The commits that the copy was made from. They are not this task's work, so it creates no branch for them.
    given: list[str] = []
    # The files that had conflicts when the work of the tasks that this one depends on was merged.
    conflicts: list[str] = []

    # The paths that Solar added to the copy. They are never committed.
    excluded: list[str] = []
    # Those of the excluded paths that `.worktreeinclude` named.
    included: list[str] = []
    # Each borrowed folder, and the folder that receives the run's writes to it.
    borrowed: dict[str, str] = {}
    # The files that `setup` made, changed or deleted. They are the task's work only if the agent changes them too.
    setup_output: dict[str, Stamp | None] = {}
    # If there are any scopes, only the changes inside them are committed.
    scopes: list[str] = []

    # A file that is newer than this was written by the agent or, after the export, by the user.
    since_ns: int = 0
    # Whether the run's work has been exported to its branch.
    is_taken_out: bool = False
    # Whether the run let a secret out, so that its work must never be exported.
    is_withheld: bool = False
    changes: BranchChanges | None = None
    # Whether the copy holds something that no commit can carry.
    has_stranded: bool = False
    # A line for each piece of the run's work that is not on its branch.
    left_behind: list[str] = []

    @property
    def has_exclusions(self) -> bool:
        return bool(self.included or self.scopes)

    def exclusion_reason(self, path: str) -> str | None:
        """Return why a change to this path must not be committed, or None if it may be."""
        if path in self.included:
            return "named in .worktreeinclude"
        if self.scopes and not paths.is_under(path, self.scopes):
            return "outside the scopes"
        return None


class WorktreeFolders(Struct, frozen=True):
    """A worktree task's copy is in `tree`. Solar's own files about it are in `state`, which the run cannot reach."""

    tree: Path
    state: Path

    @property
    def manifest(self) -> Path:
        return self.state / "record.json"

    @property
    def layers(self) -> Path:
        return self.state / "layers"

    def index(self, checkout: Checkout) -> Path:
        """Return the path of Solar's own copy of a repository's index."""
        return self.state / f"index-{ids.digest(os.fsencode(checkout.path).hex())[:16]}"
