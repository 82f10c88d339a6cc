"""What the store knows of landings: those that a person has asked for, those under way, and those that are done."""

from enum import StrEnum

import msgspec
from msgspec import Struct

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.landing import leftovers
from shared.records import outbox
from shared.records.context import RuleContext
from shared.store import Record, Table, Tx
from shared.tasks import notices, rows, states
from shared.tasks.model import Task
from shared.tasks.runs import runs
from shared.tasks.states import Event, Status

# This topic is woken when a landing is asked for that the worker is to carry out.
TOPIC = "landing"


class LandingState(StrEnum):
    REQUESTED = "requested"
    # It may have changed the repository. Whoever next holds the repository's lock finds out, and completes it if so.
    BEGUN = "begun"
    LANDED = "landed"


class LandingMethod(StrEnum):
    FAST_FORWARD = "fast_forward"
    MERGE = "merge"
    SQUASH = "squash"
    UNCOMMITTED = "uncommitted"
    # The target branch had the work already, because the user had merged it.
    ALREADY_THERE = "already_there"
    PULL_REQUEST = "pull_request"


class RepositoryChange(Struct, frozen=True, kw_only=True):
    """Exactly what a landing does to the repository. It is stored first, so that a crash can be seen through."""

    method: LandingMethod
    git_folder: str
    # The checkout whose files change. If the target branch is not checked out, this is only a way into the repository.
    root: str
    changes_files: bool
    branch: str
    onto: str
    # The commits between which the target branch moves. For uncommitted work, they hold the files before and after.
    old: str
    new: str
    was_checked_again: bool = False
    task_version: int
    # Whether the task stays as it is, because its copy holds more work than its branch does.
    keeps_copy: bool = False
    # The other tasks whose work lands with this one's, and the tip of each.
    taken_along: dict[str, str] = {}
    remote_url: str | None = None
    pull_request_url: str | None = None

    def in_words(self) -> str:
        if self.method is LandingMethod.UNCOMMITTED:
            return "It landed in your checkout, as uncommitted changes."
        return f"It landed on {self.onto}, as {self.new[:12]}."


class Landing(Record, frozen=True):
    id: str
    task_id: str
    machine: str
    state: LandingState
    actor: str
    # The commit of the task's work that was shown.
    tip: str
    change_json: str | None
    created_at: Instant

    @property
    def change(self) -> RepositoryChange:
        assert self.change_json is not None
        return msgspec.json.decode(self.change_json, type=RepositoryChange)


LANDINGS = Table("landings", Landing)


def get(tx: Tx, landing_id: str) -> Landing | None:
    return LANDINGS.first(tx, "WHERE id = ?", landing_id)


def done_for(tx: Tx, task_id: str) -> list[Landing]:
    """Return a task's landings and pull requests, newest first."""
    return LANDINGS.all(tx, "WHERE task_id = ? AND state = 'landed' ORDER BY created_at DESC", task_id)


def still_open(tx: Tx) -> list[Landing]:
    """Return this machine's landings that are requested or begun, oldest first."""
    return LANDINGS.all(tx, "WHERE state IN ('requested', 'begun') AND machine = ? ORDER BY created_at", tx.machine)


def request(tx: Tx, landing_id: str, task_id: str, tip: str, machine: str, context: RuleContext) -> None:
    """Ask the worker of the machine that has the work to land this commit."""
    landing = Landing(landing_id, task_id, machine, LandingState.REQUESTED, context.actor, tip, None, context.now)
    LANDINGS.insert(tx, landing)
    tx.wake(TOPIC)


def begin(
    tx: Tx, landing_id: str, task_id: str, tip: str, change: RepositoryChange, actor: str, now: Instant
) -> Landing:
    """Record that the repository is about to change. Refuse if the task has moved on since the landing was planned."""
    task = rows.get(tx, task_id)
    if task.row_version != change.task_version and not task.known_spec.recurrence:
        raise Refusal(Code.TASK_CHANGED, "It changed while it was being landed, so nothing was. Look at it again.")
    tx.execute("DELETE FROM landings WHERE id = ?", landing_id)
    landing = Landing(landing_id, task_id, tx.machine, LandingState.BEGUN, actor, tip, as_json(change), now)
    LANDINGS.insert(tx, landing)
    return landing


def finish(tx: Tx, landing: Landing, change: RepositoryChange, now: Instant) -> Landing:
    """Record that the repository has changed, and put away the tasks whose work has landed."""
    context = RuleContext(now=now, actor=landing.actor, trace_id=landing.id)
    landed = LANDINGS.update(tx, landing, state=LandingState.LANDED, change_json=as_json(change))
    task = rows.get(tx, landing.task_id)
    is_dealt_with = task.row_version == change.task_version and not _has_later_result(tx, task, change)
    if change.method is LandingMethod.PULL_REQUEST or change.keeps_copy:
        if is_dealt_with:
            rows.TASKS.update(tx, task, attention=None)
    else:
        _put_away(tx, task, change, context, may_archive=is_dealt_with)
        leftovers.discard_rivals(tx, task, context)
        for task_id, tip in change.taken_along.items():
            LANDINGS.insert(tx, msgspec.structs.replace(landed, id=f"{landed.id} {task_id}", task_id=task_id, tip=tip))
            other = rows.get(tx, task_id)
            _put_away(tx, other, change, context, may_archive=other.status not in states.UNDER_WAY)
    _tell_if_away(tx, landing, f"has landed on {change.onto}.", now)
    return landed


def abandon(tx: Tx, landing_id: str, reason: Refusal, now: Instant) -> None:
    """Forget a landing that changed nothing."""
    landing = get(tx, landing_id)
    if landing is not None and landing.state is not LandingState.LANDED:
        tx.execute("DELETE FROM landings WHERE id = ?", landing_id)
        _tell_if_away(tx, landing, f"was not landed. {reason.code.message} {reason.hint}", now)


def withdraw_requests(tx: Tx, task: Task, now: Instant) -> None:
    """Let the requests for consent to land a task expire. The form of each names the task's branch."""
    clauses = "WHERE state = 'pending' AND operation = 'task.land' AND expires_at > ? AND content LIKE ?"
    tx.execute(f"UPDATE approvals SET expires_at = ? {clauses}", now, now, f"%, on solar/{task.id}%")


def _has_later_result(tx: Tx, task: Task, change: RepositoryChange) -> bool:
    """Return whether the work is that of an earlier occurrence, so that the task's result still needs its user."""
    run = runs.current(tx, task) if task.known_spec.recurrence else None
    if run is None:
        return False
    latest = run.known_report.worktree
    return latest is None or latest.branch != change.branch


def _put_away(tx: Tx, task: Task, change: RepositoryChange, context: RuleContext, *, may_archive: bool) -> None:
    if may_archive and task.status is not Status.ARCHIVED and not task.known_spec.recurrence:
        rows.move(tx, task, Event.LANDED, context, note=change.in_words())
        withdraw_requests(tx, task, context.now)
    elif may_archive:
        rows.TASKS.update(tx, task, attention=None)
    leftovers.add(tx, task.id, tx.machine, context.now)


def _tell_if_away(tx: Tx, landing: Landing, message: str, now: Instant) -> None:
    """Post a notice if the landing was asked for in Telegram, where no caller waits for the answer."""
    if landing.actor.startswith(notices.TAP_ACTOR):
        notices.post(tx, outbox.NoticeKind.LANDING_ENDED, rows.get(tx, landing.task_id), message, now)
