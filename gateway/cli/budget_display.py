"""How a budget and its rules look on a terminal."""

from typing import Any

from gateway.cli import render
from gateway.operations.spend.analysis import CostForecast
from gateway.operations.spend.budget import BudgetStatus
from gateway.operations.spend.standings import LimitStanding

# The table of rules leaves these out of its "condition" column: every rule has them, or they have their own column.
_NON_CONDITION_FIELDS = ("type", "rule_key", "paused", "snoozed_until", "channel_ids", "routing", "current_usage")


def show_status(budget: BudgetStatus, forecast: CostForecast | None = None) -> None:
    binding, *others = budget.standings
    render.fields(
        {
            "project": f"{budget.project_name} ({budget.project_id})",
            "spent": _spent_in_words(binding),
            "state": binding.effect,
            "held": render.usd(binding.held_usd),
            "left": render.usd(binding.room_usd),
            "resets": _reset_time(binding),
            "forecast": _forecast_in_words(budget, forecast) if forecast else None,
        }
    )
    if others:
        rows = (
            (_spent_in_words(limit), render.usd(limit.held_usd), _reset_time(limit), limit.effect) for limit in others
        )
        render.table(("spent", "held", "resets", "state"), rows, title="Other limits")
    if budget.thresholds:
        show_rules(budget.thresholds, "Rules")


def _spent_in_words(limit: LimitStanding) -> str:
    return f"{render.usd(limit.spent_usd)} of {render.usd(limit.limit_usd)} {limit.coverage}"


def _reset_time(limit: LimitStanding) -> str:
    return f"{limit.resets_at.astimezone():%Y-%m-%d %H:%M %Z}" if limit.resets_at else "never"


def _forecast_in_words(budget: BudgetStatus, forecast: CostForecast) -> str:
    if forecast.insufficient_data:
        return "Not yet. It needs three days of the month, and some spend."
    warning = ", past its limit" if budget.is_exceeded_by(forecast.forecast_eom) else ""
    likely = f"{render.usd(forecast.ci_low)} to {render.usd(forecast.ci_high)}"
    return f"{render.usd(forecast.forecast_eom)} for the month{warning} (likely {likely})"


def show_rules(rules: list[dict[str, Any]], title: str | None = None) -> None:
    render.table(("key", "state", "used", "condition"), map(_rule_row, rules), title=title)


def _rule_row(rule_fields: dict[str, Any]) -> tuple[str, ...]:
    if rule_fields["paused"]:
        state = "paused"
    elif rule_fields["snoozed_until"]:
        state = f"snoozed until {rule_fields['snoozed_until'][:16]}Z"
    else:
        state = "on"
    condition = " ".join(
        f"{name}={value}"
        for name, value in rule_fields.items()
        if name not in _NON_CONDITION_FIELDS and value is not None
    )
    return rule_fields["rule_key"], state, render.usd(rule_fields.get("current_usage")), condition
