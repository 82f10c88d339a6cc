"""A project's rules: the six kinds of condition, and whether each is paused or snoozed."""

from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from shared.base import ids
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.base.money import Usd
from shared.base.values import as_json
from shared.spend.usage import Model, TagValue
from shared.store import Record, Table, Tx

MOST_RULES = 50

Mode: TypeAlias = Literal["alert_only", "hard_deny"]
LookbackDays: TypeAlias = Annotated[int, Meta(ge=3, le=30, description="How many earlier days to compare with.")]


class RuleCondition(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="type"):
    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def key(self) -> str:
        """The rule's key. It is derived from the condition, so a project cannot have the same rule twice."""
        return f"{self.type}-{ids.digest(self._identity())[:8]}"

    def _identity(self) -> object:
        """Return the values that tell two rules of this type apart."""
        return self


class Threshold(RuleCondition, frozen=True, kw_only=True, tag="budget_threshold"):
    """Alert at a share of the project's limit."""

    percent: Annotated[int, Meta(ge=1, le=100)]

    @property
    def key(self) -> str:
        return f"{self.type}-{self.percent}"


class ForecastOverrun(RuleCondition, frozen=True, kw_only=True, tag="forecast_overrun"):
    """Alert when the month is heading past an amount."""

    spend_threshold_usd: Usd
    period: Literal["month"] = "month"


class RunawayRun(RuleCondition, frozen=True, kw_only=True, tag="runaway_run"):
    """Limit what any one run may cost, and how many calls it may make in some minutes."""

    spend_threshold_usd: Usd
    call_threshold: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    window_minutes: Annotated[int, Meta(ge=1, le=1440)] | None = None
    mode: Mode = "alert_only"

    def _identity(self) -> object:
        return self.spend_threshold_usd, self.call_threshold, self.window_minutes


class Anomaly(RuleCondition, frozen=True, kw_only=True):
    multiplier: Annotated[float, Meta(gt=1, le=100, description="Above 1, and at most 100.")]
    lookback_days: LookbackDays = 7


class DailyAnomaly(Anomaly, frozen=True, kw_only=True, tag="daily_anomaly"):
    """Alert when today costs several times what a day usually does."""


class UnitCostAnomaly(Anomaly, frozen=True, kw_only=True, tag="unit_cost_anomaly"):
    """Alert when a call has, over 24 hours, cost several times what one usually does."""


class ScopedBudget(RuleCondition, frozen=True, kw_only=True, tag="scoped_budget"):
    """Limit one model, provider or tag in each of the project's periods, or one run for its life."""

    scope: Literal["model", "provider", "agent_run", "tag"]
    match: Annotated[Model, Meta(description="The model, provider or run id; for a tag, its key.")]
    match_value: Annotated[TagValue, Meta(description="A tag's value.")] | None = None
    limit: Usd
    mode: Mode = "hard_deny"

    def _identity(self) -> object:
        return self.scope, self.match, self.match_value


Condition: TypeAlias = Threshold | ForecastOverrun | RunawayRun | DailyAnomaly | UnitCostAnomaly | ScopedBudget

_decode = msgspec.json.Decoder(Condition).decode


class Rule(Record, frozen=True):
    project_id: str
    rule_key: str
    condition_json: str
    # A paused rule does nothing. A snoozed rule sends no alerts, but still denies calls.
    paused: bool = False
    snoozed_until: Instant | None = None

    @property
    def condition(self) -> Condition:
        condition: Condition = _decode(self.condition_json)
        return condition

    def is_muted(self, now: Instant) -> bool:
        return self.paused or now < (self.snoozed_until or 0)


RULES = Table("spend_rules", Rule, key=("project_id", "rule_key"))


def list_for_project(tx: Tx, project_id: str) -> list[Rule]:
    return RULES.all(tx, "WHERE project_id = ? ORDER BY rule_key", project_id)


def find(tx: Tx, project_id: str, key: str) -> Rule:
    """Find a rule by its key, or by a prefix that no other key has."""
    by_prefix = [rule for rule in list_for_project(tx, project_id) if rule.rule_key.startswith(key)]
    exact = [rule for rule in by_prefix if rule.rule_key == key]
    matches = exact or by_prefix
    if len(matches) != 1:
        raise Refusal(Code.RULE_NOT_FOUND)
    return matches[0]


def put(tx: Tx, project_id: str, condition: Condition) -> Rule:
    """Store a rule, replacing any rule that has the same key."""
    rule = Rule(project_id, condition.key, as_json(condition))
    remove(tx, rule)
    if len(list_for_project(tx, project_id)) >= MOST_RULES:
        raise Refusal(Code.RULE_INVALID, f"A project has at most {MOST_RULES} rules. Remove one first.")
    RULES.insert(tx, rule)
    return rule


def remove(tx: Tx, rule: Rule) -> None:
    tx.execute("DELETE FROM spend_rules WHERE project_id = ? AND rule_key = ?", rule.project_id, rule.rule_key)
