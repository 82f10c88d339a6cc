"""Choosing which of a task's agents gets its next run."""

from shared.base.clock import Instant
from shared.store import Tx
from shared.tasks.model import Task
from shared.tasks.runs import runs, usage_limits


def choose(tx: Tx, task: Task, now: Instant) -> str | None:
    """Return the fallback that is to run the task now, or None for its own provider.

    The first agent that is not at a usage limit is chosen. For a reply or a follow-up, the one that has the
    conversation comes before the others.
    """
    spec = task.spec
    if not spec.fallback:
        return None
    limits = usage_limits.in_force(tx, now)
    free = [choice for choice in spec.agent_choices if choice not in limits]
    earlier = runs.conversation_to_continue(tx, task)
    if earlier is not None and earlier.fallback in free:
        free.insert(0, earlier.fallback)
    return free[0] if free and free[0] in spec.fallback else None
