"""Running a task's check on one commit."""

from contextlib import AsyncExitStack

from shared.records.workers import RunSite
from shared.tasks.endings import CheckEnding
from worker.copies.copy import Confinement
from worker.logins.access import ModelAccess
from worker.providers.base import Provider
from worker.run import commands, launch
from worker.run.commands import OnStart
from worker.run.plan import LaunchPlan
from worker.run.workplaces import Workplace
from worker.run.workplaces.check import CheckWorkplace


async def run(
    of: Workplace, provider: Provider, site: RunSite, confinement: Confinement, commit: str, on_start: OnStart
) -> CheckEnding:
    """Make a fresh copy of the commit, and run `setup` and the check in it. `provider` has the run's log and report."""
    workplace = CheckWorkplace(of.task, of.run_id, of.store, of.home)
    workplace.scratch = of.scratch
    workplace.secrets = of.secrets
    workplace.commit = commit
    assert workplace.check_command is not None
    await workplace.prepare(confinement)
    async with AsyncExitStack() as stack:
        # With no endpoint, the proxy leads only to the task's hosts.
        access = ModelAccess() if confinement.is_sandboxed else None
        plan = LaunchPlan(workplace, provider, site, confinement, stack, access)
        await launch.add_surroundings_for_a_check(plan)
        setup = await commands.run_setup(plan, on_start)
        if setup is not None and setup.status != 0:
            return CheckEnding(workplace.check_command, setup.status, setup.output, commit, setup_failed=True)
        ending = await commands.run_check(plan, on_start)
    return CheckEnding(workplace.check_command, ending.status, ending.output, commit)
