"""Putting a run's command together, in steps that each add to one plan.

The steps fall in two groups, because the task's `setup` command runs between them. It has the agent's surroundings,
and neither its keys nor its login.
"""

from pathlib import Path

import anyio
from msgspec.structs import replace

from shared.tasks.spec import READER_PROFILES
from worker.failure import Failure
from worker.logins import Loan
from worker.providers.base import Project, Setting
from worker.run import agent_home, environment, inputs, toolbox
from worker.run.conversation import Conversation
from worker.run.plan import Plan
from worker.sandbox import SANDBOX, Access, Mount


async def add_surroundings(plan: Plan) -> None:
    for step in (_find_program, _add_variables, _add_copies, _add_tools, _add_inputs):
        await step(plan)


async def add_agent(plan: Plan) -> None:
    for step in (_lock_a_readers_copy, _add_keys, _add_conversation, _add_arguments, _add_login):
        await step(plan)


async def _find_program(plan: Plan) -> None:
    name = plan.stage.spec.provider
    if (program := plan.site.config.command(name)) is None:
        hint = f"{name} is not on the worker's PATH. Install it, or set providers.{name}.command in config.toml."
        raise Failure("provider_unavailable", hint)
    plan.program = program


async def _add_variables(plan: Plan) -> None:
    stage = plan.stage
    settings = plan.site.config.provider(stage.spec.provider)
    plan.users_variables = environment.for_run(stage.run_id, settings, stage.home)
    plan.variables = environment.without_keys(plan.users_variables, settings)
    if stage.task.has_private_home:
        stage.scratch.make()
        for name in plan.provider.home_variables:
            plan.variables.pop(name, None)
        plan.variables["HOME"] = SANDBOX.home(stage.scratch) if stage.task.sandboxed else str(stage.scratch.home)
        plan.variables["TMPDIR"] = SANDBOX.tmp(stage.scratch) if stage.task.sandboxed else str(stage.scratch.tmp)


async def _add_copies(plan: Plan) -> None:
    for copy in plan.stage.copies:
        plan.mounts += copy.mounts
        plan.variables = copy.variables | plan.variables
        plan.stage.context += copy.notes


async def _add_tools(plan: Plan) -> None:
    if plan.stage.task.sandboxed:
        await anyio.to_thread.run_sync(toolbox.add, plan)


async def _add_inputs(plan: Plan) -> None:
    if plan.stage.spec.depends_on:
        folder = await inputs.provide(plan.stage)
        plan.variables[inputs.VARIABLE] = folder
        plan.mounts.append(Mount(folder))
        plan.stage.other_folders.append(folder)


async def _lock_a_readers_copy(plan: Plan) -> None:
    """It was writable for `setup` alone."""
    if plan.stage.task.profile in READER_PROFILES:
        plan.mounts = [
            replace(mount, access=Access.READ) if mount.access is Access.WRITE else mount for mount in plan.mounts
        ]


async def _add_keys(plan: Plan) -> None:
    moved_home = plan.provider.home_variables if plan.stage.task.has_private_home else ()
    withheld = {name: value for name, value in plan.users_variables.items() if name not in moved_home}
    plan.variables = withheld | plan.variables


async def _add_conversation(plan: Plan) -> None:
    stage = plan.stage
    private_home = stage.scratch.home if stage.task.has_private_home else None
    if private_home is not None and stage.setup_command:
        await anyio.to_thread.run_sync(agent_home.clear, private_home, plan.provider)
    plan.conversation = conversation = Conversation(plan.provider, stage.run_id, stage.home)
    await conversation.open(stage.store, private_home, plan.variables, stage.context)
    plan.stack.push_async_callback(conversation.keep)
    if conversation.transcript and not conversation.transcript.is_relative_to(stage.scratch.home):
        plan.mounts.append(Mount(str(conversation.transcript)))


async def _add_arguments(plan: Plan) -> None:
    stage, provider, setting = plan.stage, plan.provider, _setting(plan)
    if setting.project:
        plan.start_folder = await anyio.to_thread.run_sync(provider.start_folder, setting)
        setting = replace(setting, start_folder=plan.start_folder)
    setting.input_file.write_bytes(provider.input(stage.context).encode(errors="replace"))
    if provider.reads_input:
        plan.stdin = setting.input_file
    plan.arguments = provider.arguments(setting)
    plan.variables = provider.variables(setting) | plan.variables
    if stage.task.has_private_home:
        await anyio.to_thread.run_sync(agent_home.furnish, stage.scratch.home, provider, setting, plan.users_variables)


async def _add_login(plan: Plan) -> None:
    stage, login = plan.stage, plan.provider.login
    if stage.task.has_private_home and login is not None:
        lock = stage.home.login_lock(stage.spec.provider)
        plan.loan = await Loan.open(login, plan.users_variables, stage.scratch, lock, plan.stack)


def _setting(plan: Plan) -> Setting:
    stage, task, terms = plan.stage, plan.stage.task, plan.terms
    assert plan.conversation is not None
    return Setting(
        profile=task.profile,
        sandboxed=task.sandboxed,
        can_nest_sandbox=SANDBOX.nests or not task.sandboxed,
        folder=stage.folder,
        start_folder=stage.folder,
        other_folders=tuple(folder for folder in stage.other_folders if folder != stage.folder),
        home=plan.variables.get("HOME", ""),
        tmp=plan.variables.get("TMPDIR", ""),
        owners_arguments=plan.site.config.provider(stage.spec.provider).args,
        input_file=stage.home.run_input(stage.run_id),
        project=_project(plan),
        conversation_id=plan.conversation.id,
        transcript=plan.conversation.transcript,
        cap_nanodollars=terms.cap if terms and not terms.own_prices else None,
    )


def _project(plan: Plan) -> Project | None:
    stage = plan.stage
    if not stage.task.has_private_home or (stage.spec.review and not stage.spec.review.commit):
        return None
    if not stage.copies:
        root = stage.spec.repository or stage.folder
        return Project(root, Path(root), Path(root))
    copy = stage.copies[0]
    return Project(str(copy.place / copy.top), copy.tree / copy.top, copy.root / copy.top)
