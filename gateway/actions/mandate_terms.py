"""What a mandate says: its schema, and the dates and limits that Solar can enforce."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Literal, Self, TypeAlias, get_args

import msgspec
from msgspec import Struct

from shared.base import clock
from shared.base.clock import DAY, HOUR, MINUTE, Instant

Mode: TypeAlias = Literal["shadow", "active", "paused", "revoked"]

# The actions that are taken to change nothing. No other runs in shadow.
LOOKING = frozenset({"status", "check", "dry-run", "validate", "shadow"})
# The file is read as text, so YAML's ways of writing nothing arrive as they were written.
_NOTHING = ("", "~", "null", "Null", "NULL")
_MUST_BE_SAID = ("owner", "objective", "systems", "stop_conditions", "revoke_with", "evidence_log")
_PERIODS = {
    **dict.fromkeys(("minute", "minuto"), MINUTE),
    **dict.fromkeys(("hour", "hora"), HOUR),
    **dict.fromkeys(("day", "día", "dia"), DAY),
    **dict.fromkeys(("week", "semana"), 7 * DAY),
}
_ADVERBS = {"hourly": "every hour", "daily": "every day", "weekly": "every week"}
_FREQUENCY = re.compile(rf"(?:every|cada)\s+([0-9]{{1,4}})?\s*({'|'.join(_PERIODS)})s?")


class _Limits(Struct, forbid_unknown_fields=True):
    frequency: str = ""
    max_items_per_day: str = ""
    volume: object = None
    cost: object = None


class _Written(Struct, forbid_unknown_fields=True):
    """A misspelt or misplaced key could be a limit that its author believes in, so none is ignored."""

    name: str
    allowed_actions: frozenset[str]
    limits: _Limits | str
    valid_from: str
    expires_at: str
    # These are for people. They must be there, and Solar cannot judge them.
    owner: object
    objective: object
    systems: object
    stop_conditions: object
    revoke_with: object
    evidence_log: object
    mode: str = "shadow"
    revoked_at: str = ""
    shadow_safe_actions: frozenset[str] = LOOKING
    recipients: object = None
    excluded_data: object = None
    approval_exceptions: object = None
    notify_on: object = None
    notes: object = None


class _File(Struct, forbid_unknown_fields=True):
    delegation: _Written


class MandateTerms(Struct, frozen=True):
    mode: Mode
    # In shadow, only those that are safe there.
    actions: frozenset[str]
    begins_at: Instant
    ends_at: Instant
    # The least time from the start of one run to the start of the next.
    interval: int | None
    runs_per_day: int | None

    @classmethod
    def of(cls, document: object) -> Self:
        """Raises ValueError, which names the key."""
        if not isinstance(document, dict) or "delegation" not in document:
            raise ValueError("it must have the key delegation at its top")
        written = msgspec.convert(document, _File).delegation
        if unsaid := next((key for key in _MUST_BE_SAID if getattr(written, key) in _NOTHING), None):
            raise ValueError(f"{unsaid} must not be empty")
        limits = _Limits() if written.limits in _NOTHING else written.limits
        if isinstance(limits, str):
            raise ValueError("limits must have keys under it, or be empty")
        mode = _mode(written.mode) if written.revoked_at in _NOTHING else "revoked"
        actions = written.allowed_actions
        return cls(
            mode,
            actions & written.shadow_safe_actions & LOOKING if mode == "shadow" else actions,
            _instant("valid_from", written.valid_from, time.min),
            _instant("expires_at", written.expires_at, time.max),
            _interval(limits.frequency),
            _count(limits.max_items_per_day),
        )


def _mode(written: str) -> Mode:
    modes: tuple[Mode, ...] = get_args(Mode)
    for mode in modes:
        if mode == written.lower():
            return mode
    raise ValueError(f"mode must be one of {', '.join(modes)}")


def _instant(key: str, written: str, time_of_day: time) -> Instant:
    """A date alone stands for that whole day in UTC."""
    with suppress(ValueError):
        return clock.from_datetime(datetime.combine(date.fromisoformat(written), time_of_day, UTC))
    with suppress(ValueError):
        moment = datetime.fromisoformat(written)
        return clock.from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    raise ValueError(f"{key} must be a date such as 2027-01-31")


def _interval(written: str) -> int | None:
    if written in _NOTHING:
        return None
    words = written.strip().lower()
    if found := _FREQUENCY.fullmatch(_ADVERBS.get(words, words)):
        return int(found[1] or 1) * _PERIODS[found[2]]
    raise ValueError("limits.frequency must be like 'every 6 hours', in minutes, hours, days or weeks")


def _count(written: str) -> int | None:
    if written in _NOTHING:
        return None
    if re.fullmatch(r"[0-9]{1,9}", written):
        return int(written)
    raise ValueError("limits.max_items_per_day must be a whole number, in digits alone")
