"""Identifiers and digests."""

import hashlib

import msgspec
from uuid_utils import UUID, uuid4, uuid5, uuid7

from shared.base.clock import MILLISECOND, Instant

NIL = "00000000-0000-0000-0000-000000000000"

_canonical = msgspec.json.Encoder(order="sorted")


def random_id() -> str:
    """For what people name by a prefix, and for what must not be guessed."""
    return str(uuid4())


def ordered_id() -> str:
    """A UUIDv7: it carries its own time, and sorts by it."""
    return str(uuid7())


def derived_id(parent: str, name: str) -> str:
    """The same for the same two, so that what is reported again is known."""
    return str(uuid5(UUID(parent), name))


def minted_at(ordered: str) -> Instant:
    return int(ordered[:8] + ordered[9:13], 16) * MILLISECOND


def first_at(instant: Instant) -> str:
    """What sorts after every ordered id that was minted before this, and before all the others."""
    milliseconds = f"{instant // MILLISECOND:012x}"
    return f"{milliseconds[:8]}-{milliseconds[8:]}"


def digest(content: object) -> str:
    """SHA-256 of the canonical JSON: keys sorted, and no spaces."""
    return hashlib.sha256(_canonical.encode(content)).hexdigest()
