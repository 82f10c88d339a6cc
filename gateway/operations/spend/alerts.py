"""Reading the history of alerts, with the state of each alert's delivery."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from msgspec import Meta, Struct

from gateway.calls import paging
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations.fields import Cursor, Moment
from gateway.operations.spend.queries import (
    AllPages,
    Page,
    Pager,
    ProjectArguments,
    Span,
    UpToAQuarter,
    Window,
    WindowStart,
)
from gateway.operations.spend.tools import read_tool
from shared.base.clock import Instant, to_datetime
from shared.base.errors import Code
from shared.records import deliveries, outbox
from shared.records.deliveries import NoticeDelivery
from shared.records.outbox import Notice, NoticeState
from shared.spend.alerts import ALERTS, Alert, EventType, project_filter
from shared.spend.usage import Label
from shared.store import Filter, Tx
from shared.telegram import connection_state

# An installation is one account.
ACCOUNT_ID = "local"

_ALERTS_PER_PAGE = 25
_FURTHEST_BEHIND_FIRST = ("retrying", "pending", "failed", "unknown", "delivered")


class AlertChannel(Struct, frozen=True):
    id: str
    name: str


_TELEGRAM = AlertChannel("telegram", "Telegram")


class AlertRouting(Struct, frozen=True):
    """Whether a rule's alerts will be sent, and to which channels."""

    will_send: bool
    channels: tuple[AlertChannel, ...]
    email: str | None = None
    source: str = "account_default"
    muted: None = None

    @classmethod
    def of(cls, tx: Tx, *, muted: bool) -> Self:
        channels = {channel.id: AlertChannel(channel.id, channel.name) for channel in deliveries.all_channels(tx)}
        if connection_state.current(tx) is not None:
            channels[_TELEGRAM.id] = _TELEGRAM
        return cls(will_send=bool(channels) and not muted, channels=tuple(channels.values()))


class DeliveryLeg(Struct, kw_only=True):
    """The delivery of an alert to one channel."""

    leg_key: str
    channel_type: str
    channel_name: str
    status: NoticeState
    attempt_count: int
    last_attempted_at: datetime | None
    delivered_at: datetime | None
    error: str | None

    @classmethod
    def of(cls, channel_id: str, row: Notice | NoticeDelivery) -> Self:
        channel_type = channel_id.partition(":")[0]
        tried_at = to_datetime(row.last_attempt_at)
        return cls(
            leg_key=channel_id,
            channel_type=channel_type,
            channel_name=channel_type.capitalize(),
            status=row.state,
            attempt_count=row.attempts,
            last_attempted_at=tried_at,
            delivered_at=tried_at if row.state is NoticeState.DELIVERED else None,
            error=row.last_error,
        )


class AlertDelivery(Struct):
    # The state on the channel that is furthest behind, or "processed" for an alert that had no channel to go to.
    status: str
    attempt_count: int
    next_attempt_at: datetime | None
    dead_lettered_at: datetime | None
    legs: list[DeliveryLeg]

    @classmethod
    def of(cls, tx: Tx, notice: Notice) -> Self:
        by_channel: dict[str, Notice | NoticeDelivery] = {_TELEGRAM.id: notice}
        for delivery in deliveries.DELIVERIES.all(tx, "WHERE notice_id = ? ORDER BY channel_id", notice.id):
            by_channel[delivery.channel_id] = delivery
        rows = {channel_id: row for channel_id, row in by_channel.items() if row.state is not NoticeState.SKIPPED}
        if not rows:
            return cls(
                status="processed", attempt_count=notice.attempts, next_attempt_at=None, dead_lettered_at=None, legs=[]
            )
        behind = min(rows.values(), key=lambda row: _FURTHEST_BEHIND_FIRST.index(row.state))
        return cls(
            status=behind.state,
            attempt_count=behind.attempts,
            next_attempt_at=to_datetime(behind.next_attempt_at),
            dead_lettered_at=to_datetime(behind.last_attempt_at) if behind.state is NoticeState.FAILED else None,
            legs=[DeliveryLeg.of(channel_id, row) for channel_id, row in rows.items()],
        )


class AlertItem(Struct, kw_only=True):
    id: str
    project_id: str | None
    account_id: str = ACCOUNT_ID
    scope: Literal["project", "account"]
    rule_key: str
    rule_type: str
    event_type: EventType
    emitted_at: datetime
    value_at_event: float | None
    threshold_at_event: float | None
    period_key: str | None
    linked_event_ids: list[str] = []
    metadata_json: dict[str, Any]
    delivery: AlertDelivery | None

    @classmethod
    def of(cls, tx: Tx, alert: Alert) -> Self:
        notice = outbox.NOTICES.first(tx, "WHERE id = ?", alert.notice_id)
        return cls(
            id=alert.id,
            project_id=alert.project_id,
            scope="project" if alert.project_id else "account",
            rule_key=alert.rule_key,
            rule_type=alert.rule_type,
            event_type=alert.event_type,
            emitted_at=to_datetime(alert.emitted_at),
            value_at_event=alert.value,
            threshold_at_event=alert.threshold,
            period_key=alert.period_key,
            metadata_json={"message": alert.message},
            delivery=AlertDelivery.of(tx, notice) if notice else None,
        )


def last_fired(tx: Tx, project_id: str | None, rule_key: str, since: Instant) -> AlertItem | None:
    return latest_event(tx, project_id, rule_key, since, "fired")


def latest_event(
    tx: Tx, project_id: str | None, rule_key: str, since: Instant, event_type: EventType | None = None
) -> AlertItem | None:
    """Return the latest event of a project's rule. With no project, return that of the account's alert."""
    where = project_filter(project_id).add("rule_key = ? AND emitted_at >= ?", rule_key, since)
    where.add("event_type = ?", event_type)
    alert = ALERTS.first(tx, f"{where} ORDER BY emitted_at DESC, id DESC", *where.parameters)
    return AlertItem.of(tx, alert) if alert else None


class AlertPage(Page, kw_only=True):
    events: list[AlertItem]
    window: Window | None = None


def _alert_page(
    tx: Tx, new_filter: Callable[[], Filter], span: Span | None, args: "PagingArguments | ListAlertEvents", call: Call
) -> AlertPage:
    """List the alerts that match. `new_filter` is called for each page, because adding to a `Filter` changes it."""

    def fetch(cursor: str | None, limit: int) -> list[Alert]:
        where = new_filter()
        if span is not None:
            where.add("emitted_at >= ? AND emitted_at < ?", span.start, span.end)
        if cursor is not None:
            where.add("(emitted_at, id) < (?, ?)", *paging.decode_cursor(cursor, tuple[int, str]))
        return ALERTS.all(tx, f"{where} ORDER BY emitted_at DESC, id DESC LIMIT ?", *where.parameters, limit)

    return Pager(call, args.cursor, _ALERTS_PER_PAGE, args.all_pages).read(
        fetch,
        show=lambda alert: AlertItem.of(tx, alert),
        position=lambda alert: (alert.emitted_at, alert.id),
        result=lambda events, **page: AlertPage(events=events, window=span.window if span else None, **page),
    )


def _on_any_channel(condition: str) -> str:
    """Return the SQL for an alert whose notice meets the condition on Telegram or on another channel."""
    on_telegram = f"SELECT id FROM outbox WHERE {condition}"
    return f"notice_id IN ({on_telegram} UNION SELECT notice_id FROM notice_deliveries WHERE {condition})"


class ListAlertEvents(ProjectArguments, frozen=True, kw_only=True):
    account: Annotated[bool, Meta(description="The account's own alerts, in place of a project's.")] = False
    time_range: UpToAQuarter = "30d"
    from_: WindowStart | None = None
    to: Moment | None = None
    rule_type: Label | None = None
    scope: Annotated[Label, Meta(description="project, or with account=true, account.")] | None = None
    failed_only: Annotated[bool, Meta(description="Only those that could not be delivered.")] = False
    cursor: Cursor | None = None
    all_pages: AllPages = False


@read_tool("list_alert_events", "alerts", Code.PAGE_LIMIT)
def list_alert_events(tx: Tx, args: ListAlertEvents, call: Call) -> AlertPage:
    """List a project's alerts or the account's, newest first, with how the delivery of each stands."""
    project_id = None if args.account else args.project(tx, call).id

    def new_filter() -> Filter:
        where = project_filter(project_id).add("rule_type = ?", args.rule_type)
        # `scope` only narrows the listing. A project's key must not be able to reach the account's alerts with it.
        where.add("? = CASE WHEN project_id IS NULL THEN 'account' ELSE 'project' END", args.scope)
        if args.failed_only:
            where.add(_on_any_channel("state = 'failed'"))
        return where

    span = Span.of(args.time_range, call.now, args.from_, args.to)
    return _alert_page(tx, new_filter, span, args, call)


class PagingArguments(Arguments, frozen=True, kw_only=True):
    cursor: Cursor | None = None
    all_pages: AllPages = False


class ListActivity(PagingArguments, frozen=True, kw_only=True):
    time_range: UpToAQuarter = "30d"
    event_type: EventType | None = None


@read_tool("list_alert_activity", "alerts.activity", Code.PAGE_LIMIT)
def list_activity(tx: Tx, args: ListActivity, call: Call) -> AlertPage:
    """List when any rule or the account's alert fired, or was snoozed or paused, newest first."""
    span = Span.of(args.time_range, call.now)
    return _alert_page(tx, lambda: Filter().add("event_type = ?", args.event_type), span, args, call)


@read_tool("list_open_alert_deliveries", "alerts.pending", Code.PAGE_LIMIT)
def list_open_deliveries(tx: Tx, args: PagingArguments, call: Call) -> AlertPage:
    """List the alerts of the account and every project that have yet to be delivered."""
    is_undelivered = _on_any_channel("next_attempt_at IS NOT NULL")
    return _alert_page(tx, lambda: Filter().add(is_undelivered), None, args, call)
