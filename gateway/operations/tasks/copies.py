"""Pinning down what a task's private copy will be made from, so that what a person approves is what runs."""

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
    """Each field is the task's setting of the same name."""

    from_ref: str | None = None
    include_uncommitted: bool = False
    uncommitted: Uncommitted | None = None
    repository_settings: RepositorySettings | None = None
    repository: str | None = None
    uncopied: tuple[str, ...] = ()


async def pin_origin(spec: Spec, call: Call, *, keeps_start: bool) -> tuple[CopyOrigin, list[str]]:
    """Also returns what the caller should be told. With `keeps_start`, the spec's own start is already pinned."""
    if not spec.worktree:
        return CopyOrigin(repository=_repository_above(spec, call)), []
    git = await checkout.find_repository(spec.checkout if keeps_start else spec.folder, _invalid(_NO_REPOSITORY))
    source, notes = CopyOrigin(spec.from_ref, spec.include_uncommitted, spec.uncommitted), []
    source.repository = str(git.root) if str(git.root) != spec.folder else None
    if not keeps_start:
        notes += await _pin_start(source, git, call)
    if spec.provider != SHELL:
        settings, remarks = await repository_settings.read(git)
        source.repository_settings = settings if settings != RepositorySettings() else None
        notes += remarks
    return source, notes


def _repository_above(spec: Spec, call: Call) -> str | None:
    """A reader runs unasked, so it stays in its folder if the workspace was pinned."""
    if spec.profile is RunProfile.SCOPED_WRITE or (spec.profile is RunProfile.ASK and not call.caller.is_pinned):
        root = repositories.root_around(spec.folder, paths.user_home())
        if root != spec.folder and not spec.worker:
            return root
    return None


async def _pin_start(source: CopyOrigin, git: Git, call: Call) -> list[str]:
    checked_out = await _resolve_start(git, "HEAD")
    start = await _resolve_start(git, source.from_ref) if source.from_ref else checked_out
    if start is None:
        raise _invalid(
            "from_ref: a branch, tag or commit that the repository has." if source.from_ref else _NO_REPOSITORY
        )
    source.from_ref, commit = start
    source.uncommitted = None
    await checkout.require_fetched(git, Code.FOLDER_INVALID, commit)
    if source.include_uncommitted:
        if checked_out is None or commit != checked_out[1]:
            raise _invalid("include_uncommitted: that work lies on the commit that is checked out. Leave out from_ref.")
        snapshot, omissions = await checkout.take_snapshot(git, commit, call.home, Code.FOLDER_INVALID)
        source.uncommitted = Uncommitted(snapshot, commit) if snapshot != commit else None
        return [f"The snapshot of uncommitted work lacks: {_format_names(omissions)}."] if omissions else []
    if start == checked_out and (left_out := await checkout.uncommitted_paths(git, call.home)):
        remedy = "include_uncommitted (--include-uncommitted) starts from it."
        return [f"Uncommitted work is left out: {_format_names(left_out)}. {remedy}"]
    return []


def _format_names(names: list[str]) -> str:
    return text.visible(text.on_one_line(", ".join(text.first_of(names, _NAMES_LISTED))))


async def _resolve_start(git: Git, ref: str) -> tuple[str, str] | None:
    """What to store for a ref, and its commit. A branch keeps its name, and anything else becomes its commit."""
    # Git would take a tag of the same name first.
    for candidate in (ref,) if ref == "HEAD" else (f"refs/heads/{ref}", ref):
        if commit := await git.commit_of(candidate):
            full_name = await git.find("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", candidate)
            if full_name and full_name.startswith(("refs/heads/", "refs/remotes/")) and "\ufffd" not in full_name:
                return full_name.split("/", 2)[2], commit
            return commit, commit
    return None


def _invalid(hint: str) -> Refusal:
    return Refusal(Code.FOLDER_INVALID, hint)
