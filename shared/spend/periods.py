"""Budget periods: UTC calendar days, ISO weeks and months."""

from enum import StrEnum

from shared.base.clock import DAY, Instant, to_datetime

# The epoch was a Thursday.
_EPOCH_WEEKDAY = 3


class Period(StrEnum):
    """A budget period. The members are ordered from the shortest to the longest."""

    DAILY = "daily"
    WEEKLY = "weekly"
    MONTHLY = "monthly"

    def start(self, moment: Instant) -> Instant:
        day = moment // DAY
        if self is Period.WEEKLY:
            day -= (day + _EPOCH_WEEKDAY) % 7
        elif self is Period.MONTHLY:
            day -= to_datetime(moment).day - 1
        return day * DAY

    def end(self, moment: Instant) -> Instant:
        """Return the start of the period after the one that contains `moment`."""
        return self.start(self.start(moment) + _LONGEST_DAYS[self] * DAY)

    def date(self, moment: Instant) -> str:
        """Return the date of the period's first day, which identifies the period."""
        return date_of(self.start(moment))


_LONGEST_DAYS = {Period.DAILY: 1, Period.WEEKLY: 7, Period.MONTHLY: 31}


def date_of(moment: Instant) -> str:
    return to_datetime(moment).date().isoformat()
