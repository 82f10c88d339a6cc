"""Analyses of cost: the month's forecast, the usual daily spend, unit costs, and the accuracy of estimates."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta, Struct

from gateway.calls.call import Call
from gateway.operations.spend.queries import ProjectArguments, Span, UpToAQuarter, Window, WindowArguments
from gateway.operations.spend.tools import read_tool
from shared.base.clock import DAY, to_datetime
from shared.base.money import DOLLAR, usd
from shared.spend import run_counts, trends
from shared.spend.events import Sums
from shared.spend.periods import Period, date_of
from shared.spend.rules import LookbackDays
from shared.spend.selection import Selection
from shared.store import Tx

_MAX_CAUSES = 3
_MAX_GROUPS = 100


class CostForecast(Struct, kw_only=True):
    project_id: str
    current_spend: float
    forecast_eom: float
    burn_rate_per_day: float
    # The bounds of the confidence interval are None on the month's first two days.
    ci_low: float | None
    ci_high: float | None
    period_start: str
    period_end: str
    days_elapsed: int
    days_remaining: int
    insufficient_data: bool


@read_tool("get_forecast", "mcp.forecast")
def get_forecast(tx: Tx, args: ProjectArguments, call: Call) -> CostForecast:
    """Project this calendar month's spend to its end, at its rate so far, with a 95% interval."""
    project = args.project(tx, call)
    forecast = trends.forecast(tx, project.id, call.now)
    return CostForecast(
        project_id=project.id,
        current_spend=usd(forecast.spent),
        forecast_eom=usd(forecast.month_end),
        burn_rate_per_day=usd(forecast.per_day),
        ci_low=usd(forecast.low),
        ci_high=usd(forecast.high),
        period_start=Period.MONTHLY.date(call.now),
        period_end=date_of(Period.MONTHLY.end(call.now) - DAY),
        days_elapsed=forecast.days_elapsed,
        days_remaining=forecast.days_remaining,
        insufficient_data=forecast.days_elapsed < trends.ENOUGH_DAYS or not forecast.spent,
    )


class GetCostBaseline(ProjectArguments, frozen=True, kw_only=True):
    days: LookbackDays = 7


class CostBaseline(Struct):
    project_id: str
    lookback_days: int
    days_with_data: int
    # The mean needs one day with a call, and the deviation two.
    mean_daily_spend: float | None
    stdev_daily_spend: float | None
    # Whether there is enough data for a daily_anomaly rule to fire.
    armed: bool


@read_tool("get_cost_baseline", "costs.baseline")
def get_cost_baseline(tx: Tx, args: GetCostBaseline, call: Call) -> CostBaseline:
    """Read the mean and deviation of daily spend, over the days before today that had a call."""
    project = args.project(tx, call)
    baseline = trends.baseline(tx, project.id, args.days, call.now)
    return CostBaseline(
        project_id=project.id,
        lookback_days=args.days,
        days_with_data=baseline.days_with_data,
        mean_daily_spend=usd(baseline.mean),
        stdev_daily_spend=usd(baseline.deviation),
        armed=baseline.days_with_data >= trends.ENOUGH_DAYS,
    )


class GetUnitEconomics(ProjectArguments, frozen=True, kw_only=True):
    time_range: UpToAQuarter = "30d"
    vs_prev: Annotated[bool, Meta(description="Compare with the window before.")] = True
    cause: Annotated[bool, Meta(description="Say which models moved the cost of a request.")] = False


class ComparedFigure(Struct):
    """A ratio in this window, beside the same ratio in the window before."""

    # Each number is None where there is nothing to divide by.
    value: float | None
    prev_value: float | None
    delta_pct: float | None
    context: str

    @classmethod
    def of(cls, value: float | None, previous: float | None, context: str) -> Self:
        delta_pct = None
        if previous and value is not None:
            delta_pct = round(100 * (value - previous) / previous, 4)
        return cls(value=_rounded(value), prev_value=_rounded(previous), delta_pct=delta_pct, context=context)


class Contribution(Struct):
    kind: str
    label: str
    contribution_pct: float


class SuspectedCause(Struct):
    summary: str
    confidence: Literal["low", "medium", "high"]
    spans: list[Contribution]


class UnitEconomics(Struct, kw_only=True):
    range: str
    window_start: datetime
    window_end: datetime
    prev_window_start: datetime | None
    prev_window_end: datetime | None
    cost_per_request: ComparedFigure
    cost_per_agent_run: ComparedFigure | None
    tokens_per_dollar: ComparedFigure
    avg_prompt_tokens: ComparedFigure
    suspected_cause: SuspectedCause | None


@read_tool("get_unit_economics", "costs.unit-economics")
def get_unit_economics(tx: Tx, args: GetUnitEconomics, call: Call) -> UnitEconomics:
    """Read the cost of a request and of a run, tokens per dollar and the size of a prompt, and how each has moved."""
    span = Span.of(args.time_range, call.now)
    project_id = args.project(tx, call).id
    recent = Selection(project_id, span.start, span.end)
    window_length = call.now - span.start
    earlier = msgspec.structs.replace(recent, start=span.start - window_length, end=span.start)
    current = recent.total(tx)
    previous = earlier.total(tx) if args.vs_prev else Sums()

    def compare(measure: Callable[[Sums], float | None], context: str) -> ComparedFigure:
        return ComparedFigure.of(measure(current), measure(previous), context)

    runs = run_counts.count_in_window(tx, project_id, recent.start, recent.end)
    previous_runs = run_counts.count_in_window(tx, project_id, earlier.start, earlier.end) if args.vs_prev else 0
    per_run = _ratio(current.named_run_cost / DOLLAR, runs)
    previous_per_run = _ratio(previous.named_run_cost / DOLLAR, previous_runs)
    return UnitEconomics(
        range=span.name,
        window_start=span.window.effective_from,
        window_end=span.window.effective_to,
        prev_window_start=to_datetime(earlier.start) if args.vs_prev else None,
        prev_window_end=to_datetime(earlier.end) if args.vs_prev else None,
        cost_per_request=compare(_cost_per_request, f"{_priced_calls(current):,} priced calls"),
        cost_per_agent_run=ComparedFigure.of(per_run, previous_per_run, f"{runs:,} runs") if runs else None,
        tokens_per_dollar=compare(_tokens_per_dollar, f"{current.input_tokens + current.output_tokens:,} tokens"),
        avg_prompt_tokens=compare(_prompt_tokens_per_call, f"{current.calls:,} calls"),
        suspected_cause=_suspected_cause(tx, recent, earlier) if args.cause else None,
    )


def _cost_per_request(sums: Sums) -> float | None:
    return _ratio(sums.cost / DOLLAR, _priced_calls(sums))


def _tokens_per_dollar(sums: Sums) -> float | None:
    return _ratio(sums.input_tokens + sums.output_tokens, sums.cost / DOLLAR)


def _prompt_tokens_per_call(sums: Sums) -> float | None:
    return _ratio(sums.input_tokens, sums.calls)


def _priced_calls(sums: Sums) -> int:
    return sums.calls - sums.unpriced_calls


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 9)


def _ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def _suspected_cause(tx: Tx, recent: Selection, earlier: Selection) -> SuspectedCause | None:
    """Name the models that did most to change the mean cost of a request.

    That mean is the sum of each model's part in it, so its change is the sum of the changes in those parts.
    """
    current = _parts_of_mean_cost(tx, recent)
    previous = _parts_of_mean_cost(tx, earlier)
    changes = {model: current.get(model, 0) - previous.get(model, 0) for model in sorted(current | previous)}
    total_change = sum(changes.values())
    if not current or not previous or abs(total_change) < 1:
        return None
    # Only the models that moved in the same direction as the total count as causes.
    causes = {model: change for model, change in changes.items() if change * total_change > 0}
    caused_change = sum(causes.values())
    shares = [Contribution("model", model, round(100 * change / caused_change, 2)) for model, change in causes.items()]
    shares.sort(key=lambda share: -share.contribution_pct)
    largest = shares[0]
    direction = "more" if total_change > 0 else "less"
    summary = f"A request costs {direction} than before, and {largest.label} moved it most."
    return SuspectedCause(summary, _confidence(largest.contribution_pct), shares[:_MAX_CAUSES])


def _parts_of_mean_cost(tx: Tx, selection: Selection) -> dict[str, float]:
    """Return each model's cost in nano-dollars, divided by the number of priced calls to all models."""
    groups = selection.groups(tx, "model")
    calls = sum(_priced_calls(sums) for sums in groups.values())
    if not calls:
        return {}
    return {model: sums.cost / calls for (model,), sums in groups.items()}


def _confidence(largest_share_pct: float) -> Literal["low", "medium", "high"]:
    if largest_share_pct >= 80:
        return "high"
    if largest_share_pct >= 50:
        return "medium"
    return "low"


class DriftGroup(Struct):
    provider: str
    model: str
    actual_cost: float
    estimated_cost: float
    difference: float
    event_count: int


class DriftCaveats(Struct, frozen=True):
    estimate_heuristic: str = "input_estimate_plus_output_estimate"
    null_estimates_excluded: bool = True
    unit_priced_and_unpriced_estimates_are_null: bool = False
    denied_events_included: bool = False


class CostDrift(Struct, kw_only=True):
    project_id: str
    range: str
    window: Window
    # These three amounts cover the calls that had an estimate. They are None if no call had one.
    actual_total: float | None
    estimate_total: float | None
    # The actual cost minus the estimate.
    difference: float | None
    insufficient_data: bool
    included_event_count: int
    missing_estimate_count: int
    groups: list[DriftGroup]
    caveats: DriftCaveats = DriftCaveats()


@read_tool("get_cost_drift", "costs.drift")
def get_cost_drift(tx: Tx, args: WindowArguments, call: Call) -> CostDrift:
    """Compare what checks held with what those calls then cost, by model.

    A task's calls are not checked one by one, so they have no estimate and count only in missing_estimate_count.
    """
    project = args.project(tx, call)
    span = args.span(call)
    selection = Selection(project.id, span.start, span.end)
    total = selection.total(tx)
    groups = [
        DriftGroup(provider, model, *_drift_amounts(sums), sums.checked_calls)
        for (provider, model), sums in selection.groups(tx, "provider", "model").items()
        if sums.checked_calls
    ]
    actual, estimate, difference = _drift_amounts(total) if total.checked_calls else (None, None, None)
    return CostDrift(
        project_id=project.id,
        range=span.name,
        window=span.window,
        actual_total=actual,
        estimate_total=estimate,
        difference=difference,
        insufficient_data=not total.checked_calls,
        included_event_count=total.checked_calls,
        missing_estimate_count=total.calls - total.checked_calls,
        groups=groups[:_MAX_GROUPS],
    )


def _drift_amounts(sums: Sums) -> tuple[float, float, float]:
    """Return the actual cost of the checked calls, their estimate, and the difference, in dollars."""
    return usd(sums.checked_cost), usd(sums.checked_estimate), usd(sums.checked_cost - sums.checked_estimate)
