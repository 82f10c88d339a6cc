"""The fields with which a caller says what a task touches, and the look at the disk that pins them down."""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import anyio
from msgspec import Meta

from gateway.arguments import Arguments
from gateway.operations.fields import AbsolutePath, Instructions, ModelName, Slug, Title, line
from shared import paths, text
from shared.config import AgentName
from shared.errors import Code, Refusal
from shared.git import SNAPSHOT_HEADING, Git, GitError
from shared.home import Home
from shared.limits import REVIEW_BYTES, REVIEW_FILES, REVIEW_SIZE
from shared.tasks import spec

_EVIDENCE_BYTES = 98_304

Rules = Annotated[
    tuple[Annotated[str, line(1000)], ...], Meta(max_length=32, description="What a review must hold to.")
]
Ref = Annotated[str, line(200, "A commit, branch or tag, resolved when the task is stored.")]


class AccessPolicy(Arguments, frozen=True, kw_only=True):
    mode: Literal["read", "write"]
    scopes: Annotated[tuple[AbsolutePath, ...], Meta(max_length=32, description="What it reads, or writes.")] = ()
    resources: Annotated[
        tuple[Slug, ...], Meta(max_length=32, description="What only one task may use at a time.")
    ] = ()


class Ask(Arguments, frozen=True, kw_only=True):
    folder: AbsolutePath | None = None
    model: ModelName | None = None


class Evidence(Arguments, frozen=True, kw_only=True):
    source_path: AbsolutePath
    content: Annotated[str, Meta(max_length=_EVIDENCE_BYTES, pattern=r"^[^\x00]*$")]
    sha256: Annotated[str, Meta(min_length=64, max_length=64, description="Of the content as UTF-8, in hex.")]


class Target(Arguments, frozen=True, kw_only=True):
    repository: Annotated[AbsolutePath, Meta(description="An absolute path; by default, the task's folder.")] | None = (
        None
    )
    commit: Ref | None = None
    base: Annotated[str, line(200, "Adds the diff since the history left this ref.")] | None = None
    working_tree: Annotated[bool, Meta(description="Review a snapshot of uncommitted work in place of a commit.")] = (
        False
    )
    rules: Rules = ()


class Review(Target, frozen=True, kw_only=True):
    profile: Literal["repository_readonly_v1", "text_only_review_v1"] | None = None
    model: ModelName | None = None
    evidence: Annotated[tuple[Evidence, ...], Meta(max_length=128, description="All that a text review sees.")] = ()


class Reviewer(Arguments, frozen=True, kw_only=True):
    key: Slug
    title: Title
    instructions: Instructions
    provider: AgentName
    model: ModelName | None = None
    rules: Rules = ()


class ReviewBatch(Target, frozen=True, kw_only=True):
    reviews: Annotated[tuple[Reviewer, ...], Meta(min_length=1, max_length=5)]


async def real_path(path: str) -> str:
    return await anyio.to_thread.run_sync(os.path.realpath, path)


async def real_folder(folder: str) -> str:
    real = await real_path(folder)
    if not (_is_text(real) and await anyio.to_thread.run_sync(os.path.isdir, real)):
        raise Refusal(Code.FOLDER_INVALID)
    return real


async def resolve_access(given: AccessPolicy) -> spec.AccessPolicy:
    scopes = sorted({await real_path(scope) for scope in given.scopes})
    if not all(map(_is_text, scopes)):
        raise Refusal(Code.ACCESS_POLICY_INVALID, "access_policy.scopes: a real path is not UTF-8.")
    return spec.AccessPolicy(given.mode, tuple(scopes), tuple(sorted(set(given.resources))))


async def resolve_review(given: Review | ReviewBatch, folder: str, home: Home) -> tuple[str, spec.Review]:
    """The folder that the review is of, and the review with every ref made a commit."""
    if isinstance(given, Review) and (given.evidence or given.profile == "text_only_review_v1"):
        return folder, await _text_review(given)
    reviewers = tuple(
        spec.Reviewer(one.key, one.title, one.instructions, one.provider, one.model, one.rules)
        for one in (given.reviews if isinstance(given, ReviewBatch) else ())
    )
    if any(len({getattr(one, name) for one in reviewers}) < len(reviewers) for name in ("key", "title")):
        raise _invalid("review_batch.reviews: keys must differ, and so must titles.")
    if given.working_tree and given.commit not in (None, "HEAD"):
        raise _invalid("commit: leave it out with working_tree.")
    git = await repository_around(given.repository or folder, _invalid("repository: a git repository with a commit."))
    commit = await _commit(git, given.commit or "HEAD", "commit")
    base = snapshot_of = None
    if given.base is not None:
        base = await _parting(git, await _commit(git, given.base, "base"), commit)
    if given.working_tree:
        snapshot_of, base = commit, base or commit
        try:
            commit = await _snapshot(git, commit, home)
        except GitError:
            raise _invalid("working_tree: git could not read all of the working tree.") from None
    return str(git.root), spec.Review(commit, base, snapshot_of, given.rules, reviewers=reviewers)


async def repository_around(folder: str, otherwise: Refusal) -> Git:
    try:
        git = await Git.around(folder)
    except GitError:
        raise otherwise from None
    if not _is_text(str(git.root)) or await git.commit_of("HEAD") is None:
        raise otherwise
    return git


async def _text_review(given: Review) -> spec.Review:
    of_a_repository = given.repository or given.commit or given.base or given.working_tree
    if not given.evidence or of_a_repository or given.profile == "repository_readonly_v1":
        raise _invalid("review: text_only_review_v1 takes evidence, and repository_readonly_v1 takes a commit.")
    if sum(len(item.content.encode()) for item in given.evidence) > _EVIDENCE_BYTES:
        raise _invalid(f"review.evidence: at most {_EVIDENCE_BYTES} bytes in all.")
    evidence = []
    for position, item in enumerate(given.evidence):
        if hashlib.sha256(item.content.encode()).hexdigest() != item.sha256.lower():
            raise _invalid(f"review.evidence[{position}].sha256: it is not the hash of the content.")
        evidence.append(spec.Evidence(await real_path(item.source_path), item.content, item.sha256.lower()))
    return spec.Review(rules=given.rules, evidence=tuple(evidence))


async def _commit(git: Git, ref: str, field: str) -> str:
    if (commit := await git.commit_of(ref)) is None:
        raise _invalid(f"{field}: a commit, branch or tag that the repository has.")
    return commit


async def _parting(git: Git, base: str, commit: str) -> str:
    if parting := await git.find("merge-base", base, commit):
        return parting
    if await git.find("rev-parse", "--is-shallow-repository") == "true":
        raise _invalid("base: this shallow clone ends before the two histories meet. Run `git fetch --unshallow`.")
    raise _invalid("base: a commit, branch or tag that shares history with what is reviewed.")


async def _snapshot(repository: Git, parent: str, home: Home) -> str:
    changed = [*filter(_is_shown, await repository.uncommitted())]
    paths_to_store = [repository.root / path for path in set(changed) - await repository.filtered(changed)]
    if len(paths_to_store) > REVIEW_FILES or await anyio.to_thread.run_sync(_size_of, paths_to_store) > REVIEW_BYTES:
        raise _invalid(f"working_tree: more than {REVIEW_SIZE} is uncommitted. Add what is no source to .gitignore.")
    home.snapshots.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.snapshots) as draft:
        git = repository.with_objects_in(Path(draft))
        tree, left_out = await git.snapshot(_is_shown)
        omissions = dict.fromkeys(text.storable(paths.hidden_part(path) or _why_left_out(path)) for path in left_out)
        message = SNAPSHOT_HEADING + json.dumps(list(omissions))
        commit = await git.commit(tree, parent, message, even_if_empty=bool(omissions))
        if commit != parent and not home.snapshot(commit).exists():
            os.rename(draft, home.snapshot(commit))  # noqa: PTH104
    return commit


def _is_shown(path: str) -> bool:
    return paths.hidden_part(path) is None


def _size_of(files: list[Path]) -> int:
    total = 0
    for path in files:
        with suppress(OSError):
            total += path.lstat().st_size
    return total


def _why_left_out(path: str) -> str:
    return f"{path[:-1]} (nested repository)" if path.endswith("/") else f"{path} (needs a git filter)"


def _is_text(path: str) -> bool:
    return text.storable(path) == path


def _invalid(hint: str) -> Refusal:
    return Refusal(Code.REVIEW_INPUT_INVALID, hint)
