"""Runs whose owner has died or lost its lease."""

from shared.base import ids
from shared.base.clock import Instant
from shared.store import Tx, leases
from shared.tasks import rows
from shared.tasks.endings import Ending, Outcome, RunReport
from shared.tasks.runs import runs
from shared.tasks.runs.runs import RUNS, Run, RunMode

_UNSTARTED = "The worker lost this run before it had started it."
LEASE_LOST = "lease_lost"
LEASE_LOST_MESSAGE = (
    "Its machine was out of touch with the database for longer than its lease, so its outcome is unknown."
)


def hand_back_if_unstarted(tx: Tx, run_id: str, now: Instant) -> bool:
    """Put a lost run's task back in line if the run certainly did nothing. Return whether it was handed back.

    No process is released before its pid is recorded, so a run without a pid did nothing, unless a resource's hook or
    an unsandboxed `setup` command ran.
    """
    run = RUNS.first(tx, "WHERE id = ? AND ended_at IS NULL AND pid IS NULL AND lane = ?", run_id, RunMode.POOL)
    if run is None:
        return False
    task = rows.get(tx, run.task_id)
    earlier_events = rows.history(tx, task, before_version=task.row_version, limit=1)
    spec = task.known_spec
    if spec.resources or (spec.setup and not task.sandboxed):
        return False
    if earlier_events[0].note == _UNSTARTED:
        # The task's run is lost for the second time in a row, so the task itself may be what kills the worker.
        return False
    runs.hand_back(tx, run.claim, _UNSTARTED, {}, now)
    return True


def disown(tx: Tx, run_id: str, now: Instant) -> None:
    """Give an open run to an owner that never existed, so that recovery closes it as it would after a crash."""
    tx.execute("UPDATE runs SET owner = ? WHERE id = ? AND ended_at IS NULL", ids.random_id(), run_id)


def lapsed(tx: Tx, now: Instant) -> list[Run]:
    """Return the open runs of other machines whose owner has no live lease."""
    clauses = f"WHERE ended_at IS NULL AND machine <> ? AND NOT {leases.is_live('runs.owner')}"
    return RUNS.all(tx, clauses, tx.machine, now)


def give_up(tx: Tx, suspect_ids: set[str], now: Instant) -> list[Run]:
    """Close the suspected runs that still have no lease, and return them."""
    orphans = [run for run in lapsed(tx, now) if run.id in suspect_ids]
    for run in orphans:
        if not hand_back_if_unstarted(tx, run.id, now):
            report = RunReport(error_code=LEASE_LOST, error=LEASE_LOST_MESSAGE)
            runs.finish(tx, run.claim, Ending(Outcome.UNKNOWN, report), now)
            RUNS.update(tx, run, left_behind=True)
    return orphans


def possibly_running_here(tx: Tx) -> list[Run]:
    """Return the runs that may have processes on this machine: the open ones, and any that another machine gave up."""
    local_runs = runs.open_runs(tx)
    if tx.machine:
        local_runs += RUNS.all(tx, "WHERE outcome = 'unknown' AND left_behind AND machine = ?", tx.machine)
    return local_runs
