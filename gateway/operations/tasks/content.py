"""How the fields that a caller gives become a task's stored `Spec`.

`SpecFields` is what a caller may say, and most of its fields may be `UNSET`. `Spec` is what is stored, digested and
approved. One becomes the other in two steps, because a transaction may do no I/O but SQL.

1. `resolve_fields` runs before the transaction, and may read the disk and run git. It makes paths real, turns refs into
   commits and chooses a provider, so that what a person approves is what runs. It returns a dict of `Spec` fields.
2. `build_spec` runs inside the transaction. It lays that dict over a base: the spec of the task that is edited, revised
   or continued (see `inherited_spec`), or else the defaults. It then adds what depends on the time or on other tasks,
   which is the schedule, the dependencies and the continuation. Last, it refuses a spec that contradicts itself.

To add a field, give it the same name in both Structs. In `SpecFields` its default is `UNSET`. In `Spec` its default
must mean "absent", so that stored approvals stay valid. That is enough for the value to be copied, and for the field
to appear in the operations' schemas and on the command line. Then:

- If the value needs I/O, overwrite the copied value in `resolve_fields`.
- If it depends on the store or the time, list the field in `_RESOLVED_IN_TX` and set it in `build_spec`.
- If it can contradict another field, refuse that in `consistency.py`.
- Show it in the consent form (`shared/consent/task_form.py`), and run `scripts/reference.py` to update the manual.
"""

import posixpath
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from gateway.calls.arguments import Arguments, invalid
from gateway.calls.call import Call
from gateway.operations.fields import (
    AbsolutePath,
    Hosts,
    Id,
    Instructions,
    ModelName,
    Slug,
    Title,
    between,
    fields_given,
    line,
    normalize_hosts,
    text,
)
from gateway.operations.kinds import Prepared
from gateway.operations.tasks import access, agents, consistency, copies
from gateway.operations.tasks.schedule import ScheduleFields, merge_schedule
from shared.base.errors import Code, Refusal
from shared.base.money import Usd
from shared.installation.config import Label
from shared.installation.providers import DEFAULT_AGENTS, SHELL, ProviderName
from shared.spend import projects
from shared.spend.remote import Ledger
from shared.store import Store, Tx
from shared.tasks import dependencies, rows, states, trust
from shared.tasks.model import Task
from shared.tasks.runs import covered_commits, runs
from shared.tasks.spec import (
    MAX_FIX_ROUNDS,
    MAX_RIVALS,
    AccessPolicy,
    Continuation,
    NotifyWhen,
    Priority,
    Spec,
    split_agent,
)

_DEFAULT_TIMEOUT_SECONDS = 3600


class SpecFields(Arguments, frozen=True, kw_only=True):
    """A field that is left out keeps its value or takes its default. Null clears an optional field."""

    provider: ProviderName | UnsetType = UNSET
    folder: AbsolutePath | UnsetType = UNSET
    priority: Priority | UnsetType = UNSET
    timeout_seconds: Annotated[int, between(1, 604_800, "Awake time for one run; 3600 by default.")] | UnsetType = UNSET
    model: ModelName | UnsetType | None = UNSET
    fallback: (
        Annotated[
            tuple[Annotated[str, line(200)], ...],
            Meta(max_length=4, description="Who takes over at a usage limit, in order: PROVIDER or PROVIDER:MODEL."),
        ]
        | UnsetType
        | None
    ) = UNSET
    budget_usd: (
        Annotated[Usd, Meta(description="In US dollars. A run is stopped when it has cost this.")] | UnsetType | None
    ) = UNSET
    object: Annotated[str, line(500, "One line: what the work is about.")] | UnsetType | None = UNSET
    scope: Annotated[str, line(500, "One line: how far it reaches.")] | UnsetType | None = UNSET
    effect: Annotated[str, line(500, "One line: what it should bring about.")] | UnsetType | None = UNSET
    planet: Slug | UnsetType | None = UNSET
    agent: Slug | UnsetType | None = UNSET
    responsibility: Slug | UnsetType | None = UNSET
    worktree: (
        Annotated[bool, Meta(description="Edit a git worktree of its own, on the branch solar/ID.")] | UnsetType
    ) = UNSET
    from_ref: (
        Annotated[str, line(200, "Where a worktree starts. By default, the branch that is checked out now.")]
        | UnsetType
        | None
    ) = UNSET
    include_uncommitted: (
        Annotated[bool, Meta(description="Start a worktree from a snapshot of the uncommitted work.")] | UnsetType
    ) = UNSET
    setup: (
        Annotated[str, text(4000, "A shell command that runs before the agent, confined as the task is.")]
        | UnsetType
        | None
    ) = UNSET
    only_if: (
        Annotated[str, text(4000, "A shell command that runs first, confined as the task is. Status 1 skips the run.")]
        | UnsetType
        | None
    ) = UNSET
    check: (
        Annotated[str, text(4000, "A shell command by which Solar judges a worktree's commit, such as its tests.")]
        | UnsetType
        | None
    ) = UNSET
    fix_rounds: (
        Annotated[int, between(0, MAX_FIX_ROUNDS, "How often a failed check goes back to the agent; 2 by default.")]
        | UnsetType
        | None
    ) = UNSET
    rivals: (
        Annotated[
            tuple[Annotated[str, line(200)], ...],
            Meta(max_length=MAX_RIVALS, description="Agents, as PROVIDER or PROVIDER:MODEL, that each try the work."),
        ]
        | UnsetType
        | None
    ) = UNSET
    hosts: (
        Annotated[
            Hosts,
            Meta(description="What a confined run may reach beside its model: names, *.suffix, localhost:PORT or *."),
        ]
        | UnsetType
        | None
    ) = UNSET
    web_search: (
        Annotated[bool, Meta(description="Let a confined run search the web, which is charged.")] | UnsetType
    ) = UNSET
    access_policy: (
        Annotated[access.AccessArguments, Meta(description="What it reads or writes.")] | UnsetType | None
    ) = UNSET
    ask: (
        Annotated[access.AskArguments, Meta(description="Make it a read-only question. true or {} is enough.")] | None
    ) = None
    review: (
        Annotated[access.ReviewArguments, Meta(description="Make it a review; of HEAD by default.")] | UnsetType | None
    ) = UNSET
    review_batch: Annotated[access.ReviewBatch, Meta(description="Several reviews, then one synthesis.")] | None = None
    schedule: Annotated[ScheduleFields, Meta(description="When it runs, as for task.schedule.")] | UnsetType | None = (
        UNSET
    )
    depends_on: (
        Annotated[
            tuple[Id, ...],
            Meta(max_length=32, description="Tasks to wait for. Their results are files in $SOLAR_INPUTS."),
        ]
        | UnsetType
        | None
    ) = UNSET
    continues_task_id: Annotated[str, line(200, "Go on with this task's conversation.")] | UnsetType | None = UNSET
    retries: Annotated[int, between(0, 10, "More tries after a known failure.")] | UnsetType = UNSET
    notify_when: (
        Annotated[tuple[NotifyWhen, ...], Meta(max_length=2, description="A failure is always told.")] | UnsetType
    ) = UNSET
    worker: (
        Annotated[Label, Meta(description="A label in lower case. Any machine that has it may run the task.")]
        | UnsetType
        | None
    ) = UNSET

    @property
    def declares_access(self) -> bool:
        """Whether the caller says anything about what the task may read or write."""
        is_given = (self.review, self.access_policy, self.worktree) != (UNSET, UNSET, UNSET)
        return is_given or bool(self.ask or self.review_batch or self.rivals)

    @property
    def moves_start(self) -> bool:
        """Whether the caller gives a field that decides where a worktree starts."""
        return (self.folder, self.from_ref, self.include_uncommitted) != (UNSET, UNSET, UNSET)


class NewTask(SpecFields, frozen=True, kw_only=True):
    title: Title
    instructions: Instructions
    revises_task_id: Id | None = None


class ResolvedFields(Struct, frozen=True):
    # The values of `Spec` fields, by name, with paths made real and refs turned into commits.
    settings: dict[str, Any] = {}
    # Things that the caller should know, such as the uncommitted work that a worktree will not have.
    notes: list[str] = []


def _edited_or_revised_id(fields: SpecFields) -> str | None:
    """Return `task_id` from the arguments of an edit, or `revises_task_id` from those of a new task."""
    return getattr(fields, "task_id", None) or getattr(fields, "revises_task_id", None)


def inherited_spec(tx: Tx, fields: SpecFields, call: Call) -> tuple[Spec | None, str]:
    """Return the base spec, if the task is an edit, a revision or a continuation, and the task's workspace."""
    task_id = _edited_or_revised_id(fields)
    if task_id:
        task = rows.find(tx, task_id, call.visibility)
        return task.spec, task.workspace
    if fields.continues_task_id:
        task = rows.find(tx, fields.continues_task_id, call.visibility)
        spec = covered_commits.as_last_reviewed(tx, task)
        return spec.for_follow_up(keep_access=not fields.declares_access), task.workspace
    return None, call.caller.workspace


def build_spec(
    tx: Tx,
    args: Prepared[SpecFields, ResolvedFields],
    base: Spec | None,
    workspace: str,
    call: Call,
    task: Task | None = None,
) -> Spec:
    """Return `base` with the caller's fields laid over it. `task` is the task being edited, or None for a new one."""
    fields = args.given
    spec = agents.pin(_merge_settings(base, fields, args.found.settings, workspace), call)
    if fields.schedule is not UNSET:
        schedule = merge_schedule(fields.schedule, spec.schedule, call.now) if fields.schedule else None
        spec = msgspec.structs.replace(spec, schedule=schedule)
    if fields.depends_on or fields.continues_task_id or spec.depends_on or spec.continues:
        spec = _link_other_tasks(tx, fields, spec, task, call)
    consistency.check_settings(spec, is_ask=fields.ask is not None)
    consistency.check_machine(tx, spec, task.machine if task else tx.machine)
    return spec


def _merge_settings(base: Spec | None, fields: SpecFields, settings: dict[str, Any], workspace: str) -> Spec:
    """Return `base`, or the defaults, with `settings` laid over it. An ask that gives no policy gets read access."""
    defaults = {"folder": workspace, "priority": "normal", "timeout_seconds": _DEFAULT_TIMEOUT_SECONDS}
    base_settings = msgspec.structs.asdict(base) if base else defaults
    spec = Spec(**(base_settings | settings))
    if fields.ask is not None and not fields.access_policy:
        return msgspec.structs.replace(spec, access_policy=AccessPolicy("read", resources=spec.resources))
    return spec


def _link_other_tasks(tx: Tx, fields: SpecFields, spec: Spec, task: Task | None, call: Call) -> Spec:
    """Return the spec with its dependencies and its continuation pinned to those tasks as they are now."""
    continues = spec.continues
    # A continued task that had not finished is also stored as a dependency. It is added back below if it still applies.
    awaited_ids = [stored.task_id for stored in spec.depends_on if continues != Continuation(stored.task_id)]
    if fields.depends_on is not UNSET:
        awaited_ids = list(fields.depends_on or ())
    if fields.continues_task_id is not UNSET:
        continues = _resolve_continuation(tx, fields.continues_task_id, call) if fields.continues_task_id else None
    if continues is not None:
        if spec.provider == SHELL or spec.provider != rows.get(tx, continues.task_id).spec.provider:
            raise Refusal(Code.CONTINUATION_INVALID, "provider: both tasks must have the same one, and not shell.")
        if continues.attempt is None:
            awaited_ids.append(continues.task_id)
    awaited = [_find_dependency(tx, task_id, call) for task_id in awaited_ids]
    if any(other.known_spec.rivals for other in awaited):
        raise Refusal(Code.DEPENDENCY_INVALID, "depends_on: a task with rivals has no work of its own. Name one rival.")
    return msgspec.structs.replace(spec, continues=continues, depends_on=dependencies.pin(tx, awaited, task))


def _find_dependency(tx: Tx, task_id: str, call: Call) -> Task:
    try:
        return rows.find(tx, task_id, call.visibility)
    except Refusal as refusal:
        raise Refusal(refusal.code, f"depends_on: {refusal.hint}") from None


def _resolve_continuation(tx: Tx, task_id: str, call: Call) -> Continuation:
    source = rows.find(tx, task_id, call.visibility)
    if source.status not in states.FINISHED and not source.spec.recurrence:
        return Continuation(source.id)
    run = runs.last_conversation(tx, source.id)
    if run is None:
        raise Refusal(Code.CONTINUATION_INVALID, "continues_task_id: no run of that task began a conversation.")
    return Continuation(source.id, run.attempt)


# Every field that both Structs have is copied by name, except those that `build_spec` works out.
_RESOLVED_IN_TX = ("schedule", "depends_on")
_COPIED_FIELDS = [
    name for name in SpecFields.__struct_fields__ if name in Spec.__struct_fields__ and name not in _RESOLVED_IN_TX
]


async def resolve_fields(store: Store, args: SpecFields, call: Call) -> ResolvedFields:
    """Resolve every field that needs I/O, so that what a person approves is what runs."""
    settings = _copy_fields(args)
    if args.rivals:
        settings.setdefault("worktree", True)
    has_base = bool(_edited_or_revised_id(args) or args.continues_task_id)
    # A task with a base takes its project and its default provider from that base.
    if not has_base:
        if "provider" not in settings and args.rivals:
            names = [split_agent(rival)[0] for rival in args.rivals]
            settings["provider"] = next(await agents.installed(store, names, call), names[0])
        elif "provider" not in settings:
            settings["provider"] = await _default_provider(store, call)
        api_url = call.api_url
        if api_url:
            settings["ledger"] = Ledger(api_url, call.project)
        elif call.project is not None:
            settings["project_id"] = (await store.read_inline(projects.get, call.project)).id
    if "folder" in settings:
        # Another machine's disk cannot be seen from here. Its worker checks the folder before the run begins.
        folder = settings["folder"]
        settings["folder"] = posixpath.normpath(folder) if args.worker else await access.real_folder(folder)
    if args.access_policy:
        settings["access_policy"] = await access.resolve_access(args.access_policy)
    if args.ask:
        settings["review"] = None
    base = None
    workspace = call.caller.workspace
    if has_base:
        base, workspace = await store.read_inline(inherited_spec, args, call)
    review = args.review or args.review_batch
    if review:
        folder = settings.get("folder") or (base.folder if base else workspace)
        settings["folder"], settings["review"] = await access.resolve_review(review, folder, call.home)
    if not has_base and settings.get("folder", workspace) == "/" and args.folder is UNSET:
        raise Refusal(Code.FOLDER_INVALID, "arguments.folder: required, because the workspace is /.")
    resolved = await _add_copy_origin(args, base, settings, workspace, call)
    git_folder = resolved.settings.get("git_folder")
    if git_folder is not None:
        await trust.end_if_replaced(store, git_folder)
    return resolved


def _copy_fields(fields: SpecFields) -> dict[str, Any]:
    """Return the given fields that `Spec` also has, with any `folder` or `model` given inside an ask or a review."""
    settings = fields_given(fields, _COPIED_FIELDS)
    readers = [reader for reader in (fields.ask, fields.review, fields.review_batch) if reader]
    if len(readers) > 1:
        raise Refusal(Code.REVIEW_INPUT_INVALID, "ask, review and review_batch exclude each other.")
    for name in ("folder", "model"):
        nested_value = getattr(readers[0], name, None) if readers else None
        if nested_value and settings.setdefault(name, nested_value) != nested_value:
            raise invalid(f"arguments.{name}", "given twice, with different values.")
    if fields.hosts is not UNSET:
        settings["hosts"] = normalize_hosts(fields.hosts or ())
    if fields.rivals is not UNSET:
        settings["rivals"] = fields.rivals or ()
    if fields.fallback is not UNSET:
        settings["fallback"] = fields.fallback or ()
    if fields.notify_when is not UNSET:
        settings["notify_when"] = tuple(sorted(set(fields.notify_when)))
    return settings


async def _add_copy_origin(
    args: SpecFields, base: Spec | None, settings: dict[str, Any], workspace: str, call: Call
) -> ResolvedFields:
    """Add what the task's copy will be made from. An edit that has no bearing on the origin leaves it as it was."""
    is_new_from_base = base is not None and isinstance(args, NewTask)
    replaces_provider = base is not None and args.provider is not UNSET
    if not (is_new_from_base or replaces_provider or args.declares_access or args.moves_start):
        return ResolvedFields(settings)
    spec = _merge_settings(base, args, settings, workspace)
    if not spec.worktree and (args.from_ref or args.include_uncommitted):
        raise invalid("arguments.worktree", "true, since from_ref and include_uncommitted say where a worktree starts.")
    if base is not None and spec.folder != base.folder and args.from_ref is UNSET:
        # The inherited ref may belong to another repository than the new folder does.
        spec = msgspec.structs.replace(spec, from_ref=None)
    keeps_start = base is not None and base.worktree and not args.moves_start
    origin, notes = await copies.pin_origin(spec, call, keeps_start=keeps_start)
    return ResolvedFields(settings | msgspec.structs.asdict(origin), notes)


async def _default_provider(store: Store, call: Call) -> ProviderName:
    if call.config.default_provider:
        return call.config.default_provider
    name = next(await agents.installed(store, DEFAULT_AGENTS, call), None)
    if name is None:
        raise Refusal(Code.PROVIDER_UNAVAILABLE)
    return name
