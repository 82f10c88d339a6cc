"""Reading from an agent CLI's error message when a usage limit ends."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from shared.base.clock import MINUTE, SECOND, Instant, from_datetime, to_datetime

_LEAD = r"(?:try again|retry|resets?)"
_EPOCH = re.compile(r"limit reached\|(\d{10})\b")
_UTC_TIME = re.compile(r"regain access on (\d{4}-\d\d-\d\d)(?: at (\d\d:\d\d) UTC)?")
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
# A time that has only just passed means that our clock differs from the provider's. It does not mean tomorrow.
_JUST_PASSED = timedelta(minutes=15)


def parse_reset_time(message: str, now: Instant) -> Instant | None:
    """Return when the limit ends, if the message gives a Unix time, a date, a duration or a time of day."""
    match = _EPOCH.search(message)
    if match:
        return int(match[1]) * SECOND
    match = _UTC_TIME.search(message)
    if match:
        with suppress(ValueError):
            return from_datetime(datetime.fromisoformat(f"{match[1]}T{match[2] or '00:00'}Z"))
    match = _DURATION.search(message)
    if match:
        parts = re.findall(_PART, match[1].lower())
        seconds = sum(float(number) * _seconds_per(unit) for number, unit in parts)
        return now + round(SECOND * seconds)
    match = _CLOCK.search(message)
    if match:
        with suppress(ValueError, KeyError, OSError):
            # The seconds are cut off, so the limit may last to the end of that minute.
            return from_datetime(_next_occurrence(match, now).astimezone()) + MINUTE
    return None


def _seconds_per(unit: str) -> float:
    return 0.001 if unit == "ms" else _UNIT_SECONDS[unit[0]]


def _next_occurrence(match: re.Match[str], now: Instant) -> datetime:
    """Return the next moment at which a clock shows the matched time. With no zone named, this machine's is used."""
    zone = ZoneInfo(match["zone"]) if match["zone"] else None
    local_now = to_datetime(now).astimezone(zone).replace(tzinfo=zone)
    hour = int(match["hour"]) % 12
    if match["half"].lower() == "pm":
        hour += 12
    moment = local_now.replace(hour=hour, minute=int(match["minute"] or 0), second=0, microsecond=0)
    if match["month"]:
        moment = moment.replace(month=_MONTHS.index(match["month"].lower()) + 1, day=int(match["day"]))
    if moment >= local_now - _JUST_PASSED:
        return moment
    return moment.replace(year=moment.year + 1) if match["month"] else moment + timedelta(days=1)
