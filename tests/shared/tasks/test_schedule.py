import itertools
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.base.clock import DAY, MINUTE, from_datetime, to_datetime
from shared.tasks.schedule import Schedule

# Lord Howe shifts by half an hour, and Santiago and Havana change at midnight.
ZONES = ["America/New_York", "Australia/Lord_Howe", "America/Santiago", "America/Havana", "Asia/Kathmandu"]
YEAR = datetime(2027, 1, 1, tzinfo=UTC), datetime(2028, 1, 1, tzinfo=UTC)


def cron(expression, zone):
    return Schedule(cron=expression, scheduled_timezone=zone, recurring=True)


def occurrences(schedule, start, end):
    onwards = schedule.onwards(schedule.first(from_datetime(start), None))
    return [to_datetime(instant) for instant in itertools.takewhile(from_datetime(end).__gt__, onwards)]


def readings(zone):
    """Every quarter of an hour of the year, with what a clock on the wall shows then."""
    moments = (YEAR[0] + timedelta(minutes=15 * step) for step in range(365 * 96))
    return [(moment, moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)) for moment in moments]


@pytest.mark.parametrize("zone", ZONES)
def test_a_fixed_time_comes_once_a_day_when_the_clock_first_reaches_it(zone):
    clock = readings(zone)
    for hour, minute in [(0, 0), (0, 30), (1, 30), (1, 45), (2, 0), (2, 15), (2, 30), (23, 30)]:
        target = clock[0][1].replace(hour=hour, minute=minute)
        target += timedelta(days=target < clock[0][1])
        expected = []
        for moment, wall in clock:
            if wall >= target:
                expected.append(moment)
                target += timedelta(days=1)
        as_time = Schedule(scheduled_time=f"{hour:02}:{minute:02}", scheduled_timezone=zone, recurring=True)
        assert occurrences(as_time, *YEAR) == expected
        assert len(expected) == 365


@pytest.mark.parametrize("zone", ZONES)
def test_an_expression_with_a_star_follows_the_clock_wherever_it_goes(zone):
    clock = readings(zone)
    for expression, matches in {
        "15 * * * *": lambda wall: wall.minute == 15,
        "*/15 0-3 * * 0": lambda wall: wall.hour <= 3 and wall.isoweekday() == 7,
    }.items():
        assert occurrences(cron(expression, zone), *YEAR) == [moment for moment, wall in clock if matches(wall)]


@pytest.mark.parametrize(
    ("expression", "day", "expected"),
    [
        ("30 1 * * *", "2027-11-07", "05:30"),
        ("30 2 * * *", "2027-03-14", "07:00"),
        ("0,30 2 * * *", "2027-03-14", "07:00"),
    ],
)
def test_the_day_that_new_york_changes_its_clocks_has_one_run(expression, day, expected):
    start = datetime.fromisoformat(f"{day}T00:00Z")
    found = occurrences(cron(expression, "America/New_York"), start, start + timedelta(days=1))
    assert found == [datetime.fromisoformat(f"{day}T{expected}Z")]


SCHEDULES = st.one_of(
    st.builds(
        cron, st.sampled_from(["*/20 * * * *", "30 1 * * *", "15 0,2 * * 0", "0 0 L * *"]), st.sampled_from(ZONES)
    ),
    st.builds(Schedule, recurring=st.just(True), recurring_min_interval=st.integers(3600, 100_000)),
)


@given(SCHEDULES, st.integers(0, 365 * DAY), st.integers(0, 10 * DAY))
def test_the_latest_occurrence_is_the_one_that_stepping_reaches(schedule, offset, gap):
    first = schedule.first(from_datetime(YEAR[0]) + offset, None)
    *_, expected = itertools.takewhile((first + gap).__ge__, schedule.onwards(first))
    assert schedule.latest(first, first + gap) == expected


def test_a_gap_of_decades_is_not_stepped_through():
    now = from_datetime(YEAR[0]) + MINUTE // 2
    assert cron("* * * * *", "UTC").latest(DAY, now) == from_datetime(YEAR[0])
