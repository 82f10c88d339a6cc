"""The claim: which queued task runs next, and whether it may run at all."""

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
from shared.tasks.queueing import batches, faults, newer_specs, placement, policy, readiness
from shared.tasks.queueing.pool import Blocker, Footprint, Pool
from shared.tasks.runs import runs
from shared.tasks.runs.runs import Claim, RunMode

# How far down a workspace's line a pass looks for something that fits.
_LINE_DEPTH = 100


def claim(tx: Tx, owner: str, site: RunSite, now: Instant) -> list[tuple[Task, Claim]]:
    """Start as many tasks as fit: the overdue first, then the most urgent, then the oldest. A misfit is skipped."""
    pool = _pool(tx, tx.machine)
    claimed: list[tuple[Task, Claim]] = []
    if pool.is_full or restores.is_paused(tx):
        return claimed
    served = placement.served_here(tx, site.config)
    overdue = _overdue(tx, pool, served, now)
    seen: set[str] = set()
    heads = [head for runs_on in served for head in _heads(tx, runs_on)]
    lines = heapq.merge(*(_line(tx, head, pool.is_taken) for head in heads), key=_place)
    for found in itertools.chain(overdue, lines):
        if found.id in seen or pool.is_taken(found.workspace):
            continue
        seen.add(found.id)
        with faults.Blame(found.id):
            begun = _try_to_start(tx, found, pool, owner, site, now)
        if begun is not None:
            claimed.append(begun)
            if pool.is_full:
                break
    return claimed


def _try_to_start(
    tx: Tx, found: Task, pool: Pool, owner: str, site: RunSite, now: Instant
) -> tuple[Task, Claim] | None:
    if found.unknown_settings:
        newer_specs.park(tx, found)
        tx.wake(rows.QUEUE_TOPIC)
        return None
    context = RuleContext.by_worker(now)
    # What a gateway said of the risk was a forecast. This is the decision.
    task = lifecycle.reassess(tx, found, site, context)
    if task.waiting_since is not None:
        task_audit.record(tx, task, "run.start", audit.REFUSED, "awaiting_approval", context)
        tx.wake(rows.QUEUE_TOPIC)
        return None
    task, is_ready = readiness.judge(tx, task, owner, site.config, context)
    if not is_ready:
        tx.wake(rows.QUEUE_TOPIC)  # It has left the line, so another pass sees further down.
    elif batches.needs_reviewers(task):
        batches.fan_out(tx, task, site, context)
    elif isinstance(offer := _offer(tx, task, site.config, now), funding.Shortage):
        funding.wait_for_room(tx, task, offer, now)
        tx.wake(rows.QUEUE_TOPIC)
    elif _fits(tx, task, pool, now):
        decision = "run_authorized" if task.is_authorized else "low_risk"
        task_audit.record(tx, task, "run.start", decision, audit.OK, context)
        return runs.begin(tx, task, RunMode.POOL, owner, offer, context)
    return None


def blocker(tx: Tx, task: Task, config: Config, now: Instant) -> Blocker | None:
    """Why a claim would pass over this queued task."""
    if own := readiness.blocker(tx, task, now):
        return own
    if isinstance(offer := _offer(tx, task, config, now), funding.Shortage):
        return Blocker(Parking.BUDGET, offer.in_words(now))
    found = [_blocker_on(tx, machine, task, now) for machine in placement.candidates(tx, task, now)]
    return found[0] if found and all(found) else None


def _blocker_on(tx: Tx, machine: str, task: Task, now: Instant) -> Blocker | None:
    pool = _pool(tx, machine)
    ahead = itertools.takewhile(lambda other: other.id != task.id, _overdue(tx, pool, (machine, task.runs_on), now))
    pool.overdue = [Footprint.of(other, pool.policy) for other in ahead]
    wanted = Footprint.of(task, pool.policy)
    return _conflict(tx, pool, wanted) or pool.shortage(wanted)


def reassess_waiting(tx: Tx, site: RunSite, now: Instant) -> None:
    """The sandbox or the settings changed: a task that waited for a person may no longer need one, or lack room."""
    where = placement.only_here(tx, site.config).add("waiting_since IS NOT NULL AND profile <> 'unrestricted'")
    where.add("COALESCE(parked_for, '') <> ?", Parking.FAULT)
    for task in rows.TASKS.all(tx, str(where), *where.parameters):
        if not task.unknown_settings:
            with faults.Blame(task.id):
                lifecycle.reassess(tx, task, site, RuleContext.by_worker(now))
    funding.reconsider(tx)


def _offer(tx: Tx, task: Task, config: Config, now: Instant) -> funding.Grant | funding.Shortage | None:
    return funding.offer(tx, task, config, now, unattended=not task.is_authorized)


def _fits(tx: Tx, task: Task, pool: Pool, now: Instant) -> bool:
    """Give the task a place in the pool, or note that it is being passed over."""
    wanted = Footprint.of(task, pool.policy)
    in_conflict = _conflict(tx, pool, wanted) is not None
    if not in_conflict and pool.shortage(wanted) is None:
        pool.running.append(wanted)
        return True
    if task.blocked_since is None:
        if in_conflict:
            rows.TASKS.update(tx, task, blocked_since=now)
    elif task.blocked_since <= _overdue_since(pool, now):
        pool.overdue.append(wanted)
    return False


def _conflict(tx: Tx, pool: Pool, wanted: Footprint) -> Blocker | None:
    """Paths and places belong to one machine. A resource is the same thing wherever its name is used."""
    if (found := pool.conflict(wanted)) or not (wanted.resources and tx.machine):
        return found
    anywhere = rows.TASKS.all(tx, "WHERE id IN (SELECT task_id FROM runs WHERE ended_at IS NULL AND lane = 'pool')")
    return next(filter(None, (wanted.contest(Footprint.of(task, pool.policy)) for task in anywhere)), None)


def _pool(tx: Tx, machine: str) -> Pool:
    rules = policy.applied(tx)
    active = (rows.get(tx, run.task_id) for run in runs.open_runs(tx, machine) if run.lane is RunMode.POOL)
    return Pool(rules, [Footprint.of(task, rules) for task in active])


def _overdue_since(pool: Pool, now: Instant) -> Instant:
    return now - pool.policy.exclusive_wait_seconds * SECOND


def _overdue(tx: Tx, pool: Pool, served: tuple[str, ...], now: Instant) -> list[Task]:
    where = Filter().add("blocked_since <= ?", _overdue_since(pool, now)).add_any("runs_on", served)
    return sorted(rows.TASKS.all(tx, f"{where} LIMIT ?", *where.parameters, _LINE_DEPTH), key=_place)


def _place(task: Task) -> tuple[int, Instant]:
    return task.urgency, task.in_line_since


def _heads(tx: Tx, runs_on: str) -> Iterator[Task]:
    """The first in each workspace's line: one index probe each, however long the line is."""
    workspace = ""
    clauses = f"WHERE {rows.CLAIMABLE} AND runs_on = ? AND workspace > ? ORDER BY workspace, urgency, in_line_since"
    while task := rows.TASKS.first(tx, clauses, runs_on, workspace):
        yield task
        if not task.workspace:
            return  # It is not text, and so could not be read. Such values sort last.
        workspace = task.workspace


def _line(tx: Tx, head: Task, is_taken: Callable[[str], bool]) -> Iterator[Task]:
    """A workspace's line, read only as far as the pass gets."""
    yield head
    clauses = f"WHERE {rows.CLAIMABLE} AND runs_on = ? AND workspace = ? ORDER BY urgency, in_line_since LIMIT ?"
    for depth in (_LINE_DEPTH // 10, _LINE_DEPTH):
        if not is_taken(head.workspace):
            yield from rows.TASKS.all(tx, clauses, head.runs_on, head.workspace, depth)
