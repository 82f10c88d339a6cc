import time
from datetime import datetime

import pytest

from shared.base.clock import from_datetime
from worker.providers import resets


def instant(moment):
    return from_datetime(datetime.fromisoformat(moment))


@pytest.fixture(autouse=True)
def _in_madrid(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Madrid")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("complaint", "expected"),
    [
        ("You\u2019ve hit your usage limit. Try again at 11:16 AM.", "2027-12-30T10:17Z"),
        ("Upgrade to Pro, or try again at Jan 2nd, 2028 12:05 AM.", "2028-01-01T23:06Z"),
        ("Try again at 9:58 AM.", "2027-12-30T08:59Z"),
        ("try again in 2 days 3 hours 5 minutes.", "2028-01-01T12:05Z"),
        ("You've hit your limit \u00b7 resets 2pm (Asia/Shanghai)", "2027-12-31T06:01Z"),
        ("You've hit your weekly limit \u00b7 resets Dec 31 at 12:30pm (UTC)", "2027-12-31T12:31Z"),
        ("You're out of extra usage \u00b7 resets 4pm (UTC)", "2027-12-30T16:01Z"),
        ("Claude AI usage limit reached|1830297600", "2028-01-01T00:00Z"),
        ("Your quota will reset after 2h3m4s.", "2027-12-30T11:03:04Z"),
        ("You will regain access on 2028-01-01 at 00:00 UTC.", "2028-01-01T00:00Z"),
        ("Please retry in 31.5s.", "2027-12-30T09:00:31.5Z"),
        ("exceeded retry limit, last status: 429", None),
        ("resets Feb 31 at 1pm", None),
        ("resets 1pm (Mars/Olympus)", None),
    ],
)
def test_a_reset_time_is_read_as_each_cli_words_it(complaint, expected):
    assert resets.parse_reset_time(complaint, instant("2027-12-30T09:00Z")) == (expected and instant(expected))
