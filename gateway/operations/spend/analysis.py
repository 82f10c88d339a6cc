"""What the costs mean: where the month is heading, what is usual, and how good the estimates were."""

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
    # None on the month's first two days.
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
    found = trends.forecast(tx, project.id, call.now)
    return CostForecast(
        project_id=project.id,
        current_spend=usd(found.spent),
        forecast_eom=usd(found.month_end),
        burn_rate_per_day=usd(found.per_day),
        ci_low=usd(found.low),
        ci_high=usd(found.high),
        period_start=Period.MONTHLY.date(call.now),
        period_end=date_of(Period.MONTHLY.end(call.now) - DAY),
        days_elapsed=found.days_elapsed,
        days_remaining=found.days_remaining,
        insufficient_data=found.days_elapsed < trends.ENOUGH_DAYS or not found.spent,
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
    # Whether there is enough for a daily_anomaly rule to fire.
    armed: bool


@read_tool("get_cost_baseline", "costs.baseline")
def get_cost_baseline(tx: Tx, args: GetCostBaseline, call: Call) -> CostBaseline:
    """Read the mean and deviation of daily spend, over the days before today that had a call."""
    project = args.project(tx, call)
    found = trends.baseline(tx, project.id, args.days, call.now)
    is_armed = found.days_with_data >= trends.ENOUGH_DAYS
    return CostBaseline(project.id, args.days, found.days_with_data, usd(found.mean), usd(found.deviation), is_armed)


class GetUnitEconomics(ProjectArguments, frozen=True, kw_only=True):
    time_range: UpToAQuarter = "30d"
    vs_prev: Annotated[bool, Meta(description="Compare with the window before.")] = True
    cause: Annotated[bool, Meta(description="Say which models moved the cost of a request.")] = False


class ComparedFigure(Struct):
    # None where there is nothing to divide by.
    value: float | None
    prev_value: float | None
    delta_pct: float | None
    context: str

    @classmethod
    def of(cls, value: float | None, before: float | None, context: str) -> Self:
        change = round(100 * (value - before) / before, 4) if before and value is not None else None
        return cls(_rounded(value), _rounded(before), change, context)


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
    earlier = msgspec.structs.replace(recent, start=2 * span.start - call.now, end=span.start)
    now, before = recent.total(tx), earlier.total(tx) if args.vs_prev else Sums()

    def figure(of: Callable[[Sums], tuple[float, float]], context: str) -> ComparedFigure:
        return ComparedFigure.of(_ratio(*of(now)), _ratio(*of(before)), context)

    runs = run_counts.within(tx, project_id, recent.start, recent.end)
    runs_before = run_counts.within(tx, project_id, earlier.start, earlier.end) if args.vs_prev else 0
    per_run = _ratio(now.named_run_cost / DOLLAR, runs)
    per_run_before = _ratio(before.named_run_cost / DOLLAR, runs_before)
    return UnitEconomics(
        range=span.name,
        window_start=span.window.effective_from,
        window_end=span.window.effective_to,
        prev_window_start=to_datetime(earlier.start) if args.vs_prev else None,
        prev_window_end=to_datetime(earlier.end) if args.vs_prev else None,
        cost_per_request=figure(
            lambda sums: (sums.cost / DOLLAR, _priced_calls(sums)), f"{_priced_calls(now):,} priced calls"
        ),
        cost_per_agent_run=ComparedFigure.of(per_run, per_run_before, f"{runs:,} runs") if runs else None,
        tokens_per_dollar=figure(
            lambda sums: (sums.input_tokens + sums.output_tokens, sums.cost / DOLLAR),
            f"{now.input_tokens + now.output_tokens:,} tokens",
        ),
        avg_prompt_tokens=figure(lambda sums: (sums.input_tokens, sums.calls), f"{now.calls:,} calls"),
        suspected_cause=_suspected_cause(tx, recent, earlier) if args.cause else None,
    )


def _priced_calls(sums: Sums) -> int:
    return sums.calls - sums.unpriced_calls


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 9)


def _ratio(top: float, bottom: float) -> float | None:
    return top / bottom if bottom else None


def _suspected_cause(tx: Tx, recent: Selection, earlier: Selection) -> SuspectedCause | None:
    """The cost of a request is the sum of each model's part in it, so its change is too."""

    def parts(chosen: Selection) -> dict[str, float]:
        groups = chosen.groups(tx, "model")
        calls = sum(map(_priced_calls, groups.values()))
        return {model: sums.cost / calls for (model,), sums in groups.items()} if calls else {}

    now, before = parts(recent), parts(earlier)
    moves = {model: now.get(model, 0) - before.get(model, 0) for model in sorted(now | before)}
    change = sum(moves.values())
    if not now or not before or abs(change) < 1:
        return None
    pushing = {model: move for model, move in moves.items() if move * change > 0}
    shares = [
        Contribution("model", model, round(100 * move / sum(pushing.values()), 2)) for model, move in pushing.items()
    ]
    shares = sorted(shares, key=lambda share: -share.contribution_pct)[:_MAX_CAUSES]
    summary = f"A request costs {'more' if change > 0 else 'less'} than before, and {shares[0].label} moved it most."
    lead = shares[0].contribution_pct
    return SuspectedCause(summary, "high" if lead >= 80 else "medium" if lead >= 50 else "low", shares)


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
    # These three are of the calls that had an estimate, and None if no call had one.
    actual_total: float | None
    estimate_total: float | None
    # The actual less the estimate.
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
    project, span = args.project(tx, call), args.span(call)
    chosen = Selection(project.id, span.start, span.end)
    whole = chosen.total(tx)
    groups = [
        DriftGroup(provider, model, *_drift_amounts(sums), sums.checked_calls)
        for (provider, model), sums in chosen.groups(tx, "provider", "model").items()
        if sums.checked_calls
    ]
    actual, estimate, difference = _drift_amounts(whole) if whole.checked_calls else (None, None, None)
    return CostDrift(
        project_id=project.id,
        range=span.name,
        window=span.window,
        actual_total=actual,
        estimate_total=estimate,
        difference=difference,
        insufficient_data=not whole.checked_calls,
        included_event_count=whole.checked_calls,
        missing_estimate_count=whole.calls - whole.checked_calls,
        groups=groups[:_MAX_GROUPS],
    )


def _drift_amounts(sums: Sums) -> tuple[float, float, float]:
    return usd(sums.checked_cost), usd(sums.checked_estimate), usd(sums.checked_cost - sums.checked_estimate)
