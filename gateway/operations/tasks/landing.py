"""Landing a task's work, and discarding it. `shared.landing` has the rules and the steps."""

from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct

from gateway.calls.arguments import invalid
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import BranchName, line
from gateway.operations.kinds import Authority, Prepared
from gateway.operations.tasks.changes import TaskName, named_task
from gateway.operations.tasks.diff import Occurrence
from shared.base import limits
from shared.base.errors import Code, Refusal
from shared.consent.approvals import Question
from shared.git import diffs
from shared.git.commands import Git, GitError
from shared.landing import conditions, form, land, leftovers, lone_check, pull_requests, records
from shared.landing.land import LandingOrder
from shared.landing.pull_requests import PushTarget
from shared.landing.records import Landing, LandingMethod, RepositoryChange
from shared.landing.work import BranchWork, Lineage, StoredWork, locate, read_heads
from shared.store import Store, Tx
from shared.tasks import lifecycle, notable_files, rows
from shared.tasks.endings import Verdict
from shared.tasks.model import Task
from shared.tasks.states import Event, Status
from shared.tasks.summary import TaskState

_NAMING_REFUSALS = (*rows.FIND_REFUSALS, Code.TASK_CHANGED, Code.TASK_STATE_REFUSED)


class LandTask(TaskName, frozen=True, kw_only=True):
    onto: Annotated[BranchName, Meta(description="A local branch. By default, the one that it came from.")] | None = (
        None
    )
    squash: Annotated[bool, Meta(description="Land it as one commit.")] = False
    anyway: Annotated[bool, Meta(description="Land it without a passing check.")] = False
    pr: Annotated[bool, Meta(description="Push its branch and open a pull request with gh instead.")] = False
    commit: Annotated[str, line(64, "Refuse unless this is still the tip, as task.diff named it.")] | None = None
    attempt: Occurrence | None = None


class TaskLanded(TaskState, kw_only=True):
    method: LandingMethod
    onto: str
    # The tip of the task's work, and the commit that `onto` now has. Uncommitted changes and a pull request make none.
    commit: str
    landed_commit: str | None
    # Whether the check ran again, on the work combined with what had come since.
    checked_again: bool
    pull_request_url: str | None
    # The earlier tasks whose work landed with it.
    also_landed: list[str]
    notes: list[str]


class _Prospect(Struct, frozen=True):
    work: BranchWork
    push_to: PushTarget | None
    # What a person is asked, or None if nobody needs to be.
    form: str | None


class _LandingPlan(Struct, frozen=True):
    order: LandingOrder
    # The audit names this task.
    task: TaskState


async def _inspect(store: Store, args: LandTask, call: Call) -> _Prospect:
    if args.pr and args.squash:
        raise invalid("arguments.squash", "not with pr. Squash it when the pull request is merged.")
    lineage = await store.read_inline(lambda tx: Lineage.of(tx, named_task(tx, args, call), args.attempt))
    try:
        work = await locate(lineage, args.onto)
        if args.commit is not None and not work.tip.startswith(args.commit):
            raise Refusal(Code.TASK_CHANGED, f"Its tip is {work.tip[:12]}, and not that commit. Look at it again.")
        conditions.require_landable(work, anyway=args.anyway, is_pull_request=args.pr)
        await conditions.taken_along(work, anyway=args.anyway)
        push_to = await pull_requests.find_target(work) if args.pr else None
        # An operator could merge the branch by hand, and has just asked. A push is still shown to them first.
        if call.caller.is_operator and push_to is None:
            return _Prospect(work, None, None)
        return _Prospect(work, push_to, await form.describe(work, push_to, squash=args.squash, anyway=args.anyway))
    except GitError as error:
        raise Refusal(Code.LANDING_REFUSED, notable_files.listed([str(error)])) from None


def _question(tx: Tx, args: Prepared[LandTask, _Prospect], call: Call) -> Question:
    return Question(args.found.form or "")


async def _land(store: Store, plan: _LandingPlan, call: Call) -> TaskLanded:
    return await _result_of(store, await land.land(store, call.home, plan.order), call)


async def _find_landing(store: Store, effect_id: str, call: Call) -> TaskLanded:
    landing = await land.outcome_of(store, call.home, effect_id)
    if landing is None:
        raise Refusal(Code.NOT_LANDED)
    return await _result_of(store, landing, call)


@declare.effect(
    "task.land",
    LandTask,
    authority=Authority.PERSON,
    refusals=(
        *_NAMING_REFUSALS,
        Code.RUN_NOT_FOUND,
        *(Code.NOTHING_TO_LAND, Code.ALREADY_LANDED, Code.LANDING_REFUSED, Code.MERGE_CONFLICT, Code.CHECK_FAILED),
        *(Code.CHECKOUT_IN_THE_WAY, Code.NOT_LANDED, Code.PULL_REQUEST_FAILED),
    ),
    waits_seconds=lone_check.MOST_SECONDS + limits.HELPER_SECONDS,
    prepare=_inspect,
    question=_question,
    needs_person=lambda args, call: args.found.form is not None,
    is_bound_to_findings=True,
    carry_out=_land,
    find_outcome=_find_landing,
)
def land_task(tx: Tx, args: Prepared[LandTask, _Prospect], call: Call) -> _LandingPlan:
    """Bring a task's work onto the branch that it came from. A client's user is asked, about that exact commit.

    If that branch has moved, the check first runs again on the combined result. A conflict or a failure changes
    nothing. No uncommitted, untracked or ignored file is overwritten, and no hook runs. The task is then archived, and
    its branch and copy are removed. If the reply is lost, recover_only says whether it landed.
    """
    task = named_task(tx, args.given, call)
    order = LandingOrder(
        id=call.effect_id,
        actor=call.actor,
        task_id=task.id,
        tip=args.found.work.tip,
        attempt=args.given.attempt,
        onto=args.found.work.onto,
        squash=args.given.squash,
        anyway=args.given.anyway,
        push_to=args.found.push_to,
    )
    return _LandingPlan(order, TaskState.of(task, call))


async def _result_of(store: Store, landing: Landing, call: Call) -> TaskLanded:
    change = landing.change
    task = await store.read_inline(rows.get, landing.task_id)
    makes_no_commit = change.method in (LandingMethod.UNCOMMITTED, LandingMethod.PULL_REQUEST)
    notes = []
    with suppress(GitError):
        notes = await _notes_on(task, change)
    if task.is_rival and task.last_event is Event.LANDED:
        notes.append("Its rivals are discarded.")
    return TaskLanded.of(
        task,
        call,
        method=change.method,
        onto=change.onto,
        commit=landing.tip,
        landed_commit=None if makes_no_commit else change.new,
        checked_again=change.was_checked_again,
        pull_request_url=change.pull_request_url,
        also_landed=list(change.taken_along),
        notes=notes,
    )


async def _notes_on(task: Task, change: RepositoryChange) -> list[str]:
    if change.method is LandingMethod.PULL_REQUEST:
        return []
    git = Git.at(change.root)
    notes = await _note_on_branches(git, task)
    if change.keeps_copy:
        notes = ["Its copy holds more than has landed, so it stays until the task is discarded."]
    if change.changes_files and (git.root / ".gitmodules").exists():
        files = await diffs.changed_files(git, change.old, change.new)
        if any(file.mode == diffs.SUBMODULE_MODE for file in files):
            notes.append("It moves a submodule. Run `git submodule update`, as after a pull.")
    return notes


async def _note_on_branches(git: Git, task: Task) -> list[str]:
    heads, _ = await read_heads(git)
    left = [name for name in heads if name.startswith(f"solar/{task.id}")]
    if not left:
        return []
    if task.known_spec.recurrence:
        return [f"Other runs have left {notable_files.listed(left)}. Land one with its attempt (--attempt)."]
    return [f"These branches stay, since they are checked out or hold other work: {notable_files.listed(left)}."]


class TaskDiscarded(TaskState, kw_only=True):
    # The tip of each of its branches is kept under a ref that begins with this.
    kept_under: str | None
    notes: list[str]


async def _await_removal(store: Store, discarded: TaskDiscarded, call: Call) -> None:
    await leftovers.await_removal(store, call.home, [discarded.task_id])


@declare.write("task.discard", refusals=_NAMING_REFUSALS, afterwards=_await_removal)
def discard_task(tx: Tx, args: TaskName, call: Call) -> TaskDiscarded:
    """Archive a task, and drop its branch and its copy. Its tip stays under refs/solar/discarded/ for 30 days."""
    task = named_task(tx, args, call)
    if task.last_event in (Event.LANDED, Event.DISCARDED):
        raise Refusal(Code.TASK_STATE_REFUSED, f"It has already been {task.last_event}.")
    if task.status is Status.ACTIVE:
        raise Refusal(Code.TASK_STATE_REFUSED, "It is running. Stop it first, with task.cancel.")
    task = lifecycle.archive(tx, task, None, call, Event.DISCARDED)
    records.withdraw_requests(tx, task, call.now)
    if task.known_spec.rivals:
        leftovers.discard_rivals(tx, task, call)
    work = StoredWork.of(tx, task)
    if work.run is not None and task.known_spec.worktree:
        leftovers.add(tx, task.id, work.run.machine, call.now)
    is_incomplete = work.report.verdict is Verdict.INCOMPLETE
    return TaskDiscarded.of(
        task,
        call,
        kept_under=f"{leftovers.KEPT_REFS}/{task.id}" if work.branch else None,
        notes=["What was not on its branch has been deleted with its copy."] if is_incomplete else [],
    )
