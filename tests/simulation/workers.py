"""What workers do, by the real rules and in the real order, with no process behind a run."""

from contextlib import contextmanager, suppress
from functools import partial

from shared.base.errors import Code, Refusal
from shared.records import retention
from shared.spend.usage import Tokens
from shared.tasks.endings import NOTHING_TO_DO, USAGE_LIMIT, Ending, ModelCall, Outcome, RunReport
from shared.tasks.queueing import admission, timers
from shared.tasks.runs import metering, orphans, runs
from worker.base.failure import Failure
from worker.duties import recovery
from worker.duties.landings import Landings
from worker.run.checks.verdict import Judge
from worker.run.workplaces import Workplace

_ENDINGS = [
    *[(Outcome.COMPLETED, None)] * 4,
    (Outcome.FAILED, "exit_status"),
    (Outcome.FAILED, USAGE_LIMIT),
    (Outcome.TIMEOUT, "timeout"),
]


class Workers:
    def __init__(self, world):
        self._world, self._chance = world, world.chance
        # Each worker keeps the version that was installed when it started.
        self._stores = {}
        self.alive = [self._new_owner(), self._new_owner()]

    def replace(self):
        """Give one worker up for dead, and return it. If it is not killed too, it goes on as if it were still alive."""
        self.alive.append(self._new_owner())
        return self.alive.pop(self._chance.randrange(2))

    async def work(self, owner, keeps_house=False):
        store = self._stores[owner]
        with self._restarting_when_shut_out(owner):
            await self._recover(store)
            if self._world.repository and self._chance.random() < 0.3:
                await Landings(store, self._world.home).run_once()
            await store.write(timers.fire, self._world.site)
            if keeps_house or self._chance.random() < 0.1:
                await store.write(timers.rewind)
                await store.write(retention.prune, 1, await store.write(retention.advance_trusted_time))
            for task, claim in await store.write(admission.claim, owner, self._world.site):
                self._world.turns.start(owner, partial(self._run_unless_lost, owner, task, claim))

    @contextmanager
    def _restarting_when_shut_out(self, owner):
        try:
            yield
        except Refusal as refusal:
            if refusal.code is not Code.RESTART_REQUIRED:
                raise
            if owner in self.alive:
                self.alive[self.alive.index(owner)] = self._new_owner()
                self._world.note("worker", "restarted")

    async def _run_unless_lost(self, owner, task, claim):
        try:
            with self._restarting_when_shut_out(owner):
                await self._run(self._stores[owner], task, claim)
        except Refusal as refusal:
            # A run that has begun can always add its result.
            if refusal.code is not Code.CLAIM_LOST or claim.run_id in self._world.invariants.runs:
                raise

    async def _run(self, store, task, claim):
        current = await store.write(runs.attach, claim, 1, None)
        outcome, code = (
            (Outcome.CANCELLED, "cancelled") if current.cancel_requested_at else self._chance.choice(_ENDINGS)
        )
        if task.spec.only_if and not current.cancel_requested_at and self._chance.random() < 0.5:
            outcome, code = Outcome.SKIPPED, NOTHING_TO_DO
        if claim.fallback:
            self._world.note("run", "by a fallback")
        calls = []
        for number in range(self._chance.randrange(3) if task.cap_nanodollars and not task.spec.worktree else 0):
            calls.append(ModelCall(str(number), "m", Tokens(input_tokens=self._chance.randrange(2_000_000))))
            await store.write(metering.charge, claim.run_id, calls, False)
        report = RunReport(error_code=code, fallback=claim.fallback)
        if task.spec.rivals:
            self._world.note("run", "compared rivals")
        elif outcome is Outcome.COMPLETED:
            outcome = await self._take_turns(store, task, claim, report)
        await store.write(runs.finish, claim, Ending(outcome, report, "", None, calls))
        self._world.note("run", report.verdict or outcome)

    async def _take_turns(self, store, task, claim, report):
        """Let the real judge decide, after each turn of an agent that commits at random or asks a question."""
        repository = self._world.repository
        workplace = Workplace(task, claim.run_id, store, self._world.home)
        judge = Judge(workplace, report, lambda commit: repository.check(workplace.check_command, commit))
        try:
            while True:
                if task.spec.worktree:
                    report.worktree = repository.add_commit(task.id)
                if (
                    await judge.after_turn("<question>Which?</question>" if self._chance.random() < 0.15 else "")
                    is None
                ):
                    return Outcome.COMPLETED
        except Failure as failure:
            report.error_code = failure.code
            return failure.outcome

    async def _recover(self, store):
        for run in await store.read(runs.open_runs):
            # Another worker may have recovered it first.
            with suppress(Refusal):
                if run.owner not in self.alive and not await store.write(orphans.hand_back_if_unstarted, run.id):
                    await store.write(runs.finish, run.claim, recovery._LOST_ENDING)
                    self._world.note("run", "lost")

    def _new_owner(self):
        owner = f"worker {next(self._world.serial)}"
        self._stores[owner] = self._world.store
        return owner
