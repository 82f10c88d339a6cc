"""`solar costs`: a table, a chart by day, or CSV."""

import csv
import io
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

import click

from gateway.calls.call import Request
from gateway.cli import fields, options, render
from gateway.cli.options import SolarCommand
from gateway.cli.session import CliSession, in_session
from gateway.operations.spend.costs import CostGroup, Costs, Grouped, Totals
from gateway.operations.tasks.views import ConfigView
from shared.base.values import present
from shared.installation.invocation import solar
from shared.tasks import funding

_BAR_COLUMNS = 40
_EIGHTHS = " ▏▎▍▌▋▊▉"
# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@click.command(cls=SolarCommand, params=fields.options_for(Grouped, without=("project_id", "tag", "time_range")))
@click.option(
    "--range", "--time-range", "time_range", type=click.Choice(["7d", "30d", "90d", "365d"]), help="7d by default."
)
@click.option("--tag", multiple=True, metavar="KEY=VALUE", help="Only calls with this tag. It can be repeated.")
@click.option("--task", metavar="ID", help="Only this task's calls, and by default over a year.")
@in_session
async def costs(session: CliSession, /, task: str | None, tag: tuple[str, ...], **given: Any) -> None:
    """Show what was spent, at list prices. --group-by day draws a chart, and --format csv prints CSV.

    --from and --to take a date or a time, in UTC unless it names a zone.
    """
    if task is not None:
        found = await session.call("task.get", ConfigView, task_id=task, view="config")
        tag = (*tag, funding.tag_of(found.task_id, found.config))
        given |= {"time_range": given["time_range"] or "365d", "project_id": funding.project_of(found.config)}
    if given["from_"] and not given["to"]:
        given["to"] = datetime.now(UTC).isoformat()
    given |= {name: _moment(given[name]) for name in ("from_", "to") if given[name]}
    arguments = present(given | {"tag": list(tag) or None})
    # Whichever ledger a task is charged to, it is metered here.
    report = await session.send(Request(operation="get_costs", arguments=arguments, embedded=task is not None), Costs)
    session.show(_show_csv if options.wants_csv() else _show, report)


def _moment(typed: str) -> str:
    with suppress(ValueError):
        moment = datetime.fromisoformat(typed)
        return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()
    return typed


def _name(group: CostGroup) -> str:
    return group.agent_run_name or group.project_name or ("(none)" if group.group_key is None else group.group_key)


def _show(report: Costs) -> None:
    if not report.groups:
        render.line("No calls in this window.")
    elif report.group_by == "day":
        _chart(report.groups)
    else:
        rows = (
            (
                render.usd(group.total_cost),
                *(f"{count:,}" for count in (group.call_count, group.total_input_tokens, group.total_output_tokens)),
                _name(group) + (f" ({group.provider})" if group.provider else ""),
            )
            for group in report.groups
        )
        render.table(("cost", "calls", "input", "output", report.group_by), rows)
    start, end = report.window.effective_from, report.window.effective_to
    window = f"from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M %Z}"
    notes = [f"{render.usd(report.total_cost)} {window}, an estimate at list prices."]
    notes += ["Only the dearest groups are listed."] if report.truncated else []
    if unpriced := sum(group.unpriced_call_count for group in report.groups):
        notes.append(f"Calls with no price, which are not in it: {unpriced:,}. See `{solar()} prices set`.")
    if saved := report.savings:
        notes.append(f"Calls that were denied: {saved.blocked_call_count:,}.")
    render.line("\n".join(["", *notes]))


def _chart(groups: list[CostGroup]) -> None:
    costs = {date.fromisoformat(group.group_key or ""): group.total_cost for group in groups}
    first, dearest = min(costs), max(costs.values()) or 1
    rows = []
    for day in (first + timedelta(offset) for offset in range((max(costs) - first).days + 1)):
        cost = costs.get(day, 0)
        whole, eighths = divmod(max(round(8 * _BAR_COLUMNS * cost / dearest), cost > 0), 8)
        rows.append((f"{day:%a %Y-%m-%d}", render.usd(cost), "█" * whole + _EIGHTHS[eighths]))
    render.table(("day (UTC)", "cost", ""), rows)


def _show_csv(report: Costs) -> None:
    labels, figures = ("group_key", "provider", "modality", "agent_run_name"), Totals.__struct_fields__
    writer = csv.writer(sheet := io.StringIO(), lineterminator="\n")
    writer.writerow([*labels, *figures])
    for group in report.groups:
        texts = (getattr(group, label) or "" for label in labels)
        cost, *counts = (getattr(group, figure) for figure in figures)
        writer.writerow(
            [
                *(f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text for text in texts),
                f"{cost:.9f}",
                *counts,
            ]
        )
    render.write(sheet.getvalue())
    if report.truncated:
        render.line(
            "Only the dearest groups are listed. Narrow the window or the filters for the rest.", to_stderr=True
        )
