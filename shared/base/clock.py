"""Wall time, as the store keeps it: whole microseconds since the epoch."""

import time
from datetime import UTC, datetime, timedelta
from typing import TypeAlias, overload

Instant: TypeAlias = int

MILLISECOND = 1_000
SECOND = 1_000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime.fromtimestamp(0, UTC)


def now() -> Instant:
    return time.time_ns() // 1_000


@overload
def to_datetime(instant: Instant) -> datetime: ...
@overload
def to_datetime(instant: None) -> None: ...
def to_datetime(instant: Instant | None) -> datetime | None:
    return None if instant is None else _EPOCH + timedelta(0, 0, instant)


def from_datetime(moment: datetime) -> Instant:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def in_words(instant: Instant) -> str:
    """Format an instant for a person to read, in UTC."""
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(instant // SECOND))
