"""A task's `only_if` command, whose status says whether the run is needed."""

import anyio

from shared.git.commands import Git
from shared.store import Tx
from shared.tasks.model import Task
from shared.tasks.runs import covered_commits, runs
from worker.base.failure import Failure, NothingToDo
from worker.run import agent_home, commands
from worker.run.commands import OnStart
from worker.run.plan import LaunchPlan

LAST_COMMIT = "SOLAR_LAST_COMMIT"


async def require_met(plan: LaunchPlan, on_start: OnStart) -> None:
    """Run the task's `only_if`, if it has one. Raise `NothingToDo` if its status is 1, and `Failure` for any other."""
    workplace = plan.workplace
    task = workplace.task
    if not task.spec.only_if:
        return
    if workplace.start_commit is None:
        workplace.start_commit = await Git.at(task.spec.folder).commit_of("HEAD")
    covered = await workplace.store.read(covered_commits.newest_first, task)
    plan.variables[LAST_COMMIT] = covered[0] if covered else ""
    if plan.feedback is not None or await workplace.store.read(_goes_on_with_earlier_work, task):
        return
    ending = await commands.run_only_if(plan, on_start)
    if ending.status == 1:
        raise NothingToDo("Its only_if command exited with status 1.")
    if ending.status != 0:
        message = f"{ending.output.rstrip()}\nIts only_if command exited with status {ending.status}."
        raise Failure("only_if_failed", message.lstrip())
    if task.has_private_home:
        await anyio.to_thread.run_sync(agent_home.clear, workplace.scratch.home, plan.provider)


def _goes_on_with_earlier_work(tx: Tx, task: Task) -> bool:
    """Return whether the run follows a usage limit or a reply. The agent's own work must not make it look needless."""
    if task.deferrals:
        return True
    return bool(task.spec.replies) and runs.last_conversation(tx, task.id) is not None
