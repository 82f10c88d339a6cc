"""What a landed or discarded task leaves behind, which the worker's `Cleanup` duty removes in two steps.

First its copy and its branches go. A tip that would then be lost is kept under `refs/solar/discarded/`, and the second
step removes that. The row is written with the landing or the discard, so a crash leaves nothing behind for good.
"""

import os
import subprocess
from enum import StrEnum

import anyio

from shared.base.clock import DAY, Instant
from shared.installation.home import Home
from shared.installation.invocation import worker_command
from shared.processes import locks
from shared.records.context import RuleContext
from shared.store import Record, Store, Table, Tx
from shared.tasks import rivals, rows, states
from shared.tasks.model import Task
from shared.tasks.states import Event, Status

KEPT_REFS = "refs/solar/discarded"
KEPT_DAYS = 30

_PATIENCE_SECONDS = 10


class LeftoverStep(StrEnum):
    # A rival that has lost was still running. It is discarded once it has stopped.
    STOPPING = "stopping"
    BRANCHES = "branches"
    KEPT_REFS = "kept_refs"


class Leftover(Record, frozen=True):
    task_id: str
    machine: str
    step: LeftoverStep
    due_at: Instant


_LEFTOVERS = Table("leftovers", Leftover, key=("task_id",))


def add(tx: Tx, task_id: str, machine: str, now: Instant, step: LeftoverStep = LeftoverStep.BRANCHES) -> None:
    tx.execute("DELETE FROM leftovers WHERE task_id = ?", task_id)
    _LEFTOVERS.insert(tx, Leftover(task_id, machine, step, now))
    tx.wake(rows.ARCHIVE_TOPIC)


def discard_rivals(tx: Tx, chosen: Task, context: RuleContext) -> None:
    """Discard the rest of a contest, now that one rival has landed or their parent has been discarded."""
    for task_id in rivals.others_in_contest(tx, chosen):
        discard_once_stopped(tx, task_id, context)


def discard_once_stopped(tx: Tx, task_id: str, context: RuleContext) -> None:
    task = rows.get(tx, task_id)
    if task.last_event in (Event.LANDED, Event.DISCARDED):
        tx.execute("DELETE FROM leftovers WHERE task_id = ? AND step = ?", task_id, LeftoverStep.STOPPING)
        return
    if task.status in states.UNDER_WAY and task.cancel_requested_at is None:
        task = rows.cancel(tx, task, context)
    if task.status is not Status.ACTIVE:
        rows.move(tx, task, Event.DISCARDED, context, note="Its contest is over.")
        add(tx, task_id, tx.machine, context.now)
    elif _LEFTOVERS.first(tx, "WHERE task_id = ? AND step = ?", task_id, LeftoverStep.STOPPING) is None:
        add(tx, task_id, tx.machine, context.now, LeftoverStep.STOPPING)


def due(tx: Tx, now: Instant) -> list[Leftover]:
    return _LEFTOVERS.all(tx, "WHERE machine = ? AND due_at <= ?", tx.machine, now)


def awaits_first_step(tx: Tx, task_id: str) -> bool:
    return _LEFTOVERS.first(tx, "WHERE task_id = ? AND step = ?", task_id, LeftoverStep.BRANCHES) is not None


def advance(tx: Tx, leftover: Leftover, has_kept_refs: bool, now: Instant) -> None:
    """Record that a step is done, unless the task has been landed again meanwhile."""
    if tx.execute("DELETE FROM leftovers WHERE task_id = ? AND due_at = ?", leftover.task_id, leftover.due_at):
        if has_kept_refs:
            later = Leftover(leftover.task_id, leftover.machine, LeftoverStep.KEPT_REFS, now + KEPT_DAYS * DAY)
            _LEFTOVERS.insert(tx, later)
        tx.wake(leftover.task_id)


def postpone(tx: Tx, leftover: Leftover, now: Instant) -> None:
    tx.execute("UPDATE leftovers SET due_at = ? WHERE task_id = ?", now + DAY, leftover.task_id)
    tx.wake(leftover.task_id)


async def await_removal(store: Store, home: Home, task_ids: list[str]) -> None:
    """Wait a while for the tasks' branches and copies to go. If no worker runs, start a process that removes them."""

    def is_due(tx: Tx, task_id: str) -> bool:
        return any(leftover.task_id == task_id for leftover in due(tx, store.now()))

    task_ids = [*task_ids, *await store.read_inline(lambda tx: rivals.others_in_contest(tx, rows.get(tx, task_ids[0])))]
    if not any([await store.read_inline(is_due, task_id) for task_id in task_ids]):
        return
    if not locks.is_held(home.worker_lock):
        environment = os.environ | {"SOLAR_HOME": str(home.root)}
        await anyio.run_process(
            worker_command("cleanup"),
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=None,
            check=False,
            start_new_session=True,
        )
        return
    with anyio.move_on_after(_PATIENCE_SECONDS):
        for task_id in task_ids:
            with store.listen(task_id) as bell:
                while await store.read_inline(is_due, task_id):
                    await bell.wait(1)
