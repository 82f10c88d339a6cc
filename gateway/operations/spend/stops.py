"""Stopping an agent run, and withdrawing the estimate that it was charged. No MCP client is offered these."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations.spend.change_log import actor_of, log_budget_change, log_change
from gateway.operations.spend.tools import owner_write
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.base.money import usd
from shared.spend import agent_runs, projects
from shared.spend.agent_runs import AgentRun
from shared.spend.usage import Name
from shared.store import Tx
from shared.tasks import funding, rows
from shared.tasks.runs import metering, runs


class AgentRunRef(Arguments, frozen=True, kw_only=True):
    run: Annotated[Name, Meta(description="An agent run's id or name, or a task's id for its latest run.")]


class AgentRunStopped(Struct):
    project_id: str
    run_id: str
    run_name: str
    stopped_at: datetime
    already_stopped: bool


@owner_write("budget.stop_run", Code.AGENT_RUN_NOT_FOUND, Code.AMBIGUOUS_AGENT_RUN, Code.RUN_NOT_STOPPABLE)
def stop_run(tx: Tx, args: AgentRunRef, call: Call) -> AgentRunStopped:
    """Deny every later check of a run, whatever the project's mode. If it is a task's, its agent is stopped."""
    run = _find_agent_run(tx, args.run, call)
    if not run.is_named:
        raise Refusal(Code.RUN_NOT_STOPPABLE)
    already_stopped = run.stopped_at is not None
    if not already_stopped:
        agent_runs.RUNS.update(tx, run, stopped_at=call.now, stopped_by=actor_of(call))
        log_change(tx, "run.stop", run.id, {"project_id": run.project_id, "name": run.name}, call)
    task_run = runs.RUNS.first(tx, "WHERE id = ?", run.given_id)
    if task_run:
        tx.wake(task_run.task_id)
    return AgentRunStopped(
        project_id=run.project_id,
        run_id=run.id,
        run_name=run.name,
        stopped_at=to_datetime(run.stopped_at or call.now),
        already_stopped=already_stopped,
    )


class EstimateWithdrawn(Struct):
    run_name: str
    withdrawn_usd: float


@owner_write("budget.withdraw_estimate", Code.AGENT_RUN_NOT_FOUND, Code.AMBIGUOUS_AGENT_RUN)
def withdraw_estimate(tx: Tx, args: AgentRunRef, call: Call) -> EstimateWithdrawn:
    """Take back the rest of its hold that a run was charged for leaving no usage. What it did report stays."""
    run = _find_agent_run(tx, args.run, call)
    withdrawn = usd(metering.withdraw_guess(tx, run))
    if withdrawn:
        log_budget_change(tx, "run.withdraw_estimate", run.id, {"project_id": run.project_id, "usd": withdrawn}, call)
    return EstimateWithdrawn(run.name, withdrawn)


def _find_agent_run(tx: Tx, id_or_name: str, call: Call) -> AgentRun:
    """Return the agent run with this id or name, or else the one for the latest run of the task with this id."""
    try:
        return agent_runs.find(tx, projects.get(tx, call.project).id, id_or_name)
    except Refusal:
        with suppress(Refusal):
            task = rows.find(tx, id_or_name, None)
            latest_run = runs.of_task(tx, task)
            if latest_run:
                return agent_runs.find(tx, funding.project_of(task.known_spec), latest_run.id)
        raise
