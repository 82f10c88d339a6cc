"""`solar budget`: limits and rules for the owner, and the guardrails for a script."""

from typing import Any, get_args

import click
import msgspec

from gateway.calls import arguments
from gateway.calls.call import Request
from gateway.cli import budget_display, fields, render
from gateway.cli.account_alert import account_alert
from gateway.cli.options import SolarCommand, SolarGroup
from gateway.cli.session import CliSession, in_session
from gateway.cli.status import show_budget_waits
from gateway.operations.budget_waits import BudgetWaits
from gateway.operations.spend import alerts, limits, runs, stops
from gateway.operations.spend.account import ProjectList
from gateway.operations.spend.analysis import CostForecast
from gateway.operations.spend.budget import BudgetStatus, RuleList
from gateway.operations.spend.checking import CheckBudget, CheckResult
from gateway.operations.spend.reporting import (
    CallConfirmed,
    ConfirmCall,
    HoldReleased,
    RecordCall,
    Recording,
    ReleaseHold,
)
from shared.base.errors import Exit
from shared.base.values import without_none
from shared.spend.rules import Condition, RuleCondition

_ACCEPT_UNDERSCORES = {"token_normalize_func": lambda word: word.replace("_", "-")}


@click.group(cls=SolarGroup, invoke_without_command=True, context_settings=_ACCEPT_UNDERSCORES)
@click.pass_context
def budget(context: click.Context) -> None:
    """Show how the budget stands, or change it. --project chooses which."""
    if context.invoked_subcommand is None:
        context.invoke(status)


@budget.command()
@in_session
async def status(session: CliSession) -> None:
    """Show the limit that binds, the forecast, the tasks that wait, and the other limits and rules."""
    standing = await session.call("budget_status", BudgetStatus)
    if session.wants_json:
        session.show(budget_display.show_status, standing)
        return
    forecast = await session.call("get_forecast", CostForecast, project_id=standing.project_id)
    budget_display.show_status(standing, forecast)
    show_budget_waits(await session.call("budget.waits", BudgetWaits))


@budget.command("set", params=fields.options_for(limits.SetBudget, without=("limit_usd",)))
@click.argument("limit_usd", metavar="USD", type=fields.DOLLARS)
@in_session
async def set_budget(session: CliSession, /, **values: Any) -> None:
    """Limit what the project may spend in a period. With --project and a new name, it makes that project."""
    changed = await session.call("budget.set", limits.BudgetSet, **values)
    if changed.project_created:
        render.line(f"Made the project {changed.project_name}.", to_stderr=True)
    session.show(budget_display.show_status, changed)


@budget.command("projects")
@in_session
async def list_projects(session: CliSession) -> None:
    """List the projects."""

    def show(listing: ProjectList) -> None:
        rows = (
            (project.id, render.usd(project.budget_limit), project.budget_period, project.budget_mode, project.name)
            for project in listing.projects
        )
        render.table(("id", "limit", "period", "mode", "name"), rows)

    session.show(show, await session.call("list_projects", ProjectList))


@budget.group(cls=SolarGroup, context_settings=_ACCEPT_UNDERSCORES)
def rule() -> None:
    """Alerts, and caps by model, provider, tag and run."""


@rule.command("list")
@in_session
async def list_rules(session: CliSession) -> None:
    """List the project's rules."""
    session.show(
        lambda listing: budget_display.show_rules(listing.rules), await session.call("list_budget_rules", RuleList)
    )


@rule.group(cls=SolarGroup, context_settings=_ACCEPT_UNDERSCORES)
def add() -> None:
    """Add a rule. Each alerts once in a period."""


def _add_rule_command(kind: type[RuleCondition]) -> SolarCommand:
    name = str(kind.__struct_config__.tag)

    @in_session
    async def add_rule(session: CliSession, /, **values: Any) -> None:
        # The condition is decoded here, so that an error names the option and not a field nested in `condition`.
        condition = arguments.decode(without_none(values), kind)
        added = await session.call("budget.rule.add", dict[str, Any], condition=msgspec.to_builtins(condition))
        session.show(budget_display.show_rules, [added])

    return SolarCommand(
        name.replace("_", "-"), callback=add_rule, params=fields.options_for(kind, without=("type",)), help=kind.__doc__
    )


def _change_rule_command(action: str, summary: str) -> SolarCommand:
    @in_session
    async def change(session: CliSession, /, **values: Any) -> None:
        changed = await session.call("budget.rule.change", dict[str, Any], action=action, **values)
        if action == "remove":
            session.show(lambda _: render.line(f"Removed {changed['rule_key']}."), changed)
        else:
            session.show(budget_display.show_rules, [changed])

    params: list[click.Parameter] = [click.Argument(["rule_key"], metavar="KEY")]
    if action == "snooze":
        params += fields.options_for(limits.ChangeRule, without=("rule_key", "action"))
    return SolarCommand(action, callback=change, params=params, help=summary)


for _kind in get_args(Condition):
    add.add_command(_add_rule_command(_kind))
for _action, _summary in (
    ("remove", "Remove a rule."),
    ("pause", "Lift a rule, its cap too, until it is resumed."),
    ("resume", "Put a paused rule in force again."),
    ("snooze", "Mute a rule's alerts for a while. Its cap still denies."),
    ("unsnooze", "End a snooze."),
):
    rule.add_command(_change_rule_command(_action, _summary))


budget.add_command(account_alert)


@budget.command("alerts", params=fields.options_for(alerts.ListAlertEvents, without=("project_id", "scope")))
@in_session
async def list_alerts(session: CliSession, /, **values: Any) -> None:
    """List the project's alerts, or with --account the account's, newest first."""

    def show(page: alerts.AlertPage) -> None:
        rows = []
        for event in page.events:
            delivery_status = event.delivery.status if event.delivery else None
            rows.append((event.emitted_at, delivery_status, event.metadata_json["message"]))
        render.table(("at", "delivery", "alert"), rows)
        render.next_page_hint(page.next_cursor)

    session.show(show, await session.call("list_alert_events", alerts.AlertPage, **values))


@budget.command("runs", params=fields.options_for(runs.ListAgentRuns, without=("project_id",)))
@in_session
async def list_runs(session: CliSession, /, **values: Any) -> None:
    """List the agent runs, with what each has cost."""

    def show(page: runs.AgentRunPage) -> None:
        rows = (
            (
                run.id[:12],
                run.last_seen_at,
                run.total_calls,
                render.usd(run.total_cost),
                "stopped" if run.stopped_at else "",
                run.name,
            )
            for run in page.runs
        )
        render.table(("id", "last seen", "calls", "cost", "", "name"), rows)
        render.next_page_hint(page.next_cursor)

    session.show(show, await session.call("list_agent_runs", runs.AgentRunPage, **values))


@budget.command("stop-run")
@click.argument("run", metavar="ID")
@in_session
async def stop_run(session: CliSession, run: str) -> None:
    """Stop an agent run for good: its later checks are denied. ID may also be that of a running task."""
    stopped = await session.call("budget.stop_run", stops.AgentRunStopped, run=run)
    verb = "was already" if stopped.already_stopped else "is"
    session.show(lambda _: render.line(f"{stopped.run_name} {verb} stopped."), stopped)


@budget.command("withdraw-estimate")
@click.argument("run", metavar="ID")
@in_session
async def withdraw_estimate(session: CliSession, run: str) -> None:
    """Take back what a run, or a task's latest, was charged for leaving no usage."""
    withdrawn = await session.call("budget.withdraw_estimate", stops.EstimateWithdrawn, run=run)
    session.show(
        lambda _: render.line(f"{render.usd(withdrawn.withdrawn_usd)} is withdrawn from {withdrawn.run_name}."),
        withdrawn,
    )


def _add_guardrail_command(name: str, operation: str, arguments_type: type, result_type: type, summary: str) -> None:
    """Add a subcommand that calls one guardrail operation, and prints the scalar fields of its result."""

    @in_session
    async def send(session: CliSession, /, operation_id: str | None, **values: Any) -> None:
        request = Request(operation=operation, arguments=without_none(values), operation_id=operation_id)
        result: Any = await session.send(request, result_type)
        result_fields = msgspec.to_builtins(result)
        scalars = {key: value for key, value in result_fields.items() if not isinstance(value, dict | list | tuple)}
        session.show(render.fields, scalars)
        if isinstance(result, CheckResult) and not result.allowed:
            session.exit_status = Exit.DENIED

    params = [*fields.options_for(arguments_type, without=("record_only",)), fields.OPERATION_ID]
    budget.add_command(SolarCommand(name, callback=send, params=params, help=summary))


_add_guardrail_command(
    "check", "budget_check", CheckBudget, CheckResult, "Hold the price of a call. A denial exits with status 4."
)
_add_guardrail_command("confirm", "budget_confirm", ConfirmCall, CallConfirmed, "Swap a hold for what its call used.")
_add_guardrail_command(
    "release", "budget_release", ReleaseHold, HoldReleased, "Free the hold of a call that will not be made."
)
_add_guardrail_command("record", "record_call", RecordCall, Recording, "Report a call that was made with no check.")
