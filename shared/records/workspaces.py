"""Which workspaces lie in one repository, and so which tasks a client may see.

A task belongs to the folder that its client was started in. The store also records the repository of each such folder,
so that rules need not look at the disk, and a linked worktree's tasks stay in view after it is removed.
"""

from typing import TypeAlias

from msgspec import Struct

from shared.base.clock import Instant
from shared.store import Tx

# A selection of workspaces. None selects them all.
Workspaces: TypeAlias = tuple[str, ...] | None


class Visibility(Struct, frozen=True):
    """What a client may see: its own workspace and, if `repository` is set, the others in that repository."""

    workspace: str
    repository: str | None

    def workspaces(self, tx: Tx) -> tuple[str, ...]:
        """Return the visible workspaces, with the client's own first."""
        if self.repository is None:
            return (self.workspace,)
        query = "SELECT workspace FROM workspaces WHERE repository = ? AND workspace <> ?"
        return self.workspace, *(other for (other,) in tx.rows(query, self.repository, self.workspace))

    def includes(self, tx: Tx, workspace: str) -> bool:
        if workspace == self.workspace:
            return True
        return self.repository is not None and repository_of(tx, workspace) == self.repository


def repository_of(tx: Tx, workspace: str) -> str | None:
    repository: str | None = tx.value("SELECT repository FROM workspaces WHERE workspace = ?", workspace)
    return repository


def unrecorded(tx: Tx) -> list[str]:
    """Return the workspaces that have tasks but no recorded repository."""
    query = "SELECT DISTINCT workspace FROM task_counts WHERE workspace NOT IN (SELECT workspace FROM workspaces)"
    return [workspace for (workspace,) in tx.rows(query)]


def record(tx: Tx, repositories: dict[str, str | None], now: Instant) -> None:
    """Store the repository of each workspace. None removes a workspace's record."""
    for workspace, repository in repositories.items():
        tx.execute("DELETE FROM workspaces WHERE workspace = ?", workspace)
        if repository is not None:
            tx.execute("INSERT INTO workspaces (workspace, repository) VALUES (?, ?)", workspace, repository)
