"""`solar status` and `solar audit`."""

from typing import Any

import click

from gateway.cli import consent, fields, render, task_display
from gateway.cli.options import Command
from gateway.cli.session import Session, in_session
from gateway.operations.audit import Decisions, List
from gateway.operations.status import Overview
from shared.invocation import solar


@click.command(cls=Command)
@in_session
async def status(session: Session) -> None:
    """Show health, what waits for you, what runs and what finished lately."""
    session.show(_show_overview, await session.call("status", Overview))


def _show_overview(overview: Overview) -> None:
    health = overview.health
    counts = ", ".join(f"{count} {state}" for state, count in health.counts.items() if count) or "none yet"
    components = [(part.component, part.state, part.detail) for part in health.components]
    render.table(("", "", ""), [("solar", health.status, f"tasks: {counts}"), *components])
    if overview.waiting:
        consent.pending_table(overview.waiting, f"Waiting for you: {solar()} approve ID")
    if overview.running:
        task_display.task_table(overview.running, "Running")
    if overview.upcoming:
        coming = ((task.task_id[:8], task.next_run_at, task.title) for task in overview.upcoming)
        render.table(("id", "not before", "title"), coming, title="Coming up")
    if overview.finished:
        rows = ((run.task_id[:8], run.outcome, run.ended_at, run.title) for run in overview.finished)
        render.table(("id", "outcome", "ended", "title"), rows, title="Finished lately")


@click.command(cls=Command, params=fields.options_for(List))
@in_session
async def audit(session: Session, /, **given: Any) -> None:
    """List what was allowed and refused, and how it turned out, newest first."""
    session.show(_show_decisions, await session.call("audit.list", Decisions, **given))


def _show_decisions(found: Decisions) -> None:
    if not found.decisions:
        render.line("Nothing is recorded.")
        return
    rows = (
        (
            entry.at,
            entry.actor,
            entry.operation,
            entry.decision,
            entry.outcome,
            (entry.task_id or "")[:8],
            entry.trace_id,
        )
        for entry in found.decisions
    )
    render.table(("at", "by", "operation", "decision", "outcome", "task", "trace"), rows, folds=False)
    if found.next_cursor:
        render.line(f"\nFor older entries, add --cursor {found.next_cursor}")
