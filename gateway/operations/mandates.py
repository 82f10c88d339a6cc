"""Listing a workspace's mandates, and resuming one that repeated failures have stopped."""

from datetime import datetime
from typing import Annotated

import anyio
from msgspec import Struct

from gateway.actions import history, mandates, skills
from gateway.actions.mandate_terms import MandateTerms
from gateway.actions.mandates import Mandate
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import line
from gateway.operations.kinds import Prepared
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.base.text import reveal_invisible
from shared.consent.approvals import Question
from shared.store import Store, Tx


class MandateStanding(Struct):
    file: str
    name: str
    mode: str | None
    valid_from: str | None
    expires_at: str | None
    # Whether the mandate allows a run now. If it does not, `problem` says why.
    live: bool
    problem: str | None
    actions: list[str]
    runs_today: int
    last_run_at: datetime | None
    failures_in_a_row: int


class SkillItem(Struct):
    skill: str
    actions: tuple[str, ...]
    mandate: str | None
    description: str


class Delegations(Struct):
    """A workspace's mandates, and the action skills that are registered to run under them."""

    root: str
    readable: bool = True
    mandates: list[MandateStanding] = []
    skills: list[SkillItem] = []
    # Each entry says why the mandates or the skills could not be read, or why a skill does not work in this workspace.
    problems: list[str] = []


@declare.read("mandate.list")
def list_mandates(tx: Tx, args: Arguments, call: Call) -> Delegations:
    """List the action skills, and how this workspace's written mandates stand."""
    folder = mandates.folder_of(call.caller.workspace)
    listing = Delegations(str(folder))
    try:
        listing.mandates = [_standing_of(tx, mandate, call) for mandate in mandates.read_all(folder)]
    except Refusal as refusal:
        listing.readable = False
        listing.problems.append(refusal.hint)
    try:
        registered = skills.registered(call.home.action_skills, call.caller.workspace)
        listing.skills = [
            SkillItem(name, skill.actions, skill.mandate, skill.description) for name, skill in registered.items()
        ]
        listing.problems += [
            f"The skill {name} {skills.other_workspace_hint(call.home.action_skills)}"
            for name, skill in registered.items()
            if history.belongs_elsewhere(tx, name, skill, call.caller.workspace)
        ]
    except Refusal as refusal:
        listing.problems.append(refusal.hint)
    return listing


def _standing_of(tx: Tx, mandate: Mandate, call: Call) -> MandateStanding:
    usage = history.usage(tx, call.caller.workspace, mandate.name, call.now)
    obstacle = history.denial_reason(tx, mandate, usage, call.now)
    terms = mandate.terms if isinstance(mandate.terms, MandateTerms) else None
    return MandateStanding(
        file=mandate.file,
        name=mandate.name,
        mode=terms.mode if terms else mandate.mode,
        valid_from=mandate.valid_from,
        expires_at=mandate.expires_at,
        live=obstacle is None,
        problem=obstacle,
        actions=sorted(terms.actions) if terms else [],
        runs_today=usage.runs_today,
        last_run_at=to_datetime(usage.last_started_at),
        failures_in_a_row=usage.failures_in_a_row,
    )


class ResumeMandate(Arguments, frozen=True, kw_only=True):
    name: Annotated[str, line(200, "The mandate's name.")]


class MandateResumed(Struct):
    name: str


async def _resolve_mandate_name(store: Store, args: ResumeMandate, call: Call) -> str:
    """Return the mandate's own name, under which its runs are counted. The caller may have given its file's name."""
    all_mandates = await anyio.to_thread.run_sync(mandates.read_all, mandates.folder_of(call.caller.workspace))
    for mandate in all_mandates:
        if mandate.is_called(args.name):
            return mandate.name
    return args.name


def _resume_question(tx: Tx, args: Prepared[ResumeMandate, str], call: Call) -> Question:
    name = args.found
    if not history.usage(tx, call.caller.workspace, name, call.now).is_stopped:
        raise Refusal(Code.MANDATE_NOT_STOPPED)
    return Question(
        reveal_invisible(f"Resume the mandate {name} in {call.caller.workspace}? Its last runs all failed.")
    )


@declare.prepared_write(
    "mandate.resume",
    ResumeMandate,
    refusals=(Code.MANDATE_NOT_STOPPED,),
    prepare=_resolve_mandate_name,
    question=_resume_question,
    roles=declare.OPERATOR_ONLY,
)
def resume_mandate(tx: Tx, args: Prepared[ResumeMandate, str], call: Call) -> MandateResumed:
    """Let a mandate be used again after three failures in a row."""
    name = args.found
    history.excuse_failures(tx, call.caller.workspace, name, call.now)
    return MandateResumed(name)
