"""How a task's rivals have done. `shared.tasks.rivals` has the rules."""

from msgspec import Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Id
from shared.base.errors import Code, Refusal
from shared.base.money import usd
from shared.git.diffs import DiffSize
from shared.store import Tx
from shared.tasks import funding, rivals, rows
from shared.tasks.endings import Verdict
from shared.tasks.inbox import Attended
from shared.tasks.model import Attention, Task
from shared.tasks.runs import runs
from shared.tasks.states import Status
from shared.tasks.summary import TaskState

_REASONS_CHARS = 4000


class ReadRivals(Arguments, frozen=True, kw_only=True):
    task_id: Id


class RivalWork(Struct, kw_only=True):
    task_id: str
    agent: str
    status: Status
    verdict: Verdict | None
    verdict_notes: list[str]
    size: DiffSize | None
    cost_usd: float | None
    is_recommended: bool


class Contest(TaskState, kw_only=True):
    rivals: list[RivalWork]
    # The beginning of the comparison, once there is one. The task's result has all of it.
    reasons: str | None
    cost_usd: float | None


@declare.read("task.rivals", refusals=(*rows.FIND_REFUSALS, Code.TASK_STATE_REFUSED))
def read_rivals(tx: Tx, args: ReadRivals, call: Call) -> Contest:
    """List a task's rivals with each one's verdict, size and cost, and say which is recommended and why."""
    task = rows.find(tx, args.task_id, call.visibility)
    parent = rows.get(tx, task.parent_id) if task.parent_id else task
    if not parent.known_spec.rivals:
        raise Refusal(Code.TASK_STATE_REFUSED, "It has no rivals.")
    best = rivals.recommended_id(tx, parent)
    listed = [
        RivalWork(
            task_id=rival.id,
            agent=rival.known_spec.provider_and_model,
            status=rival.status,
            verdict=report.verdict,
            verdict_notes=report.verdict_notes,
            size=report.worktree.size if report.worktree else None,
            cost_usd=usd(funding.task_cost(tx, rival)),
            is_recommended=rival.id == best,
        )
        for rival, report in rivals.entries(tx, parent)
    ]
    reasons = _reasons(tx, parent)
    if parent.attention is Attention.UNREAD:
        call.attended.append(Attended.of(parent, Attention.UNREAD))
    cost = usd(funding.cost_with_reviewers(tx, parent))
    return Contest.of(parent, call, rivals=listed, reasons=reasons, cost_usd=cost)


def _reasons(tx: Tx, parent: Task) -> str | None:
    run = runs.current(tx, parent)
    if run is None:
        return None
    report = run.known_report
    if report.error_code == rivals.NONE_PASSED and rivals.finalists(tx, parent):
        return "A rival has passed since they were judged. Land it, or requeue this task to have them compared."
    reasons = (rivals.RECOMMENDATION.sub("", runs.result(tx, run)).strip() or report.error or "")[:_REASONS_CHARS]
    if report.error_code is None and report.recommended_task_id is None:
        reasons += "\n\nThe comparison named none of the rivals, so none is recommended."
    return reasons.strip() or None
