"""`solar budget`: limits and rules for the owner, and the guardrails for a script."""

from typing import Any, get_args

import click
import msgspec

from gateway.calls import arguments
from gateway.calls.call import Request
from gateway.cli import fields, render
from gateway.cli.account_alert import account_alert
from gateway.cli.options import SolarCommand, SolarGroup
from gateway.cli.session import CliSession, in_session
from gateway.operations.spend import alerts, limits, runs, stops
from gateway.operations.spend.account import Projects
from gateway.operations.spend.budget import BudgetStatus, RuleList
from gateway.operations.spend.checking import Check, Checked
from gateway.operations.spend.reporting import Confirm, Confirmed, RecordCall, Recording, Release, Released
from shared.base.errors import Exit
from shared.base.values import present
from shared.spend.rules import Condition, RuleCondition

_ALIKE = {"token_normalize_func": lambda word: word.replace("_", "-")}
# What every rule has, and what `show_rules` puts in a column of its own.
_NOT_CONDITION = ("type", "rule_key", "paused", "snoozed_until", "channel_ids", "routing", "current_usage")


@click.group(cls=SolarGroup, invoke_without_command=True, context_settings=_ALIKE)
@click.pass_context
def budget(context: click.Context) -> None:
    """Show how the budget stands, or change it. --project chooses which."""
    if context.invoked_subcommand is None:
        context.invoke(status)


@budget.command()
@in_session
async def status(session: CliSession) -> None:
    """Show the limit, what is spent and held, and the rules."""
    session.show(_show_status, await session.call("budget_status", BudgetStatus))


def _show_status(found: BudgetStatus) -> None:
    second = found.sub_period and f"{render.usd(found.sub_usage)} of {render.usd(found.sub_limit)} {found.sub_period}"
    render.fields(
        {
            "project": f"{found.project_name} ({found.project_id})",
            "limit": f"{render.usd(found.budget_limit)} {found.budget_period}, {found.budget_mode}",
            "spent": render.usd(found.spent_usd),
            "held": render.usd(found.held_usd),
            "left": f"{render.usd(found.remaining_budget)} ({found.utilization_pct:.0f}% is used)",
            "resets": found.resets_at,
            "second limit": second,
        }
    )
    if found.thresholds:
        _show_rules(found.thresholds, "Rules")


@budget.command("set", params=fields.options_for(limits.SetBudget, without=("limit_usd",)))
@click.argument("limit_usd", metavar="USD", type=fields.DOLLARS)
@in_session
async def set_budget(session: CliSession, /, **given: Any) -> None:
    """Limit what the project may spend in a period. With --project and a new name, it makes that project."""
    changed = await session.call("budget.set", limits.BudgetSet, **given)
    if changed.project_created:
        render.line(f"Made the project {changed.project_name}.", to_stderr=True)
    session.show(_show_status, changed)


@budget.command("projects")
@in_session
async def list_projects(session: CliSession) -> None:
    """List the projects."""

    def show(found: Projects) -> None:
        rows = (
            (one.id, render.usd(one.budget_limit), one.budget_period, one.budget_mode, one.name)
            for one in found.projects
        )
        render.table(("id", "limit", "period", "mode", "name"), rows)

    session.show(show, await session.call("list_projects", Projects))


@budget.group(cls=SolarGroup, context_settings=_ALIKE)
def rule() -> None:
    """Alerts, and caps by model, provider, tag and run."""


@rule.command("list")
@in_session
async def list_rules(session: CliSession) -> None:
    """List the project's rules."""
    session.show(lambda found: _show_rules(found.rules), await session.call("list_budget_rules", RuleList))


def _show_rules(found: list[dict[str, Any]], title: str | None = None) -> None:
    def row(state: dict[str, Any]) -> tuple[str, ...]:
        snoozed = state["snoozed_until"] and f"snoozed until {state['snoozed_until'][:16]}Z"
        words = (f"{name}={value}" for name, value in state.items() if name not in _NOT_CONDITION and value is not None)
        return (
            state["rule_key"],
            "paused" if state["paused"] else snoozed or "on",
            render.usd(state.get("current_usage")),
            " ".join(words),
        )

    render.table(("key", "state", "used", "condition"), map(row, found), title=title)


@rule.group(cls=SolarGroup, context_settings=_ALIKE)
def add() -> None:
    """Add a rule. Each alerts once in a period."""


def _adding(kind: type[RuleCondition]) -> SolarCommand:
    name = str(kind.__struct_config__.tag)

    @in_session
    async def add_rule(session: CliSession, /, **given: Any) -> None:
        # Decoded here, so that a mistake is named by its option.
        condition = arguments.decode(present(given), kind)
        added = await session.call("budget.rule.add", dict[str, Any], condition=msgspec.to_builtins(condition))
        session.show(_show_rules, [added])

    return SolarCommand(
        name.replace("_", "-"), callback=add_rule, params=fields.options_for(kind, without=("type",)), help=kind.__doc__
    )


def _changing(action: str, summary: str) -> SolarCommand:
    @in_session
    async def change(session: CliSession, /, **given: Any) -> None:
        changed = await session.call("budget.rule.change", dict[str, Any], action=action, **given)
        session.show(
            (lambda _: render.line(f"Removed {changed['rule_key']}.")) if action == "remove" else _show_rules, [changed]
        )

    hours = fields.options_for(limits.ChangeRule, without=("rule_key", "action")) if action == "snooze" else []
    return SolarCommand(
        action, callback=change, params=[click.Argument(["rule_key"], metavar="KEY"), *hours], help=summary
    )


for _kind in get_args(Condition):
    add.add_command(_adding(_kind))
for _action in (
    ("remove", "Remove a rule."),
    ("pause", "Lift a rule, its cap too, until it is resumed."),
    ("resume", "Put a paused rule in force again."),
    ("snooze", "Mute a rule's alerts for a while. Its cap still denies."),
    ("unsnooze", "End a snooze."),
):
    rule.add_command(_changing(*_action))


budget.add_command(account_alert)


@budget.command("alerts", params=fields.options_for(alerts.ListAlertEvents, without=("project_id", "scope")))
@in_session
async def list_alerts(session: CliSession, /, **given: Any) -> None:
    """List the project's alerts, or with --account the account's, newest first."""

    def show(found: alerts.Alerts) -> None:
        rows = (
            (one.emitted_at, one.delivery and one.delivery.status, one.metadata_json["message"]) for one in found.events
        )
        render.table(("at", "delivery", "alert"), rows)
        render.more(found.next_cursor)

    session.show(show, await session.call("list_alert_events", alerts.Alerts, **given))


@budget.command("runs", params=fields.options_for(runs.ListAgentRuns, without=("project_id",)))
@in_session
async def list_runs(session: CliSession, /, **given: Any) -> None:
    """List the agent runs, with what each has cost."""

    def show(found: runs.AgentRunPage) -> None:
        rows = (
            (
                run.id[:12],
                run.last_seen_at,
                run.total_calls,
                render.usd(run.total_cost),
                "stopped" if run.stopped_at else "",
                run.name,
            )
            for run in found.runs
        )
        render.table(("id", "last seen", "calls", "cost", "", "name"), rows)
        render.more(found.next_cursor)

    session.show(show, await session.call("list_agent_runs", runs.AgentRunPage, **given))


@budget.command("stop-run")
@click.argument("run", metavar="ID")
@in_session
async def stop_run(session: CliSession, run: str) -> None:
    """Stop an agent run for good: its later checks are denied. ID may also be that of a running task."""
    stopped = await session.call("budget.stop_run", stops.Stopped, run=run)
    session.show(
        lambda _: render.line(f"{stopped.run_name} {'was already' if stopped.already_stopped else 'is'} stopped."),
        stopped,
    )


@budget.command("withdraw-estimate")
@click.argument("run", metavar="ID")
@in_session
async def withdraw_estimate(session: CliSession, run: str) -> None:
    """Take back what a run, or a task's latest, was charged for leaving no usage."""
    done = await session.call("budget.withdraw_estimate", stops.Withdrawn, run=run)
    session.show(lambda _: render.line(f"{render.usd(done.withdrawn_usd)} is withdrawn from {done.run_name}."), done)


def _guardrail(name: str, operation: str, kind: type, result: type, summary: str) -> None:
    @in_session
    async def send(session: CliSession, /, operation_id: str | None, **given: Any) -> None:
        request = Request(
            operation=operation,
            arguments=present(given),
            operation_id=operation_id,
        )
        answer: Any = await session.send(request, result)
        plain = {
            key: value
            for key, value in msgspec.to_builtins(answer).items()
            if not isinstance(value, dict | list | tuple)
        }
        session.show(render.fields, plain)
        if isinstance(answer, Checked) and not answer.allowed:
            session.exit_status = Exit.DENIED

    params = [*fields.options_for(kind, without=("record_only",)), fields.OPERATION_ID]
    budget.add_command(SolarCommand(name, callback=send, params=params, help=summary))


_guardrail("check", "budget_check", Check, Checked, "Hold the price of a call. A denial exits with status 4.")
_guardrail("confirm", "budget_confirm", Confirm, Confirmed, "Swap a hold for what its call used.")
_guardrail("release", "budget_release", Release, Released, "Free the hold of a call that will not be made.")
_guardrail("record", "record_call", RecordCall, Recording, "Report a call that was made with no check.")
