"""Runs that have lost whoever was in charge of them."""

from shared.base import ids
from shared.base.clock import Instant
from shared.store import Tx, leases
from shared.tasks import rows
from shared.tasks.endings import Ending, Outcome, RunReport
from shared.tasks.runs import runs
from shared.tasks.runs.runs import RUNS, Run, RunMode

_UNSTARTED = "The worker lost this run before it had started it."
LEASE_LOST = "lease_lost"
OUT_OF_TOUCH = "Its machine was out of touch with the database for longer than its lease, so its outcome is unknown."


def hand_back_if_unstarted(tx: Tx, run_id: str, now: Instant) -> bool:
    """No process is let go before it is on record, so a run without one did nothing, unless a hook or `setup` did."""
    run = RUNS.first(tx, "WHERE id = ? AND ended_at IS NULL AND pid IS NULL AND lane = ?", run_id, RunMode.POOL)
    if run is None:
        return False
    task = rows.get(tx, run.task_id)
    # Twice in a row, and it may be this task that kills the worker.
    before = rows.history(tx, task, before_version=task.row_version, limit=1)
    spec = task.known_spec
    if spec.resources or (spec.setup and not task.sandboxed) or before[0].note == _UNSTARTED:
        return False
    runs.hand_back(tx, run.claim, _UNSTARTED, {}, now)
    return True


def disown(tx: Tx, run_id: str, now: Instant) -> None:
    """Give an open run to an owner that never existed, so that recovery closes it as it would after a crash."""
    tx.execute("UPDATE runs SET owner = ? WHERE id = ? AND ended_at IS NULL", ids.random_id(), run_id)


def lapsed(tx: Tx, now: Instant) -> list[Run]:
    """Other machines' runs whose owner has no lease."""
    clauses = f"WHERE ended_at IS NULL AND machine <> ? AND NOT {leases.is_live('runs.owner')}"
    return RUNS.all(tx, clauses, tx.machine, now)


def give_up(tx: Tx, suspects: set[str], now: Instant) -> list[Run]:
    """Close those of these runs that are still without a lease, and return them."""
    orphans = [run for run in lapsed(tx, now) if run.id in suspects]
    for run in orphans:
        if not hand_back_if_unstarted(tx, run.id, now):
            runs.finish(
                tx, run.claim, Ending(Outcome.UNKNOWN, RunReport(error_code=LEASE_LOST, error=OUT_OF_TOUCH)), now
            )
            RUNS.update(tx, run, left_behind=True)
    return orphans


def to_look_after(tx: Tx) -> list[Run]:
    """This machine's runs that may have processes here: the open ones, and those that another machine gave up."""
    left_behind = "WHERE outcome = 'unknown' AND left_behind AND machine = ?"
    return runs.open_runs(tx) + (RUNS.all(tx, left_behind, tx.machine) if tx.machine else [])
