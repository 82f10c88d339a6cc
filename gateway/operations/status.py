"""How the installation is doing."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from gateway.arguments import Arguments
from gateway.call import Call
from gateway.operations import approvals
from gateway.operations.approvals import PendingItem
from gateway.operations.registry import Authority, operation
from gateway.operations.task_reads import TaskItem
from shared import __version__, workers
from shared.clock import to_datetime
from shared.errors import Refusal
from shared.invocation import solar
from shared.store import Filter, Tx
from shared.store.schema import VERSION
from shared.tasks import rows, runs
from shared.tasks.endings import Outcome
from shared.tasks.search import Search
from shared.tasks.states import Status

_SHOWN = 10


class Component(Struct):
    component: str
    state: Literal["ok", "idle", "problem"]
    detail: str


class Continuity(Struct):
    # Runs whose outcome is unknown, and those of them whose task is still in error.
    interrupted_runs: int
    unresolved: int


class Health(Struct):
    status: Literal["healthy", "problems"]
    version: str
    worker_running: bool
    counts: dict[Status, int]
    continuity: Continuity
    components: list[Component]


def health(tx: Tx, call: Call) -> Health:
    counts = rows.counts(tx, call.visible_workspace)
    continuity = _continuity(tx, call.visible_workspace)
    components = [
        Component("storage", "ok", f"{call.home.database}, schema {VERSION}"),
        _gateway(call),
        _worker(tx, call, counts),
        _sandbox(tx),
        Component(
            "continuity",
            "problem" if continuity.unresolved else "ok",
            f"interrupted runs: {continuity.interrupted_runs}; still to requeue or archive: {continuity.unresolved}",
        ),
    ]
    has_problem = any(component.state == "problem" for component in components)
    return Health(
        "problems" if has_problem else "healthy", __version__, call.worker_running, counts, continuity, components
    )


def _gateway(call: Call) -> Component:
    if isinstance(call.loaded_config, Refusal):
        return Component("gateway", "problem", call.loaded_config.hint)
    return Component("gateway", "ok", f"Solar {__version__}, workspace {call.caller.workspace}")


def _worker(tx: Tx, call: Call, counts: dict[Status, int]) -> Component:
    if not call.worker_running:
        is_needed = counts[Status.QUEUED] or any(run.lane is runs.Lane.POOL for run in runs.open_runs(tx))
        state: Literal["idle", "problem"] = "problem" if is_needed else "idle"
        return Component("worker", state, f"not running; start it with `{solar()} worker run`")
    if (worker := workers.latest(tx)) is None:
        return Component("worker", "ok", "starting")
    return Component("worker", "ok", f"pid {worker.pid}, providers: {', '.join([*worker.machine.agents, 'shell'])}")


def _sandbox(tx: Tx) -> Component:
    if (worker := workers.latest(tx)) is None:
        return Component("sandbox", "idle", "not probed yet; the worker does that when it starts")
    problem = worker.machine.sandbox_problem
    return Component("sandbox", "problem" if problem else "ok", problem or f"{worker.machine.sandbox} passed its probe")


def _continuity(tx: Tx, workspace: str | None) -> Continuity:
    where = Filter().add("runs.outcome = 'unknown'").add("runs.workspace = ?", workspace)
    (row,) = tx.rows(
        f"""SELECT COUNT(*), COUNT(*) FILTER (WHERE tasks.status = 'error' AND tasks.updated_at = runs.ended_at)
            FROM runs JOIN tasks ON tasks.id = runs.task_id {where}""",
        *where.parameters,
    )
    return Continuity(*row)


class Finished(Struct):
    task_id: str
    title: str
    outcome: Outcome | None
    error_code: str | None
    ended_at: datetime | None


class Overview(Struct):
    health: Health
    waiting: list[PendingItem]
    running: list[TaskItem]
    finished: list[Finished]


@operation("status", Authority.READ, operator_only=True)
def status(tx: Tx, args: Arguments, call: Call) -> Overview:
    """Show health, what waits for a person, what runs and what finished lately."""
    waiting = approvals.list_pending(tx, approvals.List(limit=_SHOWN), call).pending
    running = Search(None, Status.ACTIVE, None, ()).page(tx, None, _SHOWN)
    finished = [
        Finished(
            run.task_id, rows.get(tx, run.task_id).title, run.outcome, run.report.error_code, to_datetime(run.ended_at)
        )
        for run in runs.lately_ended(tx, _SHOWN)
    ]
    return Overview(health(tx, call), waiting, [TaskItem.of(task) for task in running], finished)
