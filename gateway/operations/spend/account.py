"""Reads of the whole account: its projects, its totals and its history. It has no subscription and no paid seats."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from gateway.calls import paging
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations.fields import line
from gateway.operations.spend.alerts import ACCOUNT_ID, PagingArguments
from gateway.operations.spend.budget import BudgetConstraints
from gateway.operations.spend.queries import Page, Pager, Savings, Span, UpToAYear
from gateway.operations.spend.tools import read_tool
from shared.base import limits
from shared.base.clock import DAY, SECOND, to_datetime
from shared.base.errors import Code, Refusal
from shared.base.money import usd
from shared.spend import holds, projects, rules, trends
from shared.spend.changes import CHANGES, OwnerChange
from shared.spend.periods import Period, date_of
from shared.spend.selection import Selection
from shared.store import Filter, Tx

_CHANGES_PER_PAGE = 25


class ProjectItem(Struct):
    id: str
    name: str
    budget_limit: float
    budget_period: Period
    budget_mode: str
    created_at: datetime


class ProjectList(Struct):
    projects: list[ProjectItem]


@read_tool("list_projects", "mcp.projects")
def list_projects(tx: Tx, args: Arguments, call: Call) -> ProjectList:
    """List the projects, each with its limit."""
    items = [
        ProjectItem(
            id=project.id,
            name=project.name,
            budget_limit=usd(project.limit_nanodollars),
            budget_period=project.period,
            budget_mode=project.mode,
            created_at=to_datetime(project.created_at),
        )
        for project in projects.list_all(tx)
    ]
    return ProjectList(items)


class AccountOverview(Struct, kw_only=True):
    total_spend: float
    total_requests: int
    project_count: int
    # The change in percent from the same part of last month, or None if nothing was spent then.
    trend_vs_last_period: float | None
    period_start: str
    period_end: str
    savings: Savings | None
    # Solar has no quota, so these two fields keep their defaults.
    quota_exceeded: bool = False
    included_requests: int | None = None
    current_requests: int
    window_start: datetime
    window_end: datetime


@read_tool("get_overview", "mcp.overview")
def get_overview(tx: Tx, args: Arguments, call: Call) -> AccountOverview:
    """Add up this calendar month over all projects, and compare it with the same part of the last."""
    start = Period.MONTHLY.start(call.now)
    end = Period.MONTHLY.end(call.now)
    month = Selection(None, start, end)
    sums = month.total(tx)
    trend = trends.change_from_last_month(tx, sums.cost, call.now)
    return AccountOverview(
        total_spend=usd(sums.cost),
        total_requests=sums.calls,
        project_count=len(projects.list_all(tx)),
        trend_vs_last_period=None if trend is None else round(trend, 4),
        period_start=date_of(start),
        period_end=date_of(end - DAY),
        savings=Savings.within(tx, month),
        current_requests=sums.calls,
        window_start=to_datetime(start),
        window_end=to_datetime(end),
    )


class AccountPhone(Struct):
    state: str = "none"
    phone_number: str | None = None
    verified: bool = False
    verified_at: datetime | None = None
    pending_phone_number: str | None = None
    verification_expires_at: datetime | None = None
    resend_available_at: datetime | None = None
    sms_alerts_consented_at: datetime | None = None
    sms_alerts_disclosure_version: str | None = None


@read_tool("get_account_phone", "account.phone")
def get_account_phone(tx: Tx, args: Arguments, call: Call) -> AccountPhone:
    """Read the account's phone number. Solar sends no SMS, so it keeps none."""
    return AccountPhone()


class AccountPlan(Struct, kw_only=True):
    tier: str = "self_hosted"
    billing_interval: str | None = None
    status: str = "no_subscription"
    current_period_end: datetime | None = None
    cancel_at: datetime | None = None
    grace_period_until: datetime | None = None
    scheduled_plan_change: None = None
    pending_plan: None = None
    limits: dict[str, int]
    capabilities: dict[str, Any]
    cta_path: str | None = None


@read_tool("plan_status", "plan")
def get_plan(tx: Tx, args: Arguments, call: Call) -> AccountPlan:
    """Read the ledger's own limits. It is self-hosted, and has no subscription."""
    ledger_limits = {
        "rules_per_project": rules.MOST_RULES,
        "reservation_seconds": holds.LIFE // SECOND,
        "calls_at_once": limits.CALLS_AT_ONCE,
        "pages_per_call": limits.PAGES_PER_CALL,
        "result_bytes": limits.RESULT_BYTES,
    }
    return AccountPlan(limits=ledger_limits, capabilities={"budget": BudgetConstraints(), "data_retention_days": None})


class PlanCatalog(Struct):
    currency: str = "usd"
    tax_behavior: str | None = None
    tax_code: str | None = None
    tiers: dict[str, object] = {}


@read_tool("plan_catalog", "plan.catalog")
def get_plan_catalog(tx: Tx, args: Arguments, call: Call) -> PlanCatalog:
    """List the plans that can be bought. A self-hosted ledger has none."""
    return PlanCatalog()


class PreviewPlan(Arguments, frozen=True, kw_only=True):
    tier: Literal["production", "team", "scale"]
    interval: Literal["month", "year"]


@read_tool("plan_preview", "plan.preview", Code.BILLING_PREVIEW_UNAVAILABLE)
def preview_plan(tx: Tx, args: PreviewPlan, call: Call) -> None:
    """Price a change of plan. A self-hosted ledger has none to change."""
    raise Refusal(Code.BILLING_PREVIEW_UNAVAILABLE)


class ListChanges(PagingArguments, frozen=True, kw_only=True):
    time_range: UpToAYear = "30d"
    action: Annotated[str, line(100, "Such as budget.set, rule.add or run.stop.")] | None = None


class ChangeItem(Struct, kw_only=True):
    id: str
    account_id: str = ACCOUNT_ID
    actor_user_id: str
    action: str
    target_type: str
    target_id: str
    detail: dict[str, Any]
    created_at: datetime


class ChangePage(Page, kw_only=True):
    events: list[ChangeItem]


@read_tool("list_audit_events", "audit", Code.PAGE_LIMIT)
def list_changes(tx: Tx, args: ListChanges, call: Call) -> ChangePage:
    """List the changes to limits, rules and prices, and the runs that were stopped, newest first."""

    def fetch(cursor: str | None, limit: int) -> list[OwnerChange]:
        where = Filter().add("at >= ?", Span.of(args.time_range, call.now).start).add("action = ?", args.action)
        where.add("id < ?", paging.decode_cursor(cursor, str) if cursor else None)
        return CHANGES.all(tx, f"{where} ORDER BY id DESC LIMIT ?", *where.parameters, limit)

    def show(change: OwnerChange) -> ChangeItem:
        return ChangeItem(
            id=change.id,
            actor_user_id=change.actor,
            action=change.action,
            target_type=change.target_type,
            target_id=change.target_id,
            detail=msgspec.json.decode(change.detail_json),
            created_at=to_datetime(change.at),
        )

    return Pager(call, args.cursor, _CHANGES_PER_PAGE, args.all_pages).read(
        fetch, show, position=lambda change: change.id, result=lambda events, **page: ChangePage(events=events, **page)
    )
