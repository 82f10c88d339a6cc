"""Trying each agent CLI as a run would start it, for `doctor`. No model is called, and no task is stored."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec

from shared.base import ids, text
from shared.base.values import as_json
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.machine import assumed_machine
from shared.installation.provider_checks import Shortfall, Trial, Trials
from shared.installation.providers import SHELL, AgentName, ProviderName
from shared.processes import child
from shared.processes.child import ChildCommand
from shared.records.workers import RunSite
from shared.store import open_store
from shared.tasks.model import Task
from shared.tasks.spec import AccessPolicy, Spec
from shared.tasks.states import Status
from worker.base.failure import Failure, caught
from worker.base.output import Output
from worker.base.scratch import Scratch
from worker.copies.copy import Host
from worker.doctor.trial_copy import TrialCopy
from worker.providers import PROVIDERS
from worker.providers.agent import Agent
from worker.run import launch
from worker.run.plan import LaunchPlan
from worker.run.workplaces import Workplace
from worker.sandbox import probe

_SECONDS = 30
_SAID_BYTES = 4096
# The owner may name a key as they like, since an endpoint of their own may.
_KEY = re.compile(r"(KEY|TOKEN|CREDENTIALS)$")


class _EmptyFolder(Workplace):
    async def prepare(self, host: Host) -> None:
        self.use_empty_folder(host)


async def try_all(home: Home, repository: str | None) -> Trials:
    site = RunSite(assumed_machine(home), ConfigFile(home.config).current())
    async with open_store(home) as store:
        scratch = Scratch(home.run_scratch(ids.random_id()))
        try:
            problem, has_overlays = await probe.run(scratch)
        finally:
            await scratch.remove()
        trials = Trials(problem, has_overlays, {name: Trial() for name in site.config.installed_agents()})

        @asynccontextmanager
        async def planned(kind: type[Workplace], provider: ProviderName, folder: str) -> AsyncIterator[LaunchPlan]:
            task = _question(provider, folder, sandboxed=problem is None)
            workplace = kind(task, task.id, store, home)
            async with AsyncExitStack() as stack:
                stack.push_async_callback(workplace.scratch.remove)
                stack.callback(home.run_input(task.id).unlink, missing_ok=True)
                workplace.scratch.make()
                host = Host(workplace.scratch, task.sandboxed, has_overlays, str(home.root))
                await workplace.prepare(host)
                output = Output(home.run_log(task.id), echo=False)
                yield LaunchPlan(workplace, PROVIDERS[provider](task, output, []), site, host, stack)

        async def try_agent(name: AgentName, trial: Trial) -> None:
            async with planned(_EmptyFolder, name, str(home.runs)) as plan:
                if failure := await caught(_try_agent(plan, trial)):
                    trial.failure = failure.message

        async def try_repository(folder: str) -> None:
            async with planned(TrialCopy, SHELL, folder) as plan:
                trials.shortfalls = await _try_tools(plan)

        async with anyio.create_task_group() as tasks:
            for name, trial in trials.agents.items():
                tasks.start_soon(try_agent, name, trial)
            if repository and problem is None and (failure := await caught(try_repository(repository))):
                trials.shortfalls = [Shortfall(f"No copy can be made. {failure.message}", "Correct that first.")]
    return trials


async def _try_agent(plan: LaunchPlan, trial: Trial) -> None:
    workplace, provider = plan.workplace, plan.provider
    assert isinstance(provider, Agent)
    trial.login_help = provider.login_help
    await launch.add_surroundings(plan)
    plain = ChildCommand(plan.program, Path(os.devnull), workplace.folder, plan.users_variables)
    trial.version = await _first_line(plain, "--version")

    trial.sandboxed = workplace.task.sandboxed
    await launch.add_agent(plan)
    if plan.loan is not None:
        with anyio.move_on_after(1):  # Any longer, and it waits for a run under way to refresh the login.
            await plan.loan.until_usable()
    confined = plan.command(plan.program)
    await _first_line(confined, "--version")
    trial.has_login = await _has_login(provider, confined, workplace.scratch)


async def _try_tools(plan: LaunchPlan) -> list[Shortfall]:
    workplace = plan.workplace
    assert isinstance(workplace, TrialCopy)
    await launch.add_surroundings(plan)
    for command in workplace.tool_commands():
        try:
            await _first_line(plan.command(list(command)))
        except Failure as failure:
            workplace.note_tool(command, failure, plan.variables.get("PATH", os.defpath))
    return workplace.shortfalls


async def _has_login(provider: Agent, confined: ChildCommand, scratch: Scratch) -> bool:
    if any(value and _KEY.search(name) for name, value in confined.environment.items()):
        return True
    if provider.login_status_arguments:
        with suppress(Failure):
            await _first_line(confined, *provider.login_status_arguments)
            return True
        return False
    lent = [scratch.home / name for name in (".env", *([provider.login.path] if provider.login else ()))]
    return any(path.is_file() and path.stat().st_size for path in lent)


async def _first_line(command: ChildCommand, *arguments: str) -> str:
    """Of the output of a command that succeeds."""
    command = msgspec.structs.replace(command, argv=[*command.argv, *arguments])
    said, complaint = bytearray(), bytearray()

    async def keep(kept: bytearray, data: bytes) -> None:
        kept += data[: _SAID_BYTES - len(kept)]

    with anyio.move_on_after(_SECONDS):
        async with child.start(command) as process, process.pumping(partial(keep, said), partial(keep, complaint)):
            process.release()
            status = await process.wait()
        if status == 0:
            return _brief(said.strip().partition(b"\n")[0])
        raise Failure("exit_status", f"{_brief(complaint or said)} (status {status})".lstrip())
    raise Failure("timeout", f"It gave no answer in {_SECONDS} s.")


def _brief(output: bytearray) -> str:
    return text.storable(" ".join(output.decode(errors="replace").split())[:300])


def _question(provider: ProviderName, folder: str, *, sandboxed: bool) -> Task:
    """A read-only task that is never stored."""
    spec = Spec(provider, folder, "normal", _SECONDS, access_policy=AccessPolicy("read"))
    return Task(
        id=ids.random_id(),
        row_version=0,
        title="",
        search_text="",
        instructions="",
        digest="",
        urgency=0,
        origin_channel="doctor",
        created_at=0,
        updated_at=0,
        in_line_since=0,
        risk_reason="",
        workspace=spec.folder,
        status=Status.DRAFT,
        profile=spec.profile,
        risk="low",
        sandboxed=sandboxed,
        cap_nanodollars=None,
        spec_json=as_json(spec),
    )
