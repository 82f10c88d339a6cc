"""How one attempt to send a notice ended."""

from enum import StrEnum

from msgspec import Struct


class AttemptOutcome(StrEnum):
    SENT = "sent"
    # The notice never left, because a program could not be started or a server could not be reached.
    NOT_SENT = "not_sent"
    # The program or the server said no. The reason may lie in this very notice.
    REFUSED = "refused"
    # The notice may or may not have arrived.
    UNKNOWN = "unknown"


class SendAttempt(Struct, frozen=True):
    outcome: AttemptOutcome
    # The text is always Solar's own, because what a program or a server says can quote a secret.
    problem: str | None = None
