"""Reading a project's budget and its rules."""

from datetime import datetime
from typing import Any, Self, get_args

import msgspec
from msgspec import Struct

from gateway.calls.call import Call
from gateway.operations.spend.alerts import AlertItem, AlertRouting, last_fired
from gateway.operations.spend.queries import ProjectArguments, Span, Window
from gateway.operations.spend.standings import LimitStanding, binding_first
from gateway.operations.spend.tools import read_tool
from shared.base.clock import Instant, to_datetime
from shared.base.money import usd
from shared.spend import caps, gaps, rules
from shared.spend.caps import CapStanding
from shared.spend.periods import Period
from shared.spend.projects import Project
from shared.spend.rules import Mode, Rule, ScopedBudget
from shared.store import Tx


class Budget(Struct, kw_only=True):
    budget_limit: float
    # The sum of what is spent and what is held for calls and runs that are under way.
    current_usage: float
    remaining_budget: float
    utilization_pct: float
    budget_mode: Mode
    budget_period: Period
    period_date: str

    @classmethod
    def of(cls, project: Project, standing: CapStanding, now: Instant, **subclass_fields: Any) -> Self:
        return cls(
            budget_limit=usd(standing.cap.limit),
            current_usage=usd(standing.usage),
            remaining_budget=usd(standing.room),
            utilization_pct=round(100 * standing.usage / standing.cap.limit, 4),
            budget_mode=project.mode,
            budget_period=project.period,
            period_date=project.period.date(now),
            **subclass_fields,
        )


class CommonBudgetStatus(Budget, kw_only=True):
    """The part of a budget's status that every kind of ledger gives."""

    project_id: str
    project_name: str | None = None
    sub_period: str | None = None
    sub_limit: float | None = None
    sub_usage: float | None = None


class BudgetConstraints(Struct, frozen=True):
    allowed_modes: tuple[Mode, ...] = get_args(Mode)
    allowed_periods: tuple[Period, ...] = tuple(Period)
    sub_period_enabled: bool = True
    max_thresholds: int = rules.MOST_RULES


class BudgetStatus(Budget, kw_only=True):
    project_id: str
    project_name: str
    spent_usd: float
    held_usd: float
    resets_at: datetime
    sub_period: Period | None
    sub_limit: float | None
    sub_usage: float | None
    # Each entry is the `rule_state` of one rule.
    thresholds: list[dict[str, Any]]
    # The project's own limits and its scoped caps, with the one that binds first. An older server leaves this out.
    limits: list[LimitStanding] = []
    constraints: BudgetConstraints = BudgetConstraints()
    # Both are always zero, because the ledger never lets a call through unchecked and lends no money in advance.
    outage_overspend_ceiling_usd: float = 0.0
    lease_float_usd: float = 0.0

    @property
    def standings(self) -> list[LimitStanding]:
        """The `limits`, or the main limit alone if a server gave none."""
        if self.limits:
            return self.limits
        main_limit = LimitStanding(
            rule_key=caps.LIMIT_KEY,
            scope=None,
            period=self.budget_period,
            resets_at=self.resets_at,
            limit_usd=self.budget_limit,
            spent_usd=self.spent_usd,
            held_usd=self.held_usd,
            is_hard=self.budget_mode == "hard_deny",
        )
        return [main_limit]

    def is_exceeded_by(self, month_usd: float) -> bool:
        """Return whether the project has a limit for the month, and this amount is more."""
        return self.budget_period is Period.MONTHLY and month_usd > self.budget_limit


def status_of(tx: Tx, project: Project, now: Instant) -> BudgetStatus:
    standing, *sub_standings = (cap.standing(tx, now) for cap in caps.project_caps(project))
    project_rules = rules.list_for_project(tx, project.id)
    own_limits = [LimitStanding.of(each, None, now) for each in (standing, *sub_standings)]
    return BudgetStatus.of(
        project,
        standing,
        now,
        project_id=project.id,
        project_name=project.name,
        spent_usd=usd(standing.spent),
        held_usd=usd(standing.held),
        resets_at=to_datetime(project.period.end(now)),
        sub_period=project.sub_period,
        sub_limit=usd(project.sub_limit_nanodollars),
        sub_usage=usd(sub_standings[0].usage) if sub_standings else None,
        thresholds=[rule_state(tx, project, rule, now) for rule in project_rules],
        limits=binding_first(own_limits + _scoped_limits(tx, project, project_rules, now)),
    )


def _scoped_limits(tx: Tx, project: Project, project_rules: list[Rule], now: Instant) -> list[LimitStanding]:
    limits = []
    for rule in project_rules:
        condition = rule.condition
        cap = caps.cap_of_rule(project, rule, None)
        if cap and isinstance(condition, ScopedBudget) and not rule.paused:
            limits.append(LimitStanding.of(cap.standing(tx, now), condition, now))
    return limits


def rule_state(tx: Tx, project: Project, rule: Rule, now: Instant) -> dict[str, Any]:
    """Return the rule's condition, with whether it is muted, where its alerts go and how much of its cap is used."""
    state: dict[str, Any] = msgspec.json.decode(rule.condition_json) | {
        "rule_key": rule.rule_key,
        "paused": rule.paused,
        "snoozed_until": to_datetime(rule.snoozed_until) if now < (rule.snoozed_until or 0) else None,
        "channel_ids": [],
        "routing": AlertRouting.of(tx, muted=rule.is_muted(now)),
    }
    cap = caps.cap_of_rule(project, rule, None)
    if cap:
        state["current_usage"] = usd(cap.standing(tx, now).usage)
    return state


@read_tool("budget_status", "mcp.budget-status", is_inline=True)
def get_budget_status(tx: Tx, args: ProjectArguments, call: Call) -> BudgetStatus:
    """Read a project's limit, what is spent and held, what is left and when that resets. It holds nothing."""
    return status_of(tx, args.project(tx, call), call.now)


class ListRules(ProjectArguments, frozen=True, kw_only=True):
    with_last_fired: bool = False


class RuleList(Struct):
    project_id: str
    rules: list[dict[str, Any]]
    # For each rule_key, the last time within `latest_window` that the rule fired.
    last_fired: dict[str, AlertItem | None] | None = None
    latest_window: Window | None = None


@read_tool("list_budget_rules", "budget.rules")
def list_rules(tx: Tx, args: ListRules, call: Call) -> RuleList:
    """List a project's alert rules and its caps by model, provider, tag and run."""
    project = args.project(tx, call)
    project_rules = rules.list_for_project(tx, project.id)
    result = RuleList(project.id, [rule_state(tx, project, rule, call.now) for rule in project_rules])
    if args.with_last_fired:
        span = Span.of("90d", call.now)
        result.last_fired = {
            rule.rule_key: last_fired(tx, project.id, rule.rule_key, span.start) for rule in project_rules
        }
        result.latest_window = span.window
    return result


class UncountedCalls(Struct):
    project_id: str
    uncounted_calls: int
    uncounted_tokens: int
    last_reported_at: datetime | None


@read_tool("budget_uncounted", "budget.uncounted")
def get_uncounted_calls(tx: Tx, args: ProjectArguments, call: Call) -> UncountedCalls:
    """Read how many calls went ahead while no ledger answered, as their callers later reported. None is charged."""
    project = args.project(tx, call)
    calls, tokens, reported_at = gaps.uncounted(tx, project.id)
    return UncountedCalls(
        project_id=project.id, uncounted_calls=calls, uncounted_tokens=tokens, last_reported_at=to_datetime(reported_at)
    )
