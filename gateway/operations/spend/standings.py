"""How each of a project's limits stands, and which of them binds."""

from datetime import datetime
from typing import Self

from msgspec import Struct

from shared.base.clock import Instant, to_datetime
from shared.base.money import usd
from shared.spend.caps import CapStanding
from shared.spend.periods import Period
from shared.spend.rules import ScopedBudget

_PERIOD_WORDS = {Period.DAILY: "today", Period.WEEKLY: "this week", Period.MONTHLY: "this month", None: "in all"}


class LimitStanding(Struct, frozen=True, kw_only=True):
    rule_key: str
    # What a scoped cap covers, such as "model gpt-4o". It is None for a limit on the whole project.
    scope: str | None
    # A cap on one run has no period, and never resets.
    period: Period | None
    resets_at: datetime | None
    limit_usd: float
    spent_usd: float
    held_usd: float
    # A hard limit denies calls, and any other only alerts.
    is_hard: bool

    @classmethod
    def of(cls, standing: CapStanding, scoped_budget: ScopedBudget | None, now: Instant) -> Self:
        cap = standing.cap
        return cls(
            rule_key=cap.rule_key,
            scope=_scope_in_words(scoped_budget) if scoped_budget else None,
            period=cap.period,
            resets_at=to_datetime(cap.resets_at(now)),
            limit_usd=usd(cap.limit),
            spent_usd=usd(standing.spent),
            held_usd=usd(standing.held),
            is_hard=cap.is_hard,
        )

    @property
    def room_usd(self) -> float:
        # Rounding to a nano-dollar undoes the error of subtracting floats.
        return max(0, round(self.limit_usd - self.spent_usd - self.held_usd, 9))

    @property
    def is_spent(self) -> bool:
        return self.spent_usd >= self.limit_usd

    @property
    def stops_work(self) -> bool:
        return self.is_hard and self.is_spent

    @property
    def coverage(self) -> str:
        """The words that follow the amounts, such as "today" or "this month on model gpt-4o"."""
        period = _PERIOD_WORDS[self.period]
        return f"{period} on {self.scope}" if self.scope else period

    @property
    def effect(self) -> str:
        """A sentence that says what the limit is doing to work."""
        work = f"Work on {self.scope}" if self.scope else "Work"
        if self.stops_work:
            return f"{work} has stopped."
        if self.is_spent:
            return "The limit is spent, but it only alerts, so work goes on."
        if not self.is_hard:
            return "The limit only alerts."
        if not self.room_usd:
            return "All that is left is held, so new work waits."
        return f"{work} stops at the limit."


def binding_first(limits: list[LimitStanding]) -> list[LimitStanding]:
    """Sort limits so that the first is the one that stops the most work for longest, or else will stop it soonest."""
    return sorted(limits, key=_binding_order)


def _binding_order(limit: LimitStanding) -> tuple[int, bool, float]:
    is_scoped = limit.scope is not None
    if limit.resets_at is None:
        # A cap on one run stays spent for ever, so it must not stand for the project.
        return 2, is_scoped, limit.room_usd
    if limit.stops_work:
        return 0, is_scoped, -limit.resets_at.timestamp()
    return 1, is_scoped, limit.room_usd


def _scope_in_words(budget: ScopedBudget) -> str:
    if budget.scope == "tag":
        return f"tag {budget.match}={budget.match_value or ''}"
    return f"{budget.scope.replace('_', ' ')} {budget.match}"
