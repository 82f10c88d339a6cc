"""The views of one task that `task.get` returns. Each has a Struct, and a function in `VIEWS` that builds it."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Literal, Self, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.calls import paging
from gateway.calls.arguments import Arguments, invalid
from gateway.calls.call import Call
from gateway.library import sections
from gateway.operations.fields import Cursor, Id, between, line
from gateway.operations.tasks import logs
from gateway.operations.tasks.diff import DiffView
from gateway.operations.tasks.results import RunResult, result_of
from gateway.operations.tasks.schedule import ScheduleView
from shared.base import limits, text
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.base.money import usd
from shared.installation.config import Config
from shared.installation.providers import SHELL
from shared.store import Tx
from shared.tasks import rows
from shared.tasks.endings import Checkpoint, Outcome
from shared.tasks.model import Task, TaskEvent
from shared.tasks.queueing import admission
from shared.tasks.queueing.pool import Blocker
from shared.tasks.runs import metering, runs
from shared.tasks.spec import Priority, Review, RunProfile, Spec
from shared.tasks.states import Event, Status
from shared.tasks.summary import TaskState, runs_on_suffix

ViewName: TypeAlias = Literal["detail", "instructions", "config", "status", "result", "error", "history", "log", "diff"]

_STATUS_EVENTS = 10
_HISTORY_EVENTS = 100
_SECTION_TITLES = 25
_TITLE_CHARS = 200
_EXCERPT_CHARS = 80


class GetTask(Arguments, frozen=True, kw_only=True):
    task_id: Id
    view: ViewName = "detail"
    section: Annotated[str, line(_TITLE_CHARS, "With view=instructions: the title of one Markdown heading.")] | None = (
        None
    )
    attempt: Annotated[int, between(1, 1_000_000, "Which run; the latest by default.")] | None = None
    cursor: Cursor | None = None

    def check(self) -> None:
        """Refuse an argument that does not apply to the chosen view."""
        for name, views in _VIEWS_BY_ARGUMENT.items():
            if getattr(self, name) is not None and self.view not in views:
                raise invalid(f"arguments.{name}", f"only with view {' or '.join(views)}.")


_VIEWS_BY_ARGUMENT = {
    "section": ("instructions",),
    "attempt": ("result", "error", "log"),
    "cursor": ("instructions", "result", "history", "log", "diff"),
}


class TaskEventItem(Struct):
    at: datetime
    event: Event
    from_status: Status | None
    to_status: Status
    row_version: int
    actor: str
    trace_id: str
    digest: str
    note: str | None

    @classmethod
    def of(cls, event: TaskEvent) -> Self:
        return msgspec.convert(msgspec.structs.asdict(event) | {"at": to_datetime(event.at)}, cls)


class TaskView(TaskState, kw_only=True, tag_field="view"):
    pass


class DetailView(TaskView, kw_only=True, tag="detail"):
    workspace: str
    # On a shared database, these are the machine where the task was made and the worker label that it names.
    machine: str | None
    worker: str | None
    folder: str
    provider: str
    model: str | None
    budget_usd: float | None
    priority: Priority
    profile: RunProfile
    sandboxed: bool
    sealed: bool
    parent_task_id: str | None
    origin_channel: str
    created_at: datetime
    updated_at: datetime
    approved_digest: str | None
    authorized_digest: str | None
    revises_digest: str | None
    archived_reason: str | None
    object: str | None
    scope: str | None
    effect: str | None
    planet: str | None
    agent: str | None
    responsibility: str | None
    schedule: ScheduleView | None
    recurring_run_count: int
    recurring_last_run: datetime | None
    depends_on: list[str]
    continues_task_id: str | None
    retries: int
    retries_used: int
    attempts: int
    checkpoint: Checkpoint | None


def _detail_view(tx: Tx, task: Task, args: GetTask, call: Call) -> DetailView:
    spec = task.known_spec
    run = runs.of_task(tx, task)
    archive_event = _last_events(tx, task, 1)[0] if task.status is Status.ARCHIVED else None
    return DetailView.of(
        task,
        call,
        workspace=task.workspace,
        machine=task.machine or None,
        worker=spec.worker,
        folder=spec.folder,
        provider=spec.provider,
        model=spec.model,
        budget_usd=spec.budget_usd,
        priority=spec.priority,
        profile=task.profile,
        sandboxed=task.sandboxed,
        sealed=task.sealed,
        parent_task_id=task.parent_id,
        origin_channel=task.origin_channel,
        created_at=to_datetime(task.created_at),
        updated_at=to_datetime(task.updated_at),
        approved_digest=task.approved_digest,
        authorized_digest=task.authorized_digest,
        revises_digest=task.revises_digest,
        archived_reason=archive_event.note if archive_event else None,
        object=spec.object,
        scope=spec.scope,
        effect=spec.effect,
        planet=spec.planet,
        agent=spec.agent,
        responsibility=spec.responsibility,
        schedule=ScheduleView.of(task, call.now),
        recurring_run_count=task.completed_runs,
        recurring_last_run=to_datetime(task.last_occurrence_at),
        depends_on=[dependency.task_id for dependency in spec.depends_on],
        continues_task_id=spec.continues.task_id if spec.continues else None,
        retries=spec.retries,
        retries_used=task.retries_used,
        attempts=run.attempt if run else 0,
        checkpoint=Checkpoint(run.conversation_id, run.progress) if run else None,
    )


class InstructionsView(TaskView, kw_only=True, tag="instructions"):
    instructions: str
    sections: list[str]
    next_cursor: str | None


def _instructions_view(tx: Tx, task: Task, args: GetTask, call: Call) -> InstructionsView:
    # A shell script has no sections: a line that starts with # is a comment there, and not a heading.
    by_title = {} if task.known_spec.provider == SHELL else sections.by_title(task.instructions)
    if args.section is not None and args.section not in by_title:
        raise Refusal(Code.UNKNOWN_SECTION)
    digest, start = paging.decode_cursor(args.cursor, tuple[str, int]) if args.cursor else (task.digest, 0)
    if digest != task.digest:
        raise Refusal(Code.TASK_CHANGED, "It was edited between two pages. Read it again from the first.")
    body = task.instructions if args.section is None else by_title[args.section]
    page, next_cursor = paging.text_page(list(enumerate(text.chunks(body)))[start:], digest)
    titles = []
    if start == 0:
        titles = [title for title in by_title if len(title) <= _TITLE_CHARS][:_SECTION_TITLES]
    return InstructionsView.of(task, call, instructions=page, sections=titles, next_cursor=next_cursor)


class ConfigView(TaskView, kw_only=True, tag="config"):
    config: Spec
    # The names of settings that a newer version of Solar wrote, and that `config` lacks.
    unknown_settings: tuple[str, ...]


def _config_view(tx: Tx, task: Task, args: GetTask, call: Call) -> ConfigView:
    spec = task.known_spec
    if spec.review:
        spec = replace(spec, review=_shorten_review(spec.review))
    spec = replace(spec, replies=_excerpts(spec.replies))
    return ConfigView.of(task, call, config=spec, unknown_settings=task.unknown_settings)


def _shorten_review(review: Review) -> Review:
    """Cut the review's long texts to their beginnings, so that the settings fit a page."""
    evidence = tuple(replace(item, content=item.content[:_EXCERPT_CHARS]) for item in review.evidence)
    reviewers = tuple(replace(item, instructions=item.instructions[:_EXCERPT_CHARS]) for item in review.reviewers)
    review = replace(review, evidence=evidence, reviewers=reviewers)
    if len(msgspec.json.encode(review)) <= limits.PAGE_BYTES:
        return review
    reviewers = tuple(replace(reviewer, rules=_excerpts(reviewer.rules)) for reviewer in reviewers)
    return replace(review, rules=_excerpts(review.rules), reviewers=reviewers)


def _excerpts(rules: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(rule[:_EXCERPT_CHARS] for rule in rules)


class RunItem(Struct):
    attempt: int
    lane: runs.RunMode
    machine: str | None
    pid: int | None
    started_at: datetime
    ended_at: datetime | None
    outcome: Outcome | None
    # While the run goes on, this is its cost so far.
    cost_usd: float | None
    budget_usd: float | None

    @classmethod
    def of(cls, run: runs.Run, allowance: metering.SpendAllowance | None) -> Self:
        return cls(
            attempt=run.attempt,
            lane=run.lane,
            machine=run.machine or None,
            pid=run.pid,
            started_at=to_datetime(run.started_at),
            ended_at=to_datetime(run.ended_at),
            outcome=run.outcome,
            cost_usd=usd(allowance.spent) if allowance else None,
            budget_usd=usd(allowance.cap) if allowance else None,
        )


class StatusView(TaskView, kw_only=True, tag="status"):
    # The first three fields say why a queued task is not running.
    blocked_by: str | None
    blocked_detail: str | None
    blocking_task_id: str | None
    subtask_ids: list[str]
    run: RunItem | None
    events: list[TaskEventItem]


def blocker_of(tx: Tx, task: Task, call: Call) -> Blocker | None:
    """Return what keeps a queued task from running, if anything does."""
    if task.status is not Status.QUEUED:
        return None
    where = runs_on_suffix(task.runs_on)
    no_worker = None if call.has_worker(task.runs_on) else Blocker("no_worker", f"No worker is running{where}.")
    config = Config() if isinstance(call.loaded_config, Refusal) else call.config
    return admission.blocker(tx, task, config, call.now) or no_worker


def _status_view(tx: Tx, task: Task, args: GetTask, call: Call) -> StatusView:
    blocker = blocker_of(tx, task, call)
    run = runs.of_task(tx, task)
    events = [TaskEventItem.of(event) for event in _last_events(tx, task, _STATUS_EVENTS)]
    return StatusView.of(
        task,
        call,
        blocked_by=blocker.reason if blocker else None,
        blocked_detail=blocker.detail if blocker else None,
        blocking_task_id=blocker.task_id if blocker else None,
        subtask_ids=[child.id for child in rows.subtasks(tx, task)],
        run=RunItem.of(run, metering.get_allowance(tx, run.id)) if run else None,
        events=events,
    )


class ResultView(TaskView, kw_only=True, tag="result"):
    result: RunResult | None


def _result_view(tx: Tx, task: Task, args: GetTask, call: Call) -> ResultView:
    return ResultView.of(task, call, result=result_of(tx, task, call, args.attempt, args.cursor))


class ErrorItem(Struct):
    attempt: int
    at: datetime | None
    outcome: Outcome | None
    error_code: str
    error: str | None
    exit_code: int | None


class ErrorView(TaskView, kw_only=True, tag="error"):
    errors: list[ErrorItem]


def _error_view(tx: Tx, task: Task, args: GetTask, call: Call) -> ErrorView:
    """Show a run's error. Once a task is requeued, its earlier errors can be reached only by `attempt`."""
    awaits_retry = task.status is Status.QUEUED and (task.retries_used or task.deferrals)
    run = runs.of_task(tx, task, args.attempt) if args.attempt or awaits_retry else runs.current(tx, task)
    report = run.known_report if run else None
    if not (run and report and report.error_code):
        return ErrorView.of(task, call, errors=[])
    error = ErrorItem(
        attempt=run.attempt,
        at=to_datetime(run.ended_at),
        outcome=run.outcome,
        error_code=report.error_code,
        error=report.error,
        exit_code=report.exit_code,
    )
    return ErrorView.of(task, call, errors=[error])


class HistoryView(TaskView, kw_only=True, tag="history"):
    count: int
    # The newest event comes first.
    events: list[TaskEventItem]
    next_cursor: str | None


def _history_view(tx: Tx, task: Task, args: GetTask, call: Call) -> HistoryView:
    before = paging.decode_cursor(args.cursor, int) if args.cursor else task.row_version + 1
    history = rows.history(tx, task, before_version=before, limit=_HISTORY_EVENTS + 1)
    events, next_cursor = paging.page(history, _HISTORY_EVENTS, TaskEventItem.of, lambda event: event.row_version)
    return HistoryView.of(task, call, count=task.row_version, events=events, next_cursor=next_cursor)


def _last_events(tx: Tx, task: Task, limit: int) -> list[TaskEvent]:
    return rows.history(tx, task, before_version=task.row_version + 1, limit=limit)


class LogView(TaskView, kw_only=True, tag="log"):
    attempt: int | None
    text: str
    # While the run goes on, this is its cost so far.
    cost_usd: float | None = None
    # There is a cursor for as long as the log has more, or the run may write more.
    next_cursor: str | None


def _log_view(tx: Tx, task: Task, args: GetTask, call: Call) -> LogView:
    attempt, offset = paging.decode_cursor(args.cursor, tuple[int, int]) if args.cursor else (args.attempt, 0)
    run = runs.of_task(tx, task, attempt)
    if run is None:
        return LogView.of(task, call, attempt=None, text="", next_cursor=None)
    if run.machine != tx.machine:
        raise Refusal(Code.LOG_ELSEWHERE, f"It is on {run.machine}. {Code.LOG_ELSEWHERE.hint}")
    page, offset, at_end = logs.read_page(call.home.run_log(run.id), offset)
    next_cursor = None if at_end and run.ended_at else paging.encode_cursor((run.attempt, offset))
    allowance = None if run.ended_at else metering.get_allowance(tx, run.id)
    cost = allowance.spent if allowance else run.known_report.cost_nanodollars
    return LogView.of(task, call, attempt=run.attempt, text=page, cost_usd=usd(cost), next_cursor=next_cursor)


AnyView: TypeAlias = (
    DetailView | InstructionsView | ConfigView | StatusView | ResultView | ErrorView | HistoryView | LogView | DiffView
)

# The diff is not here, because it is read from the repository and not from the store.
VIEWS: dict[ViewName, Callable[[Tx, Task, GetTask, Call], AnyView]] = {
    "detail": _detail_view,
    "instructions": _instructions_view,
    "config": _config_view,
    "status": _status_view,
    "result": _result_view,
    "error": _error_view,
    "history": _history_view,
    "log": _log_view,
}
