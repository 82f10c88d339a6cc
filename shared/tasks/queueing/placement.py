"""Which machine runs a task: the one on which it was created, or any that has the label that the task names."""

from shared.base.clock import Instant
from shared.installation.config import Config
from shared.records import workers
from shared.store import Filter, Tx
from shared.tasks import rows
from shared.tasks.model import Task
from shared.tasks.runs import runs


def served_here(tx: Tx, config: Config) -> tuple[str, ...]:
    """Return the values of `runs_on` that this machine's worker takes."""
    return (tx.machine, *config.worker_labels) if tx.machine else (tx.machine,)


def served_here_filter(tx: Tx, config: Config) -> Filter:
    """Return a filter for the tasks that this machine could run.

    Only such a machine may assess a task, because the task's risk depends on the machine.
    """
    return Filter().add_any("runs_on", served_here(tx, config))


def candidate_machines(tx: Tx, task: Task, now: Instant) -> list[str]:
    """Return the names of the machines on which a task could start."""
    if task.runs_on == tx.machine:
        return [tx.machine]
    return [worker.name for worker in workers.live(tx, now) if task.runs_on in worker.serves]


def redirect_to_conversation_machine(tx: Tx, task: Task) -> bool:
    """Send a labelled task that continues a conversation to the machine that has it. Return whether it was sent.

    A conversation's transcript stays on the machine where it was written, so no other machine can continue it.
    """
    spec = task.spec
    if spec.worker is None:
        return False
    if task.deferrals:
        # A deferred task continues the conversation of its own last run.
        earlier = runs.of_task(tx, task)
    elif spec.continues:
        earlier = runs.continued_run(tx, spec.continues)
    else:
        return False
    if earlier is None or earlier.machine == tx.machine:
        return False
    worker = workers.latest_on_machine(tx, earlier.machine)
    if worker is None or spec.worker not in worker.serves:
        return False
    rows.TASKS.update(tx, task, runs_on=earlier.machine)
    return True
