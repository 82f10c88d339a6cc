"""Whether the budget has room for a task's run, and how much it gets."""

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

# A default cap shrinks to the room that is left, but with less than this an agent would hardly begin.
FLOOR = money.DOLLAR // 10
ALLOWANCE_SPENT = "Today's allowance for runs that nobody authorized is used up."

# Solar's own tags, whose values are the ids of tasks.
TASK_TAG, BATCH_TAG = "task", "batch"
_ALLOWANCE = "unattended_daily_usd"
# Stands in for the id of a run that has none yet.
_NEXT_RUN = "next"


class Grant(Struct, frozen=True):
    nanodollars: int
    unattended: bool


class Shortage(Struct, frozen=True):
    standing: CapStanding
    needed: int

    @property
    def is_spent(self) -> bool:
        """Waiting for another run to end is nothing that the owner need hear of."""
        return self.standing.cap.limit - self.standing.spent < self.needed

    def in_words(self, now: Instant) -> str:
        return checks.lack_of_room(self.standing, self.needed, now).hint


def offer(tx: Tx, task: Task, config: Config, now: Instant, *, unattended: bool) -> Grant | Shortage | None:
    """What a run of this task could hold now. A script holds nothing."""
    if task.cap_nanodollars is None:
        return None
    over = [*_hard_caps(tx, task), *([_allowance(config)] if unattended else [])]
    granted = share(tx, over, _wanted(tx, task, config, unattended), now, is_exact=bool(task.spec.budget_usd))
    return granted if isinstance(granted, Shortage) else Grant(granted, unattended)


def share(tx: Tx, over: list[Cap], wanted: int, now: Instant, *, is_exact: bool) -> int | Shortage:
    """As much of what is wanted as all those caps have room for."""
    granted = wanted
    for cap in over:
        standing, needed = cap.standing(tx, now), least(wanted, cap.limit, is_exact=is_exact)
        if standing.room < needed:
            return Shortage(standing, needed)
        granted = min(granted, standing.room)
    return granted


def least(wanted: int, limit: int, *, is_exact: bool) -> int:
    return wanted if is_exact else max(1, min(wanted, FLOOR, limit))


def take(tx: Tx, task: Task, run_id: str, attempt: int, grant: Grant, now: Instant) -> None:
    subject = _subject(task, run_id, grant.unattended)
    agent_runs.see(tx, subject.project_id, run_id, f"task {task.id[:8]} run {attempt}", None, now)
    holds.open_for(tx, run_id, subject, grant.nanodollars, holds.UNTIL_CLOSED)


def wait_for_room(tx: Tx, task: Task, shortage: Shortage, now: Instant) -> None:
    """Take the task out of the line until its limit resets, or a hold on that lapses or is freed."""
    standing = shortage.standing
    chances = (standing.cap.resets_at(now), totals.next_expiry(tx, standing.cap.scope, now))
    rows.park(tx, task, Parking.BUDGET, min((at for at in chances if at and at < holds.UNTIL_CLOSED), default=None))
    if shortage.is_spent and standing.cap.rule_key != _ALLOWANCE:
        tell_of_wait(tx, _rulebook(tx, task), standing, now)


def tell_of_wait(tx: Tx, book: Rulebook, standing: CapStanding, now: Instant) -> None:
    alerts.after_denial(tx, book, standing, "keeps a task waiting", now)


def reconsider(tx: Tx) -> None:
    """Money was freed, or a limit changed."""
    rows.unpark(tx, f"parked_for = '{Parking.BUDGET}'")


def lacks_allowance(tx: Tx, task: Task, config: Config, now: Instant) -> bool:
    """By what is spent. What other runs only hold may yet come back."""
    cap = _allowance(config)
    needed = least(_wanted(tx, task, config, True), cap.limit, is_exact=bool(task.spec.budget_usd))
    return Shortage(cap.standing(tx, now), needed).is_spent


def require_possible(tx: Tx, task: Task) -> None:
    """Refuse a budget for which no waiting could make room."""
    if task.cap_nanodollars and (budget_usd := task.spec.budget_usd) and task.parent_id is None:
        require_within(_hard_caps(tx, task), money.nanodollars(budget_usd))


def require_within(over: list[Cap], nanodollars: int) -> None:
    for cap in over:
        if nanodollars > cap.limit:
            raise Refusal(Code.BUDGET_DENIED, f"budget_usd: {cap.name} could never cover it, so lower it.")


def project_of(spec: Spec) -> str:
    """Where in this store a task's runs are metered."""
    return projects.MIRROR_ID if spec.ledger else spec.project_id or projects.DEFAULT_ID


def tag_of(task_id: str, spec: Spec) -> str:
    """The filter for all of a task's calls, those of its reviewers too."""
    return f"{BATCH_TAG if spec.reviewers else TASK_TAG}={task_id}"


def _subject(task: Task, run_id: str, unattended: bool) -> Spender:
    spec = task.spec
    tags = {TASK_TAG: task.id} | ({BATCH_TAG: task.parent_id or task.id} if task.parent_id or spec.reviewers else {})
    return Spender(project_of(spec), prices.vendor(spec.provider), spec.model, run_id, tags, unattended)


def _hard_caps(tx: Tx, task: Task) -> list[Cap]:
    if task.spec.ledger:
        return []  # The runner asks there, before it starts the agent.
    return _rulebook(tx, task).hard_caps(_subject(task, _NEXT_RUN, False))


def _rulebook(tx: Tx, task: Task) -> Rulebook:
    return Rulebook.of(tx, projects.get(tx, task.spec.project_id))


def _allowance(config: Config) -> Cap:
    limit = money.nanodollars(config.unattended_daily_usd)
    return Cap(_ALLOWANCE, _ALLOWANCE, totals.UNATTENDED, limit, Period.DAILY, is_hard=True)


def _wanted(tx: Tx, task: Task, config: Config, unattended: bool) -> int:
    """In a batch each reviewer has an equal share, as far as that is left. The synthesis has all that they leave."""
    whole = _whole(task, config, unattended)
    if (batch := _batch_of(tx, task)) is None:
        return whole
    share, left = whole // (len(batch.known_spec.reviewers) + 1), whole - _reviewers_cost(tx, batch)
    if left <= 0:
        return share
    return left if batch is task else min(share, left)


def batch_is_spent(tx: Tx, task: Task, config: Config) -> bool:
    """Each reviewer can pass its share by a call, and so leave nothing. A requeue is the owner's word to go on."""
    batch = _batch_of(tx, task)
    if batch is None or _reviewers_cost(tx, batch) < _whole(task, config, not task.is_authorized):
        return False
    requeued = "WHERE task_id = ? AND row_version > ? AND event = ?"
    return rows.EVENTS.first(tx, requeued, task.id, task.subtask_round or 0, Event.REQUEUED) is None


def _whole(task: Task, config: Config, unattended: bool) -> int:
    assert task.cap_nanodollars is not None
    is_default = unattended and not task.spec.budget_usd
    return money.nanodollars(config.unattended_task_usd) if is_default else task.cap_nanodollars


def _batch_of(tx: Tx, task: Task) -> Task | None:
    return rows.get(tx, task.parent_id) if task.parent_id else task if task.spec.reviewers else None


def _reviewers_cost(tx: Tx, batch: Task) -> int:
    return sum(cost(tx, child) for child in rows.subtasks(tx, batch))


def whole_cost(tx: Tx, task: Task) -> int:
    """With that of its reviewers, in every round."""
    return sum(cost(tx, member) for member in (task, *rows.TASKS.all(tx, "WHERE parent_id = ?", task.id)))


def cost(tx: Tx, task: Task) -> int:
    """Of all its runs."""
    scope = totals.Scope(project_of(task.known_spec), totals.TAG + TASK_TAG, task.id)
    return totals.spent_and_held(tx, scope, 0, holds.UNTIL_CLOSED)[0]
