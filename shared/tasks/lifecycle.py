"""What callers can do to a task. Each rule takes the task as it was just read, under the write lock."""

from typing import Any, get_args

import msgspec

from shared.base import ids
from shared.base.clock import HOUR, Instant
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.spend.periods import Period
from shared.store import Tx
from shared.tasks import dependencies, funding, occurrences, risk, rows, states
from shared.tasks.model import Content, Task
from shared.tasks.rows import move
from shared.tasks.spec import Priority, Spec
from shared.tasks.states import Event, Status

_URGENCY = {priority: rank for rank, priority in enumerate(get_args(Priority))}


def new(
    content: Content, workspace: str, channel: str, source: Task | None, site: RunSite, now: Instant, machine: str = ""
) -> Task:
    """A draft that is not stored yet."""
    task_id = ids.random_id()
    return Task(
        id=task_id,
        row_version=1,
        workspace=workspace,
        machine=machine,
        runs_on=content.spec.destination(machine),
        status=Status.DRAFT,
        origin_channel=source.origin_channel if source else channel,
        created_at=now,
        updated_at=now,
        in_line_since=now,
        revises_task_id=source.id if source else None,
        revises_digest=source.digest if source else None,
        **_columns(task_id, workspace, content, site),
    )


def add(tx: Tx, task: Task, context: RuleContext) -> Task:
    rows.add(tx, task, context)
    dependencies.link(tx, task)
    return task


def add_queued(tx: Tx, draft: Task, site: RunSite, context: RuleContext) -> Task:
    """Store a new task straight in the queue, with the checks of `approve`."""
    queued = msgspec.structs.replace(draft, status=Status.QUEUED, **_queueing(tx, draft, site, context.now))
    return add(tx, queued, context)


def add_for_caller(tx: Tx, draft: Task, site: RunSite, context: RuleContext) -> Task:
    """`add_queued`, for a task that its own author claims in this transaction. It waits for nobody."""
    columns = _queueing(tx, draft, site, context.now) | {"waiting_since": None, "waiting_expires_at": None}
    return add(tx, msgspec.structs.replace(draft, status=Status.QUEUED, **columns), context)


def edit(tx: Tx, task: Task, content: Content, site: RunSite, context: RuleContext) -> tuple[Task, list[str]]:
    """A new title alone keeps a task's place and approval. Any other change takes it back to draft.

    The queued tasks that wait for it go back with it, and their ids are returned too.
    """
    if task.status is Status.ACTIVE:
        raise Refusal(Code.TASK_ACTIVE_IMMUTABLE)
    if task.status not in states.TRANSITIONS[Event.EDITED]:
        raise Refusal(Code.TASK_NOT_EDITABLE)
    if content == task.content:
        raise Refusal(Code.NO_CHANGES)
    columns = _columns(task.id, task.workspace, content, site)
    if columns["digest"] == task.digest:
        return move(tx, task, Event.RENAMED, context, title=content.title, search_text=columns["search_text"]), []
    if content.spec.recurrence and any(
        other.status in states.TRANSITIONS[Event.DEPENDENCY_EDITED] for other in dependencies.dependents(tx, task)
    ):
        raise Refusal(Code.DEPENDENCY_INVALID, "Another task depends on this one, so it cannot recur.")
    edited = move(
        tx, task, Event.EDITED, context, result_attempt=None, runs_on=content.spec.destination(task.machine), **columns
    )
    dependencies.link(tx, edited, task.spec)
    return edited, dependencies.pass_on_edit(tx, edited, context)


def plan(tx: Tx, task: Task, context: RuleContext) -> Task:
    return move(tx, task, Event.PLANNED, context)


def approve(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> Task:
    _require_unrevised(tx, task)
    return move(tx, task, Event.APPROVED, context, **_queueing(tx, task, site, context.now))


def requeue(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> Task:
    """A batch keeps its reviewers' findings, if they have any, and repeats only its synthesis."""
    _require_unrevised(tx, task)
    has_findings = any(child.status is Status.COMPLETED for child in rows.subtasks(tx, task))
    subtask_round = task.subtask_round if has_findings else None
    return move(
        tx, task, Event.REQUEUED, context, subtask_round=subtask_round, **_queueing(tx, task, site, context.now)
    )


def return_to_draft(tx: Tx, task: Task, context: RuleContext) -> Task:
    return move(tx, task, Event.WITHDRAWN, context)


def require_waiting(task: Task) -> None:
    states.after(Event.AUTHORIZED, task.status)
    if task.waiting_since is None:
        raise Refusal(Code.TASK_AUTHORIZATION_NOT_REQUIRED)


def authorize(tx: Tx, task: Task, context: RuleContext) -> Task:
    require_waiting(task)
    task.require_understood()
    return move(
        tx, task, Event.AUTHORIZED, context, authorized_digest=task.digest, waiting_since=None, waiting_expires_at=None
    )


def deny(tx: Tx, task: Task, context: RuleContext) -> Task:
    return move(tx, task, Event.DENIED, context)


def archive(tx: Tx, task: Task, reason: str, context: RuleContext) -> Task:
    if any(child.status is Status.ACTIVE for child in rows.subtasks(tx, task)):
        raise Refusal(Code.TASK_STATE_REFUSED, "Its subtasks are running. Cancel it first, and wait for them to end.")
    waiting = [*dependencies.dependents(tx, task), *([rows.get(tx, task.parent_id)] if task.parent_id else [])]
    if any(other.status in states.UNDER_WAY for other in waiting):
        raise Refusal(Code.TASK_STATE_REFUSED, "Another task waits on it.")
    if task.status is Status.QUEUED:
        task = rows.cancel(tx, task, context)
    return move(tx, task, Event.ARCHIVED, context, note=reason)


def reassess(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> Task:
    """Judge a queued task again, by the site as it is now."""
    standing = _standing(tx, task, site, context.now)
    if all(getattr(task, column) == value for column, value in standing.items()):
        return task
    return move(tx, task, Event.REASSESSED, context, note=standing["risk_reason"], **standing)


def withdraw_consent(tx: Tx, task: Task, reason: str, site: RunSite, context: RuleContext) -> Task:
    standing = _standing(tx, msgspec.structs.replace(task, authorized_digest=None), site, context.now)
    return move(tx, task, Event.REASSESSED, context, note=reason, **standing)


def end_wait(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> Task:
    """Nobody answered. A recurrence skips what has come due and asks again; anything else goes back to draft."""
    if (schedule := task.spec.recurrence) is None or task.occurrence_at is None:
        return move(tx, task, Event.WAIT_EXPIRED, context)
    following = schedule.next_after(context.now, task.occurrence_at)
    standing = _standing(
        tx, msgspec.structs.replace(task, waiting_since=None, occurrence_at=following), site, context.now
    )
    return occurrences.skip(tx, task, following, "Nobody gave consent in time.", context, **standing)


def amendment(task: Task, spec: Spec, site: RunSite) -> dict[str, Any]:
    """The changes for a task that turns out to reach further than it said. No consent covers that."""
    content = msgspec.structs.replace(task.content, spec=spec)
    columns = _columns(task.id, task.workspace, content, site)
    return columns | {"approved_digest": columns["digest"], "authorized_digest": None}


def _standing(tx: Tx, task: Task, site: RunSite, now: Instant) -> dict[str, Any]:
    """The columns that say how risky a queued task is, and whether it must wait for a person."""
    assessment = risk.assess(task.spec, task.workspace, site)
    # A yes to a form that promised a sandbox is no yes to running without one.
    consent = None if task.sandboxed and not assessment.sandboxed else task.authorized_digest
    since = expires_at = None
    if assessment.risk == "high" and consent != task.digest:
        limit = round(site.config.approval_wait_hours * HOUR)
        since, expires_at = task.waiting_since, task.waiting_expires_at
        if since is None:
            # A person may answer from now on, but their time runs only once the task is due.
            since, expires_at = now, max(now, task.occurrence_at or now) + limit if limit else None
    elif consent == task.digest:
        # Nor does a yes cover a default cap that was raised after it.
        allowed = min(filter(None, (assessment.cap_nanodollars, task.cap_nanodollars)), default=None)
        assessment = msgspec.structs.replace(assessment, cap_nanodollars=allowed)
    elif (task.occurrence_at or now) <= now and funding.lacks_allowance(tx, task, site.config, now):
        assessment = msgspec.structs.replace(assessment, risk_reason=funding.ALLOWANCE_SPENT)
        since, expires_at = task.waiting_since or now, Period.DAILY.end(now)
    waiting = {"authorized_digest": consent, "waiting_since": since, "waiting_expires_at": expires_at}
    return msgspec.structs.asdict(assessment) | waiting


def _require_unrevised(tx: Tx, task: Task) -> None:
    if any(other.status in states.UNDER_WAY for other in rows.TASKS.all(tx, "WHERE revises_task_id = ?", task.id)):
        raise Refusal(Code.TASK_STATE_REFUSED, "A revision of this task is under way. Cancel that one first.")


def _queueing(tx: Tx, task: Task, site: RunSite, now: Instant) -> dict[str, Any]:
    source = rows.get(tx, task.revises_task_id) if task.revises_task_id else None
    if source and source.status in states.UNDER_WAY:
        raise Refusal(Code.TASK_STATE_REFUSED, "The task that this one revises can still run. Cancel that one first.")
    funding.require_possible(tx, task)
    occurrence = None
    # A one-off that failed has had its time, so a requeue means now.
    if (schedule := task.spec.schedule) and (schedule.recurring or task.status is not Status.ERROR):
        if 0 < schedule.recurring_max_runs <= task.completed_runs:
            raise Refusal(Code.SCHEDULE_INVALID, "recurring_max_runs: it has had that many runs already.")
        # A revision of a recurrence goes on from where that was, and repeats none of its occurrences.
        inherited = (
            source.last_occurrence_at if source and source.known_spec.recurrence and schedule.recurring else None
        )
        occurrence = schedule.first(now, task.last_occurrence_at or inherited)
        task = msgspec.structs.replace(task, occurrence_at=occurrence)
    afresh = {"approved_digest": task.digest, "failures_in_a_row": 0, "result_attempt": None}
    return afresh | occurrences.heading_for(occurrence, now) | _standing(tx, task, site, now)


def _columns(task_id: str, workspace: str, content: Content, site: RunSite) -> dict[str, Any]:
    """The columns that follow from a task's content."""
    return {
        "title": content.title,
        "search_text": f"{task_id} {content.title.casefold()}",
        "urgency": _URGENCY[content.spec.priority],
        "digest": content.digest(workspace),
        "profile": content.spec.profile,
        **msgspec.structs.asdict(risk.assess(content.spec, workspace, site)),
        "spec_json": as_json(content.spec),
        "instructions": content.instructions,
    }
