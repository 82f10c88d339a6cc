"""How tasks look on a terminal."""

import json
from pathlib import PurePath

import msgspec

from gateway.cli import diff_display, render
from gateway.operations.tasks import views
from gateway.operations.tasks.diff import DiffView
from gateway.operations.tasks.reads import TaskItem, TaskPage
from gateway.operations.tasks.results import RunResult
from gateway.operations.tasks.schedule import ScheduleView
from gateway.operations.tasks.views import AnyView, TaskEventItem
from shared.installation.invocation import solar
from shared.tasks.endings import CostBasis, Verdict
from shared.tasks.states import Status
from shared.tasks.summary import TaskState, land_command, runs_on_suffix

_NEXT_COMMAND = {
    Status.DRAFT: "task approve",
    Status.PLANNED: "task approve",
    Status.QUEUED: "task wait",
    Status.ACTIVE: "task logs -f",
    Status.ERROR: "task requeue",
}
_COST_MESSAGES = {
    CostBasis.LIST_PRICE: "Cost: {}, an estimate at list prices.",
    CostBasis.REST_OF_HOLD: "Cost: {}, an estimate. The agent left no account of its usage, so its hold is charged.",
    CostBasis.UNPRICED: "Cost: {}, without the calls to a model that has no price. See `prices set`.",
}


def _status_text(task: TaskState | TaskItem) -> str:
    if task.awaiting_approval:
        return "awaiting approval"
    if task.needs_answer:
        return "needs answer"
    if task.waits_for_budget:
        return "waits for budget"
    return f"due {task.next_run_at.astimezone():%Y-%m-%d %H:%M}" if task.next_run_at else task.status


def show_table(tasks: list[TaskItem], title: str | None = None) -> None:
    rows = (
        (task.task_id[:8], _status_text(task), task.provider, task.updated_at, short_name(task.repository), task.title)
        for task in tasks
    )
    render.table(("id", "status", "provider", "updated", "repository", "title"), rows, title=title)


def short_name(folder: str) -> str:
    return PurePath(folder).name or folder


def show_in_brief(task: TaskState) -> None:
    render.line(f"{task.task_id[:8]}  {_status_text(task)}  {task.title}")


def show_page(page: TaskPage) -> None:
    if not page.tasks:
        render.line("No tasks found.")
        return
    show_table(page.tasks)
    if page.next_cursor:
        count = f"more than {page.count}" if page.count_is_capped else page.count
        render.line(f"\n{len(page.tasks)} of {count}. For the next page, add --cursor {page.next_cursor}")


def show_state(task: TaskState, **extra_fields: object) -> None:
    """Print a task's state, any further fields, and the commands that a person is likely to want next."""
    steps = []
    command = "approve" if task.awaiting_approval else _NEXT_COMMAND.get(task.status)
    if task.needs_answer:
        steps.append(f"{solar()} task reply {task.task_id[:8]} TEXT")
    elif command:
        steps.append(f"{solar()} {command} {task.task_id[:8]}")
    if task.status is Status.QUEUED and not (task.worker_running or task.needs_answer):
        steps.append(f"{solar()} worker run   (no worker is running{runs_on_suffix(task.runs_on)})")
    schedule: ScheduleView | None = getattr(task, "schedule", None)
    schedule_lines = []
    run_times = []
    if schedule:
        schedule_lines = [schedule.summary, *schedule.notes]
        run_times = [f"{occurrence.local:%a %Y-%m-%d %H:%M %z}" for occurrence in schedule.next_occurrences]
    render.fields(
        {
            "task": task.task_id,
            "title": task.title,
            "status": "stopping" if task.cancellation_requested else _status_text(task),
            "risk": f"{task.risk}. {task.risk_reason}",
            "version": task.row_version,
            "waits until": task.waiting_expires_at,
            "schedule": "\n".join(schedule_lines),
            "runs at": "\n".join(run_times),
            **extra_fields,
            "note": "\n".join(getattr(task, "notes", ())),
            "next": "\n".join(steps),
        }
    )


def show_extra_run(task: TaskState) -> None:
    # `task wait` is not offered, because it would wait for the next occurrence if this one had already ended.
    show_in_brief(task)
    render.line(f"An extra run is queued. `{solar()} task show {task.task_id[:8]}` gives its result when it has ended.")
    if not task.worker_running:
        render.line(f"It starts once a worker runs{runs_on_suffix(task.runs_on)}: `{solar()} worker run`.")


def show_changes(result: RunResult) -> None:
    """Print the branch that a run made and the files that it wrote, on standard error."""
    worktree = result.worktree
    if worktree:
        start = f", from {worktree.from_ref}" if worktree.from_ref else ""
        heading = f"Branch {worktree.branch}{start}"
        if worktree.branch is None and worktree.commit != worktree.base:
            heading = "It added nothing, so no branch was made. The work that it began from is an earlier task's:"
        elif worktree.branch is None:
            heading = f"No branch was made{start}."
        render.line(f"{heading}\n{worktree.diff_summary}", to_stderr=True)
    if result.writes:
        render.line(result.writes.summary, to_stderr=True)


def show_verdict(result: RunResult, task: TaskState) -> None:
    """Print what Solar found of a run's work, and what can be done about it, on standard error."""
    if result.recommended_task_id and task.status is Status.COMPLETED:
        best = result.recommended_task_id[:8]
        render.line(f"Next: {solar()} task rivals {task.task_id[:8]}, then {solar()} task land {best}", to_stderr=True)
    if result.verdict is None:
        return
    task_id = task.task_id[:8]
    lines = [f"Verdict: {result.verdict}."]
    if result.check and result.verdict is not Verdict.QUESTION:
        rounds = result.check.fix_rounds_used
        after = f" That was after {rounds} fix {'round' if rounds == 1 else 'rounds'}." if rounds else ""
        lines = [f"{lines[0]} {result.check.in_words()}{after}", f"Check: {result.check.command}"]
    lines += result.verdict_notes
    work = result.worktree
    if task.needs_answer:
        lines += [f"It asks: {result.question}", f"Answer with: {solar()} task reply {task_id} TEXT"]
    elif work and work.branch and task.status is Status.COMPLETED and result.verdict is not Verdict.NO_CHANGES:
        lines.append(f"Next: {solar()} task diff {task_id}, then {land_command(task_id, work.from_ref)}")
    elif task.status is Status.ERROR:
        lines.append(f"Next: {solar()} task reply {task_id} TEXT, or {solar()} task discard {task_id}")
    render.line("\n".join(lines), to_stderr=True)


def show_earlier_attempts(result: RunResult, task: TaskState) -> None:
    if not result.earlier_attempts:
        return
    numbers = ", ".join(map(str, result.earlier_attempts))
    verbs = ("diff", "land") if result.worktree else ("show --view result",)
    commands = ", then ".join(f"{solar()} task {verb} {task.task_id[:8]} --attempt N" for verb in verbs)
    render.line(f"Earlier runs that you had not read or landed: {numbers}. For each: {commands}", to_stderr=True)


def show_failed_check(result: RunResult) -> None:
    """Print the end of a failed check's output, for a reader who has not just seen the log."""
    if result.check and not result.check.has_passed and result.check.output.strip():
        render.line(f"The end of the check's output:\n{result.check.output.rstrip()}", to_stderr=True)


def show_ending(result: RunResult, task: TaskState) -> None:
    """Print the notes that go with a run's result, such as its cost and its error, on standard error."""
    if result.truncated:
        render.line("The result was too long to keep whole: its middle is left out.", to_stderr=True)
    if result.cost_basis is not None:
        render.line(_COST_MESSAGES[result.cost_basis].format(render.usd(result.cost_usd or 0)), to_stderr=True)
    if (result.task_cost_usd or 0) > (result.cost_usd or 0):
        render.line(f"With its other runs, the task has cost {render.usd(result.task_cost_usd or 0)}.", to_stderr=True)
    if result.fallback:
        render.line(f"Its fallback {result.fallback} had this run.", to_stderr=True)
    if result.denied_tool_calls:
        render.line("\n  ".join(["Denied tool calls:", *result.denied_tool_calls]), to_stderr=True)
    if result.refused_hosts:
        names = ", ".join(refused.host for refused in result.refused_hosts)
        render.line(f"Refused hosts: {names}. To allow them:\n  {result.refused_hosts[0].command}", to_stderr=True)
    if result.not_sealed:
        render.line(f"It was not sealed: {result.not_sealed}", to_stderr=True)
    show_verdict(result, task)
    if result.error and result.error_code != "check_failed":
        # What a script wrote to standard error has been shown with its output.
        reason = result.error.rpartition("\n")[2] if result.error_code == "exit_status" else result.error
        render.line(f"Task {task.task_id[:8]}: {result.outcome}. {reason}", to_stderr=True)
    show_earlier_attempts(result, task)


def show_view(shown: AnyView) -> None:
    match shown:
        case views.DetailView():
            _show_detail(shown)
        case views.ConfigView():
            _show_config(shown)
        case views.StatusView():
            _show_status(shown)
        case views.HistoryView():
            _show_events(shown.events)
        case views.ErrorView():
            for error in shown.errors:
                render.fields(msgspec.structs.asdict(error))
            if not shown.errors:
                render.line("No error is recorded.")
        case views.InstructionsView():
            text = shown.instructions
            if not shown.next_cursor and not text.endswith("\n"):
                text += "\n"
            render.write(text)
        case views.LogView():
            render.write(shown.text)
        case views.ResultView(result=None):
            render.line("There is no result yet.", to_stderr=True)
        case views.ResultView(result=RunResult() as result):
            text = result.text
            if text and not result.next_cursor and not text.endswith("\n"):
                text += "\n"
            render.write(text)
            if not result.next_cursor:
                show_changes(result)
                show_failed_check(result)
        case DiffView():
            diff_display.show_patches(shown)


def _show_detail(detail: views.DetailView) -> None:
    hidden = {"approved_digest", "authorized_digest", "revises_digest", "checkpoint", "schedule"}
    if not (detail.schedule and detail.schedule.recurring):
        hidden |= {"recurring_run_count", "recurring_last_run"}
    extra_fields = {}
    for name in detail.__struct_fields__:
        if name not in TaskState.__struct_fields__ and name not in hidden:
            # Zero and False become None, so that they get no row.
            extra_fields[name] = getattr(detail, name) or None
    extra_fields["depends_on"] = "\n".join(detail.depends_on)
    checkpoint = msgspec.structs.asdict(detail.checkpoint) if detail.checkpoint else {}
    show_state(detail, **extra_fields, **checkpoint)


def _show_config(config_view: views.ConfigView) -> None:
    settings = {}
    for name, value in msgspec.to_builtins(config_view.config).items():
        settings[name] = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value
    settings["unknown settings"] = ", ".join(config_view.unknown_settings)
    render.fields(settings)


def _show_status(status: views.StatusView) -> None:
    blocked_by = f"{status.blocked_by}. {status.blocked_detail}" if status.blocked_by else None
    subtasks = " ".join(task_id[:8] for task_id in status.subtask_ids)
    run_fields = msgspec.structs.asdict(status.run) if status.run else {}
    show_state(status, blocked_by=blocked_by, blocking_task=status.blocking_task_id, subtasks=subtasks, **run_fields)
    _show_events(status.events, "Latest events")


def _show_events(events: list[TaskEventItem], title: str | None = None) -> None:
    rows = (
        (event.row_version, event.at, event.event.in_words, event.to_status, event.actor, event.note)
        for event in events
    )
    render.table(("version", "at", "event", "status", "by", "note"), rows, title=title)
