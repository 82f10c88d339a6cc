"""The fields that a caller writes into a task, and how they become its content."""

import posixpath
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from gateway.calls.arguments import Arguments, invalid
from gateway.calls.call import Call
from gateway.operations.fields import AbsolutePath, Id, Instructions, ModelName, Slug, Title, between, line, text
from gateway.operations.kinds import Prepared
from gateway.operations.tasks import access, copies
from gateway.operations.tasks.schedule import ScheduleFields, merge_schedule
from shared.base import paths
from shared.base.errors import Code, Refusal
from shared.base.money import Usd
from shared.installation.config import Label
from shared.installation.providers import DEFAULT_AGENTS, SHELL, ProviderName
from shared.records import workers
from shared.spend import projects
from shared.spend.remote import Ledger
from shared.store import Store, Tx
from shared.tasks import dependencies, rows, states
from shared.tasks.model import Task
from shared.tasks.runs import runs
from shared.tasks.spec import AccessPolicy, Continuation, Occasion, Priority, Spec

_DEFAULT_TIMEOUT_SECONDS = 3600


class SpecFields(Arguments, frozen=True, kw_only=True):
    """A field that is left out keeps its value or takes its default. Null clears one that may be empty."""

    provider: ProviderName | UnsetType = UNSET
    folder: AbsolutePath | UnsetType = UNSET
    priority: Priority | UnsetType = UNSET
    timeout_seconds: Annotated[int, between(1, 604_800, "Awake time for one run; 3600 by default.")] | UnsetType = UNSET
    model: ModelName | UnsetType | None = UNSET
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
    access_policy: (
        Annotated[access.AccessArguments, Meta(description="What it reads or writes.")] | UnsetType | None
    ) = UNSET
    ask: Annotated[access.AskArguments, Meta(description="Make it a read-only question. {} is enough.")] | None = None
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
        Annotated[tuple[Occasion, ...], Meta(max_length=2, description="A failure is always told.")] | UnsetType
    ) = UNSET
    worker: (
        Annotated[Label, Meta(description="A label in lower case. Any machine that has it may run the task.")]
        | UnsetType
        | None
    ) = UNSET

    @property
    def declares_access(self) -> bool:
        return bool(self.ask or self.review_batch) or (self.review, self.access_policy, self.worktree) != (UNSET,) * 3

    @property
    def moves_start(self) -> bool:
        return (self.folder, self.from_ref, self.include_uncommitted) != (UNSET,) * 3


class NewTask(SpecFields, frozen=True, kw_only=True):
    title: Title
    instructions: Instructions
    revises_task_id: Id | None = None


class ResolvedFields(Struct, frozen=True):
    # What a caller's fields come to, once paths are real and refs are commits.
    settings: dict[str, Any] = {}
    # What the caller should know about them.
    notes: list[str] = []


def inherited_spec(tx: Tx, given: SpecFields, call: Call) -> tuple[Spec | None, str]:
    """The settings that the caller's fields go over, if another task supplies any, and the task's workspace."""
    if task_id := getattr(given, "task_id", None) or getattr(given, "revises_task_id", None):
        task = rows.find(tx, task_id, call.visibility)
        return task.spec, task.workspace
    if given.continues_task_id:
        task = rows.find(tx, given.continues_task_id, call.visibility)
        return task.spec.for_follow_up(keep_access=not given.declares_access), task.workspace
    return None, call.caller.workspace


def build_spec(
    tx: Tx,
    args: Prepared[SpecFields, ResolvedFields],
    base: Spec | None,
    workspace: str,
    call: Call,
    task: Task | None = None,
) -> Spec:
    """The caller's fields over `base`. `task` is the one that they edit, if it exists."""
    given = args.given
    spec = _merge_settings(base, given, args.found.settings, workspace)
    if given.schedule is not UNSET:
        schedule = given.schedule and merge_schedule(given.schedule, spec.schedule, call.now)
        spec = msgspec.structs.replace(spec, schedule=schedule)
    if given.depends_on or given.continues_task_id or spec.depends_on or spec.continues:
        spec = _link_other_tasks(tx, given, spec, task, call)
    _check_consistency(spec, is_ask=given.ask is not None)
    _check_machine(tx, spec, task.machine if task else tx.machine)
    return spec


def _merge_settings(base: Spec | None, given: SpecFields, settings: dict[str, Any], workspace: str) -> Spec:
    defaults = {"folder": workspace, "priority": "normal", "timeout_seconds": _DEFAULT_TIMEOUT_SECONDS}
    spec = Spec(**(msgspec.structs.asdict(base) if base else defaults) | settings)
    if given.ask is not None and not given.access_policy:
        return msgspec.structs.replace(spec, access_policy=AccessPolicy("read", resources=spec.resources))
    return spec


def _link_other_tasks(tx: Tx, given: SpecFields, spec: Spec, task: Task | None, call: Call) -> Spec:
    """With the tasks that it depends on and continues, as they are now."""
    continues = spec.continues
    awaited = [old.task_id for old in spec.depends_on if continues != Continuation(old.task_id)]
    if given.depends_on is not UNSET:
        awaited = list(given.depends_on or ())
    if given.continues_task_id is not UNSET:
        continues = _resolve_continuation(tx, given.continues_task_id, call) if given.continues_task_id else None
    if continues is not None:
        if spec.provider == SHELL or spec.provider != rows.get(tx, continues.task_id).spec.provider:
            raise Refusal(Code.CONTINUATION_INVALID, "provider: both tasks must have the same one, and not shell.")
        awaited += [continues.task_id] if continues.attempt is None else []
    others = [_find_dependency(tx, task_id, call) for task_id in awaited]
    return msgspec.structs.replace(spec, continues=continues, depends_on=dependencies.on(tx, others, task))


def _find_dependency(tx: Tx, task_id: str, call: Call) -> Task:
    try:
        return rows.find(tx, task_id, call.visibility)
    except Refusal as refusal:
        raise Refusal(refusal.code, f"depends_on: {refusal.hint}") from None


def _resolve_continuation(tx: Tx, task_id: str, call: Call) -> Continuation:
    source = rows.find(tx, task_id, call.visibility)
    if source.status not in states.FINISHED and not source.spec.recurrence:
        return Continuation(source.id)
    if (run := runs.last_conversation(tx, source.id)) is None:
        raise Refusal(Code.CONTINUATION_INVALID, "continues_task_id: no run of that task began a conversation.")
    return Continuation(source.id, run.attempt)


_RESOLVED_IN_TX = ("schedule", "depends_on")
_COPIED_FIELDS = [
    name for name in SpecFields.__struct_fields__ if name in Spec.__struct_fields__ and name not in _RESOLVED_IN_TX
]


async def resolve_fields(store: Store, args: SpecFields, call: Call) -> ResolvedFields:
    """Pin everything down now, so that what a person approves is what runs."""
    settings = {name: value for name in _COPIED_FIELDS if (value := getattr(args, name)) is not UNSET}
    kinds = [kind for kind in (args.ask, args.review, args.review_batch) if kind]
    if len(kinds) > 1:
        raise Refusal(Code.REVIEW_INPUT_INVALID, "ask, review and review_batch exclude each other.")
    for name in ("folder", "model"):
        if kinds and (value := getattr(kinds[0], name, None)) and settings.setdefault(name, value) != value:
            raise invalid(f"arguments.{name}", "given twice, with different values.")
    if args.notify_when is not UNSET:
        settings["notify_when"] = tuple(sorted(set(args.notify_when)))
    earlier = getattr(args, "task_id", None) or getattr(args, "revises_task_id", None) or args.continues_task_id or None
    if earlier is None and "provider" not in settings:
        settings["provider"] = await _default_provider(store, call)
    # What goes on from another task stays in that one's project.
    if earlier is None and (url := call.api_url):
        settings["ledger"] = Ledger(url, call.project)
    elif earlier is None and call.project is not None:
        settings["project_id"] = (await store.read_inline(projects.get, call.project)).id
    if "folder" in settings:
        # Another machine's disk cannot be seen from here. Its worker looks, before the run begins.
        folder = settings["folder"]
        settings["folder"] = posixpath.normpath(folder) if args.worker else await access.real_folder(folder)
    if args.access_policy:
        settings["access_policy"] = await access.resolve_access(args.access_policy)
    if args.ask:
        settings["review"] = None
    base, workspace = await store.read_inline(inherited_spec, args, call) if earlier else (None, call.caller.workspace)
    if review := args.review or args.review_batch:
        folder = settings.get("folder") or (base.folder if base else workspace)
        settings["folder"], settings["review"] = await access.resolve_review(review, folder, call.home)
    if earlier is None and settings.get("folder", workspace) == "/" and args.folder is UNSET:
        raise Refusal(Code.FOLDER_INVALID, "arguments.folder: required, because the workspace is /.")
    return await _add_copy_origin(args, base, settings, workspace, call)


async def _add_copy_origin(
    args: SpecFields, base: Spec | None, settings: dict[str, Any], workspace: str, call: Call
) -> ResolvedFields:
    """Add what the task's copy will be made from. An edit that has no bearing on that leaves it as it was."""
    is_fresh = base is not None and isinstance(args, NewTask)
    if not (is_fresh or args.declares_access or args.moves_start or (base and args.provider is not UNSET)):
        return ResolvedFields(settings)
    spec = _merge_settings(base, args, settings, workspace)
    if not spec.worktree and (args.from_ref or args.include_uncommitted):
        raise invalid("arguments.worktree", "true, since from_ref and include_uncommitted say where a worktree starts.")
    if base is not None and spec.folder != base.folder and args.from_ref is UNSET:
        spec = msgspec.structs.replace(spec, from_ref=None)  # It may be another repository's.
    keeps_start = base is not None and base.worktree and not args.moves_start
    source, notes = await copies.pin_origin(spec, call, keeps_start=keeps_start)
    return ResolvedFields(settings | msgspec.structs.asdict(source), notes)


def _check_consistency(spec: Spec, *, is_ask: bool) -> None:
    """Refuse settings that contradict each other."""
    reads = is_ask or spec.review is not None
    mode = spec.access_policy.mode if spec.access_policy else None
    if spec.provider == SHELL and spec.model is not None:
        raise invalid("arguments.model", "only for an agent. Leave it out, or null, with provider shell.")
    if spec.provider == SHELL and reads:
        raise Refusal(Code.REVIEW_INPUT_INVALID, "provider: an ask or a review needs an agent, not shell.")
    if "delivery" in spec.notify_when and ("completed" in spec.notify_when or spec.review):
        raise invalid("arguments.notify_when", "delivery goes neither with completed nor with a review.")
    if spec.recurrence and spec.review:
        raise Refusal(Code.SCHEDULE_INVALID, "A review is of one commit, so it cannot recur. An `ask` can.")
    if spec.recurrence and spec.include_uncommitted:
        raise Refusal(Code.SCHEDULE_INVALID, "include_uncommitted: a snapshot is of one moment, so it cannot recur.")
    evidence = [item.source_path for item in spec.review.evidence] if spec.review else []
    must_be_in_scope = (evidence or [spec.folder]) if reads and spec.scopes else []
    for is_wrong, hint in (
        (reads and mode == "write", "an ask or a review only reads."),
        (spec.worktree and (reads or mode == "read"), "a worktree is for a task that writes."),
        (mode == "write" and not spec.scopes and not spec.worktree, "write needs at least one scope."),
        (
            spec.worktree and not all(paths.is_within(scope, spec.folder) for scope in spec.scopes),
            "a worktree's scopes lie in its folder.",
        ),
        (
            not all(any(paths.is_within(path, scope) for scope in spec.scopes) for path in must_be_in_scope),
            "the scopes must cover what is read.",
        ),
    ):
        if is_wrong:
            raise Refusal(Code.ACCESS_POLICY_INVALID, f"access_policy: {hint}")


def _check_machine(tx: Tx, spec: Spec, machine: str) -> None:
    """Refuse a task that would run where something that it needs is not."""
    if spec.worker and not tx.machine:
        raise invalid("arguments.worker", "only with a shared database; see SOLAR_DATABASE_URL.")
    if spec.review and spec.review.snapshot_of and (spec.worker or machine != tx.machine):
        raise Refusal(Code.REVIEW_INPUT_INVALID, "working_tree: a snapshot stays on its machine. Review a commit.")
    if spec.include_uncommitted and (spec.worker or machine != tx.machine):
        raise invalid("arguments.include_uncommitted", "only for this machine, where the snapshot stays.")
    if spec.continues and not spec.worker:
        earlier, run = rows.get(tx, spec.continues.task_id), runs.continued(tx, spec.continues)
        if (run.machine if run else earlier.runs_on) != machine:
            raise Refusal(Code.CONTINUATION_INVALID, "continues_task_id: that conversation is on another machine.")


async def _default_provider(store: Store, call: Call) -> ProviderName:
    if call.config.default_provider:
        return call.config.default_provider
    # A desktop client may start its gateway with a bare PATH, so the worker's word counts too.
    worker = await store.read_inline(workers.latest)
    for name in DEFAULT_AGENTS:
        if (worker and name in worker.machine.agents) or call.config.command(name):
            return name
    raise Refusal(Code.PROVIDER_UNAVAILABLE)
