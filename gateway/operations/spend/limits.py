"""The owner's changes to a project's limits and rules. No MCP client is offered these."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations.fields import line
from gateway.operations.spend.budget import BudgetStatus, rule_state, status_of
from gateway.operations.spend.change_log import log_budget_change
from gateway.operations.spend.tools import owner_write
from shared.base.clock import HOUR, Instant
from shared.base.errors import Code, Refusal
from shared.base.money import Usd, nanodollars
from shared.spend import alerts, projects, rules
from shared.spend.alerts import EventType
from shared.spend.periods import Period
from shared.spend.pricing import prices
from shared.spend.projects import PROJECTS
from shared.spend.rules import RULES, Condition, Mode, RunawayRun, ScopedBudget
from shared.store import Tx


class SetBudget(Arguments, frozen=True, kw_only=True, omit_defaults=False):
    limit_usd: Usd
    period: Annotated[Period, Meta(description="By default monthly.")] = Period.MONTHLY
    mode: Annotated[Mode, Meta(description="By default hard_deny.")] = "hard_deny"
    sub_period: Annotated[Period, Meta(description="A shorter period, whose limit must hold too.")] | None = None
    sub_limit_usd: Usd | None = None
    clear_sub_limit: Annotated[bool, Meta(description="Remove the second limit, which otherwise stays.")] = False


class BudgetSet(BudgetStatus, kw_only=True):
    project_created: bool


@owner_write("budget.set", Code.RULE_INVALID)
def set_budget(tx: Tx, args: SetBudget, call: Call) -> BudgetSet:
    """Give the selected project this limit. A project that is not there yet is made."""
    if (args.sub_period is None) != (args.sub_limit_usd is None):
        raise Refusal(Code.RULE_INVALID, "A second limit needs both its period and its amount.")
    limit = nanodollars(args.limit_usd)
    existing = projects.find(tx, call.project)
    project = existing or projects.create(tx, call.project or "", limit, args.period, args.mode, call.now)
    columns: dict[str, object] = {"limit_nanodollars": limit, "period": args.period, "mode": args.mode}
    if args.sub_limit_usd or args.clear_sub_limit:
        sub_limit = nanodollars(args.sub_limit_usd) if args.sub_limit_usd else None
        columns |= {"sub_period": args.sub_period, "sub_limit_nanodollars": sub_limit}
    project = PROJECTS.update(tx, project, **columns)
    shortest_first = list(Period)
    if project.sub_period and shortest_first.index(project.sub_period) >= shortest_first.index(project.period):
        raise Refusal(Code.RULE_INVALID, "The second limit's period must be the shorter. Change it, or clear it.")
    log_budget_change(tx, "budget.set", project.id, args, call)
    status = status_of(tx, project, call.now)
    return BudgetSet(**msgspec.structs.asdict(status), project_created=existing is None)


class AddRule(Arguments, frozen=True, kw_only=True):
    condition: Condition


RuleState: TypeAlias = dict[str, Any]


@owner_write("budget.rule.add", Code.RULE_INVALID)
def add_rule(tx: Tx, args: AddRule, call: Call) -> RuleState:
    """Add a rule to the selected project. One for the same model, provider, tag or run is replaced."""
    project = projects.get(tx, call.project)
    rule = rules.put(tx, project.id, _normalise(args.condition))
    log_budget_change(tx, "rule.add", rule.rule_key, {"project_id": project.id, "condition": rule.condition}, call)
    return rule_state(tx, project, rule, call.now)


def _normalise(condition: Condition) -> Condition:
    """Return the condition with its model or provider spelled as calls are matched. Refuse an incomplete one."""
    match condition:
        case RunawayRun() if (condition.call_threshold is None) != (condition.window_minutes is None):
            raise Refusal(Code.RULE_INVALID, "A number of calls and a window of minutes go together.")
        case ScopedBudget() if (condition.scope == "tag") != (condition.match_value is not None):
            raise Refusal(Code.RULE_INVALID, "A tag is matched by its key and its value. Nothing else has a value.")
        case ScopedBudget(scope="model"):
            return msgspec.structs.replace(condition, match=condition.match.lower())
        case ScopedBudget(scope="provider"):
            return msgspec.structs.replace(condition, match=prices.vendor(condition.match))
    return condition


RuleAction: TypeAlias = Literal["remove", "pause", "resume", "snooze", "unsnooze"]
EVENT_TYPES: dict[RuleAction, EventType] = {
    "pause": "paused",
    "resume": "resumed",
    "snooze": "snoozed",
    "unsnooze": "unsnoozed",
}


class RuleChange(Arguments, frozen=True, kw_only=True):
    action: RuleAction
    hours: Annotated[float, Meta(gt=0, le=8760, description="How long a snooze lasts; 24 by default.")] = 24

    def columns(self, now: Instant) -> dict[str, object]:
        """Return the columns that the action sets in the row of a rule or of the account's alert. `remove` has none."""
        if self.action in ("pause", "resume"):
            return {"paused": self.action == "pause"}
        if self.action == "snooze":
            return {"snoozed_until": now + round(self.hours * HOUR)}
        return {"snoozed_until": None}


class ChangeRule(RuleChange, frozen=True, kw_only=True):
    rule_key: Annotated[str, line(100, "Its key, or enough of the beginning to be unique.")]


@owner_write("budget.rule.change", Code.RULE_NOT_FOUND)
def change_rule(tx: Tx, args: ChangeRule, call: Call) -> RuleState:
    """Remove a rule; pause it, which lifts its cap too; or snooze its alerts, which leaves its cap in force."""
    project = projects.get(tx, call.project)
    rule = rules.find(tx, project.id, args.rule_key)
    if args.action == "remove":
        rules.remove(tx, rule)
    else:
        rule = RULES.update(tx, rule, **args.columns(call.now))
        alerts.record_rule_event(tx, rule, EVENT_TYPES[args.action], call.now)
    log_budget_change(tx, f"rule.{args.action}", rule.rule_key, {"project_id": project.id}, call)
    return rule_state(tx, project, rule, call.now)
