"""Replying to a task."""

from typing import Annotated

from gateway.calls.call import Call
from gateway.operations import declare, fields
from gateway.operations.tasks.changes import TaskName, named_task
from shared.base.errors import Code
from shared.store import Tx
from shared.tasks import replies, rows
from shared.tasks.states import Status
from shared.tasks.summary import TaskState


class ReplyToTask(TaskName, frozen=True, kw_only=True):
    text: Annotated[str, fields.text(replies.REPLY_CHARS, "What the agent is to hear.")]


class TaskReplied(TaskState, kw_only=True):
    # Whether the reply waits for a person, or will once the running agent has stopped.
    needs_consent: bool


@declare.write(
    "task.reply", refusals=(*rows.FIND_REFUSALS, Code.TASK_CHANGED, Code.TASK_STATE_REFUSED, Code.BUDGET_DENIED)
)
def reply_to_task(tx: Tx, args: ReplyToTask, call: Call) -> TaskReplied:
    """Answer a task's question, ask it for more, or steer its running agent, which keeps its edits.

    The task runs again, in the same conversation and on the same branch, with a cap of its own. Unless it is low risk
    or trusted, it first waits for task.authorize_run.
    """
    site = call.run_site(tx)
    task = replies.add(tx, named_task(tx, args, call), args.text, site, call, is_from_owner=call.caller.is_operator)
    replied = TaskReplied.of(task, call, needs_consent=replies.needs_consent(tx, task, site, call))
    if task.status is Status.ACTIVE:
        replied.next = "Its agent is being stopped, and then goes on with the reply. Call task.wait."
    return replied
