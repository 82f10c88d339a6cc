"""The transition table. Every change to a task is one of these events, from one of these statuses."""

from enum import StrEnum

from shared.base.errors import Code, Refusal


class Status(StrEnum):
    DRAFT = "draft"
    PLANNED = "planned"
    QUEUED = "queued"
    ACTIVE = "active"
    COMPLETED = "completed"
    ERROR = "error"
    CANCELLED = "cancelled"
    ARCHIVED = "archived"


class Event(StrEnum):
    CREATED = "created"
    RENAMED = "renamed"
    EDITED = "edited"
    PLANNED = "planned"
    APPROVED = "approved"
    WITHDRAWN = "withdrawn"
    AUTHORIZED = "authorized"
    DENIED = "denied"
    WAIT_EXPIRED = "wait_expired"
    REASSESSED = "reassessed"
    DEPENDENCY_EDITED = "dependency_edited"
    SKIPPED = "skipped"
    EXTRA_RUN_REQUESTED = "extra_run_requested"
    FANNED_OUT = "fanned_out"
    CLAIMED = "claimed"
    HANDED_BACK = "handed_back"
    CANCEL_REQUESTED = "cancel_requested"
    CANCELLED = "cancelled"
    COMPLETED = "completed"
    FAILED = "failed"
    RETRIED = "retried"
    DEFERRED = "deferred"
    RECURRED = "recurred"
    REQUEUED = "requeued"
    ASKED = "asked"
    REPLIED = "replied"
    STEERED = "steered"
    ARCHIVED = "archived"
    LANDED = "landed"
    DISCARDED = "discarded"

    @property
    def in_words(self) -> str:
        """The event as a history shows it. To a person, approving means giving consent, which is another step."""
        return "Queued" if self is Event.APPROVED else self.replace("_", " ").capitalize()


DRAFT, PLANNED, QUEUED, ACTIVE, COMPLETED, ERROR, CANCELLED, ARCHIVED = Status

_PUT_AWAY = dict.fromkeys((DRAFT, PLANNED, COMPLETED, ERROR, CANCELLED), ARCHIVED)

TRANSITIONS: dict[Event, dict[Status, Status]] = {
    Event.RENAMED: {DRAFT: DRAFT, PLANNED: DRAFT, QUEUED: QUEUED},
    Event.EDITED: {DRAFT: DRAFT, PLANNED: DRAFT, QUEUED: DRAFT},
    Event.PLANNED: {DRAFT: PLANNED},
    Event.APPROVED: {DRAFT: QUEUED, PLANNED: QUEUED},
    Event.WITHDRAWN: {QUEUED: DRAFT, ERROR: DRAFT},
    Event.AUTHORIZED: {QUEUED: QUEUED},
    Event.DENIED: {QUEUED: DRAFT},
    Event.WAIT_EXPIRED: {QUEUED: DRAFT},
    Event.REASSESSED: {QUEUED: QUEUED},
    Event.DEPENDENCY_EDITED: {DRAFT: DRAFT, PLANNED: DRAFT, QUEUED: DRAFT, ERROR: ERROR},
    Event.SKIPPED: {QUEUED: QUEUED},
    Event.EXTRA_RUN_REQUESTED: {QUEUED: QUEUED, ACTIVE: ACTIVE},
    Event.FANNED_OUT: {QUEUED: QUEUED},
    Event.CLAIMED: {QUEUED: ACTIVE},
    Event.HANDED_BACK: {ACTIVE: QUEUED},
    Event.CANCEL_REQUESTED: {ACTIVE: ACTIVE},
    Event.CANCELLED: {QUEUED: CANCELLED, ACTIVE: CANCELLED},
    Event.COMPLETED: {ACTIVE: COMPLETED},
    Event.FAILED: {ACTIVE: ERROR},
    Event.RETRIED: {ACTIVE: QUEUED},
    Event.DEFERRED: {ACTIVE: QUEUED},
    Event.RECURRED: {ACTIVE: QUEUED},
    Event.REQUEUED: {ERROR: QUEUED},
    Event.ASKED: {ACTIVE: QUEUED},
    Event.REPLIED: {ACTIVE: ACTIVE, **dict.fromkeys((DRAFT, QUEUED, COMPLETED, ERROR, CANCELLED), QUEUED)},
    Event.STEERED: {ACTIVE: QUEUED},
    Event.ARCHIVED: _PUT_AWAY,
    Event.LANDED: {**_PUT_AWAY, QUEUED: ARCHIVED},
    Event.DISCARDED: {**_PUT_AWAY, ARCHIVED: ARCHIVED},
}

# A task in one of these statuses moves on without any further call.
UNDER_WAY = (QUEUED, ACTIVE)
FINISHED = (COMPLETED, ERROR, CANCELLED, ARCHIVED)


def status_after(event: Event, status: Status) -> Status:
    """Return the status that an event leads to from this status. Refuse if the table has no such transition."""
    allowed = TRANSITIONS[event]
    if status not in allowed:
        raise Refusal(Code.TASK_STATE_REFUSED, f"Its status is {status}. This needs {' or '.join(allowed)}.")
    return allowed[status]
