"""A task, as it is stored."""

from enum import StrEnum
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from shared.base import ids
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.store import Record
from shared.store.salvage import salvage
from shared.tasks import stored_spec
from shared.tasks.spec import READER_PROFILES, RunProfile, Spec
from shared.tasks.states import Event, Status

Risk: TypeAlias = Literal["low", "high"]


class Parking(StrEnum):
    """Why a queued task is out of the line. A wait for a person's consent is kept apart, in `waiting_since`."""

    SUBTASKS = "subtasks"
    PRE_START = "pre_start_hook"
    SCHEDULE = "outside_schedule"
    DEPENDENCY = "blocked_by_dependency"
    RETRY = "retry_backoff"
    USAGE_LIMIT = "usage_limit"
    BUDGET = "budget"
    LEDGER = "remote_ledger"
    NEWER_WORKER = "needs_newer_worker"
    FAULT = "worker_fault"
    ANSWER = "needs_answer"


BUDGET_WAITS = (Parking.BUDGET, Parking.LEDGER)


class Attention(StrEnum):
    """What a task's last result still asks of the user. A failure and a question show in the task's status instead."""

    TO_LAND = "to_land"
    UNREAD = "unread"


class Content(Struct, frozen=True):
    """The part of a task that its author writes."""

    title: str
    instructions: str
    spec: Spec

    def digest(self, workspace: str) -> str:
        """Return the digest that approval and consent are bound to.

        The title is not covered, which is why a title must never reach a prompt.
        """
        return ids.digest((workspace, self.instructions, self.spec))


class Task(Record, frozen=True, kw_only=True, dict=True):
    id: str
    row_version: int
    workspace: str
    # The machine on which the task was created.
    machine: str = ""
    # The machine or label whose worker takes the task. It comes from the spec, unless the task has been sent to the
    # machine that has its conversation.
    runs_on: str = ""
    status: Status
    last_event: Event = Event.CREATED
    title: str
    search_text: str
    # The priority as a sort key: the most urgent is 0.
    urgency: int
    digest: str
    profile: RunProfile
    # The next five fields are a forecast until a claim decides them.
    risk: Risk
    risk_reason: str
    sandboxed: bool
    # Whether it is to reach only its model and its allowed hosts, and to hold no key.
    sealed: bool = False
    # The most that a run may cost if a person allows it. A script costs nothing.
    cap_nanodollars: int | None
    origin_channel: str
    created_at: Instant
    updated_at: Instant
    # This time orders the tasks of one priority. A recurring task goes to the back after each run.
    in_line_since: Instant
    revises_task_id: str | None = None
    revises_digest: str | None = None
    # The digest that a client queued, and the one that a person allowed to run.
    approved_digest: str | None = None
    authorized_digest: str | None = None
    # These are set while the task waits for a person's consent.
    waiting_since: Instant | None = None
    waiting_expires_at: Instant | None = None
    parked_for: Parking | None = None
    parked_until: Instant | None = None
    # When a claim first passed over the task because it conflicted with another.
    blocked_since: Instant | None = None
    cancel_requested_at: Instant | None = None
    # A batch that is queued again may get new reviewers. The round tells them apart from the earlier ones.
    subtask_round: int | None = None
    parent_id: str | None = None
    parent_round: int | None = None
    # The occurrence that is next or under way, and the latest that was begun or skipped.
    occurrence_at: Instant | None = None
    last_occurrence_at: Instant | None = None
    # Whether an extra occurrence is next or under way. `occurrence_at` is then the scheduled one that comes after it.
    is_extra: bool = False
    # Whether an extra occurrence was asked for while another was under way.
    extra_follows: bool = False
    completed_runs: int = 0
    failures_in_a_row: int = 0
    # These two are counted within the current occurrence.
    retries_used: int = 0
    deferrals: int = 0
    # The attempt whose result is the task's result. A run that will be retried does not count.
    result_attempt: int | None = None
    attention: Attention | None = None
    spec_json: str
    instructions: str

    @cached_property
    def _stored_spec(self) -> stored_spec.StoredSpec:
        return stored_spec.read(self.spec_json)

    @property
    def spec(self) -> Spec:
        """The task's complete settings.

        Reading this refuses if any setting is unknown, so that nothing runs or rewrites the task without that setting.
        """
        self.require_understood()
        return self._stored_spec.known

    @property
    def known_spec(self) -> Spec:
        """The settings that this version knows. Use them to show a task or to close its run, never to start one."""
        return self._stored_spec.known

    @property
    def unknown_settings(self) -> tuple[str, ...]:
        return self._stored_spec.unknown

    def require_understood(self) -> None:
        if self.unknown_settings:
            raise Refusal(Code.TASK_TOO_NEW, f"It is task {self.id[:8]}. {Code.TASK_TOO_NEW.hint}")

    @property
    def consent_digest(self) -> str:
        """A value that covers all that consent depends on: the content, the cap, and how the run is confined."""
        parts = (
            self.digest,
            self.cap_nanodollars,
            "sandboxed" if self.sandboxed else None,
            "sealed" if self.sealed else None,
        )
        return "-".join(str(part) for part in parts if part)

    @property
    def is_authorized(self) -> bool:
        return self.authorized_digest == self.digest

    @property
    def is_rival(self) -> bool:
        return self.parent_id is not None and self.known_spec.worktree

    @property
    def answers_to_its_user(self) -> bool:
        """Whether its ending is news for the user. A subtask's goes to its parent, until the user has replied to it."""
        return self.parent_id is None or bool(self.known_spec.replies)

    @property
    def needs_answer(self) -> bool:
        return self.parked_for is Parking.ANSWER

    @property
    def waits_for_budget(self) -> bool:
        return self.parked_for in BUDGET_WAITS

    @property
    def is_steered(self) -> bool:
        """Whether a reply has come during the run, which is therefore to stop so that another can begin."""
        return self.status is Status.ACTIVE and self.last_event is Event.REPLIED

    @property
    def has_private_home(self) -> bool:
        """Whether the run gets a private home folder.

        A reader gets one even without a sandbox, so that the user's hooks and MCP servers do not start.
        """
        return self.sandboxed or self.profile in READER_PROFILES

    @property
    def pending_occurrence(self) -> Instant | None:
        """The scheduled occurrence that the task waits to begin. A retry and an extra occurrence wait for none."""
        return None if self.is_extra or self.occurrence_at == self.last_occurrence_at else self.occurrence_at

    @property
    def content(self) -> Content:
        return Content(self.title, self.instructions, self.spec)

    def as_run_by(self, fallback: str | None) -> Self:
        """Return the task with a fallback's provider and model in place of its own. Never store the result's spec."""
        if fallback is None or self.unknown_settings:
            return self
        return replace(self, spec_json=as_json(self.spec.for_fallback(fallback)))


# The values that stand in for columns that cannot be read.
_STAND_INS = {
    "status": Status.ERROR,
    "last_event": Event.CREATED,
    "profile": "unrestricted",
    "risk": "high",
    "parked_for": Parking.NEWER_WORKER,
    # Queries treat a task with any value in these columns as waiting, so the columns must not read as None.
    "waiting_since": 1,
    "waiting_expires_at": 1,
    "parked_until": 1,
}


class SalvagedTask(Task, frozen=True, kw_only=True):
    """A task with columns that cannot be read. They count as unknown settings, so it is shown but never started."""

    unreadable_columns: tuple[str, ...]

    @classmethod
    def from_row(cls, row: tuple[Any, ...]) -> Self:
        values, unreadable = salvage(Task, row, _STAND_INS)
        return cls(**values, unreadable_columns=unreadable)

    @property
    def unknown_settings(self) -> tuple[str, ...]:
        return self.unreadable_columns + self._stored_spec.unknown


class TaskEvent(Record, frozen=True):
    """One change in a task's history."""

    task_id: str
    row_version: int
    at: Instant
    event: Event
    from_status: Status | None
    to_status: Status
    actor: str
    trace_id: str
    digest: str
    note: str | None
