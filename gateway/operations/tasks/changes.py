"""The operations that change tasks."""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare, notice_channels
from gateway.operations.fields import Id, Instructions, Title, line
from gateway.operations.kinds import Prepared
from gateway.operations.tasks import agents
from gateway.operations.tasks.content import (
    NewTask,
    ResolvedFields,
    SpecFields,
    build_spec,
    inherited_spec,
    resolve_fields,
)
from gateway.operations.tasks.schedule import ScheduleFields, ScheduleView
from shared.base import paths, text
from shared.base.errors import Code, Refusal
from shared.consent import task_form
from shared.consent.approvals import Question
from shared.installation.machine import assumed_machine
from shared.records.workers import RunSite
from shared.store import Store, Tx, leases
from shared.tasks import dependencies, funding, hosts, lifecycle, rows, trust
from shared.tasks.model import Content, Task
from shared.tasks.runs import runs
from shared.tasks.runs.runs import Claim, RunMode
from shared.tasks.spec import split_agent
from shared.tasks.states import Status
from shared.tasks.summary import TaskState
from shared.tasks.trust import TrustTerms

RowVersion = Annotated[int, Meta(ge=1, description="The task's row_version when you last read it.")]

_VERSION_REFUSALS = (*rows.FIND_REFUSALS, Code.TASK_CHANGED)
_TRANSITION_REFUSALS = (*_VERSION_REFUSALS, Code.TASK_STATE_REFUSED)
_EDIT_REFUSALS = (*_VERSION_REFUSALS, Code.NO_CHANGES, Code.TASK_ACTIVE_IMMUTABLE, Code.TASK_NOT_EDITABLE)
_SPEC_REFUSALS = (
    Code.FOLDER_INVALID,
    Code.ACCESS_POLICY_INVALID,
    Code.REVIEW_INPUT_INVALID,
    Code.SCHEDULE_INVALID,
    Code.DEPENDENCY_INVALID,
    Code.CONTINUATION_INVALID,
)
_CREATE_REFUSALS = (*_SPEC_REFUSALS, Code.PROVIDER_UNAVAILABLE, Code.TASK_NOT_FOUND, Code.PROJECT_NOT_FOUND)


class TaskRef(Arguments, frozen=True, kw_only=True):
    task_id: Id
    expected_row_version: RowVersion


class TaskName(Arguments, frozen=True, kw_only=True):
    """A task, for an operation that is safe on whatever version it has."""

    task_id: Id
    expected_row_version: RowVersion | None = None


class CreateTask(NewTask, frozen=True, kw_only=True):
    queue: Annotated[bool, Meta(description="Queue it now, as task.approve would.")] = False


class TaskCreated(TaskState, kw_only=True):
    queued: bool
    queue_refused: str | None
    # The command by which Solar will judge a worktree's work, if it has one.
    check: str | None = None
    # Things that the caller should know, such as the uncommitted work that a worktree will not have.
    notes: list[str]
    schedule: ScheduleView | None


class UpdateTask(SpecFields, frozen=True, kw_only=True):
    task_id: Id
    expected_row_version: RowVersion
    title: Title | UnsetType = UNSET
    instructions: Instructions | UnsetType = UNSET


class TaskUpdated(TaskState, kw_only=True):
    approval_withdrawn: bool
    # The ids of the queued tasks that depend on this one, which the edit took back to draft.
    dependents_withdrawn: list[str]
    notes: list[str]
    schedule: ScheduleView | None


class Reschedule(ScheduleFields, frozen=True, kw_only=True):
    task_id: Id
    expected_row_version: RowVersion


class ArchiveTask(TaskRef, frozen=True, kw_only=True):
    reason: Annotated[str, line(300, "One line, kept in the history.")] | None = None


class RunInForeground(NewTask, frozen=True, kw_only=True):
    owner: Id
    # Whether the person has agreed to give the agent the secrets that the repository's .worktreeinclude names.
    with_secrets: bool = False


class TaskClaimed(TaskState, kw_only=True):
    claim: Claim
    notes: list[str]


def named_task(tx: Tx, ref: TaskRef | TaskName | UpdateTask, call: Call) -> Task:
    """Load the task, and refuse if it has changed since the caller read it."""
    task = rows.find(tx, ref.task_id, call.visibility)
    if ref.expected_row_version not in (None, task.row_version):
        raise Refusal(Code.TASK_CHANGED)
    return task


def _build_draft(tx: Tx, args: Prepared[NewTask, ResolvedFields], site: RunSite, call: Call) -> Task:
    """Build a new task from the caller's fields, without storing it."""
    fields = args.given
    revised_task = rows.find(tx, fields.revises_task_id, call.visibility) if fields.revises_task_id else None
    base, workspace = inherited_spec(tx, fields, call)
    if base is not None and base.replies:
        base = replace(base, replies=())  # A revision has a conversation of its own.
    content = Content(fields.title, fields.instructions, build_spec(tx, args, base, workspace, call))
    return lifecycle.new(content, workspace, call.caller.channel, revised_task, site, call.now, tx.machine)


async def _resolve_queued(store: Store, args: SpecFields, call: Call) -> ResolvedFields:
    """Resolve the fields of a task for the worker, with notes on a notice that has nowhere to go or a missing agent."""
    found = await resolve_fields(store, args, call)
    notes = []
    if args.notify_when and (note := await store.read(notice_channels.note_for_asker, call)):
        notes.append(note)
    others = {split_agent(agent)[0] for agent in (*(args.rivals or ()), *(args.fallback or ()))}
    if others and not args.worker:
        missing = others.difference(await agents.installed(store, others, call))
        notes += [f"{name} is not installed here, so its run will fail." for name in sorted(missing)]
    return replace(found, notes=[*found.notes, *notes]) if notes else found


@declare.prepared_write("task.create", CreateTask, refusals=_CREATE_REFUSALS, prepare=_resolve_queued)
def create_task(tx: Tx, args: Prepared[CreateTask, ResolvedFields], call: Call) -> TaskCreated:
    """Store a task as a draft, or queue it at once with queue=true.

    `provider` defaults to the configured or first installed agent, and `folder` to the workspace.
    `ask`, `review`, `review_batch` or read access confine it to reading, so that inside the workspace it needs no
    consent. Write scopes or `worktree` confine its writes. A task that declares nothing has its workspace to itself.
    A confined run reaches only its model and `hosts`. After workspace.trust, a worktree task needs no consent.
    Solar runs a worktree's `check` after the agent, and gives result.verdict. Its default is in .solar.toml.
    A worktree starts from `from_ref`, and from the work of the worktree tasks that it depends on.
    `rivals` each do the work under one budget, and `provider` recommends one. Landing one discards the rest.
    `revises_task_id` copies another task's settings, which explicit fields override, and leaves that task untouched.
    While that task can still run, the revision stays a draft and `queue_refused` says so.
    `budget_usd` is held from the budget before each run, which is stopped when it has cost that much.
    On a shared database it runs on this machine, unless `worker` names a label.
    `depends_on` waits for other tasks, and ends in dependency_failed if one does not complete.
    `continues_task_id` goes on with that task's conversation, and takes its provider, folder and access by default.
    """
    site = call.run_site(tx)
    draft = _build_draft(tx, args, site, call)
    queue_refusal = None
    task = None
    if args.given.queue:
        try:
            task = lifecycle.add_queued(tx, draft, site, call)
        except Refusal as refusal:
            queue_refusal = refusal
    if task is None:
        task = lifecycle.add(tx, draft, call)
    created = TaskCreated.of(
        task,
        call,
        queued=task.status is Status.QUEUED,
        queue_refused=str(queue_refusal.code) if queue_refusal else None,
        check=task.spec.check_command(sandboxed=task.sandboxed),
        notes=args.found.notes,
        schedule=ScheduleView.of(task, call.now),
    )
    if queue_refusal:
        created.next = f"{queue_refusal.hint} Then call task.approve to queue it."
    return created


@declare.prepared_write("task.update", UpdateTask, refusals=(*_EDIT_REFUSALS, *_SPEC_REFUSALS), prepare=_resolve_queued)
def update_task(tx: Tx, args: Prepared[UpdateTask, ResolvedFields], call: Call) -> TaskUpdated:
    """Edit a draft, planned or queued task.

    A queued task that is only renamed keeps its place and approval. Any other change returns it to draft and
    withdraws both its approval and a person's consent. Null clears a field that may be empty.
    """
    task = named_task(tx, args.given, call)
    spec = build_spec(tx, args, task.spec, task.workspace, call, task)
    content = Content(args.given.title or task.title, args.given.instructions or task.instructions, spec)
    edited, dependents = lifecycle.edit(tx, task, content, call.run_site(tx), call)
    withdrawn = task.status is Status.QUEUED and edited.status is Status.DRAFT
    updated = TaskUpdated.of(
        edited,
        call,
        approval_withdrawn=withdrawn,
        dependents_withdrawn=dependents,
        notes=args.found.notes,
        schedule=ScheduleView.of(edited, call.now),
    )
    if updated.dependents_withdrawn:
        updated.next += f" The queued tasks that depend on it ({len(dependents)}) are back in draft, and need that too."
    return updated


@declare.write("task.schedule", refusals=(*_EDIT_REFUSALS, Code.SCHEDULE_INVALID, Code.DEPENDENCY_INVALID))
def schedule_task(tx: Tx, args: Reschedule, call: Call) -> TaskUpdated:
    """Say when a draft, planned or queued task runs: once or again and again. It is left a draft, for task.approve.

    Give `run_at` for one instant; `cron`; `scheduled_time` and `scheduled_timezone`, with `scheduled_weekdays` and
    `recurring` if wanted; or `recurring` alone for a run every `recurring_min_interval` seconds. A field that is left
    out keeps its value. No run starts early or beside the last. One consent covers every run until the task is edited.
    """
    as_update = UpdateTask(task_id=args.task_id, expected_row_version=args.expected_row_version, schedule=args)
    return update_task(tx, Prepared(as_update, ResolvedFields()), call)


@declare.write("task.plan", refusals=_TRANSITION_REFUSALS, roles=declare.OPERATOR_ONLY)
def plan_task(tx: Tx, args: TaskRef, call: Call) -> TaskState:
    """Mark a draft as planned."""
    return TaskState.of(lifecycle.plan(tx, named_task(tx, args, call), call), call)


@declare.write("task.approve", refusals=(*_TRANSITION_REFUSALS, Code.BUDGET_DENIED))
def approve_task(tx: Tx, args: TaskRef, call: Call) -> TaskState:
    """Queue a draft or planned task, exactly as it is stored.

    A high-risk task then waits for task.authorize_run. A revision is refused while its source can still run.
    """
    return TaskState.of(lifecycle.approve(tx, named_task(tx, args, call), call.run_site(tx), call), call)


@declare.write("task.return_to_draft", refusals=_TRANSITION_REFUSALS)
def return_to_draft(tx: Tx, args: TaskRef, call: Call) -> TaskState:
    """Withdraw a queued or failed task's approval. It keeps its id, history and results."""
    return TaskState.of(lifecycle.return_to_draft(tx, named_task(tx, args, call), call), call)


@declare.write("task.cancel", refusals=_TRANSITION_REFUSALS)
def cancel_task(tx: Tx, args: TaskRef, call: Call) -> TaskState:
    """Cancel a queued task, or ask for an active one to be stopped.

    An active task becomes `cancelled` once its processes have ended; task.wait returns then.
    """
    return TaskState.of(rows.cancel(tx, named_task(tx, args, call), call), call)


@declare.write("task.requeue", refusals=(*_TRANSITION_REFUSALS, Code.BUDGET_DENIED))
def requeue_task(tx: Tx, args: TaskRef, call: Call) -> TaskState:
    """Queue a failed task again.

    It keeps a person's consent, unless its last run's outcome is unknown. Earlier runs keep their results.
    A recurrence goes on with its next occurrence; anything else runs now.
    """
    return TaskState.of(lifecycle.requeue(tx, named_task(tx, args, call), call.run_site(tx), call), call)


@declare.write("task.archive", refusals=_TRANSITION_REFUSALS)
def archive_task(tx: Tx, args: ArchiveTask, call: Call) -> TaskState:
    """Put away a task that is not running, keeping its history and results. A queued one is cancelled first."""
    return TaskState.of(lifecycle.archive(tx, named_task(tx, args, call), args.reason, call), call)


def _authorize_question(tx: Tx, args: TaskRef, call: Call) -> Question:
    task = named_task(tx, args, call)
    lifecycle.require_waiting(task)
    return Question(task_form.describe(task), task)


@declare.consented_write(
    "task.authorize_run",
    refusals=(*_TRANSITION_REFUSALS, Code.TASK_AUTHORIZATION_NOT_REQUIRED),
    question=_authorize_question,
)
def authorize_run(tx: Tx, args: TaskRef, call: Call) -> TaskState:
    """Ask the user to let a task that is awaiting_approval run, exactly as it is stored.

    The client shows them a form. Where it cannot, the refusal says how they can decide in a terminal.
    An edit withdraws the consent.
    """
    # Recording the person's answer has already authorized the task. This only checks that the authorization holds.
    task = rows.find(tx, args.task_id, call.visibility)
    if not task.is_authorized:
        raise Refusal(Code.TASK_CHANGED)
    return TaskState.of(task, call)


@declare.prepared_write(
    "task.run", RunInForeground, refusals=_CREATE_REFUSALS, prepare=resolve_fields, roles=declare.OPERATOR_ONLY
)
def run_in_foreground(tx: Tx, args: Prepared[RunInForeground, ResolvedFields], call: Call) -> TaskClaimed:
    """Create a task and claim it for the caller's own child process.

    The caller could have started that process themselves, so nobody is asked, and no consent is kept for a later run.
    """
    # The child probes the sandbox itself, and does not run a confined task without one.
    site = RunSite(assumed_machine(call.home), call.config)
    draft = _build_draft(tx, args, site, call)
    if draft.spec.has_subtasks:
        raise Refusal(
            Code.REVIEW_INPUT_INVALID, "A batch, or a task with rivals, needs the worker's pool. Queue it instead."
        )
    if draft.spec.worker:
        raise Refusal(Code.TASK_STATE_REFUSED, "A task that names a worker's label needs that worker. Queue it.")
    if draft.spec.schedule or draft.spec.retries or dependencies.first_unmet(tx, draft):
        raise Refusal(Code.TASK_STATE_REFUSED, "A schedule, retries or waiting for a task need the worker. Queue it.")
    if args.given.fallback:
        raise Refusal(Code.TASK_STATE_REFUSED, "A fallback needs the worker. Queue it.")
    if not args.given.with_secrets:
        _refuse_repositorys_requests(tx, draft)
    queued = lifecycle.add_for_caller(tx, draft, site, call)
    offer = funding.offer(tx, queued, call.config, call.now, unattended=False)
    if isinstance(offer, funding.Shortage):
        raise Refusal(Code.BUDGET_DENIED, offer.in_words(call.now))
    if tx.machine:
        # The lease is taken here, because the child process that will renew it has yet to start.
        leases.take(tx, args.given.owner, call.config.lease_seconds, call.now)
    task, claim = runs.begin(tx, queued, RunMode.FOREGROUND, args.given.owner, offer, call)
    return TaskClaimed.of(task, call, claim=claim, notes=args.found.notes)


def _refuse_repositorys_requests(tx: Tx, task: Task) -> None:
    """Refuse a task that would get secrets or hosts which the repository asks for, and no person has agreed to."""
    settings = task.spec.from_repository(sandboxed=task.sandboxed)
    given = trust.get(tx, task.spec.git_folder) if task.spec.git_folder else None
    trusted = given.terms if given else TrustTerms()
    secrets = [path for path in settings.included if paths.hidden_part(path) and path not in trusted.included]
    # A task's own hosts take the place of its repository's.
    other_hosts = [] if task.spec.hosts else [host for host in settings.hosts if not hosts.covers(trusted.hosts, host)]
    requests = []
    if secrets:
        requests.append(f"The repository's .worktreeinclude gives the agent these secrets: {', '.join(secrets)}.")
    if other_hosts:
        requests.append(f"The repository's .solar.toml lets the agent reach these hosts: {', '.join(other_hosts)}.")
    if requests:
        raise Refusal(Code.TERMINAL_REQUIRED, text.reveal_invisible(text.on_one_line(" ".join(requests))))
