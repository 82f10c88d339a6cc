"""The health of the installation, checked one component at a time."""

import shutil
from datetime import datetime
from typing import Literal, Self

from msgspec import Struct

from gateway.calls.call import Call
from gateway.operations import notice_channels
from shared import __version__
from shared.base import clock
from shared.base.clock import DAY, MINUTE, SECOND, Instant, to_datetime
from shared.base.errors import Refusal
from shared.base.limits import MIB
from shared.installation import worker_report
from shared.installation.invocation import solar
from shared.installation.notice_channels import ChannelKind
from shared.installation.worker_report import WorkerReport
from shared.records import outbox, restores, workers
from shared.records.deliveries import RegisteredChannel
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


class HealthComponent(Struct):
    component: str
    state: Literal["ok", "idle", "degraded", "problem"]
    detail: str


class Continuity(Struct):
    # The number of runs whose outcome is unknown.
    interrupted_runs: int
    # The number of those runs whose task is still in error.
    unresolved: int


class WaitingTask(Struct):
    task_id: str
    title: str
    since: datetime
    awaiting_approval: bool

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(
            task_id=task.id,
            title=task.title,
            since=to_datetime(_waiting_since(task)),
            awaiting_approval=task.waiting_since is not None,
        )


class Health(Struct, kw_only=True):
    status: Literal["healthy", "problems"]
    version: str
    worker_running: bool
    # The worker's version differs from `version` for a time after an upgrade.
    worker_version: str | None
    worker_heartbeat_at: datetime | None
    paused: bool
    counts: dict[Status, int]
    # The task that has waited longest for a person, or for a place in the pool.
    oldest_waiting: WaitingTask | None
    continuity: Continuity
    components: list[HealthComponent]


def check_health(tx: Tx, call: Call) -> Health:
    workspaces = call.visible_workspaces(tx)
    counts = rows.counts(tx, workspaces)
    worker = workers.latest(tx)
    continuity = _count_interrupted_runs(tx, workspaces)
    oldest = _oldest_waiting(tx, workspaces)
    report = worker_report.read(call.home) if call.worker_running else None

    components = [
        _check_storage(call, worker),
        _check_gateway(call),
        _check_worker(tx, call, workspaces, worker, report),
    ]
    if report and report.failing:
        components.append(_report_failing_duties(report))
    if tx.machine:
        components.append(_check_machines(tx, call, workspaces))
    components += [
        _check_sandbox(worker),
        _check_providers(tx, call, worker),
        _check_queue(tx, workspaces, oldest, counts[Status.QUEUED]),
        _check_telegram(tx, call),
    ]
    channels = notice_channels.besides_telegram(tx, call)
    if channels:
        components.append(_check_notices(channels))
    unsent = ledger_outbox.oldest_failed(tx)
    if unsent:
        components.append(_report_unsent(unsent))
    components.append(_check_continuity(continuity))

    is_healthy = all(component.state in ("ok", "idle") for component in components)
    return Health(
        status="healthy" if is_healthy else "problems",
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


def _check_storage(call: Call, worker: Worker | None) -> HealthComponent:
    free_bytes = shutil.disk_usage(call.home.root).free
    is_disk_low = free_bytes < _LOW_DISK_BYTES
    if call.home.is_shared:
        detail = f"PostgreSQL, schema {VERSION}; {free_bytes // MIB:,} MiB free here for logs"
        return HealthComponent("storage", "problem" if is_disk_low else "ok", detail)
    backed_up_at = max((made_at for made_at, _ in backups.list_backups(call.home)), default=None)
    last_backup = f"last backup {clock.in_words(backed_up_at)}" if backed_up_at else "no backup yet"
    is_backing_up = call.worker_running and not isinstance(call.loaded_config, Refusal) and call.config.backups_kept
    is_overdue = False
    if is_backing_up and worker and worker.started_at < call.now - _BACKUP_GRACE:
        is_overdue = (backed_up_at or 0) < worker.seen_at - 2 * DAY
    if is_overdue:
        last_backup += ", which is overdue; see the worker's log"
    detail = f"{call.home.database}, schema {VERSION}, {free_bytes // MIB:,} MiB free, {last_backup}"
    return HealthComponent("storage", "problem" if is_overdue or is_disk_low else "ok", detail)


def _report_unsent(message: ledger_outbox.LedgerMessage) -> HealthComponent:
    return HealthComponent("ledger", "problem", f"{message.problem_summary} {message.last_error}")


def _check_gateway(call: Call) -> HealthComponent:
    if isinstance(call.loaded_config, Refusal):
        return HealthComponent("gateway", "problem", call.loaded_config.hint)
    return HealthComponent("gateway", "ok", f"Solar {__version__}, workspace {call.caller.workspace}")


def _check_worker(
    tx: Tx, call: Call, workspaces: Workspaces, worker: Worker | None, report: WorkerReport | None
) -> HealthComponent:
    if report is None:
        where = Filter().add("status = 'queued' AND runs_on = ?", tx.machine)
        where.add_unindexed("workspace", workspaces)
        has_queued_task = tx.value(f"SELECT 1 FROM tasks {where} LIMIT 1", *where.parameters)
        is_needed = has_queued_task or any(run.lane is runs.RunMode.POOL for run in runs.open_runs(tx))
        detail = f"not running; start it with `{solar()} worker run`, or for good with `worker install`"
        return HealthComponent("worker", "problem" if is_needed else "idle", detail)
    if worker is None:
        return HealthComponent("worker", "ok", "starting")
    silence = max(0, call.now - worker.seen_at)
    detail = f"Solar {report.version}, pid {worker.pid}, last heartbeat {silence // SECOND:,} s ago"
    if silence > _MAX_SILENCE:
        return HealthComponent("worker", "problem", f"{detail}: it is suspended, stuck, or cannot write to the store")
    if report.upgrade_notice:
        return HealthComponent("worker", "degraded", f"{detail}. {report.upgrade_notice}")
    return HealthComponent("worker", "ok", detail)


def _report_failing_duties(report: WorkerReport) -> HealthComponent:
    """Name the failing duties. Those that fail for one cause, such as a mistake in the settings, are grouped."""
    by_cause: dict[str, list[str]] = {}
    for name, failure in report.failing.items():
        by_cause.setdefault(failure.cause, []).append(name)
    since = clock.in_words(min(failure.since for failure in report.failing.values()))
    causes = " ".join(f"{', '.join(names)}: {cause}" for cause, names in by_cause.items())
    return HealthComponent("duties", "problem", f"failing since {since}, and tried again. {causes}")


def _check_machines(tx: Tx, call: Call, workspaces: Workspaces) -> HealthComponent:
    """Check that some live worker serves every other machine or label that a claimable task waits for."""
    live_workers = workers.live(tx, call.now)
    names = ", ".join(_name_with_labels(worker) for worker in live_workers)
    detail = f"this is {tx.machine}; workers run on {names or 'none'}"
    where = Filter().add(rows.CLAIMABLE).add_unindexed("workspace", workspaces)
    wanted = {runs_on for (runs_on,) in tx.rows(f"SELECT DISTINCT runs_on FROM tasks {where}", *where.parameters)}
    served = {destination for worker in live_workers for destination in worker.serves}
    unserved = sorted(wanted - {tx.machine} - served)
    if unserved:
        return HealthComponent("machines", "problem", f"{detail}; tasks wait for a worker on {', '.join(unserved)}")
    return HealthComponent("machines", "ok", detail)


def _name_with_labels(worker: Worker) -> str:
    labels = worker.machine.labels
    return f"{worker.name} ({', '.join(labels)})" if labels else worker.name


def _check_sandbox(worker: Worker | None) -> HealthComponent:
    if worker is None:
        return HealthComponent("sandbox", "idle", "not probed yet; the worker does that when it starts")
    if worker.machine.sandbox_problem:
        return HealthComponent("sandbox", "problem", worker.machine.sandbox_problem)
    return HealthComponent("sandbox", "ok", f"{worker.machine.sandbox} passed its probe")


def _check_providers(tx: Tx, call: Call, worker: Worker | None) -> HealthComponent:
    limited = usage_limits.in_force(tx, call.now)
    if worker:
        remarks = [f"the worker finds {', '.join([*worker.machine.agents, 'shell'])}"]
    else:
        remarks = ["no worker has looked yet"]
    remarks += [f"{name} is at a usage limit until {clock.in_words(until)}" for name, until in limited.items()]
    detail = "; ".join(remarks)
    if limited:
        return HealthComponent("providers", "problem", detail)
    return HealthComponent("providers", "ok" if worker else "idle", detail)


def _check_queue(tx: Tx, workspaces: Workspaces, oldest: Task | None, queued_count: int) -> HealthComponent:
    if restores.is_paused(tx):
        return HealthComponent("queue", "problem", f"paused by a restore; `{solar()} resume` lets tasks run again")
    where = Filter().add("parked_until IS NOT NULL").add_any("parked_for", tuple(_STUCK_MESSAGES))
    where.add_unindexed("workspace", workspaces)
    stuck = tx.rows(f"SELECT id, parked_for FROM tasks {where} LIMIT 1", *where.parameters)
    if stuck:
        ((task_id, reason),) = stuck
        return HealthComponent("queue", "problem", _STUCK_MESSAGES[reason].format(task_id[:8]))
    too_new = newer_specs.first_parked(tx, workspaces)
    if too_new:
        return HealthComponent("queue", "problem", f"task {too_new.id[:8]} needs a worker of a newer version of Solar")
    stalled = dependencies.find_stalled(tx, workspaces)
    if stalled:
        waiting, awaited = (task_id[:8] for task_id in stalled)
        return HealthComponent("queue", "problem", f"task {waiting} depends on task {awaited}, which is not queued")
    if oldest is None:
        parked = f"{queued_count:,} queued, waiting for a time, a usage limit or another task"
        return HealthComponent("queue", "ok", parked if queued_count else "nothing waits")
    waits_for = "consent" if oldest.waiting_since else "a place"
    since = clock.in_words(_waiting_since(oldest))
    return HealthComponent("queue", "ok", f"task {oldest.id[:8]} has waited for {waits_for} since {since}")


def _check_telegram(tx: Tx, call: Call) -> HealthComponent:
    check = connection_state.check(call.home)
    other_machine = leases.other_holder(tx, leases.TELEGRAM)
    if other_machine and check.state != "problem":
        check = connection_state.ConnectionCheck("ok", f"notices go out from {other_machine}")
    if check.state != "ok":
        return HealthComponent("telegram", check.state, check.detail)
    backlog = outbox.backlog(tx, call.now)
    detail = f"{check.detail}; {backlog:,} to send" if backlog else check.detail
    if not call.has_worker(other_machine or tx.machine):
        return HealthComponent("telegram", "idle", f"{detail}; that needs a running worker")
    connection = connection_state.current(tx)
    problems = []
    if connection and connection.sending_problem:
        problems.append(f"Sending: {connection.sending_problem}")
    if connection and connection.polling_problem:
        problems.append(f"Polling: {connection.polling_problem}")
    if problems:
        return HealthComponent("telegram", "degraded", f"{detail}. {' '.join(problems)}")
    return HealthComponent("telegram", "ok", detail)


def _check_notices(channels: list[RegisteredChannel]) -> HealthComponent:
    detail = f"notices go to {', '.join(channel.name for channel in channels)}"
    failing = [channel for channel in channels if channel.problem]
    if not failing:
        return HealthComponent("notices", "ok", detail)
    problems = " ".join(f"{channel.name}: {channel.problem}" for channel in failing)
    # Nobody asked for desktop notices, and a server may have a notifier but no desktop to show them on.
    is_asked_for = any(channel.kind is not ChannelKind.DESKTOP for channel in failing)
    return HealthComponent("notices", "degraded" if is_asked_for else "idle", f"{detail}. Failing for {problems}")


def _check_continuity(continuity: Continuity) -> HealthComponent:
    detail = f"interrupted runs: {continuity.interrupted_runs}; still to requeue or archive: {continuity.unresolved}"
    return HealthComponent("continuity", "problem" if continuity.unresolved else "ok", detail)


def _oldest_waiting(tx: Tx, workspaces: Workspaces) -> Task | None:
    candidates = []
    for condition, since_column in (("waiting_since IS NOT NULL", "waiting_since"), (rows.CLAIMABLE, "in_line_since")):
        where = Filter().add(condition).add_unindexed("workspace", workspaces)
        candidates += rows.TASKS.all(tx, f"{where} ORDER BY {since_column} LIMIT 1", *where.parameters)
    return min(candidates, key=_waiting_since, default=None)


def _waiting_since(task: Task) -> Instant:
    """Return when the task began to wait for a person, or else for a place in the pool."""
    return task.waiting_since or max(task.in_line_since, task.updated_at)


def _count_interrupted_runs(tx: Tx, workspaces: Workspaces) -> Continuity:
    where = Filter().add("runs.outcome = 'unknown'").add_any("runs.workspace", workspaces)
    (row,) = tx.rows(
        f"""SELECT COUNT(*), COUNT(*) FILTER (WHERE tasks.status = 'error' AND tasks.updated_at = runs.ended_at)
            FROM runs JOIN tasks ON tasks.id = runs.task_id {where}""",
        *where.parameters,
    )
    return Continuity(*row)
