"""The operation that gives a recurring task one extra occurrence."""

from msgspec import Struct

from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.kinds import Prepared
from gateway.operations.tasks.changes import TaskName, named_task
from shared.base.errors import Code, Refusal
from shared.consent import task_form
from shared.consent.approvals import Question
from shared.store import Store, Tx
from shared.tasks import extra_runs, rows
from shared.tasks.model import Task
from shared.tasks.summary import TaskState


class _Findings(Struct, frozen=True):
    needs_consent: bool


def _needs_consent(tx: Tx, task: Task, call: Call) -> bool:
    extra_runs.require_possible(task)
    return extra_runs.needs_consent(tx, task, call.now, is_from_owner=call.caller.is_operator)


async def _prepare(store: Store, args: TaskName, call: Call) -> _Findings:
    return _Findings(await store.read(lambda tx: _needs_consent(tx, named_task(tx, args, call), call)))


def _question(tx: Tx, args: Prepared[TaskName, _Findings], call: Call) -> Question:
    task = named_task(tx, args.given, call)
    extra_runs.require_possible(task)
    return Question(task_form.describe_extra_run(task))


@declare.prepared_write(
    "task.run_now",
    TaskName,
    refusals=(*rows.FIND_REFUSALS, Code.TASK_CHANGED, Code.TASK_STATE_REFUSED, Code.SCHEDULE_INVALID),
    prepare=_prepare,
    question=_question,
    needs_person=lambda args, call: args.found.needs_consent,
    is_bound_to_findings=True,
)
def run_now(tx: Tx, args: Prepared[TaskName, _Findings], call: Call) -> TaskState:
    """Give a recurring task one extra occurrence now, or after the one that is under way. Its schedule stays as it is.

    If the task runs on a person's consent, they are asked about this run too. Calls that come before the extra
    occurrence has begun share it. task.wait returns its result.
    """
    task = named_task(tx, args.given, call)
    if _needs_consent(tx, task, call) and not args.found.needs_consent:
        raise Refusal(Code.TASK_CHANGED)
    return TaskState.of(extra_runs.request(tx, task, call), call)
