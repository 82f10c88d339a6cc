"""The history of what the owner changed: limits, rules, prices and stopped runs."""

from shared import ids
from shared.clock import Instant
from shared.store import Record, Table, Tx
from shared.values import as_json


class Change(Record, frozen=True):
    id: str
    at: Instant
    actor: str
    action: str
    target_type: str
    target_id: str
    detail_json: str


CHANGES = Table("spend_changes", Change)


def note(tx: Tx, action: str, target_id: str, detail: object, actor: str, now: Instant) -> None:
    """`action` is the kind of target, a dot, and what was done to it."""
    detail_json = as_json(detail)
    CHANGES.insert(tx, Change(ids.ordered_id(), now, actor, action, action.partition(".")[0], target_id, detail_json))
