"""What callers can do to a task. Each rule takes the task as it was just read, under the write lock."""

from typing import Any, get_args

import msgspec

from shared.base import ids
from shared.base.clock import HOUR, Instant
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.installation.invocation import solar
from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.spend.periods import Period
from shared.store import Tx
from shared.tasks import dependencies, funding, occurrences, risk, rows, search_index, states, trust
from shared.tasks.model import Content, Task
from shared.tasks.rows import move
from shared.tasks.spec import Priority, Spec
from shared.tasks.states import Event, Status

_URGENCY = {priority: rank for rank, priority in enumerate(get_args(Priority))}


def new(
    content: Content, workspace: str, channel: str, source: Task | None, site: RunSite, now: Instant, machine: str = ""
) -> Task:
    """Build a draft without storing it. `source` is the task that it revises, if any."""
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
        **content_columns(task_id, workspace, content, site),
    )


def add(tx: Tx, task: Task, context: RuleContext) -> Task:
    rows.add(tx, task, context)
    dependencies.link(tx, task)
    return task


def add_queued(tx: Tx, draft: Task, site: RunSite, context: RuleContext) -> Task:
    """Store a new task straight in the queue, with the checks of `approve`."""
    columns = _queueing_columns(tx, draft, site, context.now)
    return add(tx, msgspec.structs.replace(draft, status=Status.QUEUED, **columns), context)


def add_for_caller(tx: Tx, draft: Task, site: RunSite, context: RuleContext) -> Task:
    """Queue a new task that its own author claims in this transaction, and that therefore waits for no consent."""
    columns = _queueing_columns(tx, draft, site, context.now) | {"waiting_since": None, "waiting_expires_at": None}
    return add(tx, msgspec.structs.replace(draft, status=Status.QUEUED, **columns), context)


def edit(tx: Tx, task: Task, content: Content, site: RunSite, context: RuleContext) -> tuple[Task, list[str]]:
    """Change a task's content. A new title alone keeps its place and approval; any other change makes it a draft.

    Queued tasks that depend on it go back to draft too. Return the edited task and the ids of those tasks.
    """
    if task.status is Status.ACTIVE:
        raise Refusal(Code.TASK_ACTIVE_IMMUTABLE)
    if task.status not in states.TRANSITIONS[Event.EDITED]:
        raise Refusal(Code.TASK_NOT_EDITABLE)
    if content == task.content:
        raise Refusal(Code.NO_CHANGES)
    if content.instructions != task.instructions:
        # A run that had a reply would go on with the old conversation, and never hear the new instructions.
        content = msgspec.structs.replace(content, spec=msgspec.structs.replace(content.spec, replies=()))
    columns = content_columns(task.id, task.workspace, content, site)
    if columns["digest"] == task.digest:
        renamed = move(tx, task, Event.RENAMED, context, title=content.title, search_text=columns["search_text"])
        return renamed, []
    if content.spec.recurrence:
        for dependent in dependencies.dependents(tx, task):
            if dependent.status in states.TRANSITIONS[Event.DEPENDENCY_EDITED]:
                raise Refusal(Code.DEPENDENCY_INVALID, "Another task depends on this one, so it cannot recur.")
    runs_on = content.spec.destination(task.machine)
    edited = move(tx, task, Event.EDITED, context, result_attempt=None, runs_on=runs_on, **columns)
    dependencies.link(tx, edited, task.spec)
    return edited, dependencies.propagate_edit(tx, edited, context)


def plan(tx: Tx, task: Task, context: RuleContext) -> Task:
    return move(tx, task, Event.PLANNED, context)


def approve(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> Task:
    if task.waiting_since is not None:
        hint = f"It is queued, and waits for consent. The user gives that with `{solar()} approve {task.id[:8]}`."
        raise Refusal(Code.TASK_STATE_REFUSED, hint)
    require_unrevised(tx, task)
    return move(tx, task, Event.APPROVED, context, **_queueing_columns(tx, task, site, context.now))


def requeue(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> Task:
    """Queue a failed task again. A batch keeps any findings of its reviewers, and then repeats only its synthesis."""
    require_unrevised(tx, task)
    has_findings = any(child.status is Status.COMPLETED for child in rows.subtasks(tx, task))
    subtask_round = task.subtask_round if has_findings else None
    columns = _queueing_columns(tx, task, site, context.now)
    return move(tx, task, Event.REQUEUED, context, subtask_round=subtask_round, **columns)


def return_to_draft(tx: Tx, task: Task, context: RuleContext) -> Task:
    return move(tx, task, Event.WITHDRAWN, context)


def require_waiting(task: Task) -> None:
    """Refuse unless the task is queued and waits for a person's consent."""
    states.status_after(Event.AUTHORIZED, task.status)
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


def archive(tx: Tx, task: Task, reason: str | None, context: RuleContext, event: Event = Event.ARCHIVED) -> Task:
    if any(child.status is Status.ACTIVE for child in rows.subtasks(tx, task)):
        raise Refusal(Code.TASK_STATE_REFUSED, "Its subtasks are running. Cancel it first, and wait for them to end.")
    waiting = dependencies.dependents(tx, task)
    if task.parent_id:
        waiting.append(rows.get(tx, task.parent_id))
    if any(other.status in states.UNDER_WAY for other in waiting):
        raise Refusal(Code.TASK_STATE_REFUSED, "Another task waits on it.")
    if task.status is Status.QUEUED:
        task = rows.cancel(tx, task, context)
    return move(tx, task, event, context, note=reason)


def reassess(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> Task:
    """Assess a queued task's risk again, against the machine and the configuration as they are now."""
    if task.needs_answer:
        return task
    columns = consent_columns(tx, task, site, context.now)
    if all(getattr(task, column) == value for column, value in columns.items()):
        return task
    return move(tx, task, Event.REASSESSED, context, note=columns["risk_reason"], **columns)


def withdraw_consent(tx: Tx, task: Task, reason: str, site: RunSite, context: RuleContext) -> Task:
    unauthorized = msgspec.structs.replace(task, authorized_digest=None)
    columns = consent_columns(tx, unauthorized, site, context.now)
    return move(tx, task, Event.REASSESSED, context, note=reason, **columns)


def end_wait(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> Task:
    """End a wait for consent that nobody answered.

    A recurring task skips the occurrences that have come due, and asks again. Any other task goes back to draft.
    """
    schedule = task.spec.recurrence
    if schedule is None or task.occurrence_at is None:
        return move(tx, task, Event.WAIT_EXPIRED, context)
    next_occurrence = schedule.next_after(context.now, task.occurrence_at)
    rescheduled = msgspec.structs.replace(task, waiting_since=None, occurrence_at=next_occurrence)
    columns = consent_columns(tx, rescheduled, site, context.now)
    return occurrences.skip(tx, task, next_occurrence, "Nobody gave consent in time.", context, **columns)


def amended_columns(task: Task, spec: Spec, site: RunSite) -> dict[str, Any]:
    """Return the new columns of a task that turns out to reach further than its spec said. Its consent is dropped."""
    content = msgspec.structs.replace(task.content, spec=spec)
    columns = content_columns(task.id, task.workspace, content, site)
    return columns | {"approved_digest": columns["digest"], "authorized_digest": None}


def consent_columns(tx: Tx, task: Task, site: RunSite, now: Instant) -> dict[str, Any]:
    """Return the columns that say how risky a queued task is, and whether it must wait for a person."""
    assessment = risk.assess(task.spec, task.workspace, site)
    authorized_digest = task.authorized_digest
    if (task.sandboxed and not assessment.sandboxed) or (task.sealed and not assessment.sealed):
        # Consent to run in a sandbox is not consent to run without one, and the same goes for the seal.
        authorized_digest = None
    is_trusted = trust.covers(tx, task.spec, task.workspace, site.config, sealed=assessment.sealed)
    if is_trusted:
        assessment = msgspec.structs.replace(assessment, risk_reason=trust.COVERED)
    else:
        advice = trust.advice(tx, task.spec, task.workspace, site.config, sealed=assessment.sealed)
        if advice is not None:
            assessment = msgspec.structs.replace(assessment, risk_reason=f"{assessment.risk_reason} {advice}")
    due_at = task.occurrence_at or now
    waiting_since = waiting_expires_at = None
    if authorized_digest == task.digest:
        # Consent does not cover a default cap that was raised after it was given.
        lower_cap = min(filter(None, (assessment.cap_nanodollars, task.cap_nanodollars)), default=None)
        assessment = msgspec.structs.replace(assessment, cap_nanodollars=lower_cap)
    elif assessment.risk == "high" and not is_trusted:
        wait_limit = round(site.config.approval_wait_hours * HOUR)
        if task.waiting_since is not None:
            waiting_since = task.waiting_since
            waiting_expires_at = task.waiting_expires_at
        else:
            # A person may answer from now on, but the time limit starts only once the task is due.
            waiting_since = now
            waiting_expires_at = max(now, due_at) + wait_limit if wait_limit else None
    elif due_at <= now and funding.lacks_allowance(tx, task, site.config, now):
        assessment = msgspec.structs.replace(assessment, risk_reason=funding.ALLOWANCE_SPENT)
        waiting_since = task.waiting_since or now
        waiting_expires_at = Period.DAILY.end(now)
    return {
        **msgspec.structs.asdict(assessment),
        "authorized_digest": authorized_digest,
        "waiting_since": waiting_since,
        "waiting_expires_at": waiting_expires_at,
    }


def require_unrevised(tx: Tx, task: Task) -> None:
    revisions = rows.TASKS.all(tx, "WHERE revises_task_id = ?", task.id)
    if any(revision.status in states.UNDER_WAY for revision in revisions):
        raise Refusal(Code.TASK_STATE_REFUSED, "A revision of this task is under way. Cancel that one first.")


def _queueing_columns(tx: Tx, task: Task, site: RunSite, now: Instant) -> dict[str, Any]:
    """Check that a task may enter the queue, and return the columns that it gets there."""
    source = rows.get(tx, task.revises_task_id) if task.revises_task_id else None
    if source and source.status in states.UNDER_WAY:
        raise Refusal(Code.TASK_STATE_REFUSED, "The task that this one revises can still run. Cancel that one first.")
    funding.require_feasible_budget(tx, task)
    occurrence = None
    schedule = task.spec.schedule
    # A one-off task that failed or has a reply has already had its scheduled time, so it runs now.
    if schedule and (schedule.recurring or not (task.status is Status.ERROR or task.spec.replies)):
        if 0 < schedule.recurring_max_runs <= task.completed_runs:
            raise Refusal(Code.SCHEDULE_INVALID, "recurring_max_runs: it has had that many runs already.")
        inherited = None
        if source and source.known_spec.recurrence and schedule.recurring:
            # A revision of a recurring task goes on from where the original was, and repeats no occurrence.
            inherited = source.last_occurrence_at
        occurrence = schedule.first(now, task.last_occurrence_at or inherited)
        task = msgspec.structs.replace(task, occurrence_at=occurrence)
    fresh_start = {"approved_digest": task.digest, "failures_in_a_row": 0, "result_attempt": None}
    return fresh_start | occurrences.columns_for_next(occurrence, now) | consent_columns(tx, task, site, now)


def content_columns(task_id: str, workspace: str, content: Content, site: RunSite) -> dict[str, Any]:
    """Return the columns that are derived from a task's content."""
    return {
        "title": content.title,
        "search_text": search_index.search_text(task_id, content.title),
        "urgency": _URGENCY[content.spec.priority],
        "digest": content.digest(workspace),
        "profile": content.spec.profile,
        **msgspec.structs.asdict(risk.assess(content.spec, workspace, site)),
        "spec_json": as_json(content.spec),
        "instructions": content.instructions,
    }
