"""The operator's consent: giving it for clients that show no form, refusing it, and taking it back."""

import os
import sys
import termios
from typing import Any

import anyio
import click

from gateway.calls.call import Form
from gateway.cli import fields, options, render
from gateway.cli.options import SolarCommand
from gateway.cli.session import CliSession, CommandRefused, in_session
from gateway.operations.approvals import (
    ApprovalDecision,
    ApprovalDetail,
    ApprovalRevoked,
    ListApprovals,
    PendingItem,
    PendingList,
    UnspentList,
)
from gateway.operations.tasks.reads import TasksById
from shared.base.errors import Code, Exit, Refusal
from shared.installation.invocation import solar
from shared.tasks.states import Status
from shared.tasks.summary import runs_on_suffix


@click.command(cls=SolarCommand)
@click.argument("pending_ids", metavar="[ID]...", nargs=-1)
@in_session
async def approve(session: CliSession, pending_ids: tuple[str, ...]) -> None:
    """Read the whole of what waits under each ID, a task's or an approval's, and say whether it may go ahead.

    With no ID, list what waits. The question is always asked, for each by itself, and only on a terminal.
    """
    await _decide_each(session, pending_ids, "approval.grant", "Approve it?")


@click.command(cls=SolarCommand)
@click.argument("pending_ids", metavar="[ID]...", nargs=-1)
@in_session
async def deny(session: CliSession, pending_ids: tuple[str, ...]) -> None:
    """Refuse what waits under each ID. A task goes back to draft. With no ID, list what waits."""
    await _decide_each(session, pending_ids, "approval.deny", "Deny it?")


@click.command(cls=SolarCommand, params=fields.options_for(ListApprovals))
@in_session
async def approvals(session: CliSession, /, **values: Any) -> None:
    """List the approvals that could still be spent, the queued tasks that you have allowed, and what you trust."""
    session.show(_show_unspent, await session.call("approval.unspent", UnspentList, **values))


@click.command(cls=SolarCommand)
@click.argument("approval_id", metavar="ID")
@in_session
async def revoke(session: CliSession, approval_id: str) -> None:
    """Take back an approval that `approvals` lists. A task waits for consent again."""
    session.show(_show_revoked, await session.call("approval.revoke", ApprovalRevoked, id=approval_id))


async def _decide_each(session: CliSession, pending_ids: tuple[str, ...], operation: str, question: str) -> None:
    if len(pending_ids) > 1:
        if session.wants_json:
            raise click.UsageError("With --json, give one ID: the answer is one envelope.")
        # A mistyped id is reported before anything has been decided.
        for pending_id in pending_ids:
            try:
                await session.call("approval.show", ApprovalDetail, id=pending_id)
            except CommandRefused:
                render.line(f"Nothing was decided, because of the id {pending_id}.", to_stderr=True)
                raise
    for chosen_id in dict.fromkeys(pending_ids) or [None]:
        await _decide(session, chosen_id, operation, question)


async def _decide(session: CliSession, pending_id: str | None, operation: str, question: str) -> None:
    if pending_id is None:
        listing = await session.call("approval.list", PendingList)
        session.show(_show_pending, listing)
        # With one thing waiting there is nothing to choose, so a person at a terminal is asked about it.
        if session.wants_json or len(listing.pending) != 1 or not sys.stdin.isatty():
            return
        pending_id = listing.pending[0].id
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Text typed before the question is no answer to it.
    if operation == "approval.grant" and not session.wants_json and await _goes_ahead_unasked(session, pending_id):
        render.line(f"Task {pending_id[:8]} needs no consent now, so there is nothing to approve.")
        return
    detail = await session.call("approval.show", ApprovalDetail, id=pending_id)
    if not sys.stdin.isatty():
        raise Refusal(Code.TERMINAL_REQUIRED)
    if await confirm(detail.content, question):
        session.show(_show_decided, await session.call(operation, ApprovalDecision, id=detail.id, digest=detail.digest))
    else:
        render.line("Nothing was changed.", to_stderr=True)
        session.exit_status = Exit.DENIED


async def _goes_ahead_unasked(session: CliSession, task_id: str) -> bool:
    """Return whether this is a task that runs or has run without waiting for anyone, as a trusted one does."""
    task = (await session.call("task.lookup", TasksById, task_ids=[task_id])).tasks.get(task_id)
    if task is None or task.awaiting_approval or task.needs_answer:
        return False
    return task.status in (Status.QUEUED, Status.ACTIVE, Status.COMPLETED)


async def show_form(form: Form) -> bool | None:
    """Ask for consent on the terminal, in place of a client's form. Return None if there is no terminal."""
    return await confirm(form.content, "Approve it?") if sys.stdin.isatty() else None


async def confirm(content: str, question: str) -> bool:
    """Show `content`, ask a yes-or-no question about it, and return whether the answer was yes."""
    # The person must see what they are asked about, even if standard output has been redirected.
    to_stderr = options.wants_json() or (sys.stderr.isatty() and not sys.stdout.isatty())
    render.write(f"\n{content}\n\n{question} [y/N] ", to_stderr=to_stderr)
    await anyio.wait_readable(sys.stdin.fileno())
    return os.read(sys.stdin.fileno(), 1024).strip().lower() in (b"y", b"yes")


def show_pending_table(pending: list[PendingItem], title: str | None = None) -> None:
    rows = ((item.id[:8], item.since, item.expires_at, item.title) for item in pending)
    render.table(("id", "waiting since", "expires", "title"), rows, title=title)


def _show_pending(listing: PendingList) -> None:
    if not listing.pending:
        render.line("Nothing waits for your consent.")
        return
    show_pending_table(listing.pending)
    more = " More wait behind these." if listing.next_cursor else ""
    render.line(f"\nDecide with `{solar()} approve ID` or `{solar()} deny ID`.{more}")


def _show_decided(decided: ApprovalDecision) -> None:
    if decided.task is None:
        render.line("Approved. The caller has 15 minutes to repeat its call." if decided.approved else "Denied.")
    elif not decided.approved:
        render.line(f"Denied. Task {decided.task.task_id[:8]} is back in draft.")
    elif decided.task.worker_running:
        # The log of a task that runs on another machine cannot be followed from this one.
        command = "task wait" if decided.task.runs_on else "task logs -f"
        render.line(f"Approved. Follow it with `{solar()} {command} {decided.task.task_id[:8]}`.")
    else:
        where = runs_on_suffix(decided.task.runs_on)
        render.line(f"Approved. It starts once a worker runs{where}: `{solar()} worker run`.")


def _show_unspent(listing: UnspentList) -> None:
    if not listing.approvals:
        render.line("No approval is unspent.")
        return
    rows = ((item.id[:8], item.state, item.operation, item.expires_at, item.title) for item in listing.approvals)
    render.table(("id", "state", "operation", "expires", "title"), rows)
    more = f" For more, add --cursor {listing.next_cursor}" if listing.next_cursor else ""
    render.line(f"\nTake one back with `{solar()} revoke ID`.{more}")


def _show_revoked(revoked: ApprovalRevoked) -> None:
    waits = revoked.task is not None and revoked.task.awaiting_approval
    render.line(f"Revoked. Task {revoked.id[:8]} waits for consent again." if waits else "Revoked.")
