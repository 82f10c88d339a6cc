"""The diff of a task: all that landing it would bring, by file, in pages."""

import codecs
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta, Struct

from gateway.calls import paging
from gateway.calls.arguments import Arguments, invalid
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import BranchName, Cursor, Id, between
from shared.base import concurrency, limits, text
from shared.base.errors import Code, Refusal
from shared.git import diffs
from shared.git.commands import Git, GitError
from shared.git.diffs import ChangedFile, DiffSize
from shared.landing import form
from shared.landing.work import BranchWork, Lineage, locate
from shared.store import Store
from shared.tasks import rows
from shared.tasks.endings import Verdict
from shared.tasks.notable_files import Concern, NotableFiles
from shared.tasks.summary import TaskState

# Each page of a file runs git again, so a file's patch is shown only as far as this.
FILE_BYTES = 2 * limits.MIB

# A file takes about this much of a page before any of its patch.
_ENTRY_BYTES = 200
_MOST_FILES = 500

Occurrence: TypeAlias = Annotated[int, between(1, 10**9, "Which run of a recurring task. By default, its latest.")]


class ReadDiff(Arguments, frozen=True, kw_only=True):
    task_id: Id
    stat: Annotated[bool, Meta(description="List the files, without their patches.")] = False
    path: Annotated[str, Meta(min_length=1, max_length=4096, description="Only this file.")] | None = None
    onto: Annotated[BranchName, Meta(description="What it would land on, if not where it came from.")] | None = None
    attempt: Occurrence | None = None
    cursor: Cursor | None = None


class FileDiff(Struct):
    path: str
    status: str
    old_path: str | None
    # These are None for a binary file.
    insertions: int | None
    deletions: int | None
    # Why the file deserves a second look, if it does.
    concern: Concern | None
    # A long patch goes on in the next page, under the same path.
    patch: str | None = None


class DiffView(TaskState, kw_only=True, tag_field="view", tag="diff"):
    repository: str
    # The branch is None if it is gone, or was never made. The diff is then the one that the task's last run reported.
    branch: str | None
    onto: str | None
    base: str | None
    commit: str | None
    verdict: Verdict | None
    size: DiffSize
    # The first page says which files deserve a second look, whichever pages they are on.
    notes: list[str]
    files: list[FileDiff]
    next_cursor: str | None


class _Position(Struct, frozen=True, array_like=True):
    tip: str
    base: str
    file: Annotated[int, Meta(ge=0)] = 0
    # How many bytes of that file's patch the earlier pages had.
    offset: Annotated[int, Meta(ge=0, le=FILE_BYTES)] = 0


@declare.async_read(
    "task.diff",
    refusals=(
        *rows.FIND_REFUSALS,
        Code.NOTHING_TO_LAND,
        Code.TASK_CHANGED,
        Code.TASK_STATE_REFUSED,
        Code.RUN_NOT_FOUND,
    ),
)
async def read_diff(store: Store, args: ReadDiff, call: Call) -> DiffView:
    """Read all that landing a task would bring, by file.

    `notes` points out the files that will run on the user's machine or could weaken the check.
    """
    lineage = await store.read_inline(
        lambda tx: Lineage.of(tx, rows.find(tx, args.task_id, call.visibility), args.attempt)
    )
    own = lineage.own
    if own.changes is not None and own.branch is None:
        return _no_changes(lineage, call)
    try:
        return await _read_page(await locate(lineage, args.onto), args, call)
    except GitError:
        raise Refusal(Code.NOTHING_TO_LAND, "Git could not compare its commits.") from None


def _no_changes(lineage: Lineage, call: Call) -> DiffView:
    own = lineage.own
    assert own.changes is not None
    return DiffView.of(
        own.task,
        call,
        repository=own.task.known_spec.checkout,
        branch=None,
        onto=own.changes.from_ref,
        base=None,
        commit=None,
        verdict=own.verdict_on(own.changes.commit),
        size=DiffSize(0, 0, 0),
        notes=[own.report.error] if own.report.verdict is Verdict.INCOMPLETE and own.report.error else [],
        files=[],
        next_cursor=None,
    )


async def _read_page(work: BranchWork, args: ReadDiff, call: Call) -> DiffView:
    start = paging.decode_cursor(args.cursor, _Position) if args.cursor else _Position(work.tip, work.base)
    if (start.tip, start.base) != (work.tip, work.base):
        raise Refusal(Code.TASK_CHANGED, "Its work changed between two pages. Read it again from the first.")
    changed, size = await concurrency.both(diffs.changed_files(work.git, work.base, work.tip), _size_of(work))
    notable = form.notable_in(work)
    notes = [] if args.cursor else form.notes_on(work, changed)
    if args.path is not None:
        changed = [file for file in changed if text.storable(file.path) == args.path]
        if not changed:
            raise invalid("arguments.path", "one of the changed files, as the diff names it.")
    # A person's terminal or browser takes more than a model's client shows.
    room = paging.LARGE_PAGE_BYTES if call.caller.is_operator else limits.PAGE_BYTES
    room -= len(msgspec.json.encode(notes))
    page = _Page(work.git, start, notable, room)
    candidates = changed[start.file : start.file + min(room // _ENTRY_BYTES, _MOST_FILES)]
    if candidates:
        await page.fill(candidates, with_patches=not args.stat)
    return DiffView.of(
        work.task,
        call,
        repository=str(work.git.root),
        branch=work.branch if work.has_branch else None,
        onto=work.onto,
        base=work.base,
        commit=work.tip,
        verdict=work.verdict,
        size=size,
        notes=notes,
        files=page.files,
        next_cursor=paging.encode_cursor(page.end) if page.end.file < len(changed) else None,
    )


async def _size_of(work: BranchWork) -> DiffSize:
    reported = work.lineage.own.changes
    if reported and reported.size and (reported.base, reported.commit) == (work.base, work.tip):
        return reported.size
    return await diffs.size(work.git, work.base, work.tip)


class _Page:
    """The files that fit in one page, and where the next page begins."""

    def __init__(self, git: Git, start: _Position, notable: NotableFiles, room: int) -> None:
        self.files: list[FileDiff] = []
        self.end = start
        self._git = git
        self._notable = notable
        self._room = room

    async def fill(self, candidates: list[ChangedFile], *, with_patches: bool) -> None:
        start = self.end
        counting = diffs.line_counts(self._git, start.base, start.tip, candidates)
        if not with_patches:
            counts = await counting
            for file in candidates:
                if not self._add(self._entry(file, counts), None, is_whole=True):
                    return
            return
        reading = diffs.patches(self._git, start.base, start.tip, candidates, start.offset + self._room)
        counts, (patches, is_last_cut) = await concurrency.both(counting, reading)
        for number, (file, patch) in enumerate(zip(candidates, patches, strict=False), 1):
            is_whole = number < len(patches) or not is_last_cut
            if not self._add(self._entry(file, counts), patch[self.end.offset :], is_whole=is_whole):
                return

    def _entry(self, file: ChangedFile, counts: dict[str, tuple[int, int]]) -> FileDiff:
        insertions, deletions = counts.get(file.path, (None, None))
        old_path = text.storable(file.old_path) if file.old_path else None
        concern = self._notable.concern(file)
        return FileDiff(text.storable(file.path), file.status, old_path, insertions, deletions, concern)

    def _add(self, entry: FileDiff, patch: bytes | None, *, is_whole: bool) -> bool:
        """Add a file, and return whether all of it went in. Only a page's first file is ever split."""
        if patch is not None:
            entry.patch = patch.decode(errors="replace")
        size = len(msgspec.json.encode(entry)) + 1
        if size > self._room or not is_whole:
            if self.files:
                return False
            if patch is not None:
                self._add_beginning(entry, patch)
                return False
        self.files.append(entry)
        self._room -= size
        self.end = _Position(self.end.tip, self.end.base, self.end.file + 1)
        return True

    def _add_beginning(self, entry: FileDiff, patch: bytes) -> None:
        length = len(patch)
        while True:
            # A page ends with a whole line if it can. JSON's escapes make text longer, so it is shrunk until it fits.
            beginning = patch[: patch.rfind(b"\n", 0, length) + 1 or length]
            entry.patch, used = codecs.utf_8_decode(beginning, "replace", False)
            if len(msgspec.json.encode(entry.patch)) <= self._room - _ENTRY_BYTES:
                break
            length = length * 3 // 4
        self.files.append(entry)
        offset = self.end.offset + used
        if offset < FILE_BYTES:
            self.end = _Position(self.end.tip, self.end.base, self.end.file, offset)
        else:
            entry.patch += (
                f"\n[The rest is left out. `git diff {self.end.base[:12]} {self.end.tip[:12]}` has it all.]\n"
            )
            self.end = _Position(self.end.tip, self.end.base, self.end.file + 1)
