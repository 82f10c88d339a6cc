"""Putting on record which repository a gateway's workspace lies in. For most folders that is one write, ever."""

from contextlib import suppress
from pathlib import Path

import anyio

from gateway.calls.call import Caller
from shared.base import paths
from shared.base.errors import Refusal
from shared.git import repositories
from shared.records import workspaces
from shared.store import Store, Tx

# A read does not depend on this, so it waits no longer for a store that is locked.
_READ_PATIENCE_SECONDS = 0.5


class WorkspaceRegistration:
    def __init__(self, store: Store, caller: Caller) -> None:
        self._store = store
        self._caller = caller
        # The other front ends work in no folder.
        self._is_recorded = caller.channel not in ("mcp", "cli")
        self._shares_tasks = not caller.is_operator and caller.own_visibility.repository is not None
        self._was_tried = False

    async def before_write(self) -> None:
        """So that a task is in view of the whole repository from the moment that it is stored."""
        if not self._is_recorded:
            changes = await self._store.read(self._changes)
            if changes:
                await self._store.write(workspaces.record, changes)
            self._is_recorded = True

    async def before_read(self) -> None:
        if self._shares_tasks and not self._was_tried:
            with anyio.move_on_after(_READ_PATIENCE_SECONDS), suppress(Refusal):
                await self.before_write()
            self._was_tried = True

    def _changes(self, tx: Tx) -> dict[str, str | None]:
        workspace, repository = self._caller.workspace, self._caller.repository
        changes: dict[str, str | None] = {}
        if repository is not None and self._shares_tasks:
            changes |= _found_in(repository, workspaces.unrecorded(tx))
        if workspaces.repository_of(tx, workspace) != repository:
            changes[workspace] = repository
        return changes


def _found_in(repository: str, unrecorded: list[str]) -> dict[str, str]:
    """Tasks may be older than the record, or than their repository. No folder outside its checkouts is looked at."""
    checkouts = repositories.checkouts_of(repository) if unrecorded else []
    user_home = str(Path.home().resolve())
    return {
        workspace: repository
        for workspace in unrecorded
        if any(paths.is_within(workspace, checkout) for checkout in checkouts)
        and repositories.identity_around(workspace, user_home) == repository
    }
