"""A task's settings: everything that affects a run, except the instructions.

Defaults are left out of the digest, so a field that is added later keeps stored approvals valid. A default must
therefore mean "absent", and never change.
"""

from enum import StrEnum
from typing import Literal, Self, TypeAlias

import msgspec
from msgspec import Struct

from shared.installation.providers import RECORDS, SHELL, AcpEntry, AgentName, ProviderName
from shared.spend.remote import Ledger
from shared.tasks.schedule import Schedule

Priority: TypeAlias = Literal["high", "normal", "low"]
NotifyWhen: TypeAlias = Literal["completed", "delivery", "failed"]

DEFAULT_FIX_ROUNDS = 2
MAX_FIX_ROUNDS = 10
MAX_RIVALS = 5


class RunProfile(StrEnum):
    """What a run is allowed to do, which decides how it is started."""

    ASK = "ask_readonly_v1"
    REPOSITORY_REVIEW = "repository_readonly_v1"
    TEXT_REVIEW = "text_only_review_v1"
    SCOPED_WRITE = "scoped_write_v1"
    UNRESTRICTED = "unrestricted"


READER_PROFILES = (RunProfile.ASK, RunProfile.REPOSITORY_REVIEW, RunProfile.TEXT_REVIEW)


def split_agent(agent: str) -> tuple[str, str | None]:
    """Return the provider and the model of a fallback or a rival. A model's name may have colons of its own."""
    provider, _, model = agent.partition(":")
    return provider, model or None


class SpecPart(Struct, frozen=True, omit_defaults=True):
    """The base of a spec and its parts. Default values are not encoded, which keeps them out of the digest."""


class AccessPolicy(SpecPart, frozen=True):
    mode: Literal["read", "write"]
    scopes: tuple[str, ...] = ()
    # The names of things that only one task may use at a time.
    resources: tuple[str, ...] = ()


class Evidence(SpecPart, frozen=True):
    source_path: str
    content: str
    sha256: str


class Reviewer(SpecPart, frozen=True):
    key: str
    title: str
    instructions: str
    provider: AgentName
    model: str | None = None
    rules: tuple[str, ...] = ()


class Review(SpecPart, frozen=True):
    """A review of a commit in the task's folder, or else of the evidence alone. A review with reviewers is a batch."""

    commit: str | None = None
    base: str | None = None
    # If `commit` is a snapshot of uncommitted work, this is the commit that the work was based on.
    snapshot_of: str | None = None
    rules: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    reviewers: tuple[Reviewer, ...] = ()
    # The full name of the branch whose tip `commit` was, if it was given so. A recurring review follows that branch.
    branch: str | None = None

    @property
    def snapshot(self) -> str | None:
        """The reviewed commit, if it is a snapshot that only Solar has. No snapshot is made of a clean checkout."""
        return None if self.snapshot_of in (None, self.commit) else self.commit


class Dependency(SpecPart, frozen=True):
    task_id: str
    # That task's digest. It is kept up to date, so that an edit of that task counts as an edit of this one.
    digest: str


class Continuation(SpecPart, frozen=True):
    """The run whose conversation a follow-up task continues."""

    task_id: str
    # The attempt is None if that task had not finished. It is then a dependency too, and its last run is continued.
    attempt: int | None = None


class Uncommitted(SpecPart, frozen=True):
    """The user's uncommitted work, as it was when the task was stored."""

    # Only Solar has this commit, until a run starts from it.
    snapshot: str
    parent: str


class RepositorySettings(SpecPart, frozen=True):
    """The settings from `.solar.toml` and `.worktreeinclude` when the task was stored. They apply only in a sandbox."""

    setup: str | None = None
    # The paths in these two fields are relative to the top of the repository.
    borrow: tuple[str, ...] = ()
    included: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    check: str | None = None
    fix_rounds: int | None = None


class Spec(SpecPart, frozen=True):
    provider: ProviderName
    folder: str
    priority: Priority
    timeout_seconds: int
    model: str | None = None
    # The agents that take over at a usage limit, in order, each as `provider` or `provider:model`.
    fallback: tuple[str, ...] = ()
    # The next six are free-text labels for the agent and the approver. They grant and restrict nothing.
    object: str | None = None
    scope: str | None = None
    effect: str | None = None
    planet: str | None = None
    agent: str | None = None
    responsibility: str | None = None
    access_policy: AccessPolicy | None = None
    review: Review | None = None
    worktree: bool = False
    # The branch or commit that a worktree starts from. Without one, it is whatever is checked out at each run.
    from_ref: str | None = None
    include_uncommitted: bool = False
    # This is None if there was no uncommitted work.
    uncommitted: Uncommitted | None = None
    setup: str | None = None
    # The command whose status says whether a run is needed at all.
    only_if: str | None = None
    # The command by which Solar judges a worktree's commit, and how often the agent may try again if that fails.
    check: str | None = None
    fix_rounds: int | None = None
    # The agents that each do the work, as subtasks. The task's own run then only compares what they have done.
    rivals: tuple[str, ...] = ()
    # The hosts that a sandboxed run may reach beside its model, as `shared.tasks.hosts` spells them.
    hosts: tuple[str, ...] = ()
    web_search: bool = False
    repository_settings: RepositorySettings | None = None
    # The common git folder of an agent's worktree, by which trust names a repository.
    git_folder: str | None = None
    # The top of a repository above the folder, if a run may see what is committed in all of it.
    repository: str | None = None
    # Folders that proved too large to copy, and are shown as they are, with any secrets in them.
    uncopied: tuple[str, ...] = ()
    schedule: Schedule | None = None
    depends_on: tuple[Dependency, ...] = ()
    continues: Continuation | None = None
    # What the user has said since the agent last listened. The next run goes on with the task's own conversation.
    replies: tuple[str, ...] = ()
    retries: int = 0
    budget_usd: float | None = None
    project_id: str | None = None
    # The remote ledger that runs are charged to, or None for the embedded ledger.
    ledger: Ledger | None = None
    notify_when: tuple[NotifyWhen, ...] = ()
    # The label of the workers that may run the task. Without one, it runs on the machine where it was created.
    worker: str | None = None
    # What each of the task's ACP agents stood for in `config.toml` when the task was stored.
    acp_agents: tuple[AcpEntry, ...] = ()

    @property
    def acp_agent(self) -> AcpEntry | None:
        return next((entry for entry in self.acp_agents if entry.name == self.provider), None)

    @property
    def priced_as(self) -> str:
        """The name by which the ledger finds the prices of the task's calls."""
        vendor = self.acp_agent.record.vendor if self.acp_agent else None
        return vendor or self.provider

    @property
    def profile(self) -> RunProfile:
        if self.provider == SHELL:
            return RunProfile.UNRESTRICTED
        if self.rivals:
            return RunProfile.TEXT_REVIEW
        if self.review is not None:
            return RunProfile.REPOSITORY_REVIEW if self.review.commit else RunProfile.TEXT_REVIEW
        if self.access_policy is not None and self.access_policy.mode == "read":
            return RunProfile.ASK
        return RunProfile.SCOPED_WRITE if self.access_policy or self.worktree else RunProfile.UNRESTRICTED

    @property
    def agent_choices(self) -> tuple[str, ...]:
        """The task's own provider and then its fallbacks, by the names under which their usage limits are kept."""
        return self.provider, *self.fallback

    @property
    def scopes(self) -> tuple[str, ...]:
        return self.access_policy.scopes if self.access_policy else ()

    @property
    def resources(self) -> tuple[str, ...]:
        return self.access_policy.resources if self.access_policy else ()

    @property
    def reviewers(self) -> tuple[Reviewer, ...]:
        return self.review.reviewers if self.review else ()

    @property
    def provider_and_model(self) -> str:
        return f"{self.provider}:{self.model}" if self.model else self.provider

    @property
    def has_subtasks(self) -> bool:
        return bool(self.reviewers or self.rivals)

    @property
    def recurrence(self) -> Schedule | None:
        return self.schedule if self.schedule and self.schedule.recurring else None

    @property
    def may_ask(self) -> bool:
        """Whether the agent may end with a question. A review gives its findings, and a recurrence must not stall."""
        return self.provider != SHELL and self.review is None and self.recurrence is None and not self.rivals

    @property
    def snapshot(self) -> str | None:
        """The commit of uncommitted work that the task's runs need, and that only Solar has."""
        if self.uncommitted is not None:
            return self.uncommitted.snapshot
        return self.review.snapshot if self.review else None

    @property
    def checkout(self) -> str:
        """A path in the task's repository. The folder may exist only on the branch that a worktree starts from."""
        return self.repository or self.folder

    def from_repository(self, *, sandboxed: bool) -> RepositorySettings:
        """Return the repository's own settings for a sandboxed run, and empty settings for any other.

        Outside the sandbox, a cloned repository must not start any command or be given any file.
        """
        if sandboxed and self.repository_settings:
            return self.repository_settings
        return RepositorySettings()

    def setup_command(self, *, sandboxed: bool) -> str | None:
        return self.setup or self.from_repository(sandboxed=sandboxed).setup

    def check_command(self, *, sandboxed: bool) -> str | None:
        return self.check or self.from_repository(sandboxed=sandboxed).check

    def allowed_fix_rounds(self, *, sandboxed: bool) -> int:
        """Return how often a failed check goes back to the agent. A script would only do the same again."""
        if self.provider == SHELL:
            return 0
        choices = (self.fix_rounds, self.from_repository(sandboxed=sandboxed).fix_rounds, DEFAULT_FIX_ROUNDS)
        return next(choice for choice in choices if choice is not None)

    def allowed_hosts(self, *, sandboxed: bool) -> tuple[str, ...]:
        """Return the task's own hosts, or else its repository's."""
        return self.hosts or self.from_repository(sandboxed=sandboxed).hosts

    def destination(self, made_on: str) -> str:
        """Return the label or the machine whose worker takes the task."""
        return self.worker or made_on

    def brief(self) -> dict[str, str]:
        """Return what the caller said about the work beyond the instructions, for the agent and the approver."""
        names = ("object", "scope", "effect", "planet", "agent", "responsibility")
        values = {name.capitalize(): getattr(self, name) for name in names}
        return {label: value for label, value in values.items() if value}

    @property
    def named_providers(self) -> dict[str, list[ProviderName]]:
        """Return every provider that may work on the task, by the setting that names it."""
        return {
            "provider": [self.provider],
            "fallback": [split_agent(agent)[0] for agent in self.fallback],
            "rivals": [split_agent(agent)[0] for agent in self.rivals],
            "review.reviewers": [reviewer.provider for reviewer in self.reviewers],
        }

    @property
    def providers(self) -> list[ProviderName]:
        return [name for names in self.named_providers.values() for name in names]

    @property
    def unmetered_agents(self) -> list[ProviderName]:
        """Return those of its agents whose calls to their model Solar cannot read."""
        records = RECORDS | {entry.name: entry.record for entry in self.acp_agents}
        known = (records[name] for name in dict.fromkeys(self.providers) if name in records)
        return [record.name for record in known if record.vendor and not record.has_readable_api]

    def for_reviewer(self, reviewer: Reviewer) -> Self:
        assert self.review is not None
        review = msgspec.structs.replace(self.review, rules=self.review.rules + reviewer.rules, reviewers=())
        spec = msgspec.structs.replace(self, provider=reviewer.provider, model=reviewer.model, fallback=())
        return msgspec.structs.replace(spec, review=review, schedule=None, continues=None)

    def for_fallback(self, fallback: str) -> Self:
        provider, model = split_agent(fallback)
        return msgspec.structs.replace(self, provider=provider, model=model)

    def for_rival(self, rival: str) -> Self:
        provider, model = split_agent(rival)
        return msgspec.structs.replace(self, provider=provider, model=model, rivals=(), schedule=None)

    def for_follow_up(self, *, keep_access: bool) -> Self:
        """Return the settings that carry over to the next turn of a conversation."""
        review = msgspec.structs.replace(self.review, reviewers=()) if self.review else None
        spec = msgspec.structs.replace(self, review=review, schedule=None, depends_on=(), continues=None, replies=())
        spec = msgspec.structs.replace(spec, only_if=None)
        if keep_access:
            return spec
        spec = msgspec.structs.replace(spec, worktree=False, setup=None, check=None, fix_rounds=None)
        return msgspec.structs.replace(spec, access_policy=None, review=None, hosts=(), web_search=False)

    def relocated(self, moved: dict[str, str]) -> Self:
        """Return the spec with its folder and scopes replaced, where `moved` maps them to new paths."""
        access = self.access_policy
        if access is not None:
            scopes = {moved.get(path, path) for path in self.scopes}
            access = msgspec.structs.replace(access, scopes=tuple(sorted(scopes)))
        return msgspec.structs.replace(self, folder=moved.get(self.folder, self.folder), access_policy=access)
