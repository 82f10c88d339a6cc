"""Cron expressions as people write them: putting one into its stored form, and saying how to mend a bad one."""

import re
from datetime import datetime

from cronsim import CronSim, CronSimError

from shared.base.errors import Code, Refusal

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ADVICE = {
    "minute": "Write 0 to 59, as in 30, 0,30 or */15.",
    "hour": "Write 0 to 23, as in 9 or 9-17. A range runs upwards, so a night is 22-23,0-6.",
    "day-of-month": "Write 1 to 31, a day that the month has, or L for its last.",
    "month": "Write 1 to 12 or Jan to Dec. A range runs upwards, so a winter is Nov-Dec,Jan-Feb.",
    "day-of-week": "Write 0 to 7 or Mon to Sun. A range runs upwards, so Friday to Monday is Fri-Sun,Mon.",
}
_SPANS = {"minute": 60, "hour": 24}
_STEP = re.compile(r"/([0-9]{1,9})")
_RANGE_TO_SUNDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|[1-6])-(?:sun|0)\b", re.IGNORECASE)


def normalise(expression: str) -> str:
    """Return the expression with a macro spelled out, `?` for a day as `*`, and a Sunday that ends a range as 7."""
    fields = _MACROS.get(expression.strip().lower(), expression).split()
    if len(fields) != len(_ADVICE):
        return " ".join(fields)
    minute, hour, day, month, weekday = fields
    day = "*" if day == "?" else day
    weekday = "*" if weekday == "?" else _RANGE_TO_SUNDAY.sub(r"\1-7", weekday)
    return f"{minute} {hour} {day} {month} {weekday}"


def check(expression: str) -> None:
    if len(expression.split()) != len(_ADVICE):
        hint = "cron: five fields, for minute, hour, day of month, month and day of week, with no seconds or year."
        raise Refusal(Code.SCHEDULE_INVALID, f"{hint} Weekdays at nine are 0 9 * * Mon-Fri.")
    for field, (name, span) in zip(expression.split(), _SPANS.items(), strict=False):
        if any(int(step) > span for step in _STEP.findall(field)):
            hint = f"cron: a step in the {name} field starts again after {span}, so it cannot be longer than that."
            raise Refusal(Code.SCHEDULE_INVALID, f"{hint} For such an interval, use recurring_min_interval.")
    try:
        CronSim(expression, datetime.min)
    except CronSimError as error:
        problem = str(error).lower()
        advice = _ADVICE.get(problem.removeprefix("bad "), "")
        raise Refusal(Code.SCHEDULE_INVALID, f"cron: {problem}. {advice}".rstrip()) from None
