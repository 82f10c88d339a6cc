"""The alert on the whole account's spend: reading it, and the owner's changes to it."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations.spend.alerts import ACCOUNT_ID, AlertItem, AlertRouting, last_fired, latest_event
from gateway.operations.spend.change_log import log_change
from gateway.operations.spend.limits import EVENT_TYPES, RuleChange
from gateway.operations.spend.queries import Span, Window
from gateway.operations.spend.team import account_created_at
from gateway.operations.spend.tools import owner_write, read_tool
from shared.base.clock import Instant, to_datetime
from shared.base.errors import Code, Refusal
from shared.base.money import Usd, nanodollars, usd
from shared.spend import account_alert, alerts, totals
from shared.spend.account_alert import ACCOUNT_ALERTS, KEY
from shared.spend.periods import Period
from shared.store import Tx


class AccountAlertState(Struct, kw_only=True):
    account_id: str = ACCOUNT_ID
    # The threshold is None while no alert is set.
    spend_threshold_usd: float | None = None
    # What all projects have been charged in this calendar month.
    spent_usd: float
    enabled: bool = False
    channel_ids: list[str] = []
    snoozed_until: datetime | None = None
    routing: AlertRouting
    created_at: datetime
    updated_at: datetime
    last_fired: AlertItem | None = None
    latest_event: AlertItem | None = None
    latest_window: Window | None = None


def _alert_state(tx: Tx, now: Instant) -> AccountAlertState:
    alert = account_alert.get(tx)
    spent = usd(totals.spent_by_all(tx, Period.MONTHLY.start(now)))
    if alert is None:
        created_at = account_created_at(tx)
        return AccountAlertState(
            spent_usd=spent, routing=AlertRouting.of(tx, muted=True), created_at=created_at, updated_at=created_at
        )
    return AccountAlertState(
        spend_threshold_usd=usd(alert.threshold_nanodollars),
        spent_usd=spent,
        enabled=not alert.paused,
        snoozed_until=to_datetime(alert.snoozed_until) if now < (alert.snoozed_until or 0) else None,
        routing=AlertRouting.of(tx, muted=alert.is_muted(now)),
        created_at=to_datetime(alert.created_at),
        updated_at=to_datetime(alert.updated_at),
    )


class GetAccountAlert(Arguments, frozen=True, kw_only=True):
    with_last_fired: bool = False


@read_tool("get_account_alert", "alerts.account")
def get_alert(tx: Tx, args: GetAccountAlert, call: Call) -> AccountAlertState:
    """Read the alert on what all projects together spend in a calendar month."""
    state = _alert_state(tx, call.now)
    if args.with_last_fired:
        span = Span.of("90d", call.now)
        state.last_fired = last_fired(tx, None, KEY, span.start)
        state.latest_event = latest_event(tx, None, KEY, span.start)
        state.latest_window = span.window
    return state


class SetAccountAlert(Arguments, frozen=True, kw_only=True):
    spend_threshold_usd: Annotated[Usd, Meta(description="US dollars in a calendar month, over all projects.")]


@owner_write("budget.account_alert.set")
def set_alert(tx: Tx, args: SetAccountAlert, call: Call) -> AccountAlertState:
    """Alert once a month, when all projects together have spent this much. It denies nothing."""
    account_alert.put(tx, nanodollars(args.spend_threshold_usd), call.now)
    log_change(tx, "account_alert.set", ACCOUNT_ID, args, call)
    return _alert_state(tx, call.now)


@owner_write("budget.account_alert.change", Code.ACCOUNT_ALERT_NOT_FOUND)
def change_alert(tx: Tx, args: RuleChange, call: Call) -> AccountAlertState:
    """Remove the account's alert, pause it until it is resumed, or snooze it for some hours."""
    alert = account_alert.get(tx)
    if alert is None:
        raise Refusal(Code.ACCOUNT_ALERT_NOT_FOUND)
    if args.action == "remove":
        account_alert.remove(tx)
    else:
        ACCOUNT_ALERTS.update(tx, alert, updated_at=call.now, **args.columns(call.now))
        alerts.record_account_event(tx, EVENT_TYPES[args.action], call.now)
    log_change(tx, f"account_alert.{args.action}", ACCOUNT_ID, {}, call)
    return _alert_state(tx, call.now)
