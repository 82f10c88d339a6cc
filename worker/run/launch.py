"""Putting a run's command together: the provider's arguments, its private home, and the sandbox around both."""

import os
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import anyio

from shared import text
from shared.child import Command
from shared.tasks.metering import Terms
from shared.workers import Site
from worker.failure import Failure
from worker.logins import Loan
from worker.providers.base import Project, Provider, Setting
from worker.run import agent_home, environment, inputs
from worker.run.conversation import Conversation
from worker.run.stages import Stage
from worker.sandbox import SANDBOX, View, secrets
from worker.sandbox.installs import Install

_HIDDEN_LISTED = 30


class Launch(NamedTuple):
    command: Command
    # Of the user's login.
    loan: Loan | None
    # The folder in which the CLI will keep its transcripts.
    transcripts_root: Path | None


async def prepare(
    run_id: str,
    provider: Provider,
    stage: Stage,
    site: Site,
    stack: AsyncExitStack,
    *,
    terms: Terms | None = None,
    arguments: list[str] | None = None,
) -> Launch:
    """When `stack` closes, the loan ends and the conversation is kept. `arguments` replace the provider's own."""
    task, name, scratch, home = stage.task, stage.spec.provider, stage.scratch, stage.home
    if (program := site.config.command(name)) is None:
        hint = f"{name} is not on the worker's PATH. Install it, or set providers.{name}.command in config.toml."
        raise Failure("provider_unavailable", hint)
    settings = site.config.provider(name)
    users_variables = environment.for_run(run_id, settings, home)
    variables = dict(users_variables)
    if task.has_private_home:
        scratch.make()
        for variable in provider.home_variables:
            variables.pop(variable, None)
        variables["HOME"] = SANDBOX.home(scratch) if task.sandboxed else str(scratch.home)
        variables["TMPDIR"] = SANDBOX.tmp(scratch) if task.sandboxed else str(scratch.tmp)
    extra: tuple[str, ...] = ()
    if stage.spec.depends_on:
        variables[inputs.VARIABLE] = await inputs.provide(stage)
        extra = (variables[inputs.VARIABLE],)
    conversation = Conversation(provider, run_id, home)
    await conversation.open(stage.store, scratch.home if task.has_private_home else None, variables, stage.context)
    stack.push_async_callback(conversation.keep)
    view = None
    if task.sandboxed:
        copy = conversation.transcript
        readable = (*extra, *([str(copy)] if copy and not copy.is_relative_to(scratch.home) else []))
        view = await anyio.to_thread.run_sync(_view, stage, program, readable, variables, site)

    setting = Setting(
        profile=task.profile,
        sandboxed=task.sandboxed,
        can_nest_sandbox=SANDBOX.nests or not task.sandboxed,
        folder=stage.folder,
        other_folders=tuple(
            path
            for path in (*(() if stage.writable else stage.shown), *stage.writable, *extra)
            if path != stage.folder and Path(path).is_dir()
        ),
        home=variables.get("HOME", ""),
        owners_arguments=settings.args,
        input_file=home.run_input(run_id),
        conversation_id=conversation.id,
        transcript=conversation.transcript,
        project=Project(stage.folder, Path(stage.folder), Path(stage.spec.folder)) if task.has_private_home else None,
        cap_nanodollars=terms.cap if terms and not terms.own_prices else None,
    )
    setting.input_file.write_bytes(provider.input(stage.context).encode(errors="replace"))
    argv = [*program, *(provider.arguments(setting) if arguments is None else arguments)]
    stdin = setting.input_file if provider.reads_input else Path(os.devnull)
    variables = provider.variables(setting) | variables
    if task.has_private_home:
        await anyio.to_thread.run_sync(agent_home.furnish, scratch.home, provider, setting, users_variables)
    command = Command(SANDBOX.wrap(view, argv) if view else argv, stdin, stage.folder, variables)
    loan = None
    if task.has_private_home and provider.login is not None:
        loan = await Loan.open(provider.login, users_variables, scratch, home.login_lock(name), stack)
    return Launch(command, loan, conversation.root)


def _view(stage: Stage, program: list[str], readable: tuple[str, ...], variables: dict[str, str], site: Site) -> View:
    machine = site.machine
    shown = (stage.folder, *stage.shown, *stage.writable)
    found = secrets.find(shown)
    if found.hidden:
        names = "\n".join(text.first_of(found.hidden, _HIDDEN_LISTED))
        stage.context.append(
            "These are hidden from you, and only look empty. Leave them out of any commit, and say so if your answer "
            f"depends on one:\n{names}"
        )
    # A commit made inside would record the hidden files as emptied, and a hook would later run outside.
    unnamed = (path for path in found.repositories if path not in stage.writable)
    locked = tuple(path for path in unnamed if any(map(Path(path).is_relative_to, stage.writable)))
    if locked:
        stage.context.append("Every .git is read-only, unless it is listed as writable. Do not stage or commit.")
    protected = (machine.solar_home, stage.task.workspace, stage.spec.folder)
    install = Install(program, variables.get("PATH", os.defpath), machine.user_home, protected)
    for extra in (*site.config.provider(stage.spec.provider).sandbox_paths, *environment.certificate_paths(variables)):
        install.add_path(extra)
    return View(
        folder=stage.folder,
        scratch=stage.scratch,
        readable=(stage.folder, *stage.shown, *readable, *install.readable),
        writable=stage.writable,
        # The home folder is hidden in case it lies under one of the system's, unless it is what the task is about.
        hidden=(
            *found.hidden,
            machine.solar_home,
            *(() if any(map(Path(machine.user_home).is_relative_to, shown)) else (machine.user_home,)),
        ),
        links=install.links,
        locked=locked,
        replaced=found.configs,
    )
