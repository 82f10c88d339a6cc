"""The one shape of every answer."""

from typing import Self

from msgspec import Raw, Struct

from gateway.call import Form
from shared.errors import Refusal

NULL = Raw(b"null")


class Error(Struct, frozen=True):
    code: str
    message: str
    hint: str
    status_code: int | None = None

    @classmethod
    def of(cls, refusal: Refusal) -> Self:
        return cls(str(refusal.code), refusal.code.message, refusal.hint)


class Recovery(Struct, frozen=True, omit_defaults=True):
    """The ids with which a caller can pick up where this call left off."""

    operation_id: str | None = None
    approval_id: str | None = None


class Envelope(Struct, frozen=True):
    schema: str
    ok: bool
    # Encoded once: the journal keeps these same bytes.
    data: Raw
    error: Error | None
    trace_id: str
    recovery: Recovery | None


class Reply(Struct, frozen=True):
    envelope: Envelope
    # With `approval_required`: the form, for a client that shows it and then repeats the call with the answer.
    form: Form | None = None
