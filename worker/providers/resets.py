"""Reading, from an agent CLI's complaint, when a usage limit ends."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from shared.base.clock import MINUTE, SECOND, Instant, from_datetime, to_datetime

_LEAD = r"(?:try again|retry|resets?)"
_EPOCH = re.compile(r"limit reached\|(\d{10})\b")
_PART = r"(\d{1,7}(?:\.\d+)?) ?(ms|d(?:ays?)?|h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z])"
_DURATION = re.compile(rf"{_LEAD} (?:in|after) ((?:{_PART}[ ,]*)+)", re.IGNORECASE)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(
    rf"{_LEAD} (?:at |on )?"
    rf"(?:(?P<month>{'|'.join(_MONTHS)})\w* (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?:\d{{4}},? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))?\s?(?P<half>[ap]m)(?: \((?P<zone>[\w/+-]+)\))?",
    re.IGNORECASE,
)
_UNIT_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
# A time that has only just passed is a clock that differs from the provider's, and not tomorrow's.
_JUST_PASSED = timedelta(minutes=15)


def stated_in(complaint: str, now: Instant) -> Instant | None:
    if found := _EPOCH.search(complaint):
        return int(found[1]) * SECOND
    if found := _DURATION.search(complaint):
        parts = re.findall(_PART, found[1].lower())
        return now + round(
            SECOND * sum(float(n) * (0.001 if unit == "ms" else _UNIT_SECONDS[unit[0]]) for n, unit in parts)
        )
    if found := _CLOCK.search(complaint):
        with suppress(ValueError, KeyError, OSError):
            # The seconds are cut off, so the limit may last to the end of that minute.
            return from_datetime(_next_reading(found, now).astimezone()) + MINUTE
    return None


def _next_reading(found: re.Match[str], now: Instant) -> datetime:
    """With no zone named, the CLI means this machine's."""
    zone = ZoneInfo(found["zone"]) if found["zone"] else None
    here = to_datetime(now).astimezone(zone).replace(tzinfo=zone)
    hour = int(found["hour"]) % 12 + 12 * (found["half"].lower() == "pm")
    reading = here.replace(hour=hour, minute=int(found["minute"] or 0), second=0, microsecond=0)
    if found["month"]:
        reading = reading.replace(month=_MONTHS.index(found["month"].lower()) + 1, day=int(found["day"]))
    if reading >= here - _JUST_PASSED:
        return reading
    return reading.replace(year=reading.year + 1) if found["month"] else reading + timedelta(days=1)
