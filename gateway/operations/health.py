"""How the installation is doing, part by part."""

import shutil
from datetime import datetime
from typing import Literal, Self

from msgspec import Struct

from gateway.calls.call import Call
from shared import __version__
from shared.base import clock
from shared.base.clock import DAY, MINUTE, SECOND, Instant, to_datetime
from shared.base.errors import Refusal
from shared.base.limits import MIB
from shared.installation import worker_report
from shared.installation.invocation import solar
from shared.installation.worker_report import WorkerReport
from shared.records import outbox, restores, workers
from shared.records.workers import Worker
from shared.records.workspaces import Workspaces
from shared.spend.remote import ledger_outbox
from shared.store import Filter, Tx, backups, leases
from shared.store.schema import VERSION
from shared.tasks import dependencies, rows
from shared.tasks.model import Parking, Task
from shared.tasks.queueing import newer_specs
from shared.tasks.runs import runs, usage_limits
from shared.tasks.states import Status
from shared.telegram import connection_state

_MAX_SILENCE = 3 * workers.HEARTBEAT
_LOW_DISK_BYTES = 100 * MIB
# A worker that has run this long has had time for the day's backup.
_BACKUP_GRACE = 30 * MINUTE
_STUCK_MESSAGES = {
    Parking.PRE_START: "a pre_start hook refuses task {}; see its history",
    Parking.FAULT: "task {} is set aside, because the worker failed on it; see the worker's log",
}


class Component(Struct):
    component: str
    state: Literal["ok", "idle", "degraded", "problem"]
    detail: str


class Continuity(Struct):
    # Runs whose outcome is unknown, and those of them whose task is still in error.
    interrupted_runs: int
    unresolved: int


class WaitingTask(Struct):
    task_id: str
    title: str
    since: datetime
    awaiting_approval: bool

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(task.id, task.title, to_datetime(_waiting_since(task)), task.waiting_since is not None)


class Health(Struct, kw_only=True):
    status: Literal["healthy", "problems"]
    version: str
    worker_running: bool
    # It differs from `version` for a time after an upgrade.
    worker_version: str | None
    worker_heartbeat_at: datetime | None
    paused: bool
    counts: dict[Status, int]
    # Of the tasks that wait for a person or for a place in the pool.
    oldest_waiting: WaitingTask | None
    continuity: Continuity
    components: list[Component]


def check_health(tx: Tx, call: Call) -> Health:
    visible = call.visible_workspaces(tx)
    counts, worker = rows.counts(tx, visible), workers.latest(tx)
    continuity, oldest = _count_interrupted_runs(tx, visible), _oldest_waiting(tx, visible)
    report = worker_report.read(call.home) if call.worker_running else None
    components = [
        _check_storage(call, worker),
        _check_gateway(call),
        _check_worker(tx, call, visible, worker, report),
        *([_report_failing_duties(report)] if report and report.failing else []),
        *([_check_machines(tx, call, visible)] if tx.machine else []),
        _check_sandbox(worker),
        _check_providers(tx, call, worker),
        _check_queue(tx, visible, oldest, counts[Status.QUEUED]),
        _check_telegram(tx, call),
        *([_report_unsent(item)] if (item := ledger_outbox.stuck(tx)) else []),
        Component(
            "continuity",
            "problem" if continuity.unresolved else "ok",
            f"interrupted runs: {continuity.interrupted_runs}; still to requeue or archive: {continuity.unresolved}",
        ),
    ]
    return Health(
        status="healthy" if all(component.state in ("ok", "idle") for component in components) else "problems",
        version=__version__,
        worker_running=call.worker_running,
        worker_version=report.version if report else None,
        worker_heartbeat_at=to_datetime(worker.seen_at) if worker else None,
        paused=restores.is_paused(tx),
        counts=counts,
        oldest_waiting=WaitingTask.of(oldest) if oldest else None,
        continuity=continuity,
        components=components,
    )


def _check_storage(call: Call, worker: Worker | None) -> Component:
    free_bytes = shutil.disk_usage(call.home.root).free
    if call.home.is_shared:
        detail = f"PostgreSQL, schema {VERSION}; {free_bytes // MIB:,} MiB free here for logs"
        return Component("storage", "problem" if free_bytes < _LOW_DISK_BYTES else "ok", detail)
    backed_up_at = max((at for at, _ in backups.listed(call.home)), default=None)
    last_backup = f"last backup {clock.in_words(backed_up_at)}" if backed_up_at else "no backup yet"
    is_backing_up = call.worker_running and not isinstance(call.loaded_config, Refusal) and call.config.backups_kept
    if is_backing_up and worker and worker.started_at < call.now - _BACKUP_GRACE:
        is_overdue = (backed_up_at or 0) < worker.seen_at - 2 * DAY
        last_backup += ", which is overdue; see the worker's log" if is_overdue else ""
    else:
        is_overdue = False
    detail = f"{call.home.database}, schema {VERSION}, {free_bytes // MIB:,} MiB free, {last_backup}"
    return Component("storage", "problem" if is_overdue or free_bytes < _LOW_DISK_BYTES else "ok", detail)


def _report_unsent(item: ledger_outbox.LedgerMessage) -> Component:
    return Component("ledger", "problem", f"{item.trouble} {item.last_error}")


def _check_gateway(call: Call) -> Component:
    if isinstance(call.loaded_config, Refusal):
        return Component("gateway", "problem", call.loaded_config.hint)
    return Component("gateway", "ok", f"Solar {__version__}, workspace {call.caller.workspace}")


def _check_worker(
    tx: Tx, call: Call, visible: Workspaces, worker: Worker | None, report: WorkerReport | None
) -> Component:
    if report is None:
        where = Filter().add("status = 'queued' AND runs_on = ?", tx.machine)
        where.add_unindexed("workspace", visible)
        queued = tx.value(f"SELECT 1 FROM tasks {where} LIMIT 1", *where.parameters)
        is_needed = queued or any(run.lane is runs.RunMode.POOL for run in runs.open_runs(tx))
        detail = f"not running; start it with `{solar()} worker run`, or for good with `worker install`"
        return Component("worker", "problem" if is_needed else "idle", detail)
    if worker is None:
        return Component("worker", "ok", "starting")
    silence = max(0, call.now - worker.seen_at)
    detail = f"Solar {report.version}, pid {worker.pid}, last heartbeat {silence // SECOND:,} s ago"
    if silence > _MAX_SILENCE:
        return Component("worker", "problem", f"{detail}: it is suspended, stuck, or cannot write to the store")
    if report.standing:
        return Component("worker", "degraded", f"{detail}. {report.standing}")
    return Component("worker", "ok", detail)


def _report_failing_duties(report: WorkerReport) -> Component:
    """Duties that fail for one cause, such as a mistake in the settings, are named together."""
    by_cause: dict[str, list[str]] = {}
    for name, failure in report.failing.items():
        by_cause.setdefault(failure.cause, []).append(name)
    since = clock.in_words(min(failure.since for failure in report.failing.values()))
    causes = " ".join(f"{', '.join(names)}: {cause}" for cause, names in by_cause.items())
    return Component("duties", "problem", f"failing since {since}, and tried again. {causes}")


def _check_machines(tx: Tx, call: Call, visible: Workspaces) -> Component:
    live = workers.live(tx, call.now)
    named = (f"{one.name} ({', '.join(labels)})" if (labels := one.machine.labels) else one.name for one in live)
    detail = f"this is {tx.machine}; workers run on {', '.join(named) or 'none'}"
    where = Filter().add(rows.CLAIMABLE).add_unindexed("workspace", visible)
    wanted = {runs_on for (runs_on,) in tx.rows(f"SELECT DISTINCT runs_on FROM tasks {where}", *where.parameters)}
    if unserved := sorted(wanted - {tx.machine} - {served for one in live for served in one.serves}):
        return Component("machines", "problem", f"{detail}; tasks wait for a worker on {', '.join(unserved)}")
    return Component("machines", "ok", detail)


def _check_sandbox(worker: Worker | None) -> Component:
    if worker is None:
        return Component("sandbox", "idle", "not probed yet; the worker does that when it starts")
    problem = worker.machine.sandbox_problem
    return Component("sandbox", "problem" if problem else "ok", problem or f"{worker.machine.sandbox} passed its probe")


def _check_providers(tx: Tx, call: Call, worker: Worker | None) -> Component:
    limited = usage_limits.in_force(tx, call.now)
    found = f"the worker finds {', '.join([*worker.machine.agents, 'shell'])}" if worker else "no worker has looked yet"
    limits = (f"{name} is at a usage limit until {clock.in_words(until)}" for name, until in limited.items())
    return Component("providers", "problem" if limited else "ok" if worker else "idle", "; ".join([found, *limits]))


def _check_queue(tx: Tx, visible: Workspaces, oldest: Task | None, queued: int) -> Component:
    if restores.is_paused(tx):
        return Component("queue", "problem", f"paused by a restore; `{solar()} resume` lets tasks run again")
    where = Filter().add("parked_until IS NOT NULL").add_any("parked_for", tuple(_STUCK_MESSAGES))
    where.add_unindexed("workspace", visible)
    if stuck := tx.rows(f"SELECT id, parked_for FROM tasks {where} LIMIT 1", *where.parameters):
        ((task_id, reason),) = stuck
        return Component("queue", "problem", _STUCK_MESSAGES[reason].format(task_id[:8]))
    if too_new := newer_specs.first_parked(tx, visible):
        return Component("queue", "problem", f"task {too_new.id[:8]} needs a worker of a newer version of Solar")
    if stalled := dependencies.stalled(tx, visible):
        waiting, awaited = (task_id[:8] for task_id in stalled)
        return Component("queue", "problem", f"task {waiting} depends on task {awaited}, which is not queued")
    if oldest is None:
        parked = f"{queued:,} queued, waiting for a time, a usage limit or another task"
        return Component("queue", "ok", parked if queued else "nothing waits")
    what_for = "consent" if oldest.waiting_since else "a place"
    return Component(
        "queue", "ok", f"task {oldest.id[:8]} has waited for {what_for} since {clock.in_words(_waiting_since(oldest))}"
    )


def _check_telegram(tx: Tx, call: Call) -> Component:
    found, elsewhere = connection_state.check(call.home), leases.other_holder(tx, leases.TELEGRAM)
    if elsewhere and found.state != "problem":
        found = connection_state.ConnectionCheck("ok", f"notices go out from {elsewhere}")
    if found.state != "ok":
        return Component("telegram", found.state, found.detail)
    backlog = outbox.backlog(tx, call.now)
    detail = f"{found.detail}; {backlog:,} to send" if backlog else found.detail
    if not call.has_worker(elsewhere or tx.machine):
        return Component("telegram", "idle", f"{detail}; that needs a running worker")
    contact = connection_state.current(tx)
    problems = {"Sending": contact.sending_problem, "Polling": contact.polling_problem} if contact else {}
    troubles = [f"{direction}: {problem}" for direction, problem in problems.items() if problem]
    if troubles:
        return Component("telegram", "degraded", f"{detail}. {' '.join(troubles)}")
    return Component("telegram", "ok", detail)


def _oldest_waiting(tx: Tx, workspaces: Workspaces) -> Task | None:
    found = []
    for condition, since in (("waiting_since IS NOT NULL", "waiting_since"), (rows.CLAIMABLE, "in_line_since")):
        where = Filter().add(condition).add_unindexed("workspace", workspaces)
        found += rows.TASKS.all(tx, f"{where} ORDER BY {since} LIMIT 1", *where.parameters)
    return min(found, key=_waiting_since, default=None)


def _waiting_since(task: Task) -> Instant:
    return task.waiting_since or max(task.in_line_since, task.updated_at)


def _count_interrupted_runs(tx: Tx, workspaces: Workspaces) -> Continuity:
    where = Filter().add("runs.outcome = 'unknown'").add_any("runs.workspace", workspaces)
    (row,) = tx.rows(
        f"""SELECT COUNT(*), COUNT(*) FILTER (WHERE tasks.status = 'error' AND tasks.updated_at = runs.ended_at)
            FROM runs JOIN tasks ON tasks.id = runs.task_id {where}""",
        *where.parameters,
    )
    return Continuity(*row)
