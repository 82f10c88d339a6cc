"""Budget periods: UTC calendar days, ISO weeks and months."""

from enum import StrEnum

from shared.base.clock import DAY, Instant, to_datetime

# The epoch was a Thursday.
_EPOCH_WEEKDAY = 3


class Period(StrEnum):
    """Shortest first."""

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
        """The start of the next."""
        return self.start(self.start(moment) + _LONGEST_DAYS[self] * DAY)

    def date(self, moment: Instant) -> str:
        """Its first day, which names it."""
        return date_of(self.start(moment))


_LONGEST_DAYS = {Period.DAILY: 1, Period.WEEKLY: 7, Period.MONTHLY: 31}


def date_of(moment: Instant) -> str:
    return to_datetime(moment).date().isoformat()
