"""Pinning down what a task's private copy will be made from, so that what a person approves is what runs."""

from typing import NamedTuple

from msgspec import Struct

from gateway.calls.call import Call
from gateway.operations.tasks import checkout
from shared.base import paths, text
from shared.base.errors import Code, Refusal
from shared.git import repositories
from shared.git.commands import Git
from shared.installation.providers import SHELL
from shared.tasks import repository_settings
from shared.tasks.spec import RepositorySettings, RunProfile, Spec, Uncommitted

_NAMES_LISTED = 10
_NO_REPOSITORY = "worktree: the folder must be in a git repository with a commit."


class CopyOrigin(Struct):
    """What a task's copy is made from. Each field becomes the `Spec` field of the same name."""

    from_ref: str | None = None
    include_uncommitted: bool = False
    uncommitted: Uncommitted | None = None
    repository_settings: RepositorySettings | None = None
    repository: str | None = None
    git_folder: str | None = None
    uncopied: tuple[str, ...] = ()


class _StartPoint(NamedTuple):
    # What the spec stores as `from_ref`: a branch's name, or the commit for any other kind of ref.
    ref: str
    commit: str


async def pin_origin(spec: Spec, call: Call, *, keeps_start: bool) -> tuple[CopyOrigin, list[str]]:
    """Return the origin of the task's copy, and notes for the caller.

    With `keeps_start`, the point that the worktree starts from is already pinned in `spec`, and stays as it is.
    """
    if not spec.worktree:
        return CopyOrigin(repository=_repository_above(spec, call)), []
    git = await checkout.find_repository(spec.checkout if keeps_start else spec.folder, _invalid(_NO_REPOSITORY))
    origin = CopyOrigin(
        from_ref=spec.from_ref, include_uncommitted=spec.include_uncommitted, uncommitted=spec.uncommitted
    )
    if str(git.root) != spec.folder:
        origin.repository = str(git.root)
    notes = []
    if not keeps_start:
        notes += await _pin_start(origin, git, call)
    if spec.provider != SHELL:
        origin.git_folder = repositories.identity_around(str(git.root), paths.user_home())
        settings = await repository_settings.read(git)
        if settings != RepositorySettings():
            origin.repository_settings = settings
    return origin, notes


def _repository_above(spec: Spec, call: Call) -> str | None:
    """Return the top of the repository above the task's folder, if a run may see all of that repository.

    A read-only question runs without consent, so it is kept to its folder when the caller's workspace is pinned.
    """
    if spec.profile is RunProfile.SCOPED_WRITE or (spec.profile is RunProfile.ASK and not call.caller.is_pinned):
        root = repositories.root_around(spec.folder, paths.user_home())
        if root != spec.folder and not spec.worker:
            return root
    return None


async def _pin_start(origin: CopyOrigin, git: Git, call: Call) -> list[str]:
    """Set `origin.from_ref` and `origin.uncommitted`, and return notes on any uncommitted work that is left out."""
    checked_out = await _resolve_start(git, "HEAD")
    start = await _resolve_start(git, origin.from_ref) if origin.from_ref else checked_out
    if start is None:
        if origin.from_ref:
            raise _invalid("from_ref: a branch, tag or commit that the repository has.")
        raise _invalid(_NO_REPOSITORY)
    origin.from_ref = start.ref
    origin.uncommitted = None
    await checkout.require_fetched(git, Code.FOLDER_INVALID, start.commit)
    if origin.include_uncommitted:
        if checked_out is None or start.commit != checked_out.commit:
            raise _invalid("include_uncommitted: that work lies on the commit that is checked out. Leave out from_ref.")
        snapshot, omissions = await checkout.take_snapshot(git, start.commit, call.home, Code.FOLDER_INVALID)
        if snapshot != start.commit:
            origin.uncommitted = Uncommitted(snapshot, start.commit)
        if omissions:
            return [f"The snapshot of uncommitted work lacks: {_format_names(omissions)}."]
    elif start == checked_out:
        # The settings are read from the checkout, so they count whether or not they are committed.
        uncommitted = await checkout.uncommitted_paths(git, call.home)
        left_out = [path for path in uncommitted if path != repository_settings.SETTINGS_FILE]
        if left_out:
            remedy = "include_uncommitted (--include-uncommitted) starts from it."
            return [f"Uncommitted work is left out: {_format_names(left_out)}. {remedy}"]
    return []


def _format_names(names: list[str]) -> str:
    return text.reveal_invisible(text.on_one_line(", ".join(text.truncate_list(names, _NAMES_LISTED))))


async def _resolve_start(git: Git, ref: str) -> _StartPoint | None:
    # The branch is tried first, because git would prefer a tag of the same name.
    candidates = (ref,) if ref == "HEAD" else (f"refs/heads/{ref}", ref)
    for candidate in candidates:
        commit = await git.commit_of(candidate)
        if not commit:
            continue
        full_name = await checkout.branch_named(git, candidate)
        if full_name:
            return _StartPoint(ref=full_name.split("/", 2)[2], commit=commit)
        return _StartPoint(ref=commit, commit=commit)
    return None


def _invalid(hint: str) -> Refusal:
    return Refusal(Code.FOLDER_INVALID, hint)
