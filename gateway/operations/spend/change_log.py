"""Recording the changes that only an owner may make, and who made each, in the account's history."""

from gateway.calls.call import Call
from shared.spend import changes
from shared.store import Tx
from shared.tasks import funding

OWNER_ID = "owner"


def actor_of(call: Call) -> str:
    """Return the id of the team member who calls, or `OWNER_ID` for the machine's owner."""
    return call.caller.member.id if call.caller.member else OWNER_ID


def log_change(tx: Tx, action: str, target_id: str, detail: object, call: Call) -> None:
    changes.record(tx, action, target_id, detail, actor_of(call), call.now)


def log_budget_change(tx: Tx, action: str, target_id: str, detail: object, call: Call) -> None:
    """Log a change that may free money, and reconsider the tasks that wait for room in a budget."""
    log_change(tx, action, target_id, detail, call)
    funding.unpark_waiting_tasks(tx)
