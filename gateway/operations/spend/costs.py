"""What was spent: totals, groups and single events."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from gateway.calls import paging
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Cursor, Id
from gateway.operations.spend.budget import BudgetStatus, status_of
from gateway.operations.spend.queries import (
    AllPages,
    CostFilters,
    Limit,
    Page,
    Pager,
    ProjectArguments,
    Savings,
    Window,
)
from gateway.operations.spend.tools import EVERY_ROLE, read_tool
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.base.money import usd
from shared.spend import agent_runs, caps, projects, totals
from shared.spend.events import CostEvent, Sums
from shared.spend.periods import date_of
from shared.spend.selection import BY_DAY, FACET_VALUE, PROJECT, Selection
from shared.spend.usage import Media
from shared.store import Tx
from shared.tasks import funding, labels, rows

_MAX_GROUPS = 100
_WINDOW_REFUSALS = (Code.INVALID_COST_QUERY, Code.CUSTOM_WINDOW_PAIR_REQUIRED, Code.CUSTOM_WINDOW_INVALID)
_DIMENSIONS = ("model", "provider", "modality", "status", "service_tier", "provider_region", "failover_reason")
_GROUPINGS = (*_DIMENSIONS, "day", "agent_run", "project", "task", "repository")
_ACCOUNT_GROUPINGS = ("project", "day", "model", "provider")
_ACCOUNT_ARGUMENTS = {"account", "group_by", "time_range", "from_", "to", "model", "provider", "modality"}


class Totals(Struct, kw_only=True):
    total_cost: float
    total_input_tokens: int
    total_output_tokens: int
    call_count: int
    unpriced_call_count: int
    local_call_count: int

    @classmethod
    def of(cls, sums: Sums, **subclass_fields: Any) -> Self:
        return cls(
            total_cost=usd(sums.cost),
            total_input_tokens=sums.input_tokens,
            total_output_tokens=sums.output_tokens,
            call_count=sums.calls,
            unpriced_call_count=sums.unpriced_calls,
            local_call_count=sums.local_calls,
            **subclass_fields,
        )


class CostTotal(Totals, kw_only=True):
    project_id: str
    range: str
    savings: Savings | None
    window: Window


@read_tool("get_cost_total", "mcp.cost-total", *_WINDOW_REFUSALS)
def get_cost_total(tx: Tx, args: CostFilters, call: Call) -> CostTotal:
    """Add up the cost, tokens and calls that match. Denied calls are under savings."""
    project = args.project(tx, call)
    span = args.span(call)
    selection = args.selection(project.id, span)
    savings = Savings.within(tx, selection)
    return CostTotal.of(
        selection.total(tx), project_id=project.id, range=span.name, savings=savings, window=span.window
    )


class GetCosts(CostFilters, frozen=True, kw_only=True):
    group_by: (
        Annotated[
            str,
            Meta(
                pattern=rf"^({'|'.join(_GROUPINGS)}|tag:[^\x00]{{1,64}})$(?!\n)",
                description=f"{', '.join(_GROUPINGS)} or tag:KEY. By default model.",
            ),
        ]
        | None
    ) = None
    account: Annotated[bool, Meta(description="Over all projects, and by default grouped by project.")] = False

    def grouping(self) -> str:
        """Return what to group by. Refuse the filters and groupings that a query of the whole account cannot have."""
        group_by = self.group_by or ("project" if self.account else "model")
        project_only_arguments = msgspec.to_builtins(self).keys() - _ACCOUNT_ARGUMENTS
        if self.account and (group_by not in _ACCOUNT_GROUPINGS or project_only_arguments):
            hint = "it takes a window, model, provider and modality, and groups by project, day, model or provider."
            raise Refusal(Code.INVALID_COST_QUERY, f"account: {hint}")
        return group_by


class DailyCost(Struct):
    day: str
    cost: float


class CostGroup(Totals, kw_only=True):
    # The key is None for the group of calls that have no value for what is grouped by.
    group_key: str | None
    provider: str | None = None
    modality: str | None = None
    agent_run_name: str | None = None
    task_title: str | msgspec.UnsetType = msgspec.UNSET
    project_name: str | msgspec.UnsetType = msgspec.UNSET
    current_period_cost: float | msgspec.UnsetType = msgspec.UNSET
    daily: list[DailyCost] | msgspec.UnsetType = msgspec.UNSET


class CostBreakdown(Struct, kw_only=True):
    project_id: str | msgspec.UnsetType = msgspec.UNSET
    range: str
    group_by: str
    groups: list[CostGroup]
    # Whether only the most expensive groups are listed. The total covers all groups even then.
    truncated: bool
    total_cost: float
    analytics_withheld: bool = False
    savings: Savings | None
    window: Window


@read_tool("get_costs", "mcp.costs", *_WINDOW_REFUSALS)
def get_costs(tx: Tx, args: GetCosts, call: Call) -> CostBreakdown:
    """Break down the cost of the calls that match, dearest first. For what a task cost, give tag=["task=ID"]."""
    group_by = args.grouping()
    span = args.span(call)
    project_id = None if args.account else args.project(tx, call).id
    selection = args.selection(project_id, span)
    # Denied calls are left out by default, but a breakdown by status gives them a group.
    grouped_calls = msgspec.structs.replace(selection, with_denied=group_by == "status")
    groups = _cost_groups(tx, grouped_calls, group_by, call)
    is_truncated = group_by != "day" and len(groups) > _MAX_GROUPS
    return CostBreakdown(
        project_id=selection.project_id or msgspec.UNSET,
        range=span.name,
        group_by=group_by,
        groups=groups[:_MAX_GROUPS] if is_truncated else groups,
        truncated=is_truncated,
        total_cost=usd(selection.total(tx).cost),
        savings=Savings.within(tx, selection),
        window=span.window,
    )


def _cost_groups(tx: Tx, selection: Selection, group_by: str, call: Call) -> list[CostGroup]:
    top_groups = partial(selection.groups, tx, limit=_MAX_GROUPS + 1)
    match group_by:
        case "day":
            days = sorted(selection.groups(tx, BY_DAY).items())
            return [CostGroup.of(sums, group_key=date_of(day)) for (day,), sums in days]
        case "model":
            return [
                CostGroup.of(sums, group_key=model, provider=provider, modality=modality)
                for (model, provider, modality), sums in top_groups("model", "provider", "modality").items()
            ]
        case "project":
            return [
                _project_group(tx, selection, project_id, sums, call)
                for (project_id,), sums in top_groups(PROJECT).items()
            ]
        case "agent_run":
            return [
                CostGroup.of(sums, group_key=run_id, agent_run_name=agent_runs.find(tx, project_id, run_id).name)
                for (project_id, run_id), sums in top_groups(PROJECT, FACET_VALUE, facet=totals.RUN).items()
            ]
        case _ if group_by in _DIMENSIONS:
            return [CostGroup.of(sums, group_key=key or None) for (key,), sums in top_groups(group_by).items()]
        case "task":
            return _task_groups(tx, selection, call)
        case "repository":
            return _repository_groups(tx, selection, call)
    # The only other grouping is `tag:KEY`.
    return _groups_of(_sums_by_tag(tx, selection, group_by, _MAX_GROUPS + 1))


def _sums_by_tag(tx: Tx, selection: Selection, facet: str, limit: int = 2**31) -> dict[str | None, Sums]:
    """Add up the calls by a tag's value. The calls that lack the tag are under None."""
    by_value = selection.groups(tx, FACET_VALUE, facet=facet, limit=limit)
    sums: dict[str | None, Sums] = {value: each for (value,), each in by_value.items()}
    overall = selection.total(tx)
    tagged = selection.total(tx, facet)
    untagged = Sums(*(whole - part for whole, part in zip(overall, tagged, strict=True)))
    if untagged.calls:
        sums[None] = untagged
    return sums


def _groups_of(sums: dict[str | None, Sums]) -> list[CostGroup]:
    groups = [CostGroup.of(each, group_key=key) for key, each in sums.items()]
    return sorted(groups, key=lambda group: -group.total_cost)


def _task_groups(tx: Tx, selection: Selection, call: Call) -> list[CostGroup]:
    groups = _groups_of(_sums_by_tag(tx, selection, totals.TAG + funding.TASK_TAG, _MAX_GROUPS + 1))
    tasks = labels.look_up(tx, [group.group_key for group in groups if group.group_key], call.visible_workspaces(tx))
    for group in groups:
        if group.group_key in tasks:
            group.task_title = tasks[group.group_key].title
    return groups


def _repository_groups(tx: Tx, selection: Selection, call: Call) -> list[CostGroup]:
    """The calls of no task, and those of tasks that the caller may not see, make up the group with no key."""
    by_task = _sums_by_tag(tx, selection, totals.TAG + funding.TASK_TAG)
    tasks = labels.look_up(tx, [task_id for task_id in by_task if task_id], call.visible_workspaces(tx))
    members: dict[str | None, list[Sums]] = {}
    for task_id, sums in by_task.items():
        members.setdefault(tasks[task_id].repository if task_id in tasks else None, []).append(sums)
    return _groups_of({key: Sums(*map(sum, zip(*each, strict=True))) for key, each in members.items()})


def _project_group(tx: Tx, selection: Selection, project_id: str, sums: Sums, call: Call) -> CostGroup:
    project = projects.get(tx, project_id)
    days = msgspec.structs.replace(selection, project_id=project_id).groups(tx, BY_DAY)
    main_cap = caps.project_caps(project)[0]
    return CostGroup.of(
        sums,
        group_key=project.id,
        project_name=project.name,
        current_period_cost=usd(main_cap.standing(tx, call.now).spent),
        daily=[DailyCost(date_of(day), usd(day_sums.cost)) for (day,), day_sums in sorted(days.items())],
    )


class ListCostEvents(CostFilters, frozen=True, kw_only=True):
    limit: Limit = 50
    cursor: Cursor | None = None
    all_pages: AllPages = False


class CostEventItem(Struct, kw_only=True):
    id: str
    call_id: str
    project_id: str
    agent_run_id: str
    provider: str
    model: str
    modality: str
    provider_region: str | None
    service_tier: str | None
    input_tokens: int
    output_tokens: int
    cached_input_tokens: int
    cache_creation_5m_tokens: int
    cache_creation_1h_tokens: int
    reasoning_tokens: int
    audio_input_tokens: int
    audio_output_tokens: int
    image_input_tokens: int
    image_output_tokens: int
    cost: float
    denied_cost: float
    deny_source: str | None
    deny_reason: str | None
    estimated_cost: float | None
    is_unpriced: bool
    is_estimated: bool
    media: Media | None
    tags: dict[str, str] | None
    status: str
    is_model_fallback: bool
    latency_ms: float | None
    sdk_instance_id: str
    created_at: datetime

    @classmethod
    def of(cls, event: CostEvent) -> Self:
        receipt = event.receipt
        media = receipt.media_usage
        fields = msgspec.structs.asdict(receipt) | msgspec.structs.asdict(receipt.tokens)
        fields |= {
            "id": event.id,
            "project_id": event.project_id,
            "agent_run_id": event.run_id,
            "cost": usd(event.cost),
            "denied_cost": usd(event.denied_cost),
            "estimated_cost": usd(event.estimate),
            "is_unpriced": event.price is None,
            "is_estimated": receipt.tokens.is_estimated or bool(media and media.is_estimated),
            "media": media,
            "latency_ms": receipt.latency_ms if event.timed_calls else None,
            "created_at": to_datetime(event.at),
        }
        return cls(**{name: fields[name] for name in cls.__struct_fields__})


class CostEventPage(Page, kw_only=True):
    items: list[CostEventItem]
    window: Window


@read_tool("list_cost_events", "costs.events", *_WINDOW_REFUSALS, Code.PAGE_LIMIT)
def list_cost_events(tx: Tx, args: ListCostEvents, call: Call) -> CostEventPage:
    """List the single calls that match, denied ones too, newest first."""
    span = args.span(call)
    project = args.project(tx, call)
    selection = msgspec.structs.replace(args.selection(project.id, span), with_denied=True)

    def fetch(cursor: str | None, limit: int) -> list[CostEvent]:
        before = paging.decode_cursor(cursor, tuple[int, str]) if cursor else None
        return selection.newest(tx, before, limit)

    return Pager(call, args.cursor, args.limit, args.all_pages).read(
        fetch,
        show=CostEventItem.of,
        position=lambda event: (event.at, event.id),
        result=lambda items, **page: CostEventPage(items=items, window=span.window, **page),
    )


class GetSpendSummary(ProjectArguments, frozen=True, kw_only=True):
    task_id: Annotated[Id, Meta(description="Only what this task has cost, in the last year.")] | None = None


class SpendSummary(Struct):
    budget: BudgetStatus
    costs: CostBreakdown


@declare.read(
    "spend.summary", refusals=(Code.PROJECT_NOT_FOUND, Code.TASK_NOT_FOUND), roles=EVERY_ROLE, is_forwarded=True
)
def get_spend_summary(tx: Tx, args: GetSpendSummary, call: Call) -> SpendSummary:
    """Read the budget, and the last seven days' costs by model."""
    if args.task_id is None:
        project = args.project(tx, call)
        query = GetCosts(project_id=project.id)
    else:
        task = rows.find(tx, args.task_id, call.visibility)
        tag = funding.tag_filter(task.id, task.known_spec)
        query = GetCosts(project_id=funding.project_of(task.known_spec), time_range="365d", tag=(tag,))
        project = projects.get(tx, task.known_spec.project_id)
    return SpendSummary(budget=status_of(tx, project, call.now), costs=get_costs(tx, query, call))
