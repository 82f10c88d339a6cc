"""The one alert on what all projects together spend in a calendar month. It notifies, and denies nothing."""

from shared.base.clock import Instant
from shared.store import Record, Table, Tx

# It stands for both a rule's key and its type in the history of alerts.
KEY = "account_spend"


class AccountAlert(Record, frozen=True):
    rule_key: str
    threshold_nanodollars: int
    created_at: Instant
    updated_at: Instant
    paused: bool = False
    snoozed_until: Instant | None = None

    def is_muted(self, now: Instant) -> bool:
        return self.paused or now < (self.snoozed_until or 0)


ACCOUNT_ALERTS = Table("account_alerts", AccountAlert, key=("rule_key",))


def get(tx: Tx) -> AccountAlert | None:
    return ACCOUNT_ALERTS.first(tx, "WHERE rule_key = ?", KEY)


def put(tx: Tx, threshold_nanodollars: int, now: Instant) -> AccountAlert:
    """Setting it ends any pause or snooze."""
    earlier = get(tx)
    remove(tx)
    alert = AccountAlert(KEY, threshold_nanodollars, earlier.created_at if earlier else now, now)
    ACCOUNT_ALERTS.insert(tx, alert)
    return alert


def remove(tx: Tx) -> None:
    tx.execute("DELETE FROM account_alerts")
