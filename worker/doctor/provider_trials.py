"""Trying each agent CLI as a run would start it, for `doctor`. No model is called, and no task is stored."""

import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
from msgspec.structs import replace

from shared.base import text
from shared.base.concurrency import background
from shared.base.limits import MIB
from shared.base.lines import Lines, TooLong
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.machine import assumed_machine
from shared.installation.provider_checks import AgentTrial, Shortfall, TrialReport
from shared.installation.providers import SHELL, AcpEntry, AgentName, ProviderName
from shared.processes import child
from shared.processes.child import Child, ChildCommand
from shared.records.workers import RunSite
from shared.store import open_store
from shared.tasks.model import Task
from shared.tasks.spec import AccessPolicy, Spec
from worker.base.failure import Failure, catch_failure
from worker.base.output import Output
from worker.copies.copy import Confinement
from worker.doctor import redaction, sandbox_trial
from worker.doctor.interruption import unwinding_on_signal
from worker.doctor.redaction import Redactor
from worker.doctor.trial_copy import TrialCopy
from worker.logins.access import ModelAccess
from worker.providers import provider_for
from worker.providers.acp.agent import AcpAgent
from worker.providers.acp.pipes import Pipes
from worker.run import launch, model_access
from worker.run.plan import LaunchPlan
from worker.run.unstored import unstored_task
from worker.run.workplaces import Workplace

_TIMEOUT_SECONDS = 30
_OUTPUT_BYTES = 4096
_GREETING_BYTES = 1 * MIB
# The pattern is broad, because an owner's own endpoint may use a key with any name.
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN|CREDENTIALS)$")


class _EmptyFolder(Workplace):
    async def prepare(self, confinement: Confinement) -> None:
        self.use_empty_folder(confinement)


async def try_all(home: Home, repository: str | None, *, may_refresh: bool) -> TrialReport:
    """Try the sandbox and each installed agent CLI, and also a copy of the repository if one is given.

    With `may_refresh`, a CLI refreshes a login that has expired, as it would for a run. That contacts its vendor.
    """
    site = RunSite(assumed_machine(home), ConfigFile(home.config).current())
    async with unwinding_on_signal(), open_store(home) as store:
        sandbox = await sandbox_trial.run(home, site.config)
        redact = await redaction.for_installation(home, site.config)
        has_sandbox = sandbox.failure is None
        trials = TrialReport(sandbox, {name: AgentTrial() for name in site.config.installed_agents()})

        @asynccontextmanager
        async def planned(kind: type[Workplace], provider: ProviderName, folder: str) -> AsyncIterator[LaunchPlan]:
            task = _trial_task(provider, site.config.acp_entry(provider), folder, sandboxed=has_sandbox)
            workplace = kind(task, task.id, store, home)
            async with AsyncExitStack() as stack:
                stack.push_async_callback(workplace.scratch.remove)
                stack.callback(home.run_input(task.id).unlink, missing_ok=True)
                workplace.scratch.make()
                confinement = Confinement(
                    scratch=workplace.scratch,
                    is_sandboxed=task.sandboxed,
                    has_overlays=sandbox.has_overlays,
                    solar_home=str(home.root),
                )
                await workplace.prepare(confinement)
                output = Output(home.run_log(task.id), echo=False)
                yield LaunchPlan(workplace, provider_for(task.spec)(task, output, []), site, confinement, stack)

        async def try_agent(name: AgentName, trial: AgentTrial) -> None:
            async with planned(_EmptyFolder, name, str(home.runs)) as plan:
                failure = await catch_failure(_try_agent(plan, trial, redact, may_refresh=may_refresh))
                if failure:
                    trial.failure = failure.message

        async def try_repository(folder: str) -> None:
            async with planned(TrialCopy, SHELL, folder) as plan:
                trials.shortfalls = await _try_tools(plan, redact)

        async with anyio.create_task_group() as tasks:
            for name, trial in trials.agents.items():
                tasks.start_soon(try_agent, name, trial)
            if repository and has_sandbox:
                failure = await catch_failure(try_repository(repository))
                if failure:
                    trials.shortfalls = [Shortfall(f"No copy can be made. {failure.message}", "Correct that first.")]
    return trials


async def _try_agent(plan: LaunchPlan, trial: AgentTrial, redact: Redactor, *, may_refresh: bool) -> None:
    workplace = plan.workplace
    provider = plan.provider
    access = await model_access.find(workplace.spec.provider, plan.site.config, workplace.home)
    if provider.login is not None and not may_refresh:
        as_it_is = replace(provider.login, refresh_arguments=(), expires_at=lambda document: None)
        access = replace(access, other_login=as_it_is)
    plan.access = access
    await launch.add_surroundings(plan)
    trial.login_help = provider.login_advice
    trial.not_sealed = access.not_sealed
    # An ACP agent need not have `--version`. It gives its version in the protocol's greeting.
    if isinstance(provider, AcpAgent):
        entry = workplace.spec.acp_agent
        assert entry is not None
        argv = [*plan.program, *entry.command[1:]]
        try_start = _greet
    else:
        argv = [*plan.program, "--version"]
        try_start = _first_line
    stdin = None if provider.is_interactive else Path(os.devnull)
    outside = ChildCommand(argv, stdin, workplace.folder, plan.users_variables)
    trial.version = await try_start(child.start(outside), redact)

    trial.sandboxed = workplace.task.sandboxed
    try:
        await launch.add_agent(plan)
    except Failure as failure:
        if failure.code != "provider_authentication":
            raise
        return
    await try_start(plan.start(argv), redact)
    trial.has_login = _has_login(plan, access)


async def _try_tools(plan: LaunchPlan, redact: Redactor) -> list[Shortfall]:
    workplace = plan.workplace
    assert isinstance(workplace, TrialCopy)
    await launch.add_surroundings(plan)
    for command in workplace.tool_commands():
        try:
            await _first_line(plan.start(list(command)), redact)
        except Failure as failure:
            workplace.report_failed_tool(command, failure, plan.variables.get("PATH", os.defpath))
    return workplace.shortfalls


def _has_login(plan: LaunchPlan, access: ModelAccess) -> bool:
    if access.endpoint is not None:
        return access.has_credential
    if any(value and _KEY_VARIABLE.search(name) for name, value in plan.variables.items()):
        return True
    login = plan.provider.login
    return login is not None and (plan.workplace.scratch.home / login.path).is_file()


async def _first_line(starting: AbstractAsyncContextManager[Child], redact: Redactor) -> str:
    """Run a command and return the first line of its output. Raise `Failure` if it fails or takes too long."""
    stdout = bytearray()
    stderr = bytearray()
    with anyio.move_on_after(_TIMEOUT_SECONDS):
        async with starting as process, process.pumping(partial(_collect, stdout), partial(_collect, stderr)):
            process.release()
            status = await process.wait()
        if status == 0:
            return _brief(stdout.strip().partition(b"\n")[0], redact)
        raise Failure("exit_status", f"{_brief(stderr or stdout, redact)} (status {status})".lstrip())
    raise Failure("timeout", f"It gave no answer in {_TIMEOUT_SECONDS} s.")


async def _greet(starting: AbstractAsyncContextManager[Child], redact: Redactor) -> str:
    """Start an ACP agent and return the name and version that it gives. Raise `Failure` if it gives no greeting."""
    from worker.providers.acp import dialogue

    lines = Lines(_GREETING_BYTES)
    stderr = bytearray()
    with anyio.move_on_after(_TIMEOUT_SECONDS), suppress(ConnectionError):
        async with starting as process, background() as tasks:
            pipes = Pipes(process)

            async def on_stdout(data: bytes) -> None:
                for line in lines.feed(data):
                    with suppress(ValueError):
                        pipes.deliver(None if isinstance(line, TooLong) else json.loads(line))

            async def read_until_exit() -> None:
                async with process.pumping(on_stdout, partial(_collect, stderr)):
                    await process.wait()
                await pipes.close()

            process.release()
            tasks.start_soon(read_until_exit)
            return _brief(bytearray(await dialogue.version(pipes), "utf-8", "replace"), redact)
    complaint = _brief(stderr, redact)
    raise Failure("provider_failed", f"It did not answer in the Agent Client Protocol. {complaint}".rstrip())


async def _collect(buffer: bytearray, data: bytes) -> None:
    buffer += data[: _OUTPUT_BYTES - len(buffer)]


def _brief(output: bytearray, redact: Redactor) -> str:
    return text.storable(" ".join(redact(output.decode(errors="replace")).split())[:300])


def _trial_task(provider: ProviderName, entry: AcpEntry | None, folder: str, *, sandboxed: bool) -> Task:
    """Return a read-only task that is never stored."""
    spec = Spec(
        provider,
        folder,
        priority="normal",
        timeout_seconds=_TIMEOUT_SECONDS,
        access_policy=AccessPolicy("read"),
        acp_agents=(entry,) if entry else (),
    )
    return unstored_task(spec, sandboxed=sandboxed)
