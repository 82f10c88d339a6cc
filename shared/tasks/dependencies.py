"""Tasks that wait for other tasks."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

import msgspec

from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.records.context import RuleContext
from shared.records.workspaces import Workspaces
from shared.store import Filter, Tx
from shared.tasks import rows, states
from shared.tasks.model import Task
from shared.tasks.spec import Dependency, Spec
from shared.tasks.states import Event, Status


def on(tx: Tx, others: Iterable[Task], dependent: Task | None) -> tuple[Dependency, ...]:
    """Pin these down as dependencies. `dependent` is None for a new task, which nothing can wait for yet."""
    pinned = {other.id: other for other in others}
    if any(other.known_spec.recurrence for other in pinned.values()):
        raise Refusal(Code.DEPENDENCY_INVALID, "depends_on: a recurring task never finishes.")
    if dependent is not None and pinned.keys() & _downstream(tx, dependent.id).keys():
        raise Refusal(Code.DEPENDENCY_INVALID, "depends_on: the task would wait for itself.")
    return tuple(Dependency(other.id, other.digest) for other in pinned.values())


def link(tx: Tx, task: Task, before: Spec | None = None) -> None:
    """Record whom the task waits for."""
    for old in before.depends_on if before else ():
        tx.execute("DELETE FROM task_dependents WHERE task_id = ? AND dependent_id = ?", old.task_id, task.id)
    for new in task.spec.depends_on:
        tx.execute("INSERT INTO task_dependents (task_id, dependent_id) VALUES (?, ?)", new.task_id, task.id)


def pass_on_edit(tx: Tx, edited: Task, context: RuleContext) -> list[str]:
    """Give everything downstream its new digest, so that no consent outlives a change to what it rests on.

    Returns the ids of those that were queued.
    """
    digests, withdrawn = {edited.id: edited.digest}, []
    for task_id in reversed(list(TopologicalSorter(_downstream(tx, edited.id)).static_order())[:-1]):
        task = rows.get(tx, task_id)
        if task.status in states.TRANSITIONS[Event.DEPENDENCY_EDITED]:
            pins = tuple(Dependency(old.task_id, digests.get(old.task_id, old.digest)) for old in task.spec.depends_on)
            content = msgspec.structs.replace(task.content, spec=msgspec.structs.replace(task.spec, depends_on=pins))
            digests[task.id] = content.digest(task.workspace)
            spec_json, note = as_json(content.spec), f"Task {edited.id[:8]} was edited."
            rows.move(
                tx, task, Event.DEPENDENCY_EDITED, context, note=note, digest=digests[task.id], spec_json=spec_json
            )
            if task.status is Status.QUEUED:
                withdrawn.append(task.id)
    return withdrawn


def unmet(tx: Tx, task: Task) -> Task | None:
    """A dependency that ended without completing, or else one that has yet to end."""
    others = (rows.get(tx, dependency.task_id) for dependency in task.spec.depends_on)
    incomplete = (other for other in others if not _has_completed(other))
    return max(incomplete, key=lambda other: other.status in states.FINISHED, default=None)


def dependents(tx: Tx, task: Task) -> list[Task]:
    return rows.TASKS.all(tx, "WHERE id IN (SELECT dependent_id FROM task_dependents WHERE task_id = ?)", task.id)


def stalled(tx: Tx, workspaces: Workspaces) -> tuple[str, str] | None:
    """The ids of a queued task, and of one that it waits for but that nobody has queued."""
    where = Filter().add("awaited.status IN ('draft', 'planned') AND waiting.status = 'queued'")
    where.add_unindexed("waiting.workspace", workspaces)
    found = tx.rows(
        f"""SELECT waiting.id, awaited.id FROM tasks AS awaited
            JOIN task_dependents ON task_id = awaited.id JOIN tasks AS waiting ON waiting.id = dependent_id
            {where} LIMIT 1""",
        *where.parameters,
    )
    return found[0] if found else None


def _has_completed(task: Task) -> bool:
    """An archived task may have, too."""
    return task.result_attempt is not None and task.failures_in_a_row == 0


def _downstream(tx: Tx, task_id: str) -> dict[str, list[str]]:
    """This task and all that wait for it, however indirectly, each with its own dependents."""
    graph: dict[str, list[str]] = {}
    pending = [task_id]
    while pending:
        if (found := pending.pop()) not in graph:
            graph[found] = [
                row[0] for row in tx.rows("SELECT dependent_id FROM task_dependents WHERE task_id = ?", found)
            ]
            pending += graph[found]
    return graph
