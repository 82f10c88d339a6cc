"""`solar costs`: a table, a chart by day, or CSV."""

import csv
import io
from datetime import UTC, date, datetime, timedelta
from typing import Any

import click

from gateway.calls.call import Request
from gateway.cli import fields, options, render, times
from gateway.cli.options import SolarCommand
from gateway.cli.session import CliSession, in_session
from gateway.operations.spend.costs import CostBreakdown, CostGroup, GetCosts, Totals
from gateway.operations.tasks.outcomes import MOST_TASKS, AgentOutcomes, Outcomes
from gateway.operations.tasks.views import ConfigView
from shared.base.values import without_none
from shared.installation.invocation import solar
from shared.tasks import funding

_BAR_COLUMNS = 40
_EIGHTHS = " ▏▎▍▌▋▊▉"
# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@click.command(cls=SolarCommand, params=fields.options_for(GetCosts, without=("project_id", "tag", "time_range")))
@click.option(
    "--range", "--time-range", "time_range", type=click.Choice(["7d", "30d", "90d", "365d"]), help="7d by default."
)
@click.option("--tag", multiple=True, metavar="KEY=VALUE", help="Only calls with this tag. It can be repeated.")
@click.option("--task", metavar="ID", help="Only this task's calls, and by default over a year.")
@click.option(
    "--outcomes", is_flag=True, help="For each agent, how often its work passed and landed, and at what cost."
)
@in_session
async def costs(session: CliSession, /, task: str | None, tag: tuple[str, ...], outcomes: bool, **values: Any) -> None:
    """Show what was spent, at list prices. --group-by day draws a chart, and --format csv prints CSV.

    --from and --to take a date, a time or words such as yesterday, in UTC unless they name a zone.
    """
    if outcomes:
        days = (values.pop("time_range") or "7d").removesuffix("d")
        if task or tag or any(values.values()) or options.wants_csv():
            raise click.UsageError("--outcomes takes only --range and --json.")
        session.show(_show_outcomes, await session.call("task.outcomes", Outcomes, days=int(days)))
        return
    if task is not None:
        view = await session.call("task.get", ConfigView, task_id=task, view="config")
        tag = (*tag, funding.tag_filter(view.task_id, view.config))
        values |= {"time_range": values["time_range"] or "365d", "project_id": funding.project_of(view.config)}
    if values["from_"] and not values["to"]:
        values["to"] = datetime.now(UTC).isoformat()
    for name in ("from_", "to"):
        if values[name]:
            values[name] = times.parse(values[name], options.flag_for(name), UTC, is_future=False).isoformat()
    arguments = without_none(values | {"tag": list(tag) or None})
    # A task is metered in the embedded ledger, whichever ledger it is charged to.
    report = await session.send(
        Request(operation="get_costs", arguments=arguments, embedded=task is not None), CostBreakdown
    )
    session.show(_show_csv if options.wants_csv() else _show, report)


def _show_outcomes(report: Outcomes) -> None:
    if not report.agents:
        render.line("No agent has worked on a change in this window.")
        return
    render.table(("tasks", "passed", "landed", "cost", "each landed", "agent"), map(_outcome_row, report.agents))
    if report.truncated:
        render.line(f"\nOnly the latest {MOST_TASKS:,} tasks are counted.")


def _outcome_row(row: AgentOutcomes) -> tuple[str, ...]:
    shares = (f"{count} ({count / row.tasks:.0%})" for count in (row.passed, row.landed))
    return f"{row.tasks}", *shares, render.usd(row.cost_usd), render.usd(row.cost_per_landed_usd), row.agent


def _group_name(group: CostGroup) -> str:
    key = "(none)" if group.group_key is None else group.group_key
    if group.task_title:
        return f"{key[:8]} {group.task_title}"
    return group.agent_run_name or group.project_name or key


def _group_row(group: CostGroup) -> tuple[str, ...]:
    name = _group_name(group)
    if group.provider:
        name += f" ({group.provider})"
    return (
        render.usd(group.total_cost),
        f"{group.call_count:,}",
        f"{group.total_input_tokens:,}",
        f"{group.total_output_tokens:,}",
        name,
    )


def _show(report: CostBreakdown) -> None:
    if not report.groups:
        render.line("No calls in this window.")
    elif report.group_by == "day":
        _show_chart(report.groups)
    else:
        render.table(("cost", "calls", "input", "output", report.group_by), map(_group_row, report.groups))
    start = report.window.effective_from
    end = report.window.effective_to
    window = f"from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M %Z}"
    notes = [f"{render.usd(report.total_cost)} {window}, an estimate at list prices."]
    if report.truncated:
        notes.append("Only the dearest groups are listed.")
    unpriced = sum(group.unpriced_call_count for group in report.groups)
    if unpriced:
        notes.append(f"Calls with no price, which are not in it: {unpriced:,}. See `{solar()} prices set`.")
    if report.savings:
        notes.append(f"Calls that were denied: {report.savings.blocked_call_count:,}.")
    render.line("\n".join(["", *notes]))


def _show_chart(groups: list[CostGroup]) -> None:
    cost_by_day = {date.fromisoformat(group.group_key or ""): group.total_cost for group in groups}
    first_day = min(cost_by_day)
    day_count = (max(cost_by_day) - first_day).days + 1
    highest_cost = max(cost_by_day.values()) or 1
    rows = []
    for offset in range(day_count):
        day = first_day + timedelta(offset)
        cost = cost_by_day.get(day, 0)
        rows.append((f"{day:%a %Y-%m-%d}", render.usd(cost), _bar(cost, highest_cost)))
    render.table(("day (UTC)", "cost", ""), rows)


def _bar(cost: float, highest_cost: float) -> str:
    """Draw a bar to the nearest eighth of a column. Any cost above zero gets at least one eighth."""
    eighths = round(8 * _BAR_COLUMNS * cost / highest_cost)
    if cost > 0:
        eighths = max(eighths, 1)
    full_columns, remainder = divmod(eighths, 8)
    return "█" * full_columns + _EIGHTHS[remainder]


def _escape_formula(cell: str) -> str:
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def _show_csv(report: CostBreakdown) -> None:
    label_columns: tuple[str, ...] = ("group_key", "provider", "modality", "agent_run_name")
    if report.group_by == "task":
        label_columns += ("task_title",)
    figure_columns = Totals.__struct_fields__
    sheet = io.StringIO()
    writer = csv.writer(sheet, lineterminator="\n")
    writer.writerow([*label_columns, *figure_columns])
    for group in report.groups:
        labels = [_escape_formula(getattr(group, column) or "") for column in label_columns]
        cost, *counts = (getattr(group, column) for column in figure_columns)
        writer.writerow([*labels, f"{cost:.9f}", *counts])
    render.write(sheet.getvalue())
    if report.truncated:
        render.line(
            "Only the dearest groups are listed. Narrow the window or the filters for the rest.", to_stderr=True
        )
