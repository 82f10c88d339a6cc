"""Running a registered action under its written mandate."""

from contextlib import suppress
from typing import Annotated

import anyio
from msgspec import Meta, Struct

from gateway.actions import history, mandates, skills
from gateway.actions.mandates import Mandate
from gateway.actions.skills import ActionSkill
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Slug
from gateway.operations.kinds import Authority, Prepared
from shared.base import files
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.store import Store, Tx

_STDOUT_CHARS = 2000
_STDERR_CHARS = 1000
# A shell exits with this status when it cannot find a command.
_NO_SUCH_PROGRAM = 127


class RunAction(Arguments, frozen=True, kw_only=True):
    skill: Slug
    action: Slug
    mandate: Slug | None = None
    automated: Annotated[bool, Meta(description="It changes nothing: every run counts against the limits.")] = False


class SkillAndMandate(Struct, frozen=True):
    skill: ActionSkill
    mandate: Mandate


class ActionPlan(Struct, frozen=True):
    run: history.ActionRun
    argv: list[str]


class ActionResult(Struct):
    exit_code: int
    # Only the end of each stream is kept.
    stdout: str
    stderr: str
    truncated: bool


def _read_skill_and_mandate(args: RunAction, call: Call) -> SkillAndMandate:
    skill = skills.registered(call.home.action_skills, call.caller.workspace).get(args.skill)
    if skill is None:
        raise Refusal(Code.SKILL_NOT_REGISTERED)
    if args.action not in skill.actions:
        raise Refusal(Code.ACTION_NOT_ALLOWED)
    if not skill.mandate:
        raise Refusal(Code.MANDATE_DENIED, f"{call.home.action_skills} registers no mandate for this skill.")
    if args.mandate not in (None, skill.mandate):
        raise Refusal(Code.MANDATE_MISMATCH)
    all_mandates = mandates.read_all(mandates.folder_of(call.caller.workspace))
    return SkillAndMandate(skill, mandates.find(all_mandates, skill.mandate))


async def _load_skill_and_mandate(store: Store, args: RunAction, call: Call) -> SkillAndMandate:
    return await anyio.to_thread.run_sync(_read_skill_and_mandate, args, call)


async def _run_process(store: Store, plan: ActionPlan, call: Call) -> ActionResult:
    from gateway.actions import process

    try:
        ended = await process.run(plan.run.id, plan.argv, plan.run.workspace, history.RUN_SECONDS)
    except OSError as error:
        raise Refusal(Code.ACTION_FAILED, f"It could not be started: {error.strerror}.") from error
    if ended.exit_code == 0:
        stdout = ended.stdout.decode(errors="replace")
        stderr = ended.stderr.decode(errors="replace")
        truncated = len(stdout) > _STDOUT_CHARS or len(stderr) > _STDERR_CHARS
        return ActionResult(
            exit_code=0, stdout=stdout[-_STDOUT_CHARS:], stderr=stderr[-_STDERR_CHARS:], truncated=truncated
        )
    if ended.exit_code is None:
        hint = f"It was stopped after {history.RUN_SECONDS} seconds."
    elif ended.exit_code < 0:
        hint = f"Signal {-ended.exit_code} ended it."
    elif ended.exit_code == _NO_SUCH_PROGRAM:
        hint = f"It exited with status {ended.exit_code}: a program or a script was not found."
    else:
        hint = f"It exited with status {ended.exit_code}."
    with suppress(OSError):
        log = call.home.run_log(plan.run.id)
        await anyio.to_thread.run_sync(files.replace, log, ended.stdout + ended.stderr)
        hint += f" The end of its output is in {log}"
    raise Refusal(Code.OPERATION_DEADLINE if ended.exit_code is None else Code.ACTION_FAILED, hint)


def _record_outcome(tx: Tx, plan: ActionPlan, succeeded: bool, now: Instant) -> None:
    history.end_run(tx, plan.run, succeeded, now)


@declare.effect(
    "action.run",
    RunAction,
    authority=Authority.MANDATE,
    refusals=(
        Code.SKILL_NOT_REGISTERED,
        Code.ACTION_NOT_ALLOWED,
        Code.MANDATE_MISMATCH,
        Code.MANDATE_DENIED,
        Code.ACTION_FAILED,
    ),
    waits_seconds=history.RUN_SECONDS,
    prepare=_load_skill_and_mandate,
    carry_out=_run_process,
    conclude=_record_outcome,
)
def run_action(tx: Tx, args: Prepared[RunAction, SkillAndMandate], call: Call) -> ActionPlan:
    """Run one action of a skill that the owner registered, if its written mandate allows that now.

    solar://delegations lists the skills and how their mandates stand. It takes no other arguments, and up to 600 s.
    """
    skill_name = args.given.skill
    action = args.given.action
    skill = args.found.skill
    mandate = args.found.mandate
    workspace = call.caller.workspace
    if history.belongs_elsewhere(tx, skill_name, skill, workspace):
        raise Refusal(Code.MANDATE_DENIED, f"This skill {skills.other_workspace_hint(call.home.action_skills)}")
    usage = history.usage(tx, workspace, mandate.name, call.now)
    obstacle = history.denial_reason(tx, mandate, usage, call.now, action)
    if obstacle:
        raise Refusal(Code.MANDATE_DENIED, f"{mandate.file}: {obstacle}")
    run = history.begin_run(tx, workspace, mandate.name, skill_name, action, call.now)
    return ActionPlan(run, skill.argv(action))
