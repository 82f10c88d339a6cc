"""Changing the pool's policy. One consent writes a proposal to a file, and a second applies exactly that file."""

from pathlib import Path
from typing import Annotated

import anyio
import msgspec
from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Slug, between
from gateway.operations.kinds import Authority, Prepared
from shared.base import files, ids
from shared.base.errors import Code, Refusal
from shared.base.limits import KIB
from shared.consent.approvals import Question
from shared.installation.providers import SHELL
from shared.store import Store, Tx
from shared.tasks import rows
from shared.tasks.queueing import policy
from shared.tasks.queueing.policy import Capacity, ExclusiveWait, Policy, ReaderProfile

_MAX_PROPOSAL_BYTES = 64 * KIB
_LIMITS_HELP = 'The most runs at once for each provider, such as [{"provider": "claude", "limit": 2}].'


class ProviderLimit(Arguments, frozen=True, kw_only=True):
    provider: Slug
    limit: Capacity


class ProposePolicy(Arguments, frozen=True, kw_only=True):
    global_capacity: Capacity | None = None
    provider_limits: Annotated[tuple[ProviderLimit, ...], Meta(max_length=16, description=_LIMITS_HELP)] | None = None
    exclusive_wait_seconds: ExclusiveWait | None = None
    enabled_reader_profiles: Annotated[tuple[ReaderProfile, ...], Meta(max_length=16)] | None = None


class PolicyProposed(Struct):
    revision: int
    proposal_digest: str
    path: str
    next: str
    proposed: bool = True
    applied: bool = False


class ApplyPolicy(Arguments, frozen=True, kw_only=True):
    revision: Annotated[int, between(1, 1_000_000)]
    proposal_digest: Annotated[str, Meta(min_length=64, max_length=64, description="From async_execution.propose.")]


class PolicyApplied(Policy, frozen=True):
    applied: bool = True


@declare.read("async_execution.get")
def get_policy(tx: Tx, args: Arguments, call: Call) -> Policy:
    """Read the pool's policy: its capacity, provider limits, exclusive wait and reader profiles."""
    return policy.applied(tx)


def _next_policy(tx: Tx, args: ProposePolicy, call: Call) -> Policy:
    """Return the applied policy with the caller's changes, under the next revision number."""
    current = policy.applied(tx)
    changes: dict[str, object] = {"revision": current.revision + 1}
    if args.global_capacity is not None:
        changes["global_capacity"] = args.global_capacity
    if args.provider_limits is not None:
        limits = {entry.provider.lower(): entry.limit for entry in args.provider_limits}
        agents = call.config.agents
        if len(limits) < len(args.provider_limits) or not limits.keys() <= {*agents, SHELL}:
            raise Refusal(Code.POLICY_INVALID, f"provider_limits: each of {', '.join(agents)} and shell, at most once.")
        changes["provider_capacity"] = limits
    if args.exclusive_wait_seconds is not None:
        changes["exclusive_wait_seconds"] = args.exclusive_wait_seconds
    if args.enabled_reader_profiles is not None:
        changes["enabled_reader_profiles"] = tuple(sorted(set(args.enabled_reader_profiles)))
    return msgspec.structs.replace(current, **changes)


def _policy_question(heading: str, proposal: Policy) -> Question:
    limits = ", ".join(f"{name} {limit}" for name, limit in proposal.provider_capacity.items())
    return Question(
        f"{heading}\n\nRuns at once: {proposal.global_capacity}\nProvider limits: {limits or 'none'}\n"
        f"A blocked task goes first after: {proposal.exclusive_wait_seconds} seconds\n"
        f"Readers that share the pool: {', '.join(proposal.enabled_reader_profiles) or 'none'}"
    )


def _propose_question(tx: Tx, args: Prepared[ProposePolicy, None], call: Call) -> Question:
    proposal = _next_policy(tx, args.given, call)
    return _policy_question("Propose this policy for the pool? Nothing changes until it is applied.", proposal)


async def _write_proposal(store: Store, proposal: Policy, call: Call) -> PolicyProposed:
    path = call.home.policy_proposal
    try:
        await anyio.to_thread.run_sync(files.replace, path, msgspec.json.format(msgspec.json.encode(proposal)) + b"\n")
    except OSError as error:
        raise Refusal(Code.STATE_UNAVAILABLE, f"{path}: {error.strerror}.") from error
    next_step = "Call async_execution.apply with this revision and proposal_digest."
    return PolicyProposed(
        revision=proposal.revision, proposal_digest=ids.digest(proposal), path=str(path), next=next_step
    )


@declare.effect(
    "async_execution.propose",
    ProposePolicy,
    authority=Authority.PERSON,
    refusals=(Code.POLICY_INVALID,),
    prepare=declare.nothing_to_prepare,
    question=_propose_question,
    carry_out=_write_proposal,
)
def propose_policy(tx: Tx, args: Prepared[ProposePolicy, None], call: Call) -> Policy:
    """Propose the pool's next policy. Fields that are left out keep their applied values.

    Nothing changes until async_execution.apply.
    """
    return _next_policy(tx, args.given, call)


def _read_proposal(path: Path) -> Policy:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return msgspec.json.decode(file.read(_MAX_PROPOSAL_BYTES), type=Policy)
    except FileNotFoundError:
        raise Refusal(Code.PROPOSAL_MISSING) from None
    except (OSError, ValueError, RecursionError) as error:
        raise Refusal(Code.POLICY_INVALID, f"{path}: {error}.") from error


async def _load_matching_proposal(store: Store, args: ApplyPolicy, call: Call) -> Policy:
    proposal = await anyio.to_thread.run_sync(_read_proposal, call.home.policy_proposal)
    if (proposal.revision, ids.digest(proposal)) != (args.revision, args.proposal_digest):
        raise Refusal(Code.PROPOSAL_CHANGED)
    return proposal


def _apply_question(tx: Tx, args: Prepared[ApplyPolicy, Policy], call: Call) -> Question:
    proposal = args.found
    if proposal.revision != policy.applied(tx).revision + 1:
        raise Refusal(Code.PROPOSAL_CHANGED)
    return _policy_question("Apply this policy to the pool?", proposal)


@declare.prepared_write(
    "async_execution.apply",
    ApplyPolicy,
    refusals=(Code.PROPOSAL_MISSING, Code.PROPOSAL_CHANGED, Code.POLICY_INVALID),
    prepare=_load_matching_proposal,
    question=_apply_question,
)
def apply_policy(tx: Tx, args: Prepared[ApplyPolicy, Policy], call: Call) -> PolicyApplied:
    """Apply a proposed policy, if its file still holds exactly that. A lower capacity stops nothing that runs."""
    proposal = args.found
    # This refuses the proposal if another revision has been applied since the person was asked.
    _apply_question(tx, args, call)
    policy.apply(tx, proposal, call.now)
    tx.wake(rows.QUEUE_TOPIC)
    return PolicyApplied(**msgspec.structs.asdict(proposal))
