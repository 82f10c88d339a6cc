"""Who made a change that only an owner may, and the history's entry for it."""

from gateway.calls.call import Call
from shared.spend import changes
from shared.store import Tx
from shared.tasks import funding

OWNER_ID = "owner"


def actor_of(call: Call) -> str:
    return call.caller.member.id if call.caller.member else OWNER_ID


def log_change(tx: Tx, action: str, target_id: str, detail: object, call: Call) -> None:
    changes.note(tx, action, target_id, detail, actor_of(call), call.now)


def log_budget_change(tx: Tx, action: str, target_id: str, detail: object, call: Call) -> None:
    """`note_change`, for one that may let a task start which waits for room."""
    log_change(tx, action, target_id, detail, call)
    funding.reconsider(tx)
