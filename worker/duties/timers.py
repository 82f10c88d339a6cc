"""Firing the tasks' timers. The wall clock is read every few seconds, so a sleep or a clock change is noticed."""

from shared.base import limits
from shared.base.clock import Instant
from shared.store import Store
from shared.tasks import rows
from shared.tasks.queueing import timers
from worker.duties.isolation import write_around_faults
from worker.duties.survey import Survey


class Timers:
    topic = rows.TIMER_TOPIC
    look_seconds = limits.POLL_SECONDS

    def __init__(self, store: Store, survey: Survey) -> None:
        self._store = store
        self._survey = survey

    async def run_once(self) -> Instant | None:
        site = await self._survey.site()
        due = await self._store.read_inline(timers.next_due, site.config)
        if due is not None and due <= self._store.now():
            await write_around_faults(self._store, timers.fire, site)
        return due
