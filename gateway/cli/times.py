"""Times as people type them: a date, `yesterday`, `in 20m`, `2h ago`, `friday 9am`."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo

import click

_UNIT_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
}
_AMOUNT = re.compile(r"(\d{1,6}(?:\.\d{1,3})?) ?([a-z]+) ?")
_DURATION = re.compile(rf"(?P<ahead>in |\+)?(?P<amounts>(?:{_AMOUNT.pattern}){{1,5}}?)(?P<ago>(?<= )ago)?")
_CLOCK = re.compile(r"(?:^| )(?:at )?(?P<hour>\d{1,2})(?=:| ?[ap]m)(?::(?P<minute>\d\d))? ?(?P<half>[ap]m)?$")
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def parse(typed: str, flag: str, zone: tzinfo, *, is_future: bool, now: datetime | None = None) -> datetime:
    """Return the moment that was typed. It is in `zone` unless it names its own.

    `is_future` decides what the words leave open: whether `2h`, `18:00` and `friday` lie ahead or behind.
    """
    now = (now or datetime.now(UTC)).astimezone(zone)
    with suppress(ValueError):
        moment = datetime.fromisoformat(typed.strip())
        return moment.replace(tzinfo=moment.tzinfo or zone)
    words = re.sub(r"\ban? ", "1 ", " ".join(typed.lower().split()))
    with suppress(ValueError, LookupError, OverflowError):
        return now if words == "now" else _after_duration(words, now, is_future) or _on_day(words, now, is_future)
    examples = "'in 20m', 'tomorrow 9:00'" if is_future else "yesterday, '2h ago'"
    raise click.BadParameter(f"give a time such as {examples} or '2027-01-31 18:00'.", param_hint=flag)


def _after_duration(words: str, now: datetime, is_future: bool) -> datetime | None:
    match = _DURATION.fullmatch(words)
    amounts = _AMOUNT.findall(match["amounts"]) if match else []
    if not match or not all(unit in _UNIT_SECONDS for _, unit in amounts):
        return None
    duration = timedelta(seconds=sum(float(number) * _UNIT_SECONDS[unit] for number, unit in amounts))
    is_ahead = bool(match["ahead"]) or (is_future and not match["ago"])
    # The sum is made in UTC, so that an hour is still an hour when the clocks change.
    return (now.astimezone(UTC) + (duration if is_ahead else -duration)).astimezone(now.tzinfo)


def _on_day(words: str, now: datetime, is_future: bool) -> datetime:
    """Read a day, a time of day, or both. Raise ValueError or LookupError for anything else."""
    clock = _CLOCK.search(words)
    day = words[: clock.start()] if clock else words
    today = datetime.combine(now.date(), _time_of(clock) if clock else time(), now.tzinfo)
    if day in _DAYS_FROM_TODAY:
        return today + timedelta(_DAYS_FROM_TODAY[day])
    if day[:1].isdigit():
        return datetime.combine(datetime.fromisoformat(day), today.timetz())
    if not day and not clock:
        raise ValueError(words)
    step = 1 if is_future else -1
    for offset in range(0, 8 * step, step):
        moment = today + timedelta(offset)
        weekday = _WEEKDAYS[moment.weekday()]
        if day in ("", weekday, weekday[:3]) and (moment > now) == is_future:
            return moment
    raise ValueError(words)


def _time_of(clock: re.Match[str]) -> time:
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(clock[0])
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    return time(hour, int(clock["minute"] or 0))
