"""`solar inbox`, which is also what `solar` alone prints."""

from typing import Any

import click

from gateway.cli import fields, render, task_display
from gateway.cli.options import SolarCommand
from gateway.cli.session import CliSession, in_session
from gateway.operations.inbox import Inbox, InboxItem, ReadInbox
from shared.base import text
from shared.installation.invocation import solar
from shared.tasks.inbox import InboxKind

_WITHOUT_VERDICT = {InboxKind.FAILED: "error", InboxKind.TO_LAND: "no verdict", InboxKind.UNREAD: "unread"}


@click.command(cls=SolarCommand, params=fields.options_for(ReadInbox))
@in_session
async def inbox(session: CliSession, /, **values: Any) -> None:
    """Show what needs you, most urgent first: questions, consent, blocked work, failures, work to land, and answers."""
    session.show(_show, await session.call("inbox", Inbox, **values))


def _show(listing: Inbox) -> None:
    if listing.items:
        render.table(("id", "verdict", "size", "cost", "repository", "title"), map(_row, listing.items))
        render.next_page_hint(listing.next_cursor)
    else:
        render.line(f"Nothing needs you. `{solar()} do TEXT` hands over a change, and `{solar()} --help` has the rest.")
    if listing.running or listing.queued:
        no_worker = "" if listing.worker_running else f" No worker is running: start one with `{solar()} worker run`."
        render.line(f"\n{listing.running} running, {listing.queued} queued.{no_worker}")


def _row(item: InboxItem) -> tuple[str, ...]:
    lines = [item.title, item.detail, item.next]
    return (
        (item.task_id or item.approval_id or "")[:8],
        item.verdict or _WITHOUT_VERDICT.get(item.kind, item.kind),
        item.size.in_words() if item.size and item.size.files else "",
        render.usd(item.cost_usd),
        task_display.short_name(item.repository),
        text.reveal_invisible("\n  ".join(filter(None, lines))),
    )
