"""The title and the repository of many tasks at once, for reports."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from shared.records.workspaces import Workspaces
from shared.store import Filter, Tx

_IDS_PER_QUERY = 500


class TaskLabel(NamedTuple):
    title: str
    # The top of the task's repository if Solar knows it, and otherwise its folder.
    repository: str


class _Place(Struct):
    folder: str = ""
    repository: str | None = None


def look_up(tx: Tx, task_ids: list[str], workspaces: Workspaces) -> dict[str | None, TaskLabel]:
    """Return the label of each id that names a task in these workspaces."""
    found: dict[str | None, TaskLabel] = {}
    for start in range(0, len(task_ids), _IDS_PER_QUERY):
        where = Filter().add_any("id", tuple(task_ids[start : start + _IDS_PER_QUERY]))
        where.add_unindexed("workspace", workspaces)
        for task_id, title, spec_json in tx.rows(f"SELECT id, title, spec_json FROM tasks {where}", *where.parameters):
            try:
                place = msgspec.json.decode(spec_json, type=_Place)
            except msgspec.DecodeError:
                place = _Place()
            found[task_id] = TaskLabel(title, place.repository or place.folder)
    return found
