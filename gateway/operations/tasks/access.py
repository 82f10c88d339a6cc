"""The arguments that say what a task reads, writes or reviews, and how they are resolved against the disk."""

import hashlib
import os
from typing import Annotated, Literal

import anyio
from msgspec import Meta

from gateway.calls.arguments import Arguments
from gateway.operations.fields import AbsolutePath, Instructions, ModelName, Slug, Title, line
from gateway.operations.tasks import checkout
from shared.base.errors import Code, Refusal
from shared.git.commands import Git
from shared.installation.home import Home
from shared.installation.providers import AgentName
from shared.tasks import spec

_MAX_EVIDENCE_BYTES = 98_304

ReviewRules = Annotated[
    tuple[Annotated[str, line(1000)], ...], Meta(max_length=32, description="What a review must hold to.")
]
GitRef = Annotated[str, line(200, "A commit, branch or tag, resolved when the task is stored.")]


class AccessArguments(Arguments, frozen=True, kw_only=True):
    mode: Literal["read", "write"]
    scopes: Annotated[tuple[AbsolutePath, ...], Meta(max_length=32, description="What it reads, or writes.")] = ()
    resources: Annotated[
        tuple[Slug, ...], Meta(max_length=32, description="What only one task may use at a time.")
    ] = ()


class AskArguments(Arguments, frozen=True, kw_only=True):
    folder: AbsolutePath | None = None
    model: ModelName | None = None


class EvidenceArguments(Arguments, frozen=True, kw_only=True):
    source_path: AbsolutePath
    content: Annotated[str, Meta(max_length=_MAX_EVIDENCE_BYTES, pattern=r"^[^\x00]*$")]
    sha256: Annotated[str, Meta(min_length=64, max_length=64, description="Of the content as UTF-8, in hex.")]


class ReviewTarget(Arguments, frozen=True, kw_only=True):
    """The fields that a single review and a batch share: which commit is reviewed, and by what rules."""

    repository: Annotated[AbsolutePath, Meta(description="An absolute path; by default, the task's folder.")] | None = (
        None
    )
    commit: GitRef | None = None
    base: Annotated[str, line(200, "Adds the diff since the history left this ref.")] | None = None
    working_tree: Annotated[bool, Meta(description="Review a snapshot of uncommitted work in place of a commit.")] = (
        False
    )
    rules: ReviewRules = ()


class ReviewArguments(ReviewTarget, frozen=True, kw_only=True):
    profile: Literal["repository_readonly_v1", "text_only_review_v1"] | None = None
    model: ModelName | None = None
    evidence: Annotated[
        tuple[EvidenceArguments, ...], Meta(max_length=128, description="All that a text review sees.")
    ] = ()


class ReviewerArguments(Arguments, frozen=True, kw_only=True):
    key: Slug
    title: Title
    instructions: Instructions
    provider: AgentName
    model: ModelName | None = None
    rules: ReviewRules = ()


class ReviewBatch(ReviewTarget, frozen=True, kw_only=True):
    reviews: Annotated[tuple[ReviewerArguments, ...], Meta(min_length=1, max_length=5)]


async def real_path(path: str) -> str:
    return await anyio.to_thread.run_sync(os.path.realpath, path)


async def real_folder(folder: str) -> str:
    real = await real_path(folder)
    if not (checkout.is_utf8(real) and await anyio.to_thread.run_sync(os.path.isdir, real)):
        raise Refusal(Code.FOLDER_INVALID)
    return real


async def resolve_access(arguments: AccessArguments) -> spec.AccessPolicy:
    scopes = sorted({await real_path(scope) for scope in arguments.scopes})
    if not all(map(checkout.is_utf8, scopes)):
        raise Refusal(Code.ACCESS_POLICY_INVALID, "access_policy.scopes: a real path is not UTF-8.")
    return spec.AccessPolicy(arguments.mode, tuple(scopes), tuple(sorted(set(arguments.resources))))


async def resolve_review(review: ReviewArguments | ReviewBatch, folder: str, home: Home) -> tuple[str, spec.Review]:
    """Return the folder that is to be reviewed, and the review with every ref resolved to a commit."""
    if isinstance(review, ReviewArguments) and (review.evidence or review.profile == "text_only_review_v1"):
        return folder, await _resolve_text_review(review)
    reviewers = _reviewers_of(review) if isinstance(review, ReviewBatch) else ()
    if review.working_tree and review.commit not in (None, "HEAD"):
        raise _invalid("commit: leave it out with working_tree.")
    no_repository = _invalid("repository: a git repository with a commit.")
    git = await checkout.find_repository(review.repository or folder, no_repository)
    if await git.commit_of("HEAD") is None:
        raise no_repository
    commit = await _resolve_commit(git, review.commit or "HEAD", "commit")
    base = None
    if review.base is not None:
        base = await _merge_base(git, await _resolve_commit(git, review.base, "base"), commit)
    await checkout.require_fetched(git, Code.REVIEW_INPUT_INVALID, commit, base)
    snapshot_of = None
    branch = None if review.working_tree else await checkout.branch_named(git, review.commit or "HEAD")
    if review.working_tree:
        snapshot_of = commit
        base = base or commit
        commit, _ = await checkout.take_snapshot(git, commit, home, Code.REVIEW_INPUT_INVALID)
    resolved = spec.Review(
        commit=commit, base=base, snapshot_of=snapshot_of, rules=review.rules, reviewers=reviewers, branch=branch
    )
    return str(git.root), resolved


def _reviewers_of(batch: ReviewBatch) -> tuple[spec.Reviewer, ...]:
    keys = {review.key for review in batch.reviews}
    titles = {review.title for review in batch.reviews}
    if len(keys) < len(batch.reviews) or len(titles) < len(batch.reviews):
        raise _invalid("review_batch.reviews: keys must differ, and so must titles.")
    return tuple(
        spec.Reviewer(
            key=review.key,
            title=review.title,
            instructions=review.instructions,
            provider=review.provider,
            model=review.model,
            rules=review.rules,
        )
        for review in batch.reviews
    )


async def _resolve_text_review(review: ReviewArguments) -> spec.Review:
    names_a_repository = review.repository or review.commit or review.base or review.working_tree
    if not review.evidence or names_a_repository or review.profile == "repository_readonly_v1":
        raise _invalid("review: text_only_review_v1 takes evidence, and repository_readonly_v1 takes a commit.")
    if sum(len(item.content.encode()) for item in review.evidence) > _MAX_EVIDENCE_BYTES:
        raise _invalid(f"review.evidence: at most {_MAX_EVIDENCE_BYTES} bytes in all.")
    evidence = []
    for position, item in enumerate(review.evidence):
        if hashlib.sha256(item.content.encode()).hexdigest() != item.sha256.lower():
            raise _invalid(f"review.evidence[{position}].sha256: it is not the hash of the content.")
        evidence.append(spec.Evidence(await real_path(item.source_path), item.content, item.sha256.lower()))
    return spec.Review(rules=review.rules, evidence=tuple(evidence))


async def _resolve_commit(git: Git, ref: str, field: str) -> str:
    commit = await git.commit_of(ref)
    if commit is None:
        raise _invalid(f"{field}: a commit, branch or tag that the repository has.")
    return commit


async def _merge_base(git: Git, base: str, commit: str) -> str:
    merge_base = await git.find("merge-base", base, commit)
    if merge_base:
        return merge_base
    if await git.find("rev-parse", "--is-shallow-repository") == "true":
        raise _invalid("base: this shallow clone ends before the two histories meet. Run `git fetch --unshallow`.")
    raise _invalid("base: a commit, branch or tag that shares history with what is reviewed.")


def _invalid(hint: str) -> Refusal:
    return Refusal(Code.REVIEW_INPUT_INVALID, hint)
