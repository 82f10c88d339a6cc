"""A task, as it is stored."""

from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from shared import ids
from shared.clock import Instant
from shared.config import ProviderName
from shared.store import Record
from shared.tasks.states import Event, Status

Priority: TypeAlias = Literal["high", "normal", "low"]
Risk: TypeAlias = Literal["low", "high"]


class Spec(Struct, frozen=True, omit_defaults=True):
    """Everything that affects a run, but for the instructions. A revision copies it.

    Defaults are left out of the digest, so a field added later keeps stored approvals valid.
    A default must therefore mean "absent", and never change.
    """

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

    def brief(self) -> dict[str, str]:
        """What the caller said about the work, beyond the instructions. The agent and the approver both read it."""
        names = ("object", "scope", "effect", "planet", "agent", "responsibility")
        return {name.capitalize(): value for name in names if (value := getattr(self, name))}


class Content(Struct, frozen=True):
    """The part of a task that its author writes."""

    title: str
    instructions: str
    spec: Spec

    def digest(self, workspace: str) -> str:
        """What approval and consent are bound to. The title is outside it, so a title never reaches a prompt."""
        return ids.digest(workspace, self.instructions, self.spec)


_decode_spec = msgspec.json.Decoder(Spec).decode


class Task(Record, frozen=True, kw_only=True):
    id: str
    row_version: int
    workspace: str
    status: Status
    title: str
    search_text: str
    # The priority as a sort key: the most urgent is 0.
    urgency: int
    digest: str
    # A forecast, until a claim decides.
    risk: Risk
    origin_channel: str
    created_at: Instant
    updated_at: Instant
    revises_task_id: str | None = None
    revises_digest: str | None = None
    # The digest that a client queued, and the one that a person allowed to run.
    approved_digest: str | None = None
    authorized_digest: str | None = None
    # Set while the task waits for a person.
    waiting_since: Instant | None = None
    waiting_expires_at: Instant | None = None
    cancel_requested_at: Instant | None = None
    spec_json: str
    instructions: str

    @property
    def spec(self) -> Spec:
        return _decode_spec(self.spec_json)

    @property
    def content(self) -> Content:
        return Content(self.title, self.instructions, self.spec)


class TaskEvent(Record, frozen=True):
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
