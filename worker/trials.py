"""Trying each agent CLI as a run would start it, for `doctor`. No model is called, and no task is stored."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec

from shared import child, ids, text, workers
from shared.child import Command
from shared.config import AgentName, ConfigFile
from shared.home import Home
from shared.store import open_store
from shared.tasks.model import Task
from shared.tasks.spec import AccessPolicy, Spec
from shared.tasks.states import Status
from shared.trials import Trial, Trials
from shared.values import as_json
from shared.workers import Site
from worker.failure import Failure, caught
from worker.output import Output
from worker.providers import PROVIDERS
from worker.providers.agent import Agent
from worker.run import environment, launch
from worker.run.stages import Stage
from worker.sandbox import probe
from worker.scratch import Scratch

_SECONDS = 30
_SAID_BYTES = 4096
# These exit 0 if they find a login, and ask no server. The other CLIs have no such command.
_LOGIN_STATUS = {"claude": ("auth", "status"), "codex": ("login", "status")}
# The owner may name a key as they like, since an endpoint of their own may.
_KEY = re.compile(r"(KEY|TOKEN|CREDENTIALS)$")


async def try_all(home: Home) -> Trials:
    site = Site(workers.assumed_machine(home), ConfigFile(home.config).current())
    async with open_store(home) as store:
        async with _scratch(home) as scratch:
            problem = await probe.problem(scratch)
        trials = Trials(problem, {name: Trial() for name in site.config.installed_agents()})

        async def record(name: AgentName, trial: Trial) -> None:
            async with _scratch(home) as scratch:
                stage = Stage(_question(name, scratch, sandboxed=problem is None), store, home, scratch)
                if failure := await caught(_try(stage, site, trial)):
                    trial.failure = failure.message

        async with anyio.create_task_group() as tasks:
            for name, trial in trials.agents.items():
                tasks.start_soon(record, name, trial)
    return trials


async def _try(stage: Stage, site: Site, trial: Trial) -> None:
    name, scratch = stage.spec.provider, stage.scratch
    run_id = stage.task.id
    provider = PROVIDERS[name](stage.task, Output(stage.home.run_log(run_id), echo=False), [])
    assert isinstance(provider, Agent)
    trial.login_help = provider.login_help
    variables = environment.for_run(run_id, site.config.provider(name), stage.home)
    scratch.copy.mkdir()

    plain = Command(site.config.command(name) or [name], Path(os.devnull), stage.folder, variables)
    trial.version = await _first_line(plain, "--version")

    trial.sandboxed = stage.task.sandboxed
    async with AsyncExitStack() as stack:
        stack.callback(stage.home.run_input(run_id).unlink, missing_ok=True)
        confined, loan, _ = await launch.prepare(run_id, provider, stage, site, stack, arguments=[])
        if loan is not None:
            with anyio.move_on_after(1):  # Any longer, and it waits for a run under way to refresh the login.
                await loan.until_usable()
        await _first_line(confined, "--version")
        trial.has_login = await _has_login(provider, confined, scratch)


async def _has_login(provider: Agent, confined: Command, scratch: Scratch) -> bool:
    if any(value and _KEY.search(name) for name, value in confined.environment.items()):
        return True
    if arguments := _LOGIN_STATUS.get(provider.task.spec.provider):
        with suppress(Failure):
            await _first_line(confined, *arguments)
            return True
        return False
    lent = [scratch.home / name for name in (".env", *([provider.login.path] if provider.login else ()))]
    return any(path.is_file() and path.stat().st_size for path in lent)


async def _first_line(command: Command, *arguments: str) -> str:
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


@asynccontextmanager
async def _scratch(home: Home) -> AsyncIterator[Scratch]:
    scratch = Scratch(home.run_scratch(f"trial-{ids.random_id()}"))
    scratch.make()
    try:
        yield scratch
    finally:
        await scratch.remove()


def _question(provider: AgentName, scratch: Scratch, *, sandboxed: bool) -> Task:
    """A read-only task about an empty folder."""
    spec = Spec(provider, str(scratch.copy), "normal", _SECONDS, access_policy=AccessPolicy("read"))
    return Task(
        id=scratch.root.stem,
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
