"""The operations that find, read and wait for tasks."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Self

import anyio
from msgspec import Meta, Struct

from gateway.calls import paging
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Cursor, Id, Moment, PageLimit, Query, between
from gateway.operations.tasks.diff import ReadDiff, read_diff
from gateway.operations.tasks.results import RunResult, result_of
from gateway.operations.tasks.views import VIEWS, AnyView, GetTask, blocker_of
from shared.base import limits
from shared.base.clock import SECOND, from_datetime, to_datetime
from shared.base.errors import Code, Refusal
from shared.processes import locks
from shared.store import Store, Tx
from shared.tasks import rows, states
from shared.tasks.model import Parking, Task
from shared.tasks.runs import runs
from shared.tasks.search import MAX_COUNTED, Position, TaskSearch, words_of
from shared.tasks.spec import Priority
from shared.tasks.states import Status
from shared.tasks.summary import TaskState


class ListTasks(Arguments, frozen=True, kw_only=True):
    query: Query = ""
    state: Status | None = None
    since: Moment | None = None
    limit: PageLimit = 10
    cursor: Cursor | None = None


class TaskItem(Struct):
    task_id: str
    title: str
    status: Status
    row_version: int
    priority: Priority
    provider: str
    workspace: str
    # The top of the task's repository if Solar knows it, and otherwise its folder.
    repository: str
    needs_answer: bool
    waits_for_budget: bool
    updated_at: datetime
    awaiting_approval: bool
    waiting_since: datetime | None
    waiting_expires_at: datetime | None
    revises_task_id: str | None
    parent_task_id: str | None
    schedule: str | None
    recurring: bool
    recurring_run_count: int
    recurring_last_run: datetime | None
    next_run_at: datetime | None

    @classmethod
    def of(cls, task: Task) -> Self:
        spec = task.known_spec
        return cls(
            task_id=task.id,
            title=task.title,
            status=task.status,
            row_version=task.row_version,
            priority=spec.priority,
            provider=spec.provider,
            workspace=task.workspace,
            repository=spec.checkout,
            needs_answer=task.needs_answer,
            waits_for_budget=task.waits_for_budget,
            updated_at=to_datetime(task.updated_at),
            awaiting_approval=task.waiting_since is not None,
            waiting_since=to_datetime(task.waiting_since),
            waiting_expires_at=to_datetime(task.waiting_expires_at),
            revises_task_id=task.revises_task_id,
            parent_task_id=task.parent_id,
            schedule=spec.schedule.in_words() if spec.schedule else None,
            recurring=spec.recurrence is not None,
            recurring_run_count=task.completed_runs,
            recurring_last_run=to_datetime(task.last_occurrence_at),
            next_run_at=to_datetime(task.parked_until),
        )


class TaskPage(Struct, kw_only=True):
    tasks: list[TaskItem]
    count: int
    # Whether a query has more matches than were counted.
    count_is_capped: bool = False
    next_cursor: str | None


@declare.read("task.list")
def list_tasks(tx: Tx, args: ListTasks, call: Call) -> TaskPage:
    """List tasks, newest first.

    `query` matches the beginnings of ids and of a title's words, and the best matches come first.
    `since` keeps the tasks that changed at or after that time. `count` is of all matches, up to 1,000 with a `query`.
    """
    since = from_datetime(args.since) if args.since else None
    search = TaskSearch(call.visible_workspaces(tx), args.state, since, words_of(args.query))
    after = paging.decode_cursor(args.cursor, Position) if args.cursor else None
    tasks, next_cursor = paging.page(search.page(tx, after, args.limit + 1), args.limit, TaskItem.of, search.position)
    is_only_page = not after and not next_cursor
    count = len(tasks) if is_only_page else search.count(tx)
    is_capped = bool(search.words) and count > MAX_COUNTED
    return TaskPage(
        tasks=tasks, count=MAX_COUNTED if is_capped else count, count_is_capped=is_capped, next_cursor=next_cursor
    )


class LookUpTasks(Arguments, frozen=True, kw_only=True):
    task_ids: Annotated[tuple[Id, ...], Meta(max_length=200)]


class TasksById(Struct):
    # The keys are the ids as the caller gave them, which may be only their beginnings.
    tasks: dict[str, TaskItem]


@declare.read("task.lookup", roles=declare.OPERATOR_ONLY)
def look_up_tasks(tx: Tx, args: LookUpTasks, call: Call) -> TasksById:
    """Read several tasks in brief. An id that names no one task is left out."""
    tasks = {}
    for task_id in args.task_ids:
        with suppress(Refusal):
            tasks[task_id] = TaskItem.of(rows.find(tx, task_id, call.visibility))
    return TasksById(tasks)


@declare.async_read("task.get", refusals=(*rows.FIND_REFUSALS, Code.UNKNOWN_SECTION, Code.RUN_NOT_FOUND))
async def get_task(store: Store, args: GetTask, call: Call) -> AnyView:
    """Read one view of a task: detail, instructions, config, status, result, error, history, log or diff.

    `status` says why a queued task is not running. `log` is the run's output so far, and can be read while it runs.
    The `checkpoint` in `detail` is evidence of how far the last run got, and no authority to run it again.
    """
    args.check()
    if args.view == "diff":
        return await read_diff(store, ReadDiff(task_id=args.task_id, cursor=args.cursor), call)
    if args.view in ("log", "instructions"):
        # These views open a file or parse Markdown, which is too slow for the event loop.
        return await store.read(_read_view, args, call)
    return await store.read_inline(_read_view, args, call)


def _read_view(tx: Tx, args: GetTask, call: Call) -> AnyView:
    task = rows.find(tx, args.task_id, call.visibility)
    return VIEWS[args.view](tx, task, args, call)


class WaitForTask(Arguments, frozen=True, kw_only=True):
    task_id: Id
    after_attempt: (
        Annotated[int, between(0, 1_000_000_000, "For a recurrence: any later run's result will do, even a past one.")]
        | None
    ) = None
    timeout_seconds: Annotated[
        int, between(1, limits.WAIT_SECONDS, "How long to wait. Some clients give up at 60.")
    ] = 50
    poll_seconds: Annotated[int, between(1, 30, "How often to look, should a wake-up be lost.")] = 1


class WaitResult(TaskState, kw_only=True):
    # Whether the task, or for a recurrence its current occurrence, has finished.
    waited: bool
    elapsed_seconds: float
    # The caller passes this to its next wait, so that no occurrence ends unseen between the two calls.
    after_attempt: int
    result: RunResult | None


@declare.async_read("task.wait", refusals=rows.FIND_REFUSALS, waits_seconds=limits.WAIT_SECONDS)
async def wait_for_task(store: Store, args: WaitForTask, call: Call) -> WaitResult:
    """Wait for a task, or for the current occurrence of a recurrence, to finish, and return its result.

    Running out of time is no error: call again. A task that cannot start without a further call, such as a draft or
    one that is awaiting_approval or needs_answer, is answered at once. For the rest of a long result, pass its
    next_cursor to view=result.
    """
    task, result = await store.read_inline(_read_task_and_result, args.task_id, args.after_attempt, call)
    seen_attempt = args.after_attempt
    if seen_attempt is None:
        seen_attempt = await store.read_inline(runs.last_occurrence_attempt, task)
    # The time that the call spent waiting for admission counts towards its timeout.
    admission_seconds = max(0, store.now() - call.now) / SECOND
    started = anyio.current_time() - admission_seconds
    if result is None and _is_under_way(task):
        with store.listen(task.id) as bell, anyio.CancelScope(deadline=started + args.timeout_seconds):
            while True:
                task, result = await store.read_inline(_read_task_and_result, task.id, seen_attempt, call)
                if result is not None or not _is_under_way(task):
                    break
                if call.progress is not None:
                    await call.progress(anyio.current_time() - started, f"The task is {task.status}.")
                await bell.wait(args.poll_seconds)
        call.now = store.now()
        call.worker_running = locks.is_held(call.home.worker_lock)
    reply = WaitResult.of(
        task,
        call,
        waited=result is not None or task.status in states.FINISHED,
        elapsed_seconds=round(anyio.current_time() - started, 3),
        after_attempt=result.attempt if result else seen_attempt,
        result=result,
    )
    waits_for_a_time = task.parked_until is not None and task.parked_for is not Parking.BUDGET
    if result is None and task.status is Status.QUEUED and not waits_for_a_time:
        blocker = await store.read(blocker_of, task, call)
        # `reply.next` already explains these two reasons.
        if blocker and blocker.reason not in ("awaiting_approval", "no_worker"):
            reply.next = f"{blocker.detail} {reply.next}"
    return reply


def _read_task_and_result(tx: Tx, task_id: str, seen_attempt: int | None, call: Call) -> tuple[Task, RunResult | None]:
    """Return the task, with its result if the task has finished or has a result later than `seen_attempt`."""
    task = rows.find(tx, task_id, call.visibility)
    has_later_result = seen_attempt is not None and (task.result_attempt or 0) > seen_attempt
    if has_later_result or task.needs_answer or task.status in states.FINISHED:
        return task, result_of(tx, task, call)
    last_attempt = runs.last_occurrence_attempt(tx, task)
    if seen_attempt is not None and last_attempt > seen_attempt:
        return task, result_of(tx, task, call, last_attempt)
    return task, None


def _is_under_way(task: Task) -> bool:
    """Return whether the task can go on to finish with no further call or consent."""
    return task.status in states.UNDER_WAY and task.waiting_since is None
