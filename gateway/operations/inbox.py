"""The inbox: what needs the user, most urgent first."""

from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from gateway.calls import paging
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Cursor, PageLimit
from gateway.operations.tasks.views import blocker_of
from shared.base import text
from shared.base.clock import Instant, to_datetime
from shared.base.money import usd
from shared.consent.approvals import APPROVALS, Approval
from shared.git.commands import Git, GitError
from shared.git.diffs import DiffSize
from shared.installation.invocation import solar
from shared.landing.work import StoredWork
from shared.store import Filter, Store, Tx
from shared.tasks import funding, inbox, rivals, rows
from shared.tasks.endings import RunReport, Verdict
from shared.tasks.inbox import Attended, InboxKind
from shared.tasks.model import Attention, Task
from shared.tasks.runs import runs
from shared.tasks.states import Status
from shared.tasks.summary import next_command

_DETAIL_CHARS = 300
_NEWEST = (2**62 - 1, "")


class ReadInbox(Arguments, frozen=True, kw_only=True):
    limit: PageLimit = 30
    cursor: Cursor | None = None


class InboxItem(Struct, kw_only=True):
    kind: InboxKind
    # An item is a task, or else a call that waits for consent.
    task_id: str | None = None
    approval_id: str | None = None
    row_version: int | None = None
    title: str
    status: Status | None = None
    verdict: Verdict | None = None
    size: DiffSize | None = None
    cost_usd: float | None = None
    # The top of the task's repository if Solar knows it, and otherwise its folder.
    repository: str
    branch: str | None = None
    # The task in which this one is a rival.
    rival_in: str | None = None
    has_rivals: bool = False
    since: datetime
    # The question, or why the task waits or failed.
    detail: str | None = None
    # The command that the user is likely to want.
    next: str


class Inbox(Struct):
    items: list[InboxItem]
    next_cursor: str | None
    running: int
    queued: int
    worker_running: bool


class _Row(Struct):
    item: InboxItem
    position: tuple[InboxKind, Instant, str]
    task: Task | None = None


@declare.async_read("inbox", reads_audit=True)
async def read_inbox(store: Store, args: ReadInbox, call: Call) -> Inbox:
    """List what needs the user: questions, consent, blocked work, failures, work to land and unread answers.

    The kinds come in that order, each with its newest first. A result or a failed occurrence leaves the inbox when it
    is read, a failed task when it is archived, and work when it is landed, merged or discarded.
    """
    start = paging.decode_cursor(args.cursor, tuple[InboxKind, int, str]) if args.cursor else None
    shown: list[_Row] = []
    while True:
        candidates, counts = await store.read(_read_rows, start, args.limit + 1, call)
        shown += await _without_merged_work(candidates, call)
        if len(shown) > args.limit or len(candidates) <= args.limit:
            break
        start = candidates[-1].position
    items, next_cursor = paging.page(shown, args.limit, lambda row: row.item, lambda row: row.position)
    return Inbox(items, next_cursor, counts[Status.ACTIVE], counts[Status.QUEUED], call.worker_running)


def _read_rows(
    tx: Tx, after: tuple[InboxKind, Instant, str] | None, limit: int, call: Call
) -> tuple[list[_Row], dict[Status, int]]:
    workspaces = call.visible_workspaces(tx)
    kinds = list(InboxKind)
    found: list[_Row] = []
    for kind in kinds[kinds.index(after[0]) :] if after else kinds:
        before = after[1:] if after and after[0] is kind else _NEWEST
        room = limit - len(found)
        if room == 0:
            break
        of_kind = [_task_row(tx, task, kind, call) for task in inbox.tasks_of(tx, kind, workspaces, before, room)]
        if kind is InboxKind.CONSENT:
            where = Filter().add("state = 'pending' AND task_id IS NULL AND expires_at > ?", call.now)
            where.add_any("workspace", workspaces).add("(created_at, id) < (?, ?)", *before)
            calls = APPROVALS.all(tx, f"{where} ORDER BY created_at DESC, id DESC LIMIT ?", *where.parameters, room)
            of_kind = sorted([*of_kind, *map(_call_row, calls)], key=lambda row: row.position, reverse=True)[:room]
        found += of_kind
    return found, rows.counts(tx, workspaces)


def _task_row(tx: Tx, task: Task, kind: InboxKind, call: Call) -> _Row:
    run = runs.current(tx, task) if kind not in (InboxKind.CONSENT, InboxKind.BLOCKED) else None
    report = run.known_report if run else RunReport()
    item = InboxItem(
        kind=kind,
        task_id=task.id,
        row_version=task.row_version,
        title=task.title,
        status=task.status,
        verdict=report.verdict,
        size=report.worktree.size if report.worktree else None,
        cost_usd=usd(funding.cost_with_reviewers(tx, task)) if run and task.cap_nanodollars else None,
        repository=task.known_spec.checkout,
        branch=report.worktree.branch if report.worktree else None,
        has_rivals=bool(task.known_spec.rivals),
        since=to_datetime(task.waiting_since or task.updated_at),
        detail=report.question or report.error or " ".join(report.verdict_notes),
        next=next_command(task, report.verdict),
    )
    if kind is InboxKind.CONSENT:
        item.detail = task.risk_reason
        item.next = f"{solar()} approve {task.id[:8]}"
    elif kind is InboxKind.BLOCKED:
        blocker = blocker_of(tx, task, call)
        item.detail = blocker.detail if blocker else None
        item.next = f"{solar()} task show {task.id[:8]} --view status"
    elif kind is InboxKind.TO_LAND:
        item.branch = item.branch or StoredWork.of(tx, task).branch
    if task.parent_id and task.is_rival:
        item.rival_in = task.parent_id
        item.detail = f"{_as_rival(tx, task, task.parent_id)} {item.detail or ''}"
    elif item.has_rivals and task.status is Status.COMPLETED:
        best = rivals.recommended_id(tx, task)
        item.detail = f"Of its rivals, task {best[:8]} is recommended." if best else "No rival is recommended."
    elif run and (passed_over := runs.passed_over(tx, run)):
        count = len(passed_over)
        item.detail = f"Earlier runs that you have not read or landed: {count}. {item.detail or ''}"
        item.next = f"{solar()} task show {task.id[:8]}"
    item.detail = _shortened(item.detail or "", keeps_end=bool(report.error)) or None
    return _Row(item, (kind, *inbox.position_of(task, kind)), task)


def _as_rival(tx: Tx, task: Task, parent_id: str) -> str:
    is_best = rivals.recommended_id(tx, rows.get(tx, parent_id)) == task.id
    role = "the recommended rival" if is_best else "a rival"
    return f"By {task.known_spec.provider_and_model}, {role} in task {parent_id[:8]}."


def _shortened(detail: str, *, keeps_end: bool) -> str:
    """An error ends with its cause, after whatever the run had printed."""
    detail = " ".join(text.terminal_safe(detail).split())
    if len(detail) <= _DETAIL_CHARS:
        return detail
    return (
        f"\N{HORIZONTAL ELLIPSIS}{detail[-_DETAIL_CHARS:]}"
        if keeps_end
        else f"{detail[:_DETAIL_CHARS]}\N{HORIZONTAL ELLIPSIS}"
    )


def _call_row(approval: Approval) -> _Row:
    item = InboxItem(
        kind=InboxKind.CONSENT,
        approval_id=approval.id,
        title=approval.title,
        repository=approval.workspace,
        since=to_datetime(approval.created_at),
        next=f"{solar()} approve {approval.id[:8]}",
    )
    return _Row(item, (InboxKind.CONSENT, approval.created_at, approval.id))


async def _without_merged_work(candidates: list[_Row], call: Call) -> list[_Row]:
    """Leave out the work whose branch the user has merged or deleted by hand. It also leaves the inbox for good."""
    unmerged_by_origin: dict[tuple[str, str], set[str] | None] = {}
    kept = []
    for row in candidates:
        task = row.task
        if task is not None and row.item.kind is InboxKind.TO_LAND and task.runs_on == call.machine:
            origin = (task.known_spec.checkout, task.known_spec.from_ref or "HEAD")
            if origin not in unmerged_by_origin:
                unmerged_by_origin[origin] = await _unmerged_branches(*origin)
            unmerged = unmerged_by_origin[origin]
            if row.item.branch is None or (unmerged is not None and row.item.branch not in unmerged):
                call.attended.append(Attended.of(task, Attention.TO_LAND))
                continue
        kept.append(row)
    return kept


async def _unmerged_branches(folder: str, target: str) -> set[str] | None:
    """Return the tasks' branches that the target lacks, or None if the repository cannot say."""
    with suppress(GitError):
        options = ("--format=%(refname:lstrip=2)", f"--no-merged={target}")
        return set((await Git.at(folder).text("for-each-ref", *options, "refs/heads/solar/")).split())
    return None
