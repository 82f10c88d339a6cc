"""Admission: choosing which queued tasks start next, and deciding whether each may run at all.

A worker calls `claim` to make one pass over the queue, in one write transaction. The queued tasks of each workspace
form a line, ordered by priority and then by age. A pass merges the lines that this machine serves, and reads each one
lazily and to a bounded depth, so a long queue does not make it slower.

Each task that the pass reaches must get through four checks, in this order:

1. Consent. The task's risk is assessed again on this machine. If it needs a person's consent and has none, it waits.
2. Readiness (`readiness.py`). Its time has come, its dependencies have completed, and its provider or a fallback is not
   at a usage limit. A task with reviewers or rivals first fans out into subtasks, and comes back when they end.
3. Money (`shared/tasks/funding.py`). The budget has room for the run's hold.
4. The pool (`pool.py`). A place is free, and the task conflicts with no running task.

A task that fails one of the first three checks leaves the line: it waits for consent, is parked, or is ended. Later
passes therefore see further down. Parking only saves work, because a task that returns to the line is checked again
from the start.

A task that fails the last check stays in line, and the tasks behind it may overtake it. So that it cannot starve, the
time of its first conflict is stored in `blocked_since`. After the policy's `exclusive_wait_seconds` the task is
overdue: every pass tries it first, and while it cannot start, no later task that conflicts with it may start either.

`blocker` asks the same questions without writing anything, to tell a caller why a task is not running.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator

from shared.base.clock import SECOND, Instant
from shared.installation.config import Config
from shared.records import audit, restores
from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.store import Filter, Tx
from shared.tasks import funding, lifecycle, rows, task_audit
from shared.tasks.model import Parking, Task
from shared.tasks.queueing import batches, fallbacks, faults, newer_specs, placement, policy, readiness
from shared.tasks.queueing.pool import Blocker, Footprint, Pool
from shared.tasks.runs import runs
from shared.tasks.runs.runs import Claim, RunMode

# A pass looks at most this far down a workspace's line for a task that fits.
_LINE_DEPTH = 100


def claim(tx: Tx, owner: str, site: RunSite, now: Instant) -> list[tuple[Task, Claim]]:
    """Start as many tasks as fit: the overdue first, then the most urgent, then the oldest."""
    pool = _load_pool(tx, tx.machine)
    claimed: list[tuple[Task, Claim]] = []
    if pool.is_full or restores.is_paused(tx):
        return claimed
    served = placement.served_here(tx, site.config)
    overdue = _overdue_tasks(tx, pool, served, now)
    seen: set[str] = set()
    heads = [head for runs_on in served for head in _line_heads(tx, runs_on)]
    lines = heapq.merge(*(_read_line(tx, head, pool.is_held_exclusively) for head in heads), key=_queue_order)
    for task in itertools.chain(overdue, lines):
        if task.id in seen or pool.is_held_exclusively(task.workspace):
            continue
        seen.add(task.id)
        with faults.Blame(task.id):
            started = _try_to_start(tx, task, pool, owner, site, now)
        if started is not None:
            claimed.append(started)
            if pool.is_full:
                break
    return claimed


def _try_to_start(tx: Tx, task: Task, pool: Pool, owner: str, site: RunSite, now: Instant) -> tuple[Task, Claim] | None:
    """Begin a run if the task passes every check.

    When a task leaves the line instead, the queue is woken, because another pass can then see further down.
    """
    if task.unknown_settings:
        newer_specs.park(tx, task)
        tx.wake(rows.QUEUE_TOPIC)
        return None

    context = RuleContext.by_worker(now)
    # The risk that a gateway stored was only a forecast. This assessment decides.
    task = lifecycle.reassess(tx, task, site, context)
    if task.waiting_since is not None:
        task_audit.record(tx, task, "run.start", audit.REFUSED, "awaiting_approval", context)
        tx.wake(rows.QUEUE_TOPIC)
        return None

    task, is_ready = readiness.check_ready(tx, task, owner, site.config, context)
    if not is_ready:
        tx.wake(rows.QUEUE_TOPIC)
        return None
    if batches.needs_subtasks(task):
        batches.fan_out(tx, task, site, context)
        return None

    # The caps and the places that count are those of the agent that will do the work.
    fallback = fallbacks.choose(tx, task, now)
    assigned = task.as_run_by(fallback)
    offer = _offer(tx, assigned, site.config, now)
    if isinstance(offer, funding.Shortage):
        funding.wait_for_room(tx, task, offer, now)
        tx.wake(rows.QUEUE_TOPIC)
        return None

    if not _take_place(tx, assigned, pool, now):
        return None
    decision = "trusted" if task.risk == "high" else "low_risk"
    if task.is_authorized:
        decision = "run_authorized"
    task_audit.record(tx, task, "run.start", decision, audit.OK, context)
    return runs.begin(tx, task, RunMode.POOL, owner, offer, context, fallback)


def blocker(tx: Tx, task: Task, config: Config, now: Instant) -> Blocker | None:
    """Return why a claim would pass over this queued task, or None if nothing is known to block it."""
    not_ready = readiness.blocker(tx, task, now)
    if not_ready:
        return not_ready
    task = task.as_run_by(fallbacks.choose(tx, task, now))
    offer = _offer(tx, task, config, now)
    if isinstance(offer, funding.Shortage):
        return Blocker(Parking.BUDGET, offer.in_words(now))
    # The task is blocked only if it is blocked on every machine that could run it.
    blockers = [_blocker_on(tx, machine, task, now) for machine in placement.candidate_machines(tx, task, now)]
    return blockers[0] if blockers and all(blockers) else None


def _blocker_on(tx: Tx, machine: str, task: Task, now: Instant) -> Blocker | None:
    pool = _load_pool(tx, machine)
    overdue = _overdue_tasks(tx, pool, (machine, task.runs_on), now)
    ahead = itertools.takewhile(lambda other: other.id != task.id, overdue)
    pool.overdue = [Footprint.of(other, pool.policy) for other in ahead]
    wanted = Footprint.of(task, pool.policy)
    return _conflict(tx, pool, wanted) or pool.shortage(wanted)


def reassess_waiting(tx: Tx, site: RunSite, now: Instant) -> None:
    """Reassess the waiting tasks after the sandbox or the configuration has changed.

    A task that waited for a person may no longer need one, and a task that waited for money may now have room.
    """
    where = placement.served_here_filter(tx, site.config).add("waiting_since IS NOT NULL AND profile <> 'unrestricted'")
    where.add("COALESCE(parked_for, '') <> ?", Parking.FAULT)
    for task in rows.TASKS.all(tx, str(where), *where.parameters):
        if not task.unknown_settings:
            with faults.Blame(task.id):
                lifecycle.reassess(tx, task, site, RuleContext.by_worker(now))
    funding.unpark_waiting_tasks(tx)


def _offer(tx: Tx, task: Task, config: Config, now: Instant) -> funding.Grant | funding.Shortage | None:
    return funding.offer(tx, task, config, now, unattended=not task.is_authorized)


def _take_place(tx: Tx, task: Task, pool: Pool, now: Instant) -> bool:
    """Give the task a place in the pool and return True, or else record that it was passed over."""
    wanted = Footprint.of(task, pool.policy)
    in_conflict = _conflict(tx, pool, wanted) is not None
    if not in_conflict and pool.shortage(wanted) is None:
        pool.running.append(wanted)
        return True
    if task.blocked_since is None:
        if in_conflict:
            rows.TASKS.update(tx, task, blocked_since=now)
    elif task.blocked_since <= _overdue_cutoff(pool, now):
        pool.overdue.append(wanted)
    return False


def _conflict(tx: Tx, pool: Pool, wanted: Footprint) -> Blocker | None:
    """Return a conflict with a task in this machine's pool, or over a resource with a task on any machine.

    Paths and workspaces belong to one machine, but a resource's name means the same thing on every machine.
    """
    local_conflict = pool.conflict(wanted)
    if local_conflict:
        return local_conflict
    if not wanted.resources or not tx.machine:
        return None
    running = rows.TASKS.all(tx, "WHERE id IN (SELECT task_id FROM runs WHERE ended_at IS NULL AND lane = 'pool')")
    for task in running:
        conflict = wanted.resource_conflict(Footprint.of(task, pool.policy))
        if conflict:
            return conflict
    return None


def _load_pool(tx: Tx, machine: str) -> Pool:
    applied_policy = policy.applied(tx)
    in_pool = (run for run in runs.open_runs(tx, machine) if run.lane is RunMode.POOL)
    active = (rows.get(tx, run.task_id).as_run_by(run.fallback) for run in in_pool)
    return Pool(applied_policy, [Footprint.of(task, applied_policy) for task in active])


def _overdue_cutoff(pool: Pool, now: Instant) -> Instant:
    return now - pool.policy.exclusive_wait_seconds * SECOND


def _overdue_tasks(tx: Tx, pool: Pool, served: tuple[str, ...], now: Instant) -> list[Task]:
    where = Filter().add("blocked_since <= ?", _overdue_cutoff(pool, now)).add_any("runs_on", served)
    return sorted(rows.TASKS.all(tx, f"{where} LIMIT ?", *where.parameters, _LINE_DEPTH), key=_queue_order)


def _queue_order(task: Task) -> tuple[int, Instant]:
    return task.urgency, task.in_line_since


def _line_heads(tx: Tx, runs_on: str) -> Iterator[Task]:
    """Yield the first task in each workspace's line. Each takes one index probe, however long the line is."""
    workspace = ""
    clauses = f"WHERE {rows.CLAIMABLE} AND runs_on = ? AND workspace > ? ORDER BY workspace, urgency, in_line_since"
    while True:
        task = rows.TASKS.first(tx, clauses, runs_on, workspace)
        if task is None:
            return
        yield task
        if not task.workspace:
            return  # The stored workspace is not text, so it could not be read. Such values sort last.
        workspace = task.workspace


def _read_line(tx: Tx, head: Task, is_held_exclusively: Callable[[str], bool]) -> Iterator[Task]:
    """Yield a workspace's line, reading more of it only when the pass gets that far.

    Each read starts again from the front, so the caller must skip the tasks that it has already seen.
    """
    yield head
    clauses = f"WHERE {rows.CLAIMABLE} AND runs_on = ? AND workspace = ? ORDER BY urgency, in_line_since LIMIT ?"
    for depth in (_LINE_DEPTH // 10, _LINE_DEPTH):
        if not is_held_exclusively(head.workspace):
            yield from rows.TASKS.all(tx, clauses, head.runs_on, head.workspace, depth)
