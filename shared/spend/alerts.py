"""Spend alerts. A rule fires at most once in a period, which adds a row to the history and a notice to the outbox."""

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
from shared.spend.totals import Scope, Spender
from shared.store import Filter, Record, Table, Tx

EventType: TypeAlias = Literal["fired", "snoozed", "unsnoozed", "paused", "resumed"]

# This stands in for the rule type when the denial came from a project's own limit.
DENIAL_RULE_TYPE = "budget_denied"


class Alert(Record, frozen=True):
    """An entry in the history of alerts: a rule fired, or the owner muted or unmuted it."""

    id: str
    # The account alert belongs to no project.
    project_id: str | None
    rule_key: str
    rule_type: str
    event_type: EventType
    emitted_at: Instant
    message: str
    # The first day of the period, or the id of the run.
    period_key: str | None = None
    # The limit that was in force. When the limit changes, the rule may fire again in the same period.
    judged_by: int | None = None
    value: float | None = None
    threshold: float | None = None
    notice_id: str | None = None


ALERTS = Table("alerts", Alert)


class _FiringKey(NamedTuple):
    """A rule fires at most once for each of these keys. The fields are the columns of `Alert`."""

    period_key: str
    judged_by: int = 0


class _Breach(NamedTuple):
    """A measured value that has reached a rule's threshold."""

    value: float
    threshold: float
    message: str


def after_charge(tx: Tx, rulebook: Rulebook, spender: Spender, now: Instant) -> None:
    """Fire the alerts that are due now that a call has been charged."""
    project = rulebook.project
    scopes = spender.scopes()
    for rule in rulebook.rules:
        if rule.is_muted(now):
            continue
        if isinstance(rule.condition, Threshold):
            for project_cap in caps.project_caps(project):
                _check_cap(tx, project, rule, project_cap, scopes, now)
            continue
        cap = caps.cap_of_rule(project, rule, spender.run)
        if cap:
            _check_cap(tx, project, rule, cap, scopes, now)
        else:
            _check_trend(tx, project, rule, now)
    _check_account_alert(tx, now)


def _check_cap(tx: Tx, project: Project, rule: Rule, cap: Cap, charged_scopes: list[Scope], now: Instant) -> None:
    firing_key = _cap_firing_key(cap, now)
    if cap.scope not in charged_scopes or _has_fired(tx, project, rule.rule_key, firing_key):
        return
    breach = _cap_breach(tx, rule, cap, now)
    if breach:
        _fire(tx, project, rule.rule_key, rule.condition.type, firing_key, breach, now)


def _check_trend(tx: Tx, project: Project, rule: Rule, now: Instant) -> None:
    firing_key = _trend_firing_key(rule, now)
    if _has_fired(tx, project, rule.rule_key, firing_key):
        return
    breach = _trend_breach(tx, project, rule, now)
    if breach:
        _fire(tx, project, rule.rule_key, rule.condition.type, firing_key, breach, now)


def _check_account_alert(tx: Tx, now: Instant) -> None:
    alert = account_alert.get(tx)
    if alert is None or alert.is_muted(now):
        return
    threshold = alert.threshold_nanodollars
    firing_key = _FiringKey(Period.MONTHLY.date(now), threshold)
    if _has_fired(tx, None, account_alert.KEY, firing_key):
        return
    spent = totals.spent_by_all(tx, Period.MONTHLY.start(now))
    if spent >= threshold:
        message = f"This month has cost {money.in_words(spent)}, and the alert is at {money.in_words(threshold)}."
        breach = _money_breach(spent, threshold, message)
        _fire(tx, None, account_alert.KEY, account_alert.KEY, firing_key, breach, now)


def after_denial(tx: Tx, rulebook: Rulebook, standing: CapStanding, consequence: str, now: Instant) -> None:
    """Alert the owner that a hard limit has turned work away, which happens before spending reaches the limit.

    `consequence` follows the limit's name in the message, such as "denied a call".
    """
    project = rulebook.project
    cap = standing.cap
    rule = rulebook.rule_behind(cap)
    if rule and rule.is_muted(now):
        return
    firing_key = _cap_firing_key(cap, now)
    if _has_fired(tx, project, cap.rule_key, firing_key):
        return
    message = f"{cap.name} {consequence}, with {money.in_words(standing.room)} left."
    rule_type = rule.condition.type if rule else DENIAL_RULE_TYPE
    _fire(tx, project, cap.rule_key, rule_type, firing_key, _money_breach(standing.usage, cap.limit, message), now)


def record_rule_event(tx: Tx, rule: Rule, event_type: EventType, now: Instant) -> None:
    """Record in the history that a rule was paused, resumed, snoozed or unsnoozed."""
    alert = Alert(
        id=ids.ordered_id(),
        project_id=rule.project_id,
        rule_key=rule.rule_key,
        rule_type=rule.condition.type,
        event_type=event_type,
        emitted_at=now,
        message=f"The rule {rule.rule_key} was {event_type}.",
    )
    ALERTS.insert(tx, alert)


def record_account_event(tx: Tx, event_type: EventType, now: Instant) -> None:
    """Record in the history that the account alert was paused, resumed, snoozed or unsnoozed."""
    alert = Alert(
        id=ids.ordered_id(),
        project_id=None,
        rule_key=account_alert.KEY,
        rule_type=account_alert.KEY,
        event_type=event_type,
        emitted_at=now,
        message=f"The account's alert was {event_type}.",
    )
    ALERTS.insert(tx, alert)


def project_filter(project_id: str | None) -> Filter:
    """Return a filter for a project's alerts, or for the account's alerts if `project_id` is None."""
    return Filter().add("project_id = ?", project_id) if project_id else Filter().add("project_id IS NULL")


def calls_at_rate_limit(tx: Tx, cap: Cap, rule: Rule, now: Instant) -> int | None:
    """Return how many calls a run has made in its rule's window, or None if the rule allows more."""
    match rule.condition:
        case RunawayRun(call_threshold=int(call_threshold), window_minutes=int(minutes)):
            window = Selection(
                cap.scope.project_id, now - minutes * MINUTE, now + 1, facets={totals.RUN: cap.scope.value}
            )
            calls = window.total(tx).calls
            if calls >= call_threshold:
                return calls
    return None


def _trend_firing_key(rule: Rule, now: Instant) -> _FiringKey:
    period = Period.MONTHLY if isinstance(rule.condition, ForecastOverrun) else Period.DAILY
    return _FiringKey(period.date(now))


def _cap_firing_key(cap: Cap, now: Instant) -> _FiringKey:
    period_key = cap.period.date(now) if cap.period else cap.scope.value
    return _FiringKey(period_key, judged_by=cap.limit)


def _cap_breach(tx: Tx, rule: Rule, cap: Cap, now: Instant) -> _Breach | None:
    spent = cap.standing(tx, now).spent
    condition = rule.condition
    if isinstance(condition, Threshold):
        threshold = cap.limit * condition.percent // 100
        message = f"{cap.name} is {100 * spent // cap.limit}% spent."
        return _money_breach(spent, threshold, message) if spent >= threshold else None
    scope_name = _describe_scope(tx, cap.scope)
    if spent >= cap.limit:
        message = f"{cap.name} is reached: {scope_name} has cost {money.in_words(spent)}."
        return _money_breach(spent, cap.limit, message)
    if isinstance(condition, RunawayRun):
        calls = calls_at_rate_limit(tx, cap, rule, now)
        if calls:
            message = f"The {scope_name} has made {calls:,} calls in {condition.window_minutes} minutes."
            return _Breach(calls, condition.call_threshold or 0, message)
    return None


def _describe_scope(tx: Tx, scope: Scope) -> str:
    """Name a scope for a message, such as "model gpt-4o" or "tag team search"."""
    run = agent_runs.get(tx, scope.project_id, scope.value) if scope.facet == totals.RUN else None
    kind = scope.facet.replace(":", " ", 1)
    name = run.name if run else scope.value
    return " ".join(filter(None, (kind, name)))


def _trend_breach(tx: Tx, project: Project, rule: Rule, now: Instant) -> _Breach | None:
    condition = rule.condition
    match condition:
        case ForecastOverrun():
            forecast = trends.forecast(tx, project.id, now)
            threshold = money.nanodollars(condition.spend_threshold_usd)
            # Early in a month, one busy day would inflate the forecast, so only actual spending counts.
            amount = forecast.month_end if forecast.days_elapsed >= trends.ENOUGH_DAYS else forecast.spent
            if amount > threshold:
                message = (
                    f"The month is heading for {money.in_words(forecast.month_end)}, past {money.in_words(threshold)}."
                )
                return _money_breach(forecast.month_end, threshold, message)
        case DailyAnomaly():
            usual = trends.baseline(tx, project.id, condition.lookback_days, now)
            if usual.mean is not None and usual.days_with_data >= trends.ENOUGH_DAYS:
                today = Selection(project.id, Period.DAILY.start(now), Period.DAILY.end(now)).total(tx).cost
                return _above_usual("Today has cost", today, usual.mean, condition.multiplier)
        case UnitCostAnomaly():
            costs = trends.unit_costs(tx, project.id, condition.lookback_days, now)
            if costs:
                recent_cost, usual_cost = costs
                return _above_usual("Over 24 hours, a call has cost", recent_cost, usual_cost, condition.multiplier)
    return None


def _above_usual(opening: str, amount: int, usual: int, multiplier: float) -> _Breach | None:
    threshold = round(usual * multiplier)
    message = f"{opening} {money.in_words(amount)}, where {money.in_words(usual)} is usual."
    return _money_breach(amount, threshold, message) if amount > threshold else None


def _money_breach(amount: int, threshold: int, message: str) -> _Breach:
    return _Breach(money.usd(amount), money.usd(threshold), message)


def _has_fired(tx: Tx, project: Project | None, rule_key: str, firing_key: _FiringKey) -> bool:
    where = project_filter(project.id if project else None)
    where.add("rule_key = ? AND period_key = ? AND judged_by = ?", rule_key, *firing_key)
    return bool(tx.value(f"SELECT 1 FROM alerts {where}", *where.parameters))


def _fire(
    tx: Tx,
    project: Project | None,
    rule_key: str,
    rule_type: str,
    firing_key: _FiringKey,
    breach: _Breach,
    now: Instant,
) -> None:
    project_id = project.id if project else None
    heading = f"Project {project.name}" if project else "All projects"
    notice_id = outbox.post(tx, outbox.NoticeKind.SPEND_ALERT, None, f"{heading}: {breach.message}", now)
    alert = Alert(
        id=ids.ordered_id(),
        project_id=project_id,
        rule_key=rule_key,
        rule_type=rule_type,
        event_type="fired",
        emitted_at=now,
        message=breach.message,
        period_key=firing_key.period_key,
        judged_by=firing_key.judged_by,
        value=breach.value,
        threshold=breach.threshold,
        notice_id=notice_id,
    )
    ALERTS.insert(tx, alert)
