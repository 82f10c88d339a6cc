"""Alerts: each rule fires once in a period, into the history and the outbox."""

from typing import Literal, NamedTuple, TypeAlias

from shared.base import ids, money
from shared.base.clock import MINUTE, Instant
from shared.records import outbox
from shared.spend import account_alert, agent_runs, caps, totals, trends
from shared.spend.caps import Cap, CapStanding, Rulebook
from shared.spend.periods import Period
from shared.spend.projects import Project
from shared.spend.rules import DailyAnomaly, ForecastOverrun, Rule, RunawayRun, Threshold, UnitCostAnomaly
from shared.spend.selection import Selection
from shared.spend.totals import Spender
from shared.store import Filter, Record, Table, Tx

EventType: TypeAlias = Literal["fired", "snoozed", "unsnoozed", "paused", "resumed"]

# In place of a rule's type, for a denial by a project's own limit.
DENIAL = "budget_denied"


class Alert(Record, frozen=True):
    id: str
    # None for the account's own alert.
    project_id: str | None
    rule_key: str
    rule_type: str
    event_type: EventType
    emitted_at: Instant
    message: str
    # The first day of the period, or the id of the run.
    period_key: str | None = None
    # The limit that it was judged by. A new limit is worth a new alert.
    judged_by: int | None = None
    value: float | None = None
    threshold: float | None = None
    notice_id: str | None = None


ALERTS = Table("alerts", Alert)


class _Occasion(NamedTuple):
    period_key: str
    judged_by: int = 0


class _Finding(NamedTuple):
    value: float
    threshold: float
    words: str


def after_charge(tx: Tx, book: Rulebook, subject: Spender, now: Instant) -> None:
    project, scopes = book.project, subject.scopes()
    for rule in (rule for rule in book.rules if not rule.is_muted(now)):
        is_threshold = isinstance(rule.condition, Threshold)
        for cap in caps.of_project(project) if is_threshold else [caps.of_rule(project, rule, subject.run)]:
            occasion = _of_cap(cap, now) if cap else _of_trend(rule, now)
            if (cap and cap.scope not in scopes) or _has_fired(tx, project, rule.rule_key, occasion):
                continue
            if finding := _cap_reached(tx, rule, cap, now) if cap else _trend(tx, project, rule, now):
                _fire(tx, project, rule.rule_key, rule.condition.type, occasion, finding, now)
    _judge_account(tx, now)


def _judge_account(tx: Tx, now: Instant) -> None:
    alert = account_alert.get(tx)
    if alert is None or alert.is_muted(now):
        return
    threshold = alert.threshold_nanodollars
    occasion = _Occasion(Period.MONTHLY.date(now), threshold)
    if _has_fired(tx, None, account_alert.KEY, occasion):
        return
    spent = totals.spent_by_all(tx, Period.MONTHLY.start(now))
    if spent >= threshold:
        words = f"This month has cost {money.in_words(spent)}, and the alert is at {money.in_words(threshold)}."
        _fire(tx, None, account_alert.KEY, account_alert.KEY, occasion, _in_money(spent, threshold, words), now)


def after_denial(tx: Tx, book: Rulebook, standing: CapStanding, what: str, now: Instant) -> None:
    """A hard limit turns work away before it is reached, so that is when its owner needs to hear."""
    project, cap = book.project, standing.cap
    rule = book.rule_behind(cap)
    if not (rule and rule.is_muted(now)) and not _has_fired(tx, project, cap.rule_key, _of_cap(cap, now)):
        finding = _in_money(standing.usage, cap.limit, f"{cap.name} {what}, with {money.in_words(standing.room)} left.")
        _fire(tx, project, cap.rule_key, rule.condition.type if rule else DENIAL, _of_cap(cap, now), finding, now)


def note(tx: Tx, rule: Rule, event_type: EventType, now: Instant) -> None:
    message = f"The rule {rule.rule_key} was {event_type}."
    ALERTS.insert(
        tx, Alert(ids.ordered_id(), rule.project_id, rule.rule_key, rule.condition.type, event_type, now, message)
    )


def note_for_account(tx: Tx, event_type: EventType, now: Instant) -> None:
    message = f"The account's alert was {event_type}."
    ALERTS.insert(tx, Alert(ids.ordered_id(), None, account_alert.KEY, account_alert.KEY, event_type, now, message))


def belonging_to(project_id: str | None) -> Filter:
    """A project's alerts, or with None the account's own."""
    return Filter().add("project_id = ?", project_id) if project_id else Filter().add("project_id IS NULL")


def recent_calls(tx: Tx, cap: Cap, rule: Rule, now: Instant) -> int | None:
    """How many calls a run has made in its rule's window, if that is as many as the rule allows."""
    match rule.condition:
        case RunawayRun(call_threshold=int(most), window_minutes=int(minutes)):
            chosen = Selection(cap.scope.project_id, now - minutes * MINUTE, now + 1, {}, {totals.RUN: cap.scope.value})
            return calls if (calls := chosen.total(tx).calls) >= most else None
    return None


def _of_trend(rule: Rule, now: Instant) -> _Occasion:
    return _Occasion((Period.MONTHLY if isinstance(rule.condition, ForecastOverrun) else Period.DAILY).date(now))


def _of_cap(cap: Cap, now: Instant) -> _Occasion:
    return _Occasion(cap.period.date(now) if cap.period else cap.scope.value, cap.limit)


def _cap_reached(tx: Tx, rule: Rule, cap: Cap, now: Instant) -> _Finding | None:
    spent = cap.standing(tx, now).spent
    if isinstance(rule.condition, Threshold):
        threshold = cap.limit * rule.condition.percent // 100
        words = f"{cap.name} is {100 * spent // cap.limit}% spent."
        return _in_money(spent, threshold, words) if spent >= threshold else None
    project_id, facet, value = cap.scope
    run = agent_runs.get(tx, project_id, value) if facet == totals.RUN else None
    whose = " ".join(filter(None, (facet.replace(":", " ", 1), run.name if run else value)))
    if spent >= cap.limit:
        return _in_money(spent, cap.limit, f"{cap.name} is reached: {whose} has cost {money.in_words(spent)}.")
    if isinstance(condition := rule.condition, RunawayRun) and (calls := recent_calls(tx, cap, rule, now)):
        words = f"The {whose} has made {calls:,} calls in {condition.window_minutes} minutes."
        return _Finding(calls, condition.call_threshold or 0, words)
    return None


def _trend(tx: Tx, project: Project, rule: Rule, now: Instant) -> _Finding | None:
    match condition := rule.condition:
        case ForecastOverrun():
            forecast, threshold = trends.forecast(tx, project.id, now), money.nanodollars(condition.spend_threshold_usd)
            # Early in a month, one busy day is no trend.
            if (forecast.month_end if forecast.days_elapsed >= trends.ENOUGH_DAYS else forecast.spent) > threshold:
                words = (
                    f"The month is heading for {money.in_words(forecast.month_end)}, past {money.in_words(threshold)}."
                )
                return _in_money(forecast.month_end, threshold, words)
        case DailyAnomaly():
            usual = trends.baseline(tx, project.id, condition.lookback_days, now)
            if usual.mean is not None and usual.days_with_data >= trends.ENOUGH_DAYS:
                today = Selection(project.id, Period.DAILY.start(now), Period.DAILY.end(now)).total(tx).cost
                return _above_usual("Today has cost", today, usual.mean, condition.multiplier)
        case UnitCostAnomaly():
            if costs := trends.unit_costs(tx, project.id, condition.lookback_days, now):
                return _above_usual("Over 24 hours, a call has cost", *costs, condition.multiplier)
    return None


def _above_usual(lead: str, amount: int, usual: int, multiplier: float) -> _Finding | None:
    threshold = round(usual * multiplier)
    words = f"{lead} {money.in_words(amount)}, where {money.in_words(usual)} is usual."
    return _in_money(amount, threshold, words) if amount > threshold else None


def _in_money(amount: int, threshold: int, words: str) -> _Finding:
    return _Finding(money.usd(amount), money.usd(threshold), words)


def _has_fired(tx: Tx, project: Project | None, rule_key: str, occasion: _Occasion) -> bool:
    where = belonging_to(project.id if project else None)
    where.add("rule_key = ? AND period_key = ? AND judged_by = ?", rule_key, *occasion)
    return bool(tx.value(f"SELECT 1 FROM alerts {where}", *where.parameters))


def _fire(
    tx: Tx, project: Project | None, rule_key: str, rule_type: str, occasion: _Occasion, finding: _Finding, now: Instant
) -> None:
    project_id, whose = (project.id, f"Project {project.name}") if project else (None, "All projects")
    notice_id = outbox.post(tx, outbox.NoticeKind.SPEND_ALERT, None, f"{whose}: {finding.words}", now)
    facts = (*occasion, finding.value, finding.threshold, notice_id)
    ALERTS.insert(tx, Alert(ids.ordered_id(), project_id, rule_key, rule_type, "fired", now, finding.words, *facts))
