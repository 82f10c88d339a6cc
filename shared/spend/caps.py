"""The limits that a call comes under, and how much room each has."""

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

# In place of a rule's key, for a project's own two limits.
LIMIT, SUB_LIMIT = "budget_limit", "sub_limit"


class Cap(Struct, frozen=True):
    rule_key: str
    # What a denial gives as denied_by_period.
    label: str
    scope: Scope
    limit: int
    # None for one that lasts as long as its run.
    period: Period | None
    is_hard: bool

    @property
    def name(self) -> str:
        """It holds no caller's text."""
        if self.scope == totals.UNATTENDED:
            return f"The daily {money.in_words(self.limit)} for runs that nobody authorized"
        if self.label == self.period:
            return f"The {self.label} limit of {money.in_words(self.limit)}"
        return f"The limit of {money.in_words(self.limit)} in the rule {self.rule_key}"

    def resets_at(self, now: Instant) -> Instant | None:
        return self.period.end(now) if self.period else None

    def standing(self, tx: Tx, now: Instant) -> "CapStanding":
        return CapStanding(
            self, *totals.spent_and_held(tx, self.scope, self.period.start(now) if self.period else 0, now)
        )


class CapStanding(Struct, frozen=True):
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
    """A project with its rules, read once for all that one call judges."""

    project: Project
    rules: list[Rule]

    @classmethod
    def of(cls, tx: Tx, project: Project) -> Self:
        return cls(project, rules.of(tx, project.id))

    def caps_over(self, subject: Spender) -> list[Cap]:
        """In the order of their judging: the project's first, a run's last, and the lowest first among equals."""
        run, scopes = subject.run, subject.scopes()
        found = (of_rule(self.project, rule, run) for rule in self.rules if not rule.paused)
        over = (cap for cap in found if cap and cap.scope in scopes)
        return [*of_project(self.project), *sorted(over, key=lambda cap: (cap.period is None, cap.limit))]

    def hard_caps(self, subject: Spender) -> list[Cap]:
        return [cap for cap in self.caps_over(subject) if cap.is_hard]

    def rule_behind(self, cap: Cap) -> Rule | None:
        """None for a project's own limit."""
        return next((rule for rule in self.rules if rule.rule_key == cap.rule_key), None)


def of_project(project: Project) -> list[Cap]:
    """Its limit, and then its second limit if it has one."""
    limits = (
        (LIMIT, project.period, project.limit_nanodollars),
        (SUB_LIMIT, project.sub_period, project.sub_limit_nanodollars),
    )
    is_hard = project.mode == "hard_deny"
    return [
        Cap(key, period, Scope(project.id), limit, period, is_hard) for key, period, limit in limits if period and limit
    ]


def of_rule(project: Project, rule: Rule, run: str | None) -> Cap | None:
    match condition := rule.condition:
        case RunawayRun() if run is not None:
            label, facet, value, limit = "agent_run", totals.RUN, run, condition.spend_threshold_usd
        case ScopedBudget(scope="agent_run"):
            label, limit = "agent_run", condition.limit
            facet, value = totals.RUN, agent_runs.storage_id(project.id, condition.match)
        case ScopedBudget(scope="tag"):
            label, facet, value, limit = (
                "tag",
                totals.TAG + condition.match,
                condition.match_value or "",
                condition.limit,
            )
        case ScopedBudget():
            label, facet, value, limit = condition.scope, condition.scope, condition.match, condition.limit
        case _:
            return None
    period = None if facet == totals.RUN else project.period
    scope = Scope(project.id, facet, value)
    return Cap(rule.rule_key, label, scope, money.nanodollars(limit), period, condition.mode == "hard_deny")
