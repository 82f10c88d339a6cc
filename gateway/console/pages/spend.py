"""What was spent: day by day against the limit, and broken down."""

from urllib.parse import quote, unquote

from starlette.responses import Response

from gateway.console.chart import Chart
from gateway.console.page_request import PageRequest
from gateway.console.problems import PageRefused
from gateway.operations.budget_waits import BudgetWaits
from gateway.operations.spend.account import ProjectItem, ProjectList
from gateway.operations.spend.analysis import CostForecast
from gateway.operations.spend.budget import BudgetStatus
from gateway.operations.spend.costs import CostBreakdown
from gateway.operations.spend.tags import TagKeyPage
from shared.tasks.funding import BATCH_TAG, TASK_TAG

_RANGES = {"7": 7, "30": 30, "90": 90}
_GROUPINGS = ("model", "provider", "task", "tag")
_TASK_TAGS = (TASK_TAG, BATCH_TAG)


async def show(page_request: PageRequest) -> Response:
    projects = await _projects(page_request)
    budget = await _budget(page_request, projects)
    forecast = await page_request.call("get_forecast", CostForecast, project_id=budget.project_id)
    days = _RANGES.get(page_request.query.get("days", ""), 30)
    grouping = page_request.query.get("by", "")
    if grouping not in _GROUPINGS:
        grouping = "model"

    async def costs(group_by: str) -> CostBreakdown:
        # The range goes by its name, so that its sum is the one that `solar costs --range` gives.
        return await page_request.call(
            "get_costs", CostBreakdown, project_id=budget.project_id, group_by=group_by, time_range=f"{days}d"
        )

    tag_keys = await _tag_keys(page_request, budget.project_id) if grouping == "tag" else []
    tag_key = None
    if grouping == "task":
        tag_key = TASK_TAG
    elif tag_keys:
        # A link quotes the key once more than its address needs, because a query's values lose their outer spaces.
        tag_key = unquote(page_request.query.get("key", "")) or tag_keys[0]
    daily = await costs("day")
    window = daily.window
    if tag_key:
        breakdown = await costs(f"tag:{tag_key}")
    elif grouping == "tag":
        breakdown = None  # The project has no tag to group by.
    else:
        breakdown = await costs(grouping)
    task_ids = [group.group_key for group in breakdown.groups] if breakdown and tag_key in _TASK_TAGS else []
    return await page_request.render(
        "spend.html",
        projects=projects,
        budget=budget,
        forecast=forecast,
        waits=await page_request.call("budget.waits", BudgetWaits),
        ranges=_RANGES.values(),
        days=days,
        daily=daily,
        chart=Chart.build(window.effective_from.date(), window.effective_to.date(), daily, budget, forecast),
        groupings=_GROUPINGS,
        by=grouping,
        keys=tag_keys,
        key=tag_key,
        quote_key=quote,
        breakdown=breakdown,
        tasks=await page_request.lookup_tasks(task_ids),
    )


async def _budget(page_request: PageRequest, projects: list[ProjectItem]) -> BudgetStatus:
    try:
        return await page_request.call("budget_status", BudgetStatus, project_id=page_request.query.get("project"))
    except PageRefused:
        if "project" in page_request.query or not projects:
            raise
    # A login to a remote ledger has no default project, so the first project is shown.
    return await page_request.call("budget_status", BudgetStatus, project_id=projects[0].id)


async def _projects(page_request: PageRequest) -> list[ProjectItem]:
    try:
        return (await page_request.call("list_projects", ProjectList)).projects
    except PageRefused:
        return []  # A remote ledger does not list its projects to the holder of one project's key.


async def _tag_keys(page_request: PageRequest, project_id: str) -> list[str]:
    """Return the project's tag keys, with the user's before Solar's. The task tag has its own breakdown instead."""
    listing = await page_request.call("list_tags", TagKeyPage, project_id=project_id)
    return sorted((tag.key for tag in listing.keys if tag.key != TASK_TAG), key=lambda key: key in _TASK_TAGS)
