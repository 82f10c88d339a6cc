"""The agent's turns in one run, with the check after each.

A turn prepares the workplace, runs the `only_if` and `setup` commands and then the agent, and brings the work back
however that ended. The `Judge` then reaches a verdict. If the check fails and a fix round is left, the agent gets
another turn in the same conversation. That turn starts from a fresh copy of the branch, as the check did, so the agent
sees what the check saw.

All the turns and checks share the run's cap, its timeout and its log.
"""

from contextlib import AsyncExitStack
from functools import partial

import anyio
import msgspec

from shared.base import concurrency, text
from shared.base.concurrency import background
from shared.processes.process_tree import ProcessTree
from shared.records.workers import RunSite
from shared.spend.pricing import list_prices
from shared.tasks import lifecycle
from shared.tasks.endings import CheckEnding, ModelCall, Outcome
from shared.tasks.model import Task
from shared.tasks.runs import metering, runs
from shared.tasks.runs.metering import SpendAllowance
from shared.tasks.runs.runs import Claim
from worker.base.failure import CannotStartYet, Failure, catch_failure
from worker.base.output import Output
from worker.base.stop_switch import StopSwitch
from worker.copies.copy import Confinement
from worker.copies.live_files import FolderTooLarge
from worker.logins.access import ModelAccess
from worker.providers import provider_for
from worker.run import commands, condition, execution, launch
from worker.run.checks import check
from worker.run.checks.verdict import Judge
from worker.run.plan import LaunchPlan
from worker.run.resource_limits import ResourceLimits
from worker.run.workplaces import Workplace
from worker.spend import call_log
from worker.spend.meter import Meter, failure_of
from worker.spend.run_budget import RunBudget

CANCELLED = Failure("cancelled", "It was stopped on request.", Outcome.CANCELLED)

_STEERED = Failure("steered", "It was stopped to hear a reply, and goes on in its next run.", Outcome.CANCELLED)
# How long a run that has been told to stop may take to bring its work back.
_GRACE_SECONDS = 20


class Turns:
    def __init__(
        self, stored: Task, workplace: Workplace, site: RunSite, claim: Claim, output: Output, stop_switch: StopSwitch
    ) -> None:
        # The workplace's task differs from the stored one if a fallback has the run.
        self._stored = stored
        self._workplace = workplace
        self._task = task = workplace.task
        self._store = workplace.store
        self._site = site
        self._claim = claim
        self._output = output
        self._stop_switch = stop_switch
        # The provider of the latest turn. Each takes over the report and the checkpoint of the one before.
        self.provider = provider_for(task.spec)(task, output, workplace.heading)
        # Every call to the model so far, or None if that is not known.
        self.calls: list[ModelCall] | None = []
        self._number = 0
        self._attached_pid: int | None = None
        self._budget: RunBudget | None = None
        self._limits: ResourceLimits | None = None

    async def run(self, confinement: Confinement, access: ModelAccess | None) -> Failure | None:
        judge = Judge(self._workplace, self.provider.report, lambda commit: self._check(confinement, commit))
        async with background() as tasks:
            if self._task.has_private_home or self._task.spec.worktree:
                self._workplace.scratch.make()
                self._limits = ResourceLimits(self._workplace, self._site.config, self._stop_switch)
                tasks.start_soon(self._limits.watch)
            feedback = None
            while True:
                failure = await self._take_turn(confinement, access, feedback)
                if failure is not None:
                    judge.after_failure()
                    return failure
                feedback = await judge.after_turn(self._output.result)
                if feedback is None:
                    return None
                self._begin_next_turn()

    def stop_if_asked(self, task: Task) -> None:
        """Stop the run if its task, as it now is, has been cancelled or has had a reply."""
        if task.cancel_requested_at is not None:
            self._stop_switch.pull(CANCELLED)
        elif task.is_steered:
            self._stop_switch.pull(_STEERED)

    async def read_allowance(self) -> SpendAllowance | None:
        """Return what the ledger allows the run to spend. If the owner has stopped the run there, pull the switch."""
        if not self._task.cap_nanodollars:
            return None
        allowance = await self._store.read_inline(metering.get_allowance, self._claim.run_id)
        if allowance is not None and allowance.stopped_by_owner:
            self._stop_switch.pull(failure_of(metering.STOPPED))
        return allowance

    def _begin_next_turn(self) -> None:
        self._number += 1
        self._workplace.scratch.renew()
        earlier = self.provider
        self.provider = provider_for(self._task.spec)(self._task, self._output, self._workplace.heading)
        self.provider.report = earlier.report
        self.provider.checkpoint = earlier.checkpoint

    async def _take_turn(
        self, confinement: Confinement, access: ModelAccess | None, feedback: str | None
    ) -> Failure | None:
        async def prepare_and_execute() -> Failure | None:
            async with AsyncExitStack() as stack:
                plan = LaunchPlan(self._workplace, self.provider, self._site, confinement, stack, access)
                plan.feedback = feedback
                return await self._prepare(plan) or await self._execute(plan)

        if self._limits is None:
            return await prepare_and_execute()
        failure = await catch_failure(prepare_and_execute())
        limit_failure = await catch_failure(self._limits.finish())
        if self._number and isinstance(failure, CannotStartYet):
            failure = Failure(failure.code, failure.message)  # The run has begun, so it cannot be handed back.
        return await self._conclude(limit_failure or failure)

    async def _check(self, confinement: Confinement, commit: str) -> CheckEnding:
        assert self._limits is not None
        result = None
        with self._stop_switch.interrupting():
            result = await check.run(self._workplace, self.provider, self._site, confinement, commit, self._attach)
        failure = await self._limits.finish()
        if result is None or failure is not None:
            failure = failure or self._stop_switch.reason
            assert failure is not None
            raise Failure(failure.code, f"{failure.message} Its check had not ended.", failure.outcome)
        return result

    async def _prepare(self, plan: LaunchPlan) -> Failure | None:
        workplace = self._workplace
        with self._stop_switch.interrupting():
            try:
                await workplace.prepare(plan.confinement)
            except FolderTooLarge as error:
                raise self._needs_consent_to_show(error.folders) from None
            await launch.add_surroundings(plan)
            on_start = self._attach if self._number else self._follow
            await condition.require_met(plan, on_start)
            self.provider.report.start_commit = workplace.start_commit
            self.provider.report.review_base = workplace.review_base
            setup = await commands.run_setup(plan, on_start)
            if setup is not None and setup.status != 0:
                message = f"{setup.output.rstrip()}\nIts setup command exited with status {setup.status}.".lstrip()
                if not workplace.has_earlier_work:
                    raise Failure("setup_failed", message)
                workplace.context.append(f"The setup command failed on your branch. Mend that too.\n{setup.output}")
            await workplace.begin()
        return self._stop_switch.reason

    def _needs_consent_to_show(self, folders: list[str]) -> CannotStartYet:
        """Add the folders to the task's `uncopied`, so that the next claim asks for consent to show them."""
        spec = self._stored.spec
        uncopied = {*spec.uncopied, *map(text.storable, folders)}
        amended = msgspec.structs.replace(spec, uncopied=tuple(sorted(uncopied)))
        message = (
            f"With no overlays, these are too large to copy without their secrets: {', '.join(amended.uncopied)}. "
            "A queued task asks for consent to show them as they are."
        )
        changes = lifecycle.amended_columns(self._stored, amended, self._site)
        return CannotStartYet("folder_too_large", message, **changes)

    async def _conclude(self, failure: Failure | None) -> Failure | None:
        """Bring the work back, and return the turn's failure combined with any failure to do that."""

        async def set_deadline_once_stopped(scope: anyio.CancelScope) -> None:
            with self._stop_switch.interrupting():
                await anyio.sleep_forever()
            scope.deadline = anyio.current_time() + _GRACE_SECONDS

        # This value stands if the deadline cuts the work short.
        export_failure: Failure | None = Failure("worktree_failed", "Its work is still only in its copy.")
        async with background() as tasks:
            with anyio.CancelScope() as scope:
                tasks.start_soon(set_deadline_once_stopped, scope)
                answer = self._output.result if failure is None else ""
                export_failure = await catch_failure(self._workplace.conclude(self.provider.report, answer))
        exposure = self._workplace.secrets.exposure
        if exposure is not None:
            return export_failure or exposure
        if export_failure is None or failure is None or isinstance(failure, CannotStartYet):
            return failure or export_failure
        return Failure(failure.code, f"{failure.message}\n{export_failure.message}", failure.outcome)

    async def _execute(self, plan: LaunchPlan) -> Failure | None:
        plan.allowance = await self.read_allowance()
        if plan.allowance is None:
            await launch.add_agent(plan)
            return await execution.execute(plan, self._stop_switch, self._attach)
        await list_prices.load()
        access = plan.access
        if access is not None and access.endpoint is not None and access.has_credential:
            return await self._execute_through_proxy(plan, plan.allowance)
        if self._number and plan.allowance.spent >= plan.allowance.cap:
            return failure_of(metering.stop_at_cap(plan.allowance.cap))
        await launch.add_agent(plan)
        assert plan.conversation is not None
        meter = Meter(self._store, self._claim, plan.allowance, self.provider, plan.conversation.root, self._number)
        try:
            async with background() as tasks:
                tasks.start_soon(meter.follow, self._stop_switch)
                return await execution.execute(plan, self._stop_switch, self._attach)
        finally:
            calls = await meter.account(was_stopped=self._stop_switch.reason is not None)
            self.calls = None if calls is None or self.calls is None else self.calls + calls

    async def _execute_through_proxy(self, plan: LaunchPlan, allowance: SpendAllowance) -> Failure | None:
        log_path = self._workplace.scratch.call_log
        if self._budget is None:
            self._budget = RunBudget(
                self._store, self._claim.run_id, self._task.spec, allowance, log_path, self._stop_switch
            )
        plan.budget = budget = self._budget
        self.calls = budget.calls
        await concurrency.both(launch.add_agent(plan), anyio.to_thread.run_sync(call_log.create, log_path))
        async with background() as tasks:
            tasks.start_soon(budget.keep_charging)
            failure = await execution.execute(plan, self._stop_switch, self._attach)
        # A CLI that is refused a call may exit before it can be stopped, and some then report success.
        return budget.refusal or failure

    async def _follow(self, tree: ProcessTree) -> None:
        """Hold a process to the run's limits. Until the agent has started, the run still counts as not begun."""
        assert tree.pid is not None
        if self._limits is not None:
            self._limits.follow(tree.pid)

    async def _attach(self, tree: ProcessTree) -> None:
        assert tree.pid is not None
        await self._follow(tree)
        attach = partial(runs.attach, replaces=self._attached_pid)
        task = await self._store.write(attach, self._claim, tree.pid, tree.start_time)
        self._attached_pid = tree.pid
        self.stop_if_asked(task)
