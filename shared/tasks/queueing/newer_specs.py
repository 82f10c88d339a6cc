"""Queued tasks with a setting that a worker does not know. They wait, out of the line, for a worker that does."""

from shared.installation.config import Config
from shared.records.workspaces import Workspaces
from shared.store import Filter, Tx
from shared.tasks import rows
from shared.tasks.model import Parking, Task
from shared.tasks.queueing import placement

# The value is a literal and not a parameter, so that the partial index can serve the query.
_PARKED = f"parked_for = '{Parking.NEWER_WORKER}'"


def park(tx: Tx, task: Task) -> None:
    rows.park(tx, task, Parking.NEWER_WORKER)


def first_parked(tx: Tx, workspaces: Workspaces) -> Task | None:
    where = Filter().add(_PARKED).add_unindexed("workspace", workspaces)
    return rows.TASKS.first(tx, str(where), *where.parameters)


def understood_here(tx: Tx, config: Config) -> list[Task]:
    """Return the tasks that an older worker parked, and that this worker could run."""
    where = placement.served_here_filter(tx, config).add(_PARKED)
    return [task for task in rows.TASKS.all(tx, str(where), *where.parameters) if not task.unknown_settings]


def unpark_understood(tx: Tx, config: Config) -> None:
    """Put the tasks that this worker understands back in line, for this machine alone.

    If they kept their label, an older worker with the same label would park them again.
    """
    for task in understood_here(tx, config):
        parked_for = Parking.SUBTASKS if rows.awaits_subtasks(tx, task) else None
        rows.TASKS.update(tx, task, runs_on=tx.machine, parked_for=parked_for)
        tx.wake(rows.QUEUE_TOPIC)
