from datetime import datetime
from zoneinfo import ZoneInfo

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.cli import times

MADRID = ZoneInfo("Europe/Madrid")
# It is a Saturday, and the clocks go forward in the night.
NOW = datetime(2027, 3, 27, 15, 30, tzinfo=MADRID)


def parse(typed, is_future):
    return times.parse(typed, "--when", MADRID, is_future=is_future, now=NOW).isoformat(" ", "minutes")


@pytest.mark.parametrize(
    ("typed", "is_future", "expected"),
    [
        ("in 20m", True, "2027-03-27 15:50+01:00"),
        (" In 1 hour  30 minutes", True, "2027-03-27 17:00+01:00"),
        ("+1.5h", True, "2027-03-27 17:00+01:00"),
        ("12h", True, "2027-03-28 04:30+02:00"),
        ("12h", False, "2027-03-27 03:30+01:00"),
        ("2 days ago", False, "2027-03-25 15:30+01:00"),
        ("yesterday", False, "2027-03-26 00:00+01:00"),
        ("tomorrow at 9am", True, "2027-03-28 09:00+02:00"),
        ("9:00", True, "2027-03-28 09:00+02:00"),
        ("9:00", False, "2027-03-27 09:00+01:00"),
        ("12:15 am", False, "2027-03-27 00:15+01:00"),
        ("Friday 6pm", True, "2027-04-02 18:00+02:00"),
        ("mon", False, "2027-03-22 00:00+01:00"),
        ("2027-01-31 9:00", True, "2027-01-31 09:00+01:00"),
        ("2027-01-31T09:00Z", True, "2027-01-31 09:00+00:00"),
    ],
)
def test_a_time_is_read_as_people_type_it(typed, is_future, expected):
    assert parse(typed, is_future) == expected


@pytest.mark.parametrize("typed", ["", "soon", "20", "in 3 months", "25:00", "13pm", "01/02/2027", "tomorrow 9"])
def test_what_is_unclear_is_refused_with_examples(typed):
    with pytest.raises(click.BadParameter, match="in 20m"):
        parse(typed, True)


@given(st.lists(st.sampled_from(["in ", "9", "99999", ".", ":", "w", "pm", " ago", " ", "at ", "fri", "-", "٣"])))
def test_any_text_gives_a_time_or_a_usage_error(pieces):
    try:
        assert parse("".join(pieces), True)[-6] == "+"
    except click.BadParameter as error:
        assert error.param_hint == "--when"  # noqa: PT017
