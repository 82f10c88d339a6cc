"""What was spent: day by day against the limit, and broken down."""

from datetime import timedelta

from starlette.responses import Response

from gateway.console.chart import Chart
from gateway.console.problems import Refused
from gateway.console.visit import Visit
from gateway.operations.spend.account import ProjectItem, Projects
from gateway.operations.spend.analysis import Forecast
from gateway.operations.spend.budget import Status
from gateway.operations.spend.costs import Costs
from gateway.operations.spend.tags import Keys
from shared.tasks.funding import BATCH_TAG, TASK_TAG

_RANGES = {"7": 7, "30": 30, "90": 90}
_GROUPINGS = ("model", "provider", "task", "tag")
_TASK_TAGS = (TASK_TAG, BATCH_TAG)


async def show(visit: Visit) -> Response:
    projects = await _projects(visit)
    budget = await _budget(visit, projects)
    forecast = await visit.call("get_forecast", Forecast, project_id=budget.project_id)
    days = _RANGES.get(visit.query.get("days", ""), 30)
    by = next((name for name in _GROUPINGS if name == visit.query.get("by")), "model")
    # Whole days, so that the chart's first bar is no stub, and the breakdown adds up to the chart.
    today = visit.now.replace(hour=0, minute=0, second=0, microsecond=0)
    start, end = today - timedelta(days - 1), today + timedelta(1)

    async def costs(group_by: str) -> Costs:
        window = {"from_": start.isoformat(), "to": end.isoformat()}
        return await visit.call("get_costs", Costs, project_id=budget.project_id, group_by=group_by, **window)

    keys = await _tag_keys(visit, budget.project_id) if by == "tag" else []
    key = TASK_TAG if by == "task" else visit.query.get("key", keys[0]) if keys else None
    daily = await costs("day")
    breakdown = None if by == "tag" and not key else await costs(f"tag:{key}" if key else by)
    names = [group.group_key for group in breakdown.groups] if breakdown and key in _TASK_TAGS else []
    return await visit.page(
        "spend.html",
        projects=projects,
        budget=budget,
        forecast=forecast,
        ranges=_RANGES.values(),
        days=days,
        daily=daily,
        chart=Chart.of(start.date(), today.date(), daily, budget, forecast),
        groupings=_GROUPINGS,
        by=by,
        keys=keys,
        key=key,
        breakdown=breakdown,
        tasks=await visit.tasks(names),
    )


async def _budget(visit: Visit, projects: list[ProjectItem]) -> Status:
    try:
        return await visit.call("budget_status", Status, project_id=visit.query.get("project"))
    except Refused:
        if "project" in visit.query or not projects:
            raise
    # A login to a remote ledger has no project of its own.
    return await visit.call("budget_status", Status, project_id=projects[0].id)


async def _projects(visit: Visit) -> list[ProjectItem]:
    try:
        return (await visit.call("list_projects", Projects)).projects
    except Refused:
        return []  # A remote ledger shows a key only its own.


async def _tag_keys(visit: Visit, project_id: str) -> list[str]:
    """The owner's own come first. Tasks have a breakdown to themselves."""
    found = await visit.call("list_tags", Keys, project_id=project_id)
    return sorted((tag.key for tag in found.keys if tag.key != TASK_TAG), key=lambda key: key in _TASK_TAGS)
