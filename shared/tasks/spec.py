"""A task's settings: everything that affects a run, but for the instructions.

Defaults are left out of the digest, so a field added later keeps stored approvals valid.
A default must therefore mean "absent", and never change.
"""

from enum import StrEnum
from typing import Literal, Self, TypeAlias

import msgspec
from msgspec import Struct

from shared.config import AgentName, ProviderName

Priority: TypeAlias = Literal["high", "normal", "low"]


class Profile(StrEnum):
    """What a run is allowed, and so how it is started."""

    ASK = "ask_readonly_v1"
    REPOSITORY_REVIEW = "repository_readonly_v1"
    TEXT_REVIEW = "text_only_review_v1"
    SCOPED_WRITE = "scoped_write_v1"
    UNRESTRICTED = "unrestricted"


READER_PROFILES = (Profile.ASK, Profile.REPOSITORY_REVIEW, Profile.TEXT_REVIEW)


class Part(Struct, frozen=True, omit_defaults=True):
    pass


class AccessPolicy(Part, frozen=True):
    mode: Literal["read", "write"]
    scopes: tuple[str, ...] = ()
    # Names of things that only one task may use at a time.
    resources: tuple[str, ...] = ()


class Evidence(Part, frozen=True):
    source_path: str
    content: str
    sha256: str


class Reviewer(Part, frozen=True):
    key: str
    title: str
    instructions: str
    provider: AgentName
    model: str | None = None
    rules: tuple[str, ...] = ()


class Review(Part, frozen=True):
    """Of a commit in the task's folder, or else of the evidence alone. With reviewers, it is a batch."""

    commit: str | None = None
    base: str | None = None
    # Set when `commit` is a snapshot of uncommitted work: the commit that the work lay on.
    snapshot_of: str | None = None
    rules: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    reviewers: tuple[Reviewer, ...] = ()


class Spec(Part, frozen=True):
    provider: ProviderName
    folder: str
    priority: Priority
    timeout_seconds: int
    model: str | None = None
    object: str | None = None
    scope: str | None = None
    effect: str | None = None
    planet: str | None = None
    agent: str | None = None
    responsibility: str | None = None
    access_policy: AccessPolicy | None = None
    review: Review | None = None
    worktree: bool = False

    @property
    def profile(self) -> Profile:
        if self.provider == "shell":
            return Profile.UNRESTRICTED
        if self.review is not None:
            return Profile.REPOSITORY_REVIEW if self.review.commit else Profile.TEXT_REVIEW
        if self.access_policy is not None and self.access_policy.mode == "read":
            return Profile.ASK
        return Profile.SCOPED_WRITE if self.access_policy or self.worktree else Profile.UNRESTRICTED

    @property
    def scopes(self) -> tuple[str, ...]:
        return self.access_policy.scopes if self.access_policy else ()

    @property
    def resources(self) -> tuple[str, ...]:
        return self.access_policy.resources if self.access_policy else ()

    @property
    def reviewers(self) -> tuple[Reviewer, ...]:
        return self.review.reviewers if self.review else ()

    def brief(self) -> dict[str, str]:
        """What the caller said about the work, beyond the instructions. The agent and the approver both read it."""
        names = ("object", "scope", "effect", "planet", "agent", "responsibility")
        return {name.capitalize(): value for name in names if (value := getattr(self, name))}

    def for_reviewer(self, reviewer: Reviewer) -> Self:
        assert self.review is not None
        review = msgspec.structs.replace(self.review, rules=self.review.rules + reviewer.rules, reviewers=())
        return msgspec.structs.replace(self, provider=reviewer.provider, model=reviewer.model, review=review)

    def relocated(self, moved: dict[str, str]) -> Self:
        """With some of its paths replaced."""
        access = self.access_policy
        if access is not None:
            access = msgspec.structs.replace(
                access, scopes=tuple(sorted({moved.get(path, path) for path in self.scopes}))
            )
        return msgspec.structs.replace(self, folder=moved.get(self.folder, self.folder), access_policy=access)
