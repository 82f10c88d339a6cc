"""`solar status` and `solar audit`."""

from typing import Any

import click

from gateway.cli import consent, fields, render, task_display
from gateway.cli.options import SolarCommand
from gateway.cli.session import CliSession, in_session
from gateway.operations.audit import AuditPage, ListAudit
from gateway.operations.budget_waits import BudgetWaits
from gateway.operations.status import StatusOverview
from shared.installation.invocation import solar


@click.command(cls=SolarCommand)
@in_session
async def status(session: CliSession) -> None:
    """Show health, what waits for you, what runs and what finished lately."""
    session.show(_show_overview, await session.call("status", StatusOverview))


def _show_overview(overview: StatusOverview) -> None:
    health = overview.health
    counts = ", ".join(f"{count} {state}" for state, count in health.counts.items() if count) or "none yet"
    components = [(part.component, part.state, part.detail) for part in health.components]
    render.table(("", "", ""), [("solar", health.status, f"tasks: {counts}"), *components])
    if overview.waiting:
        consent.show_pending_table(overview.waiting, f"Waiting for you: {solar()} approve ID")
    if overview.questions:
        task_display.show_table(overview.questions, f"Questions for you: {solar()} task reply ID TEXT")
    show_budget_waits(overview.budget_waits)
    if overview.running:
        task_display.show_table(overview.running, "Running")
    if overview.upcoming:
        upcoming = ((task.task_id[:8], task.next_run_at, task.title) for task in overview.upcoming)
        render.table(("id", "not before", "title"), upcoming, title="Coming up")
    if overview.finished:
        rows = ((run.task_id[:8], run.outcome, run.ended_at, run.title) for run in overview.finished)
        render.table(("id", "outcome", "ended", "title"), rows, title="Finished lately")


def show_budget_waits(waits: BudgetWaits) -> None:
    if waits.tasks:
        rows = (
            (task.task_id[:8], task.project_name, f"{task.title}\n{task.detail or ''}".strip()) for task in waits.tasks
        )
        render.table(("id", "project", "task"), rows, title=waits.summary)


@click.command(cls=SolarCommand, params=fields.options_for(ListAudit))
@in_session
async def audit(session: CliSession, /, **values: Any) -> None:
    """List what was allowed and refused, and how it turned out, newest first."""
    session.show(_show_decisions, await session.call("audit.list", AuditPage, **values))


def _show_decisions(page: AuditPage) -> None:
    if not page.decisions:
        render.line("Nothing is recorded.")
        return
    rows = (
        (
            f"{entry.at.astimezone():%Y-%m-%d %H:%M:%S %Z}",
            entry.actor,
            entry.operation,
            entry.decision,
            entry.outcome,
            (entry.task_id or "")[:8],
            entry.trace_id,
        )
        for entry in page.decisions
    )
    render.table(("at", "by", "operation", "decision", "outcome", "task", "trace"), rows, folds=False)
    if page.next_cursor:
        render.line(f"\nFor older entries, add --cursor {page.next_cursor}")
