"""The one shape of every answer."""

from datetime import datetime
from typing import Self

from msgspec import Raw, Struct

from gateway.calls.call import Form
from shared.base.errors import Code, Refusal

NULL = Raw(b"null")


class Error(Struct, frozen=True):
    code: str
    message: str
    hint: str
    status_code: int | None = None

    @classmethod
    def from_refusal(cls, refusal: Refusal) -> Self:
        return cls(str(refusal.code), refusal.code.message, refusal.hint, refusal.status_code)

    @property
    def refusal(self) -> Refusal:
        return Refusal(Code[self.code.upper()], self.hint)


class RecoveryItem(Struct, frozen=True, omit_defaults=True):
    index: int
    state: str
    reservation_id: str | None = None
    call_id: str | None = None
    recording_status: str | None = None
    checked_at: datetime | None = None
    reservation_expires_at: datetime | None = None


class RecoveryIds(Struct, frozen=True, omit_defaults=True):
    """The ids with which a caller can pick up where this call left off. They outlive a result that is too large."""

    operation_id: str | None = None
    approval_id: str | None = None
    state: str | None = None
    items: list[RecoveryItem] = []
    reservation_id: str | None = None
    call_id: str | None = None
    settlement: str | None = None
    recording: str | None = None
    cursor: str | None = None


class Recoverable(Struct, kw_only=True):
    """A result that adds ids of its own to the envelope's `recovery`, beside the operation id."""

    def recovery(self) -> RecoveryIds:
        raise NotImplementedError

    def recovered(self) -> Self:
        """Return this result in the form in which `recover_only` answers with it."""
        return self


class Incomplete(Refusal):
    """A refusal that carries a partial result."""

    def __init__(self, code: Code, result: Recoverable) -> None:
        super().__init__(code)
        self.result = result


class Envelope(Struct, frozen=True):
    schema: str
    ok: bool
    # The result is encoded only once, and the journal keeps the same bytes.
    data: Raw
    error: Error | None
    trace_id: str
    recovery: RecoveryIds | None


class Reply(Struct, frozen=True):
    envelope: Envelope
    # An `approval_required` reply may carry the form. The client shows it, and repeats the call with the answer.
    form: Form | None = None
