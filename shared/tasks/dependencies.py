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


def pin(tx: Tx, others: Iterable[Task], dependent: Task | None) -> tuple[Dependency, ...]:
    """Check that a task may depend on these others, and return them as dependencies that are pinned to their digests.

    `dependent` is None for a new task, which nothing can wait for yet.
    """
    pinned = {other.id: other for other in others}
    if any(other.known_spec.recurrence for other in pinned.values()):
        raise Refusal(Code.DEPENDENCY_INVALID, "depends_on: a recurring task never finishes.")
    if dependent is not None and pinned.keys() & _downstream(tx, dependent.id).keys():
        raise Refusal(Code.DEPENDENCY_INVALID, "depends_on: the task would wait for itself.")
    return tuple(Dependency(other.id, other.digest) for other in pinned.values())


def link(tx: Tx, task: Task, before: Spec | None = None) -> None:
    """Record which tasks this task waits for. `before` is its previous spec, whose links are removed."""
    for old in before.depends_on if before else ():
        tx.execute("DELETE FROM task_dependents WHERE task_id = ? AND dependent_id = ?", old.task_id, task.id)
    for new in task.spec.depends_on:
        tx.execute("INSERT INTO task_dependents (task_id, dependent_id) VALUES (?, ?)", new.task_id, task.id)


def propagate_edit(tx: Tx, edited: Task, context: RuleContext) -> list[str]:
    """Give every task downstream of an edited task a new digest, so that no consent outlives a change to a dependency.

    Return the ids of the tasks that were queued, and so have gone back to draft.
    """
    digests = {edited.id: edited.digest}
    withdrawn = []
    # The sorter puts each task after its dependents, so the edited task comes last.
    *downstream, _ = TopologicalSorter(_downstream(tx, edited.id)).static_order()
    for task_id in reversed(downstream):
        task = rows.get(tx, task_id)
        if task.status not in states.TRANSITIONS[Event.DEPENDENCY_EDITED]:
            continue
        pins = tuple(Dependency(old.task_id, digests.get(old.task_id, old.digest)) for old in task.spec.depends_on)
        spec = msgspec.structs.replace(task.spec, depends_on=pins)
        digest = msgspec.structs.replace(task.content, spec=spec).digest(task.workspace)
        digests[task.id] = digest
        note = f"Task {edited.id[:8]} was edited."
        rows.move(tx, task, Event.DEPENDENCY_EDITED, context, note=note, digest=digest, spec_json=as_json(spec))
        if task.status is Status.QUEUED:
            withdrawn.append(task.id)
    return withdrawn


def first_unmet(tx: Tx, task: Task) -> Task | None:
    """Return a dependency that ended without completing, or else one that has yet to end, or else None."""
    others = (rows.get(tx, dependency.task_id) for dependency in task.spec.depends_on)
    incomplete = (other for other in others if not _has_completed(other))
    return max(incomplete, key=lambda other: other.status in states.FINISHED, default=None)


def dependents(tx: Tx, task: Task) -> list[Task]:
    return rows.TASKS.all(tx, "WHERE id IN (SELECT dependent_id FROM task_dependents WHERE task_id = ?)", task.id)


def all_dependents(tx: Tx, task: Task) -> list[Task]:
    """Return every task that waits for this one, however indirectly."""
    return [rows.get(tx, task_id) for task_id in _downstream(tx, task.id) if task_id != task.id]


def find_stalled(tx: Tx, workspaces: Workspaces) -> tuple[str, str] | None:
    """Return the ids of a queued task and of a dependency of it that nobody has queued, if there is such a pair."""
    where = Filter().add("awaited.status IN ('draft', 'planned') AND waiting.status = 'queued'")
    where.add_unindexed("waiting.workspace", workspaces)
    pairs = tx.rows(
        f"""SELECT waiting.id, awaited.id FROM tasks AS awaited
            JOIN task_dependents ON task_id = awaited.id JOIN tasks AS waiting ON waiting.id = dependent_id
            {where} LIMIT 1""",
        *where.parameters,
    )
    return pairs[0] if pairs else None


def _has_completed(task: Task) -> bool:
    """Return whether the task's last run completed. Its status cannot tell, because it may have been archived since."""
    return task.status not in states.UNDER_WAY and task.result_attempt is not None and task.failures_in_a_row == 0


def _downstream(tx: Tx, task_id: str) -> dict[str, list[str]]:
    """Map this task, and every task that waits for it however indirectly, to the ids of its direct dependents."""
    graph: dict[str, list[str]] = {}
    pending = [task_id]
    while pending:
        current_id = pending.pop()
        if current_id not in graph:
            links = tx.rows("SELECT dependent_id FROM task_dependents WHERE task_id = ?", current_id)
            graph[current_id] = [dependent_id for (dependent_id,) in links]
            pending += graph[current_id]
    return graph
