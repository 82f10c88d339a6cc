"""Deciding whether the budget has room for a task's run, and how much money the run gets.

Before an agent starts, its claim holds money for it, and that amount becomes the run's cap. The run wants the task's
`budget_usd`, or else a default from the configuration. The amount must fit under every hard cap that applies to the
run. An unattended run, which is one that no person authorized, must also fit in the daily allowance that all such runs
share. A shell script holds nothing.

An explicit `budget_usd` is granted in full or not at all. A default shrinks to the room that is left, down to
`MINIMUM_GRANT`. `offer` works this out without writing, and returns a `Grant` or a `Shortage`. A grant is held until
the run ends; `runs/metering.py` charges the run's calls against it. A shortage parks the task until the limit resets, a
hold lapses, or `unpark_waiting_tasks` is called because money was freed.

A review batch has one budget for its reviewers and its synthesis. Each reviewer gets an equal share, with one more
share set aside, and the synthesis gets whatever the reviewers leave.

For a task that is charged to a remote ledger, this machine checks only the allowance. The runner asks that ledger for a
hold before it starts the agent, and `runs/team_holds.py` answers there by the same rules.
"""

from msgspec import Struct

from shared.base import money
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.installation.config import Config
from shared.spend import agent_runs, alerts, checks, holds, projects, totals
from shared.spend.caps import Cap, CapStanding, Rulebook
from shared.spend.periods import Period
from shared.spend.pricing import prices
from shared.spend.totals import Spender
from shared.store import Tx
from shared.tasks import rows
from shared.tasks.model import Parking, Task
from shared.tasks.spec import Spec
from shared.tasks.states import Event

# A default cap shrinks to the room that is left, but not below this amount, with which an agent can barely start.
MINIMUM_GRANT = money.DOLLAR // 10
ALLOWANCE_SPENT = "Today's allowance for runs that nobody authorized is used up."

# The keys of Solar's own tags, whose values are task ids.
TASK_TAG = "task"
BATCH_TAG = "batch"
_ALLOWANCE_KEY = "unattended_daily_usd"
# This stands in for the id of a run that has not begun.
_NEXT_RUN = "next"


class Grant(Struct, frozen=True):
    """The amount that a run may hold, and whether it counts against the allowance for unattended runs."""

    nanodollars: int
    unattended: bool


class Shortage(Struct, frozen=True):
    """A cap that has less room than a run needs."""

    standing: CapStanding
    needed: int

    @property
    def is_spent(self) -> bool:
        """Whether spending alone leaves too little room. A shortage due to holds may pass, and is worth no alert."""
        return self.standing.cap.limit - self.standing.spent < self.needed

    def in_words(self, now: Instant) -> str:
        return checks.over_limit_denial(self.standing, self.needed, now).hint


def offer(tx: Tx, task: Task, config: Config, now: Instant, *, unattended: bool) -> Grant | Shortage | None:
    """Return what a run of this task could hold now, or None for a script, which holds nothing."""
    if task.cap_nanodollars is None:
        return None
    caps = _hard_caps(tx, task)
    if unattended:
        caps.append(_allowance_cap(config))
    wanted = _wanted_amount(tx, task, config, unattended=unattended)
    granted = fit_within_caps(tx, caps, wanted, now, is_exact=bool(task.spec.budget_usd))
    if isinstance(granted, Shortage):
        return granted
    return Grant(granted, unattended)


def fit_within_caps(tx: Tx, caps: list[Cap], wanted: int, now: Instant, *, is_exact: bool) -> int | Shortage:
    """Return as much of the wanted amount as every cap has room for, or the first shortage."""
    granted = wanted
    for cap in caps:
        standing = cap.standing(tx, now)
        needed = minimum_grant(wanted, cap.limit, is_exact=is_exact)
        if standing.room < needed:
            return Shortage(standing, needed)
        granted = min(granted, standing.room)
    return granted


def minimum_grant(wanted: int, limit: int, *, is_exact: bool) -> int:
    """Return the smallest amount with which a run may start under a cap of this limit."""
    return wanted if is_exact else max(1, min(wanted, MINIMUM_GRANT, limit))


def hold_grant(tx: Tx, task: Task, run_id: str, attempt: int, grant: Grant, now: Instant) -> None:
    """Hold the granted amount until the run ends, and register the run with the ledger."""
    spender = _spender(task, run_id, grant.unattended)
    agent_runs.record_activity(
        tx, spender.project_id, run_id, name=f"task {task.id[:8]} run {attempt}", parent=None, at=now
    )
    holds.open_hold(tx, run_id, spender, grant.nanodollars, holds.UNTIL_CLOSED)


def wait_for_room(tx: Tx, task: Task, shortage: Shortage, now: Instant) -> None:
    """Park a task until the cap that it ran into resets, or until a hold against that cap lapses or is freed."""
    standing = shortage.standing
    resets_at = standing.cap.resets_at(now)
    next_expiry = totals.next_expiry(tx, standing.cap.scope, now)
    retry_times = [at for at in (resets_at, next_expiry) if at and at < holds.UNTIL_CLOSED]
    rows.park(tx, task, Parking.BUDGET, until=min(retry_times, default=None))
    if shortage.is_spent and standing.cap.rule_key != _ALLOWANCE_KEY:
        alert_task_waiting(tx, _rulebook(tx, task), standing, now)


def alert_task_waiting(tx: Tx, rulebook: Rulebook, standing: CapStanding, now: Instant) -> None:
    alerts.after_denial(tx, rulebook, standing, "keeps a task waiting", now)


def unpark_waiting_tasks(tx: Tx) -> None:
    """Put the tasks that wait for money back in line. Call this when money is freed or a limit changes."""
    rows.unpark(tx, f"parked_for = '{Parking.BUDGET}'")


def lacks_allowance(tx: Tx, task: Task, config: Config, now: Instant) -> bool:
    """Return whether too much of today's allowance is spent for this task to run unattended.

    Holds are ignored, because money that other runs only hold may still be freed.
    """
    cap = _allowance_cap(config)
    wanted = _wanted_amount(tx, task, config, unattended=True)
    needed = minimum_grant(wanted, cap.limit, is_exact=bool(task.spec.budget_usd))
    return Shortage(cap.standing(tx, now), needed).is_spent


def require_feasible_budget(tx: Tx, task: Task) -> None:
    """Refuse a budget for which no waiting could make room."""
    if task.cap_nanodollars and task.spec.budget_usd and task.parent_id is None:
        require_within_caps(_hard_caps(tx, task), money.nanodollars(task.spec.budget_usd))


def require_within_caps(caps: list[Cap], nanodollars: int) -> None:
    for cap in caps:
        if nanodollars > cap.limit:
            raise Refusal(Code.BUDGET_DENIED, f"budget_usd: {cap.name} could never cover it, so lower it.")


def project_of(spec: Spec) -> str:
    """Return the id of the project in this store in which a task's runs are metered."""
    if spec.ledger:
        return projects.MIRROR_ID
    return spec.project_id or projects.DEFAULT_ID


def tag_filter(task_id: str, spec: Spec) -> str:
    """Return the tag filter that selects all of a task's calls, including those of its reviewers."""
    return f"{BATCH_TAG if spec.has_subtasks else TASK_TAG}={task_id}"


def _spender(task: Task, run_id: str, unattended: bool) -> Spender:
    spec = task.spec
    tags = {TASK_TAG: task.id}
    if task.parent_id or spec.has_subtasks:
        tags[BATCH_TAG] = task.parent_id or task.id
    return Spender(
        project_id=project_of(spec),
        provider=prices.vendor(spec.priced_as),
        model=spec.model,
        agent_run_id=run_id,
        tags=tags,
        unattended=unattended,
    )


def _hard_caps(tx: Tx, task: Task) -> list[Cap]:
    if task.spec.ledger:
        return []  # The runner asks the remote ledger before it starts the agent.
    return _rulebook(tx, task).hard_caps(_spender(task, _NEXT_RUN, unattended=False))


def _rulebook(tx: Tx, task: Task) -> Rulebook:
    return Rulebook.of(tx, projects.get(tx, task.spec.project_id))


def _allowance_cap(config: Config) -> Cap:
    limit = money.nanodollars(config.unattended_daily_usd)
    return Cap(
        rule_key=_ALLOWANCE_KEY,
        label=_ALLOWANCE_KEY,
        scope=totals.UNATTENDED,
        limit=limit,
        period=Period.DAILY,
        is_hard=True,
    )


def _wanted_amount(tx: Tx, task: Task, config: Config, unattended: bool) -> int:
    """Return the amount that a run asks for, which in a batch is only its part of the whole budget."""
    whole = _whole_budget(task, config, unattended)
    batch = _batch_of(tx, task)
    if batch is None:
        return whole
    spec = batch.known_spec
    # A comparison of rivals reads only their diffs, so a tenth is kept for it.
    share = whole * 9 // (10 * len(spec.rivals)) if spec.rivals else whole // (len(spec.reviewers) + 1)
    left = whole - _reviewers_cost(tx, batch)
    if left <= 0:
        # The budget is spent, so the task runs only if it was requeued.
        return share
    is_synthesis = batch is task
    return left if is_synthesis else min(share, left)


def batch_is_spent(tx: Tx, task: Task, config: Config) -> bool:
    """Return whether a task must not start because the reviewers of its batch have spent the whole budget.

    That can happen because each reviewer may exceed its share by one call. A requeue is the owner's decision to run the
    task anyway.
    """
    batch = _batch_of(tx, task)
    if batch is None:
        return False
    if _reviewers_cost(tx, batch) < _whole_budget(task, config, unattended=not task.is_authorized):
        return False
    requeued = "WHERE task_id = ? AND row_version > ? AND event = ?"
    return rows.EVENTS.first(tx, requeued, task.id, task.subtask_round or 0, Event.REQUEUED) is None


def _whole_budget(task: Task, config: Config, unattended: bool) -> int:
    assert task.cap_nanodollars is not None
    is_default = unattended and not task.spec.budget_usd
    return money.nanodollars(config.unattended_task_usd) if is_default else task.cap_nanodollars


def _batch_of(tx: Tx, task: Task) -> Task | None:
    """Return the parent of a subtask, the task itself if it has subtasks, or else None. A reply has its own cap."""
    if task.parent_id and not task.known_spec.replies:
        return rows.get(tx, task.parent_id)
    return task if task.spec.has_subtasks else None


def _reviewers_cost(tx: Tx, batch: Task) -> int:
    return sum(task_cost(tx, child) for child in rows.subtasks(tx, batch))


def cost_with_reviewers(tx: Tx, task: Task) -> int:
    """Return the cost of a task together with that of its reviewers in every round."""
    reviewers = rows.TASKS.all(tx, "WHERE parent_id = ?", task.id)
    return sum(task_cost(tx, member) for member in (task, *reviewers))


def task_cost(tx: Tx, task: Task) -> int:
    """Return the cost of all of a task's own runs."""
    scope = totals.Scope(project_of(task.known_spec), totals.TAG + TASK_TAG, task.id)
    spent, _ = totals.spent_and_held(tx, scope, since=0, now=holds.UNTIL_CLOSED)
    return spent
