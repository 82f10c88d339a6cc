"""One run of a rehearsal. It takes the steps of a real run one by one, so that a failure can name its step."""

import copy
import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio
from msgspec.structs import replace

from shared.base import files, ids, text
from shared.base.concurrency import background
from shared.git.commands import Git
from shared.installation.home import Home
from shared.installation.invocation import solar
from shared.installation.provider_checks import Shortfall
from shared.installation.providers import AgentName
from shared.installation.rehearsals import FailedStep, RehearsalStep
from shared.processes.process_tree import ProcessTree
from shared.records.workers import RunSite
from shared.store import Store
from shared.tasks.spec import AccessPolicy, Spec
from worker.base.failure import Failure, catch_failure
from worker.base.output import Output
from worker.base.stop_switch import StopSwitch
from worker.copies.copy import Confinement
from worker.doctor.redaction import Redactor
from worker.doctor.scripted_model import ScriptedModel
from worker.logins.access import ModelAccess
from worker.providers import provider_for
from worker.proxy.apis.base import ModelReply, ModelRequest
from worker.run import execution, launch
from worker.run.checks import check
from worker.run.plan import LaunchPlan
from worker.run.unstored import unstored_task
from worker.run.workplaces import workplace_for

_TIMEOUT_SECONDS = 90

# The project's dependency holds a random word. To pass, the agent must read it, and a writer must save it in a file.
_DEPENDENCY = "node_modules/rehearsal/word.txt"
_READ_COMMAND = f"cat {_DEPENDENCY}"
_WRITE_COMMAND = f"git status --short && cp {_DEPENDENCY} word.txt && cat word.txt"
_CHECK_COMMAND = f"git diff --no-index {_DEPENDENCY} word.txt"

_REPORT = "If it still fails, report a bug with the output of `{solar} doctor --rehearse --json`."
_FIXES: dict[RehearsalStep, str] = {
    "copy": "Check that the worker's PATH has git, and that the disk of SOLAR_HOME has room. " + _REPORT,
    "start": (
        "Check that {name} starts in a terminal, and run `{solar} worker install` from that shell. Correct "
        "providers.{name} in config.toml, and add any folder that it needs to its sandbox_paths. " + _REPORT
    ),
    "proxy": "This version of {name} may make calls that Solar does not know. Upgrade Solar. " + _REPORT,
    "command": (
        "Check that providers.{name}.args, or a policy of your company's, does not forbid it shell commands, and that "
        "the worker's PATH has git. " + _REPORT
    ),
    "branch": "Upgrade git, and check that the disk of SOLAR_HOME has room. " + _REPORT,
    "check": "Check that git is on the worker's PATH, and add any folder that it needs to sandbox_paths. " + _REPORT,
}
# An agent that hangs has not refused anything, so the fix for its step would mislead.
_HANG_FIX = (
    "Run {name} once in a terminal, and answer any question that it asks at its start. Check that nothing in "
    "providers.{name} in config.toml makes it wait for input or for the network, which a run does not have. If the "
    "machine was very busy, rehearse again. " + _REPORT
)
_AGENTS_STEPS = ("start", "proxy", "command")


class _NoCharge:
    """A budget that admits every call, and only notes whether the proxy could read a reply's usage."""

    has_read_usage = False

    @asynccontextmanager
    async def metering(self, request: ModelRequest, reply: ModelReply) -> AsyncIterator[None]:
        try:
            yield
        finally:
            self.has_read_usage |= reply.tokens is not None


class RehearsedRun:
    def __init__(
        self,
        name: AgentName,
        store: Store,
        home: Home,
        site: RunSite,
        *,
        access_to: Callable[[str, str], ModelAccess],
        redact: Redactor,
        has_overlays: bool,
        reads_only: bool,
    ) -> None:
        """`access_to` is given the scripted model's URL and key."""
        self.passed: list[RehearsalStep] = []
        self._step: RehearsalStep = "copy"
        self._site = site
        self._access_to = access_to
        self._redact = redact
        self._word = secrets.token_hex(8)
        self._model = ScriptedModel(_READ_COMMAND if reads_only else _WRITE_COMMAND, self._word)
        self._stop_switch = StopSwitch()
        self._too_late = Failure("timeout", f"It had not ended after {_TIMEOUT_SECONDS} s, so Solar stopped it.")

        run_id = ids.random_id()
        # The project and its worktree lie in the scratch folder, so they go with it, even after a crash.
        self._project = home.run_scratch(run_id) / "project"
        home = copy.copy(home)
        home.worktrees = home.run_scratch(run_id) / "worktrees"
        entry = site.config.acp_entry(name)
        spec = Spec(
            name,
            str(self._project),
            priority="normal",
            timeout_seconds=_TIMEOUT_SECONDS,
            acp_agents=(entry,) if entry else (),
        )
        if reads_only:
            spec = replace(spec, access_policy=AccessPolicy("read"))
        else:
            spec = replace(spec, worktree=True, check=_CHECK_COMMAND)
        task = replace(unstored_task(spec, sandboxed=True), title="Rehearse", instructions="This is a rehearsal.")
        self._workplace = workplace_for(task)(task, run_id, store, home)
        self._confinement = Confinement(
            scratch=self._workplace.scratch, is_sandboxed=True, has_overlays=has_overlays, solar_home=str(home.root)
        )
        output = Output(Path(os.devnull), echo=False)
        output.redact = lambda piece, is_result: redact(piece)
        self._provider = provider_for(spec)(task, output, [])

    async def carry_out(self) -> FailedStep | None:
        """Take every step, remove all that they made, and return the step that failed, if one did."""
        workplace = self._workplace
        try:
            async with background() as tasks:
                tasks.start_soon(self._stop_when_late)
                failure = await catch_failure(self._take_steps())
        finally:
            self._provider.output.close()
            workplace.home.run_input(workplace.run_id).unlink(missing_ok=True)
            files.remove_tree(workplace.home.run_conversation(workplace.run_id))
            await workplace.scratch.remove()
        if failure is None:
            return None
        has_hung = self._stop_switch.reason is self._too_late and self._step in _AGENTS_STEPS
        advice = _HANG_FIX if has_hung else _FIXES[self._step]
        fix = advice.format(name=workplace.spec.provider, solar=solar())
        what = " ".join(text.storable(self._redact(failure.message)).split())
        return FailedStep(self._step, Shortfall(what, fix))

    async def _stop_when_late(self) -> None:
        await anyio.sleep(_TIMEOUT_SECONDS)
        self._stop_switch.pull(self._too_late)

    async def _take_steps(self) -> Failure | None:
        workplace = self._workplace
        async with self._model.serving(), AsyncExitStack() as stack:
            access = self._access_to(self._model.url, self._model.key)
            plan = LaunchPlan(workplace, self._provider, self._site, self._confinement, stack, access)
            with self._stop_switch.interrupting():
                workplace.scratch.make()
                await self._make_project()
                await workplace.prepare(self._confinement)
                await workplace.begin()
                self._go_on_to("start")
            if self._stop_switch.reason is not None:
                return self._stop_switch.reason
            await self._run_agent(plan)
        if not workplace.spec.worktree:
            return None
        with self._stop_switch.interrupting():
            await self._bring_back_and_check()
        return self._stop_switch.reason

    def _go_on_to(self, step: RehearsalStep) -> None:
        self.passed.append(self._step)
        self._step = step

    async def _make_project(self) -> None:
        (self._project / _DEPENDENCY).parent.mkdir(parents=True)
        (self._project / _DEPENDENCY).write_text(f"{self._word}\n")
        (self._project / ".gitignore").write_text("node_modules/\n")
        await Git.at(self._project).run("init", "--template=", "--initial-branch=main")
        git = await Git.discover(self._project)
        await git.run("add", "--force", ".gitignore")
        await git.run("commit", "--no-gpg-sign", "--message=Begin")

    async def _run_agent(self, plan: LaunchPlan) -> None:
        """Run the CLI. What the proxy and the model have seen by its end shows how far it got."""
        plan.budget = budget = _NoCharge()
        await launch.add_surroundings(plan)
        await launch.add_agent(plan)
        failure = await execution.execute(plan, self._stop_switch, _ignore_start)
        if not (self._provider.has_called_proxy or plan.refusal_reasons):
            raise self._explain("It made no call to the proxy.", failure)
        self._go_on_to("proxy")
        if not budget.has_read_usage:
            raise self._explain("No call of its went through the proxy to the scripted model.", failure)
        self._go_on_to("command")
        if not self._model.has_sent_command:
            raise self._explain("It offered its model no tool for shell commands that Solar knows.", failure)
        if not self._model.has_heard_output:
            raise self._explain("The shell command that its model asked for did not work.", failure)
        if failure is not None:
            raise self._explain("It ran the command, and then failed.", failure)

    def _explain(self, summary: str, failure: Failure | None) -> Failure:
        """Return a failure that has the CLI's own error and the end of its log, each said once."""
        log = self._provider.output.last_remarks.strip()
        message = failure.message if failure else ""
        parts = (summary, "" if log in message else log, message)
        return Failure("provider_failed", " ".join(filter(None, parts)))

    async def _bring_back_and_check(self) -> None:
        workplace = self._workplace
        provider = self._provider
        self._go_on_to("branch")
        await workplace.conclude(provider.report, provider.output.result)
        changes = provider.report.worktree
        if changes is None or changes.branch is None:
            raise Failure("worktree_failed", "The file that the agent wrote did not reach a branch.")
        self._go_on_to("check")
        ending = await check.run(workplace, provider, self._site, self._confinement, changes.commit, _ignore_start)
        if ending.status != 0:
            raise Failure("check_failed", f"The check exited with status {ending.status}. {ending.output}")
        self.passed.append("check")


async def _ignore_start(tree: ProcessTree) -> None:
    """A rehearsal has no row in which to store a process's identity."""
