"""How tasks look on a terminal."""

import json

import msgspec

from gateway.cli import render
from gateway.operations.tasks import views
from gateway.operations.tasks.reads import TaskItem, TaskPage
from gateway.operations.tasks.results import Result
from gateway.operations.tasks.schedule import ScheduleView
from gateway.operations.tasks.views import AnyView, TaskEventItem
from shared.installation.invocation import solar
from shared.tasks.endings import CostBasis
from shared.tasks.states import Status
from shared.tasks.summary import TaskState

_NEXT_COMMAND = {
    Status.DRAFT: "task approve",
    Status.PLANNED: "task approve",
    Status.QUEUED: "task wait",
    Status.ACTIVE: "task logs -f",
    Status.ERROR: "task requeue",
}
_COST = {
    CostBasis.LIST_PRICE: "Cost: {}, an estimate at list prices.",
    CostBasis.REST_OF_HOLD: "Cost: {}, an estimate. The agent left no account of its usage, so its hold is charged.",
    CostBasis.UNPRICED: "Cost: {}, without the calls to a model that has no price. See `prices set`.",
}


def _status(task: TaskState | TaskItem) -> str:
    if task.awaiting_approval:
        return "awaiting approval"
    return f"due {task.next_run_at.astimezone():%Y-%m-%d %H:%M}" if task.next_run_at else task.status


def for_whom(task: TaskState) -> str:
    return f" for {task.runs_on}" if task.runs_on else ""


def task_table(tasks: list[TaskItem], title: str | None = None) -> None:
    rows = ((task.task_id[:8], _status(task), task.provider, task.updated_at, task.title) for task in tasks)
    render.table(("id", "status", "provider", "updated", "title"), rows, title=title)


def listing(found: TaskPage) -> None:
    if not found.tasks:
        render.line("No tasks found.")
        return
    task_table(found.tasks)
    if found.next_cursor:
        render.line(f"\n{len(found.tasks)} of {found.count}. For the next page, add --cursor {found.next_cursor}")


def state(task: TaskState, **more: object) -> None:
    steps = []
    if command := "approve" if task.awaiting_approval else _NEXT_COMMAND.get(task.status):
        steps.append(f"{solar()} {command} {task.task_id[:8]}")
    if task.status is Status.QUEUED and not task.worker_running:
        steps.append(f"{solar()} worker run   (no worker is running{for_whom(task)})")
    schedule: ScheduleView | None = getattr(task, "schedule", None)
    coming = [f"{one.local:%a %Y-%m-%d %H:%M %z}" for one in schedule.next_occurrences] if schedule else []
    render.fields(
        {
            "task": task.task_id,
            "title": task.title,
            "status": "stopping" if task.cancellation_requested else _status(task),
            "risk": f"{task.risk}. {task.risk_reason}",
            "version": task.row_version,
            "waits until": task.waiting_expires_at,
            "schedule": schedule and "\n".join([schedule.summary, *schedule.notes]),
            "runs at": "\n".join(coming),
            **more,
            "note": "\n".join(getattr(task, "notes", ())),
            "next": "\n".join(steps),
        }
    )


def changes(result: Result) -> None:
    if worktree := result.worktree:
        start = f", from {worktree.from_ref}" if worktree.from_ref else ""
        heading = f"Branch {worktree.branch}{start}" if worktree.branch else f"No branch was made{start}."
        render.line(f"{heading}\n{worktree.diff_summary}", to_stderr=True)
    if result.writes:
        render.line(result.writes.summary, to_stderr=True)


def ending(result: Result, task_id: str) -> None:
    """What there is to say of a run beside its answer, on standard error."""
    if result.truncated:
        render.line("The result was too long to keep whole: its middle is left out.", to_stderr=True)
    if result.cost_basis is not None:
        render.line(_COST[result.cost_basis].format(render.usd(result.cost_usd or 0)), to_stderr=True)
    if (result.task_cost_usd or 0) > (result.cost_usd or 0):
        render.line(f"With its other runs, the task has cost {render.usd(result.task_cost_usd or 0)}.", to_stderr=True)
    if result.denied_tool_calls:
        render.line("\n  ".join(["Denied tool calls:", *result.denied_tool_calls]), to_stderr=True)
    if result.error:
        # What a script wrote to standard error has been shown with its output.
        reason = result.error.rpartition("\n")[2] if result.error_code == "exit_status" else result.error
        render.line(f"Task {task_id[:8]}: {result.outcome}. {reason}", to_stderr=True)


def view(shown: AnyView) -> None:
    own = {name: getattr(shown, name) for name in shown.__struct_fields__ if name not in TaskState.__struct_fields__}
    match shown:
        case views.DetailView():
            hidden = {"approved_digest", "authorized_digest", "revises_digest", "checkpoint", "schedule"}
            if not (shown.schedule and shown.schedule.recurring):
                hidden |= {"recurring_run_count", "recurring_last_run"}
            own = {name: value or None for name, value in own.items()} | {"depends_on": "\n".join(shown.depends_on)}
            checkpoint = msgspec.structs.asdict(shown.checkpoint) if shown.checkpoint else {}
            state(shown, **{name: value for name, value in own.items() if name not in hidden}, **checkpoint)
        case views.ConfigView():
            unknown = {"unknown settings": ", ".join(shown.unknown_settings) or None}
            settings = (msgspec.to_builtins(shown.config) | unknown).items()
            render.fields(
                {
                    name: json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value
                    for name, value in settings
                }
            )
        case views.StatusView():
            blocked = shown.blocked_by and f"{shown.blocked_by}. {shown.blocked_detail}"
            subtasks = " ".join(task_id[:8] for task_id in shown.subtask_ids)
            state(
                shown,
                blocked_by=blocked,
                blocking_task=shown.blocking_task_id,
                subtasks=subtasks,
                **(msgspec.structs.asdict(shown.run) if shown.run else {}),
            )
            _events(shown.events, "Latest events")
        case views.HistoryView():
            _events(shown.events)
        case views.ErrorView():
            for error in shown.errors:
                render.fields(msgspec.structs.asdict(error))
            if not shown.errors:
                render.line("No error is recorded.")
        case views.InstructionsView():
            render.write(shown.instructions + ("" if shown.next_cursor or shown.instructions.endswith("\n") else "\n"))
        case views.LogView():
            render.write(shown.text)
        case views.ResultView(result=None):
            render.line("There is no result yet.", to_stderr=True)
        case views.ResultView(result=Result() as result):
            render.write(result.text + ("" if result.next_cursor or result.text[-1:] in ("", "\n") else "\n"))
            if not result.next_cursor:
                changes(result)


def _events(events: list[TaskEventItem], title: str | None = None) -> None:
    rows = ((event.row_version, event.at, event.event, event.to_status, event.actor, event.note) for event in events)
    render.table(("version", "at", "event", "status", "by", "note"), rows, title=title)
