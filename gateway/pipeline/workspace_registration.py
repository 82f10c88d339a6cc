"""Recording which repository a gateway's workspace lies in. For most folders this takes a single write, once."""

from contextlib import suppress
from pathlib import Path

import anyio

from gateway.calls.call import Caller
from shared.base import paths
from shared.base.errors import Refusal
from shared.git import repositories
from shared.records import workspaces
from shared.store import Store, Tx

# A read does not depend on the registration, so it waits only this long for a locked store.
_READ_WAIT_SECONDS = 0.5


class WorkspaceRegistration:
    def __init__(self, store: Store, caller: Caller) -> None:
        self._store = store
        self._caller = caller
        # The other front ends work in no folder, so they have nothing to record.
        self._is_recorded = caller.channel not in ("mcp", "cli")
        self._shares_tasks = not caller.is_operator and caller.own_visibility.repository is not None
        self._was_tried = False

    async def before_write(self) -> None:
        """Register the workspace, so that a task is visible to the whole repository as soon as it is stored."""
        if not self._is_recorded:
            changes = await self._store.read(self._changes)
            if changes:
                await self._store.write(workspaces.record, changes)
            self._is_recorded = True

    async def before_read(self) -> None:
        """Try once, briefly, to register the workspace. The read goes ahead even if that fails."""
        if self._shares_tasks and not self._was_tried:
            with anyio.move_on_after(_READ_WAIT_SECONDS), suppress(Refusal):
                await self.before_write()
            self._was_tried = True

    def _changes(self, tx: Tx) -> dict[str, str | None]:
        """Return the repository to record for each workspace whose record is missing or wrong."""
        workspace = self._caller.workspace
        repository = self._caller.repository
        changes: dict[str, str | None] = {}
        if repository is not None and self._shares_tasks:
            changes |= _workspaces_in(repository, workspaces.unrecorded(tx))
        if workspaces.repository_of(tx, workspace) != repository:
            changes[workspace] = repository
        return changes


def _workspaces_in(repository: str, unrecorded: list[str]) -> dict[str, str]:
    """Map the unrecorded workspaces that lie in the repository to it. No folder outside its checkouts is examined.

    A workspace can be unrecorded because its tasks are older than these records, or older than the repository.
    """
    checkouts = repositories.checkouts_of(repository) if unrecorded else []
    user_home = str(Path.home().resolve())
    members = {}
    for workspace in unrecorded:
        is_in_a_checkout = any(paths.is_within(workspace, checkout) for checkout in checkouts)
        if is_in_a_checkout and repositories.identity_around(workspace, user_home) == repository:
            members[workspace] = repository
    return members
