"""The preview of a landing: everything that a review of a task's work begins with, read from one commit."""

from typing import Annotated

from msgspec import Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Id, between
from gateway.operations.tasks.diff import FileDiff
from shared.base import concurrency, text
from shared.base.errors import Code, Refusal
from shared.base.limits import KIB, MIB
from shared.git import diffs
from shared.git.commands import GitError
from shared.git.diffs import ChangedFile, DiffSize
from shared.landing import conditions, form
from shared.landing.records import LandingMethod
from shared.landing.work import BranchWork, Lineage, locate
from shared.store import Store
from shared.tasks import rows
from shared.tasks.endings import Verdict
from shared.tasks.summary import TaskState

MOST_FILES = 1000
# A file with more changed lines than this is listed without its patch.
SHORT_PATCH_LINES = 400

_MOST_PATCHES = 50
_PATCHES_BYTES = 48 * KIB
# A few lines can be a whole minified program. Git's output is read this far, to reach the patches after such a file.
_READ_BYTES = 4 * MIB


class ReadPreview(Arguments, frozen=True, kw_only=True):
    task_id: Id
    first_file: Annotated[int, between(0, 10**9, "How many of the changed files to skip.")] = 0
    most_files: Annotated[int, between(0, MOST_FILES, "How many to list.")] = MOST_FILES


class PreviewedWork(Struct, kw_only=True):
    # The branch is None if it is gone. The commit is then the one that the task's last run reported.
    branch: str | None
    onto: str
    commit: str
    size: DiffSize
    # Which files deserve a second look, whether or not they are among `files`.
    notes: list[str]
    # The first short patches are included. `task.diff` has the others.
    files: list[FileDiff]
    # Why it cannot land at all, and why it lands only with `anyway`.
    obstacle: str | None
    doubt: str | None
    has_landed: bool
    # Work that began from uncommitted edits lands as uncommitted changes, and cannot be a pull request.
    lands_uncommitted: bool
    pull_request_url: str | None
    # The tasks whose conversation it continues. Whatever of their work has not landed is part of this.
    continued_task_ids: list[str]


class LandingPreview(TaskState, kw_only=True):
    repository: str
    # The run that last reported on the work.
    attempt: int | None
    verdict: Verdict | None
    # This is None if nothing was committed.
    work: PreviewedWork | None


@declare.async_read("task.preview", refusals=(*rows.FIND_REFUSALS, Code.NOTHING_TO_LAND), roles=declare.OPERATOR_ONLY)
async def preview_landing(store: Store, args: ReadPreview, call: Call) -> LandingPreview:
    """Read whether a task's work can land, with its verdict, its files and the first short patches."""
    lineage = await store.read_inline(lambda tx: Lineage.of(tx, rows.find(tx, args.task_id, call.visibility)))
    own = lineage.own
    known = {"repository": own.task.known_spec.checkout, "attempt": own.run.attempt if own.run else None}
    if own.changes is not None and own.branch is None:
        return LandingPreview.of(own.task, call, **known, verdict=own.verdict_on(own.changes.commit), work=None)
    try:
        work = await locate(lineage, None)
        return LandingPreview.of(own.task, call, **known, verdict=work.verdict, work=await _preview(work, args))
    except GitError:
        raise Refusal(Code.NOTHING_TO_LAND, "Git could not compare its commits.") from None


async def _preview(work: BranchWork, args: ReadPreview) -> PreviewedWork:
    own = work.lineage.own
    commits = (work.git, work.base, work.tip)
    changed, size = await concurrency.both(diffs.changed_files(*commits), diffs.size(*commits))
    listed = changed[args.first_file : args.first_file + args.most_files]
    pull_requests = (each.change for each in own.landings if each.change.method is LandingMethod.PULL_REQUEST)
    return PreviewedWork(
        branch=work.branch if work.has_branch else None,
        onto=work.onto,
        commit=work.tip,
        size=size,
        notes=form.notable_in(work).notes(changed),
        files=await _with_short_patches(work, listed) if listed else [],
        obstacle=_obstacle(work),
        doubt=conditions.why_in_doubt(work),
        has_landed=own.landing_of(work.tip) is not None,
        lands_uncommitted=work.snapshot is not None,
        pull_request_url=next((change.pull_request_url for change in pull_requests), None),
        continued_task_ids=[earlier.task.id for earlier in work.lineage.continued],
    )


def _obstacle(work: BranchWork) -> str | None:
    try:
        conditions.require_landable(work, anyway=True, is_pull_request=False)
    except Refusal as refusal:
        return refusal.hint
    return None


async def _with_short_patches(work: BranchWork, files: list[ChangedFile]) -> list[FileDiff]:
    counts = await diffs.line_counts(work.git, work.base, work.tip, files)
    short = [file for file in files if sum(counts.get(file.path, ())) <= SHORT_PATCH_LINES]
    patches = await _patches_that_fit(work, short[:_MOST_PATCHES]) if short else {}
    notable = form.notable_in(work)
    entries = []
    for file in files:
        insertions, deletions = counts.get(file.path, (None, None))
        entry = FileDiff(
            path=text.storable(file.path),
            status=file.status,
            old_path=text.storable(file.old_path) if file.old_path else None,
            insertions=insertions,
            deletions=deletions,
            concern=notable.concern(file),
            patch=patches.get(file.path),
        )
        entries.append(entry)
    return entries


async def _patches_that_fit(work: BranchWork, files: list[ChangedFile]) -> dict[str, str]:
    """Return whole patches by their paths. One that is too large is passed over, and hides none of the others."""
    patches, is_last_cut = await diffs.patches(work.git, work.base, work.tip, files, _READ_BYTES)
    if is_last_cut:
        patches.pop()
    fitting = {}
    room = _PATCHES_BYTES
    for file, patch in zip(files, patches, strict=False):
        if len(patch) <= room:
            fitting[file.path] = patch.decode(errors="replace")
            room -= len(patch)
    return fitting
