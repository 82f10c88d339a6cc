"""How a worktree task's copy was made, which is all that taking its work out goes by."""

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
    # Where the user's repository had that branch, if it had it.
    old_tip: str | None = None
    # The commit at which the work leaves the history that it started from.
    base: str
    from_ref: str | None = None
    # Commits that are no work of this task's, and so get no branch of its.
    given: list[str] = []
    # The files in which its dependencies' work conflicted.
    conflicts: list[str] = []

    # What Solar added to the copy, and of that what `.worktreeinclude` named.
    excluded: list[str] = []
    included: list[str] = []
    # Each borrowed folder, and where the run's writes to it are.
    borrowed: dict[str, str] = {}
    # The files that `setup` made, changed or deleted. They are the task's work only if the agent changes them too.
    setup_output: dict[str, Stamp | None] = {}
    # The scopes that narrow what is committed, if any do.
    scopes: list[str] = []

    # A file that is newer than this was written by the agent or, once the work is out, by the user.
    since_ns: int = 0
    is_taken_out: bool = False
    changes: BranchChanges | None = None
    # Whether the copy holds something that no commit can carry.
    has_stranded: bool = False

    @property
    def has_exclusions(self) -> bool:
        return bool(self.included or self.scopes)

    def exclusion(self, path: str) -> str | None:
        """Why a change to this path is not to be committed, if it is not."""
        if path in self.included:
            return "named in .worktreeinclude"
        return "outside the scopes" if self.scopes and not paths.is_under(path, self.scopes) else None


class Folders(Struct, frozen=True):
    """A worktree task's copy, and the folder beside it that is out of the run's reach."""

    tree: Path
    state: Path

    @property
    def record(self) -> Path:
        return self.state / "record.json"

    @property
    def layers(self) -> Path:
        return self.state / "layers"

    def index(self, checkout: Checkout) -> Path:
        """Solar's own copy of a repository's index."""
        return self.state / f"index-{ids.digest(os.fsencode(checkout.path).hex())[:16]}"
