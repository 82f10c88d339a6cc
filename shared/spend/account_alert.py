"""The alert on what all projects together spend in a calendar month. It notifies, but never denies a call."""

from shared.base.clock import Instant
from shared.store import Record, Table, Tx

# The history of alerts uses this as both the rule key and the rule type of the account alert.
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
    """Set the alert's threshold. This also ends any pause or snooze."""
    earlier = get(tx)
    remove(tx)
    created_at = earlier.created_at if earlier else now
    alert = AccountAlert(
        rule_key=KEY, threshold_nanodollars=threshold_nanodollars, created_at=created_at, updated_at=now
    )
    ACCOUNT_ALERTS.insert(tx, alert)
    return alert


def remove(tx: Tx) -> None:
    tx.execute("DELETE FROM account_alerts")
