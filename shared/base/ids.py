"""Identifiers and digests."""

import hashlib
import re

import msgspec
from uuid_utils import UUID, uuid4, uuid5, uuid7

from shared.base.clock import MILLISECOND, Instant

NIL = "00000000-0000-0000-0000-000000000000"

_GIT_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_canonical_json = msgspec.json.Encoder(order="sorted")


def random_id() -> str:
    """Return a random UUID, for an id that people shorten to a prefix or that must not be guessable."""
    return str(uuid4())


def ordered_id() -> str:
    """Return a UUIDv7, which contains its creation time and sorts by it."""
    return str(uuid7())


def derived_id(parent: str, name: str) -> str:
    """Return an id that depends only on the arguments, so that something reported twice is recognised."""
    return str(uuid5(UUID(parent), name))


def minted_at(ordered: str) -> Instant:
    """Return the time at which an ordered id was created."""
    return int(ordered[:8] + ordered[9:13], 16) * MILLISECOND


def ordered_id_bound(instant: Instant) -> str:
    """Return a string that sorts after every ordered id created before `instant`, and before all later ones."""
    milliseconds = f"{instant // MILLISECOND:012x}"
    return f"{milliseconds[:8]}-{milliseconds[8:]}"


def is_git_object_id(name: str) -> bool:
    return _GIT_OBJECT_ID.fullmatch(name) is not None


def digest(content: object) -> str:
    """Return the SHA-256 of the content's canonical JSON, which has sorted keys and no spaces."""
    return hashlib.sha256(_canonical_json.encode(content)).hexdigest()
