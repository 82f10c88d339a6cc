"""Which machine runs a task: the one that it was made on, or any that has the label it names."""

from shared.base.clock import Instant
from shared.installation.config import Config
from shared.records import workers
from shared.store import Filter, Tx
from shared.tasks import rows
from shared.tasks.model import Task
from shared.tasks.runs import runs


def served_here(tx: Tx, config: Config) -> tuple[str, ...]:
    """The values of `runs_on` that this machine's worker takes."""
    return (tx.machine, *config.worker_labels) if tx.machine else (tx.machine,)


def only_here(tx: Tx, config: Config) -> Filter:
    """A task is judged only by a machine that could run it, since its risk depends on that machine."""
    return Filter().add_any("runs_on", served_here(tx, config))


def candidates(tx: Tx, task: Task, now: Instant) -> list[str]:
    """The machines on which it could start."""
    if task.runs_on == tx.machine:
        return [tx.machine]
    return [worker.name for worker in workers.live(tx, now) if task.runs_on in worker.serves]


def send_after_its_conversation(tx: Tx, task: Task) -> bool:
    """A transcript stays where it was written, so a labelled task that goes on with one waits for that machine."""
    spec = task.spec
    if spec.worker is None or not (task.deferrals or spec.continues):
        return False
    earlier = runs.continued(tx, spec.continues) if spec.continues and not task.deferrals else runs.of_task(tx, task)
    if earlier is None or earlier.machine == tx.machine:
        return False
    worker = workers.on(tx, earlier.machine)
    if worker is None or spec.worker not in worker.serves:
        return False
    rows.TASKS.update(tx, task, runs_on=earlier.machine)
    return True
