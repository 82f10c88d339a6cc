"""The history of what the owner changed: limits, rules, prices and stopped runs."""

from shared.base import ids
from shared.base.clock import Instant
from shared.base.values import as_json
from shared.store import Record, Table, Tx


class OwnerChange(Record, frozen=True):
    id: str
    at: Instant
    actor: str
    action: str
    target_type: str
    target_id: str
    detail_json: str


CHANGES = Table("spend_changes", OwnerChange)


def record(tx: Tx, action: str, target_id: str, detail: object, actor: str, now: Instant) -> None:
    """Record a change. `action` is the type of the target, a dot and a verb, such as `member.join`."""
    change = OwnerChange(
        id=ids.ordered_id(),
        at=now,
        actor=actor,
        action=action,
        target_type=action.partition(".")[0],
        target_id=target_id,
        detail_json=as_json(detail),
    )
    CHANGES.insert(tx, change)
