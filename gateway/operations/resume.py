"""Letting work go on after a restore, or before a usage limit is due to reset."""

from msgspec import Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from shared.base import clock, text
from shared.base.errors import Code, Refusal
from shared.consent.approvals import Question
from shared.records import outbox, restores
from shared.store import Tx
from shared.tasks import rows
from shared.tasks.runs import usage_limits

_MAX_TASKS_LISTED = 50


class WorkResumed(Struct):
    was_paused: bool
    # The providers whose usage limits are no longer waited for.
    providers: list[str]


def _resume_question(tx: Tx, args: Arguments, call: Call) -> Question:
    limited = usage_limits.in_force(tx, call.now)
    lines = [f"Try {name} again now, and not at {clock.in_words(until)}?" for name, until in limited.items()]
    if restores.is_paused(tx):
        lines.append("Resume after the restore? What ran or was cancelled since the backup is not on record.")
        ready = rows.TASKS.all(tx, "WHERE status = 'queued' AND waiting_since IS NULL LIMIT ?", _MAX_TASKS_LISTED + 1)
        if ready:
            lines.append("These would run with no further question:")
        lines += [f"  {task.id[:8]}  {text.reveal_invisible(task.title)}" for task in ready[:_MAX_TASKS_LISTED]]
        if len(ready) > _MAX_TASKS_LISTED:
            lines.append("  and more.")
    if not lines:
        raise Refusal(Code.NOTHING_PAUSED)
    return Question("\n".join(lines))


@declare.consented_write(
    "resume", refusals=(Code.NOTHING_PAUSED,), question=_resume_question, roles=declare.OPERATOR_ONLY
)
def resume_work(tx: Tx, args: Arguments, call: Call) -> WorkResumed:
    """End the pause that follows a restore, and stop waiting for any usage limit."""
    resumed = WorkResumed(was_paused=restores.is_paused(tx), providers=list(usage_limits.in_force(tx, call.now)))
    restores.resume(tx, call.now)
    usage_limits.lift_all(tx)
    tx.wake(rows.QUEUE_TOPIC)
    tx.wake(outbox.TOPIC)
    return resumed
