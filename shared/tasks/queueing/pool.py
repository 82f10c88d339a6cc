"""Which tasks may run at the same time. This module only compares footprints, and never touches the store."""

from typing import Self

from msgspec import Struct

from shared.base import paths
from shared.installation.providers import ProviderName
from shared.tasks.model import Task
from shared.tasks.queueing.policy import Policy
from shared.tasks.spec import READER_PROFILES


class Blocker(Struct, frozen=True):
    """Why a queued task is not running."""

    reason: str
    detail: str
    task_id: str | None = None


class Footprint(Struct, frozen=True):
    """What a task touches while it runs."""

    task_id: str
    workspace: str
    provider: ProviderName
    # The task needs its workspace to itself.
    alone: bool
    writes: bool
    scopes: tuple[str, ...]
    resources: frozenset[str]

    @classmethod
    def of(cls, task: Task, policy: Policy) -> Self:
        spec = task.known_spec
        if spec.profile in READER_PROFILES:
            alone = not (task.sandboxed and spec.profile in policy.enabled_reader_profiles)
        else:
            alone = spec.access_policy is None and not spec.worktree
        # A review works in a private copy and a worktree task in its own worktree, so neither has scopes that another
        # task could overlap.
        in_place = spec.access_policy is not None and spec.review is None and not spec.worktree
        writes = spec.access_policy is not None and spec.access_policy.mode == "write"
        scopes = (spec.scopes or (spec.folder,)) if in_place else ()
        resources = frozenset(map(str.lower, spec.resources))
        return cls(
            task_id=task.id,
            workspace=task.workspace,
            provider=spec.provider,
            alone=alone,
            writes=writes,
            scopes=scopes,
            resources=resources,
        )

    def conflict(self, other: "Footprint") -> Blocker | None:
        if self.workspace == other.workspace and self.alone:
            return Blocker("exclusive_needs_idle", "It runs alone, and its workspace is busy.", other.task_id)
        if self.workspace == other.workspace and other.alone:
            return Blocker("blocked_by_exclusive", "A task that runs alone has the workspace.", other.task_id)
        resource_conflict = self.resource_conflict(other)
        if resource_conflict:
            return resource_conflict
        if (self.writes or other.writes) and any(paths.overlap(a, b) for a in self.scopes for b in other.scopes):
            return Blocker(
                "scope_conflict", "Its scopes overlap another task's, and one of the two writes.", other.task_id
            )
        return None

    def resource_conflict(self, other: "Footprint") -> Blocker | None:
        shared = self.resources & other.resources
        if shared:
            return Blocker(f"resource:{min(shared)}", "Another task holds this resource.", other.task_id)
        return None


class Pool(Struct):
    """The runs that take up places on one machine, and the policy that limits them."""

    policy: Policy
    running: list[Footprint]
    # The tasks ahead in line that have been blocked for too long. No task that conflicts with one of them may start.
    overdue: list[Footprint] = []

    @property
    def is_full(self) -> bool:
        return len(self.running) >= self.policy.global_capacity

    def is_held_exclusively(self, workspace: str) -> bool:
        return any(other.alone and other.workspace == workspace for other in self.running)

    def conflict(self, wanted: Footprint) -> Blocker | None:
        for other in self.running:
            blocker = wanted.conflict(other)
            if blocker:
                return blocker
        for other in self.overdue:
            if wanted.conflict(other):
                return Blocker(
                    "drain_barrier", "A task that conflicts with it has waited longer, and goes first.", other.task_id
                )
        return None

    def shortage(self, wanted: Footprint) -> Blocker | None:
        """Return a blocker if the pool, or the task's provider, has no free place."""
        if self.is_full:
            return Blocker("global_capacity", f"All {self.policy.global_capacity} places in the pool are taken.")
        limit = self.policy.provider_capacity.get(wanted.provider)
        if limit is not None and sum(other.provider == wanted.provider for other in self.running) >= limit:
            return Blocker("provider_capacity", f"The provider {wanted.provider} is at its limit of {limit}.")
        return None
