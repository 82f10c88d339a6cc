"""Putting a run's command together, in steps that each add to one plan.

The steps fall in two groups, because the task's `setup` command runs between them. That command gets the agent's
surroundings (variables, copies, tools, inputs and network), but not its keys, its login or its model.
"""

import os
from pathlib import Path

import anyio
from msgspec.structs import replace

from shared.installation.providers import RECORDS
from shared.tasks import hosts, lifecycle, rows
from shared.tasks.spec import READER_PROFILES, RunProfile
from worker.base.failure import CannotStartYet, Failure
from worker.providers.base import ProjectCopy, RunSettings
from worker.run import agent_home, environment, inputs, model_route, tool_mounts
from worker.run.conversation import Conversation
from worker.run.network import RunNetwork
from worker.run.plan import LaunchPlan
from worker.sandbox import SANDBOX, Mount, MountAccess

_REFUSED_HOSTS_LISTED = 20


async def add_surroundings(plan: LaunchPlan) -> None:
    for step in (_find_program, _add_variables, _add_copies, _add_tools, _add_inputs, _add_network):
        await step(plan)


async def add_surroundings_for_a_check(plan: LaunchPlan) -> None:
    """A check has no use for the agent's CLI, or for the results of other tasks."""
    plan.program = ["/bin/sh"]
    for step in (_add_variables, _add_copies, _add_tools, _add_network):
        await step(plan)


async def add_agent(plan: LaunchPlan) -> None:
    for step in (_lock_a_readers_copy, _add_keys, _add_conversation, model_route.add, _add_arguments):
        await step(plan)


async def _find_program(plan: LaunchPlan) -> None:
    name = plan.workplace.spec.provider
    if name not in RECORDS and plan.site.config.acp_entry(name) is None:
        hint = f"config.toml no longer has providers.{name}. Put it back, or give the task to another provider."
        raise Failure("provider_unavailable", hint)
    program = plan.site.config.command(name)
    if program is None:
        setting = f"providers.{name}.{'command' if name in RECORDS else 'acp'}"
        hint = f"{name} is not on the worker's PATH. Install it, or set {setting} in config.toml."
        raise Failure("provider_unavailable", hint)
    await _check_acp_entry(plan)
    plan.program = program


async def _check_acp_entry(plan: LaunchPlan) -> None:
    """If the name now stands for another program or API, store that in the task, which is then judged afresh."""
    workplace = plan.workplace
    entry = plan.site.config.acp_entry(workplace.spec.provider)
    if entry is None or entry == workplace.spec.acp_agent:
        return
    task = await workplace.store.read(rows.get, workplace.task.id)
    others = (other for other in task.spec.acp_agents if other.name != entry.name)
    amended = replace(task.spec, acp_agents=(entry, *others))
    message = f"providers.{entry.name} in config.toml has changed since the task was stored."
    raise CannotStartYet("provider_unavailable", message, **lifecycle.amended_columns(task, amended, plan.site))


async def _add_variables(plan: LaunchPlan) -> None:
    workplace = plan.workplace
    provider_config = plan.site.config.provider(workplace.spec.provider)
    plan.users_variables = environment.for_provider(
        workplace.spec.provider, plan.site.config, workplace.home, workplace.run_id
    )
    if plan.access is not None:
        plan.users_variables = plan.access.variables | plan.users_variables
        plan.provider.looked_in = plan.access.looked_in
        plan.provider.lacks_login = plan.access.endpoint is not None and not plan.access.has_credential
        for secret in plan.access.secrets:
            workplace.secrets.add_login(secret)
    plan.variables = environment.without_keys(plan.users_variables, provider_config)
    if workplace.task.has_private_home or plan.access is not None:
        workplace.scratch.make()
    if workplace.task.has_private_home:
        for name in plan.provider.home_variables:
            plan.variables.pop(name, None)
        if workplace.task.sandboxed:
            plan.variables["HOME"] = SANDBOX.home(workplace.scratch)
            plan.variables |= SANDBOX.prepare_variables(workplace.scratch, plan.variables.get("PATH", os.defpath))
            # A new home makes npm look for its own updates, and the registry would be reported as a refused host.
            plan.variables["npm_config_update_notifier"] = "false"
        else:
            plan.variables["HOME"] = str(workplace.scratch.home)
            plan.variables["TMPDIR"] = str(workplace.scratch.tmp)


async def _add_copies(plan: LaunchPlan) -> None:
    for copy in plan.workplace.copies:
        plan.mounts += copy.mounts
        plan.variables = copy.variables | plan.variables
        plan.workplace.context += copy.notes


async def _add_tools(plan: LaunchPlan) -> None:
    if plan.workplace.task.sandboxed:
        await anyio.to_thread.run_sync(tool_mounts.add, plan)


async def _add_inputs(plan: LaunchPlan) -> None:
    if plan.workplace.spec.depends_on:
        folder = await inputs.provide(plan.workplace)
        plan.variables[inputs.VARIABLE] = folder
        plan.mounts.append(Mount(folder))
        plan.workplace.other_folders.append(folder)


async def _add_network(plan: LaunchPlan) -> None:
    if plan.access is None:
        return
    workplace = plan.workplace
    provider = plan.provider
    allowed = workplace.spec.allowed_hosts(sandboxed=True) if workplace.task.sandboxed else (hosts.ANY,)

    def note_refusal(entry: str) -> None:
        # A name could be made of a secret.
        entry = workplace.secrets.redact(entry, is_result=False)
        refused = provider.report.refused_hosts
        if (
            entry not in refused
            and len(refused) < _REFUSED_HOSTS_LISTED
            and not hosts.covers(provider.optional_hosts, entry)
        ):
            refused.append(entry)
            provider.output.remark(f"Solar refused a connection to {entry}.\n")

    plan.network = RunNetwork((*allowed, *plan.access.hosts), plan.users_variables, note_refusal, plan.stack)
    if hosts.ANY not in (*allowed, *plan.access.hosts):
        reach = f"Of the network, you can reach only {', '.join(allowed)}." if allowed else "You have no network."
        workplace.context.append(
            f"{reach} If the work needs another host, name it in your answer, and the user can allow it."
        )


async def _lock_a_readers_copy(plan: LaunchPlan) -> None:
    """Make a reader's mounts read-only. They were writable only for the `setup` command."""
    if plan.workplace.task.profile in READER_PROFILES:
        plan.mounts = [
            replace(mount, access=MountAccess.READ) if mount.access is MountAccess.WRITE else mount
            for mount in plan.mounts
        ]


async def _add_keys(plan: LaunchPlan) -> None:
    """Add the keys that were withheld from `setup`, but not the variables that would lead out of a private home."""
    home_variables = plan.provider.home_variables if plan.workplace.task.has_private_home else ()
    with_keys = {name: value for name, value in plan.users_variables.items() if name not in home_variables}
    plan.variables = with_keys | plan.variables


async def _add_conversation(plan: LaunchPlan) -> None:
    workplace = plan.workplace
    private_home = workplace.scratch.home if workplace.task.has_private_home else None
    if private_home is not None and workplace.setup_command:
        await anyio.to_thread.run_sync(agent_home.clear, private_home, plan.provider)
    plan.conversation = conversation = Conversation(plan.provider, workplace.run_id, workplace.home)
    await conversation.open(workplace.store, private_home, plan.variables, workplace.context)
    plan.stack.push_async_callback(conversation.keep)
    has_heard_replies = plan.feedback is not None and plan.provider.knows_task
    replies = () if has_heard_replies else workplace.spec.replies
    plan.provider.messages = [f"The person who asked has replied:\n{reply}" for reply in replies]
    if plan.feedback is not None:
        plan.provider.messages.append(plan.feedback)
    if conversation.transcript and not conversation.transcript.is_relative_to(workplace.scratch.home):
        plan.mounts.append(Mount(str(conversation.transcript)))


async def _add_arguments(plan: LaunchPlan) -> None:
    workplace = plan.workplace
    provider = plan.provider
    settings = _run_settings(plan)
    if settings.project:
        plan.start_folder = await anyio.to_thread.run_sync(provider.start_folder, settings)
        settings = replace(settings, start_folder=plan.start_folder)
    if settings.transcript:
        await anyio.to_thread.run_sync(provider.on_resume, settings, plan.users_variables)
    settings.input_file.write_bytes(provider.input(workplace.context).encode(errors="replace"))
    if provider.is_interactive:
        plan.stdin = None
    elif provider.reads_input:
        plan.stdin = settings.input_file
    plan.arguments = provider.arguments(settings)
    plan.variables = provider.variables(settings) | plan.variables
    if workplace.task.has_private_home:
        await anyio.to_thread.run_sync(
            agent_home.populate, workplace.scratch.home, provider, settings, plan.users_variables
        )


def _run_settings(plan: LaunchPlan) -> RunSettings:
    workplace = plan.workplace
    task = workplace.task
    allowance = plan.allowance
    assert plan.conversation is not None
    return RunSettings(
        profile=task.profile,
        sandboxed=task.sandboxed,
        can_nest_sandbox=SANDBOX.nests or not task.sandboxed,
        folder=workplace.folder,
        start_folder=workplace.folder,
        other_folders=tuple(folder for folder in workplace.other_folders if folder != workplace.folder),
        home=plan.variables.get("HOME", ""),
        tmp=plan.variables.get("TMPDIR", ""),
        owners_arguments=plan.site.config.provider(workplace.spec.provider).args,
        config=plan.site.config.provider(workplace.spec.provider),
        input_file=workplace.home.run_input(workplace.run_id),
        project=_project(plan),
        conversation_id=plan.conversation.id,
        transcript=plan.conversation.transcript,
        cap_nanodollars=allowance.room if allowance and not allowance.own_prices and plan.route is None else None,
        route=plan.route,
        is_sealed=task.sandboxed and plan.provider.report.not_sealed is None,
        web_search=workplace.spec.web_search,
    )


def _project(plan: LaunchPlan) -> ProjectCopy | None:
    """Return the project whose instructions and skills go into the agent's private home, if there is one."""
    workplace = plan.workplace
    if not workplace.task.has_private_home or workplace.spec.profile is RunProfile.TEXT_REVIEW:
        return None
    if not workplace.copies:
        root = workplace.spec.repository or workplace.folder
        return ProjectCopy(root=root, copy=Path(root), checkout=Path(root))
    copy = workplace.copies[0]
    return ProjectCopy(root=str(copy.place / copy.top), copy=copy.tree / copy.top, checkout=copy.root / copy.top)
