"""Caps: the spending limits that apply to a call, and how much room each has left."""

from typing import Self

from msgspec import Struct

from shared.base import money
from shared.base.clock import Instant
from shared.spend import agent_runs, rules, totals
from shared.spend.periods import Period
from shared.spend.projects import Project
from shared.spend.rules import Rule, RunawayRun, ScopedBudget
from shared.spend.totals import Scope, Spender
from shared.store import Tx

# These stand in for a rule's key in the caps of a project's own two limits.
LIMIT_KEY = "budget_limit"
SUB_LIMIT_KEY = "sub_limit"


class Cap(Struct, frozen=True):
    """A limit, in nanodollars, on what one scope may spend. A hard cap denies calls, and any other only alerts."""

    rule_key: str
    # A denial reports this label as `denied_by_period`.
    label: str
    scope: Scope
    limit: int
    # A cap on a run has no period, because it lasts as long as the run.
    period: Period | None
    is_hard: bool

    @property
    def name(self) -> str:
        """The cap's description in messages. It contains no text that a caller supplied."""
        if self.scope == totals.UNATTENDED:
            return f"The daily {money.in_words(self.limit)} for runs that nobody authorized"
        if self.label == self.period:
            return f"The {self.label} limit of {money.in_words(self.limit)}"
        return f"The limit of {money.in_words(self.limit)} in the rule {self.rule_key}"

    def resets_at(self, now: Instant) -> Instant | None:
        return self.period.end(now) if self.period else None

    def standing(self, tx: Tx, now: Instant) -> "CapStanding":
        since = self.period.start(now) if self.period else 0
        spent, held = totals.spent_and_held(tx, self.scope, since, now)
        return CapStanding(self, spent, held)


class CapStanding(Struct, frozen=True):
    """How much is spent and held against a cap in its current period."""

    cap: Cap
    spent: int
    held: int

    @property
    def usage(self) -> int:
        return self.spent + self.held

    @property
    def room(self) -> int:
        return max(0, self.cap.limit - self.usage)


class Rulebook(Struct, frozen=True):
    """A project with its rules, which are read once and then serve all the checks of one call."""

    project: Project
    rules: list[Rule]

    @classmethod
    def of(cls, tx: Tx, project: Project) -> Self:
        return cls(project, rules.list_for_project(tx, project.id))

    def caps_over(self, spender: Spender) -> list[Cap]:
        """Return the caps that apply to a spender, in the order in which they are checked.

        The project's own caps come first and caps on a run last. Among rules of one kind, the lowest limit is first.
        """
        run = spender.run
        scopes = spender.scopes()
        rule_caps = (cap_of_rule(self.project, rule, run) for rule in self.rules if not rule.paused)
        applicable = [cap for cap in rule_caps if cap and cap.scope in scopes]
        applicable.sort(key=lambda cap: (cap.period is None, cap.limit))
        return [*project_caps(self.project), *applicable]

    def hard_caps(self, spender: Spender) -> list[Cap]:
        return [cap for cap in self.caps_over(spender) if cap.is_hard]

    def rule_behind(self, cap: Cap) -> Rule | None:
        """Return the rule that sets a cap, or None if the cap is one of the project's own limits."""
        return next((rule for rule in self.rules if rule.rule_key == cap.rule_key), None)


def project_caps(project: Project) -> list[Cap]:
    """Return the caps for a project's own limit and, if it has one, its sub-limit."""
    limits = (
        (LIMIT_KEY, project.period, project.limit_nanodollars),
        (SUB_LIMIT_KEY, project.sub_period, project.sub_limit_nanodollars),
    )
    is_hard = project.mode == "hard_deny"
    scope = Scope(project.id)
    return [
        Cap(rule_key=key, label=period, scope=scope, limit=limit, period=period, is_hard=is_hard)
        for key, period, limit in limits
        if period and limit
    ]


def cap_of_rule(project: Project, rule: Rule, run: str | None) -> Cap | None:
    """Return the cap that a rule sets, if any. A runaway-run rule caps the run whose storage id is `run`."""
    condition = rule.condition
    match condition:
        case RunawayRun() if run is not None:
            label = "agent_run"
            scope = Scope(project.id, totals.RUN, run)
            limit_usd = condition.spend_threshold_usd
        case ScopedBudget():
            label = condition.scope
            scope = _budget_scope(project.id, condition)
            limit_usd = condition.limit
        case _:
            return None
    return Cap(
        rule_key=rule.rule_key,
        label=label,
        scope=scope,
        limit=money.nanodollars(limit_usd),
        period=None if scope.facet == totals.RUN else project.period,
        is_hard=condition.mode == "hard_deny",
    )


def _budget_scope(project_id: str, budget: ScopedBudget) -> Scope:
    if budget.scope == "agent_run":
        return Scope(project_id, totals.RUN, agent_runs.storage_id(project_id, budget.match))
    if budget.scope == "tag":
        return Scope(project_id, totals.TAG + budget.match, budget.match_value or "")
    return Scope(project_id, budget.scope, budget.match)
