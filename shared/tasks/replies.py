"""Replies: answering an agent's question, asking it for more, or steering it while it runs.

A reply makes no new task. It goes into the task's spec, so the digest changes and no earlier consent covers it, and the
task returns to the queue. Its next run goes on with the same conversation, on the same branch, under a cap of its own.

A task that is running stays active. Its runner sees the reply, stops the agent and brings its edits out, and the run's
ending puts the task back in the queue (`shared.tasks.runs.after_run`).
"""

from msgspec.structs import replace

from shared.base.errors import Code, Refusal
from shared.installation.providers import SHELL
from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.store import Tx
from shared.tasks import dependencies, funding, lifecycle, rows
from shared.tasks.model import Task
from shared.tasks.runs import runs
from shared.tasks.runs.runs import Run
from shared.tasks.states import Event, Status

REPLY_CHARS = 20_000

_MOST_UNHEARD = 10
# The history keeps this much of each reply.
_NOTE_CHARS = 2000
_CONSENT_WITHDRAWN = "A task that it depends on got a reply that no person has seen."


def add(tx: Tx, task: Task, text: str, site: RunSite, context: RuleContext, *, is_from_owner: bool) -> Task:
    """Give the task a reply, and return its next version."""
    run = runs.of_task(tx, task)
    _require_open_to_replies(tx, task, run)
    unheard = task.spec.replies if _has_unheard_replies(task, run) else ()
    if len(unheard) >= _MOST_UNHEARD:
        raise Refusal(Code.TASK_STATE_REFUSED, f"Its agent has yet to hear {_MOST_UNHEARD} replies. Wait for it.")
    content = replace(task.content, spec=replace(task.spec, replies=(*unheard, text)))
    columns = lifecycle.content_columns(task.id, task.workspace, content, site)
    columns |= {"approved_digest": columns["digest"], "authorized_digest": None}
    replied = replace(task, **columns, waiting_since=None)
    funding.require_feasible_budget(tx, replied)
    consent = lifecycle.consent_columns(tx, replied, site, context.now)
    if task.status is Status.ACTIVE:
        # The run goes on as it was confined, until it has stopped. The next claim judges the reply.
        columns = {name: columns[name] for name in ("digest", "approved_digest", "authorized_digest", "spec_json")}
    else:
        columns |= consent
        if run is not None:
            # The conversation and the branch are on the machine of the last run.
            columns |= {"runs_on": run.machine, "retries_used": 0, "deferrals": 0, "occurrence_at": None}
            columns |= {"parked_for": None, "parked_until": None}
    moved = rows.move(tx, task, Event.REPLIED, context, note=text[:_NOTE_CHARS], **columns)
    if not is_from_owner and consent["waiting_since"] is None:
        _withdraw_dependents_consent(tx, moved, site, context)
    return moved


def needs_consent(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> bool:
    """Return whether a task's reply waits for a person, or will once the run that it steers has stopped."""
    return lifecycle.consent_columns(tx, task, site, context.now)["waiting_since"] is not None


def _require_open_to_replies(tx: Tx, task: Task, run: Run | None) -> None:
    spec = task.spec
    is_new_draft = task.status is Status.DRAFT and task.result_attempt is None and not spec.replies
    problem = None
    if spec.provider == SHELL:
        problem = "A script has no conversation."
    elif spec.rivals:
        problem = "Its rivals do the work. Reply to one of them, by its own id."
    elif spec.recurrence or spec.reviewers or (task.parent_id and spec.review) or task.status is Status.ARCHIVED:
        problem = "An archived or recurring task, or a batch, takes no reply. Make a task with continues_task_id."
    elif (run is None and task.status is not Status.QUEUED) or is_new_draft:
        problem = "It has not run as it now stands, so there is nothing to reply to. Change its instructions instead."
    elif task.cancel_requested_at is not None:
        problem = "It is being cancelled. Reply once it has stopped."
    if problem:
        raise Refusal(Code.TASK_STATE_REFUSED, problem)
    lifecycle.require_unrevised(tx, task)


def _has_unheard_replies(task: Task, run: Run | None) -> bool:
    """Return whether the replies in the task's spec are still on their way to its agent."""
    if task.status is Status.ACTIVE:
        return task.is_steered or run is None or run.conversation_id is None
    return task.status is Status.QUEUED and not task.needs_answer


def _withdraw_dependents_consent(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> None:
    """A person allowed those tasks to act on this one's result, and a client alone has now changed what that is."""
    for dependent in dependencies.all_dependents(tx, task):
        if dependent.is_authorized and dependent.status is Status.QUEUED:
            lifecycle.withdraw_consent(tx, dependent, _CONSENT_WITHDRAWN, site, context)
        elif dependent.is_authorized and dependent.status is Status.ERROR:
            rows.move(tx, dependent, Event.DEPENDENCY_EDITED, context, note=_CONSENT_WITHDRAWN, authorized_digest=None)
