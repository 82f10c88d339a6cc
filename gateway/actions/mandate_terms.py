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

# These actions are assumed to change nothing. No other action runs in shadow mode.
READ_ONLY_ACTIONS = frozenset({"status", "check", "dry-run", "validate", "shadow"})
# Every value in the file is read as text, so YAML's spellings of null arrive as they were written.
_YAML_NULLS = ("", "~", "null", "Null", "NULL")
_NON_EMPTY_KEYS = ("owner", "objective", "systems", "stop_conditions", "revoke_with", "evidence_log")
_PERIODS = {
    **dict.fromkeys(("minute", "minuto"), MINUTE),
    **dict.fromkeys(("hour", "hora"), HOUR),
    **dict.fromkeys(("day", "día", "dia"), DAY),
    **dict.fromkeys(("week", "semana"), 7 * DAY),
}
_ADVERBS = {"hourly": "every hour", "daily": "every day", "weekly": "every week"}
_FREQUENCY = re.compile(rf"(?:every|cada)\s+([0-9]{{1,4}})?\s*({'|'.join(_PERIODS)})s?")


class _MandateLimits(Struct, forbid_unknown_fields=True):
    frequency: str = ""
    max_items_per_day: str = ""
    volume: object = None
    cost: object = None


class _Delegation(Struct, forbid_unknown_fields=True):
    """A mandate as it is written. Unknown keys are refused, since one may be a misspelt or misplaced limit."""

    name: str
    allowed_actions: frozenset[str]
    limits: _MandateLimits | str
    valid_from: str
    expires_at: str
    # The next six fields are for people to read. They are required, but Solar cannot judge their content.
    owner: object
    objective: object
    systems: object
    stop_conditions: object
    revoke_with: object
    evidence_log: object
    mode: str = "shadow"
    revoked_at: str = ""
    shadow_safe_actions: frozenset[str] = READ_ONLY_ACTIONS
    recipients: object = None
    excluded_data: object = None
    approval_exceptions: object = None
    notify_on: object = None
    notes: object = None


class _MandateFile(Struct, forbid_unknown_fields=True):
    delegation: _Delegation


class MandateTerms(Struct, frozen=True):
    mode: Mode
    # The allowed actions. In shadow mode, only the ones that are safe in that mode are included.
    actions: frozenset[str]
    begins_at: Instant
    ends_at: Instant
    # The least time from the start of one run to the start of the next.
    interval: int | None
    runs_per_day: int | None

    @classmethod
    def parse(cls, document: object) -> Self:
        """Read the terms from a YAML document, or raise a ValueError that names the faulty key."""
        if not isinstance(document, dict) or "delegation" not in document:
            raise ValueError("it must have the key delegation at its top")
        written = msgspec.convert(document, _MandateFile).delegation
        for key in _NON_EMPTY_KEYS:
            if getattr(written, key) in _YAML_NULLS:
                raise ValueError(f"{key} must not be empty")
        limits = _MandateLimits() if written.limits in _YAML_NULLS else written.limits
        if isinstance(limits, str):
            raise ValueError("limits must have keys under it, or be empty")
        mode = _parse_mode(written.mode) if written.revoked_at in _YAML_NULLS else "revoked"
        actions = written.allowed_actions
        if mode == "shadow":
            actions = actions & written.shadow_safe_actions & READ_ONLY_ACTIONS
        return cls(
            mode=mode,
            actions=actions,
            begins_at=_parse_instant("valid_from", written.valid_from, time.min),
            ends_at=_parse_instant("expires_at", written.expires_at, time.max),
            interval=_parse_interval(limits.frequency),
            runs_per_day=_parse_runs_per_day(limits.max_items_per_day),
        )


def _parse_mode(written: str) -> Mode:
    modes: tuple[Mode, ...] = get_args(Mode)
    for mode in modes:
        if mode == written.lower():
            return mode
    raise ValueError(f"mode must be one of {', '.join(modes)}")


def _parse_instant(key: str, written: str, time_of_day: time) -> Instant:
    """Parse an ISO date or timestamp. A date alone is taken at `time_of_day`, and the default zone is UTC."""
    with suppress(ValueError):
        return clock.from_datetime(datetime.combine(date.fromisoformat(written), time_of_day, UTC))
    with suppress(ValueError):
        moment = datetime.fromisoformat(written)
        return clock.from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    raise ValueError(f"{key} must be a date such as 2027-01-31")


def _parse_interval(written: str) -> int | None:
    if written in _YAML_NULLS:
        return None
    words = written.strip().lower()
    match = _FREQUENCY.fullmatch(_ADVERBS.get(words, words))
    if match:
        count, period = match.groups()
        return int(count or 1) * _PERIODS[period]
    raise ValueError("limits.frequency must be like 'every 6 hours', in minutes, hours, days or weeks")


def _parse_runs_per_day(written: str) -> int | None:
    if written in _YAML_NULLS:
        return None
    if re.fullmatch(r"[0-9]{1,9}", written):
        return int(written)
    raise ValueError("limits.max_items_per_day must be a whole number, in digits alone")
