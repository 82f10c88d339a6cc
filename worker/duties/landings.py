"""Carrying out the landings that were asked for in Telegram, and seeing through those whose process died."""

from contextlib import suppress

from shared.base import limits
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.landing import land, records
from shared.landing.land import LandingOrder
from shared.landing.records import Landing, LandingState
from shared.processes import locks
from shared.store import Store


class Landings:
    topic = records.TOPIC
    look_seconds = limits.POLL_SECONDS

    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self._home = home

    async def run_once(self) -> None:
        unsettled = None
        for landing in await self._store.read_inline(records.still_open):
            try:
                if landing.state is LandingState.REQUESTED:
                    await self._carry_out(landing)
                else:
                    await self._settle_if_abandoned(landing)
            except Refusal as refusal:
                unsettled = refusal
        # It is raised only now, so that a landing which cannot be seen through holds up no other.
        if unsettled is not None:
            raise unsettled

    async def _carry_out(self, request: Landing) -> None:
        order = LandingOrder(id=request.id, actor=request.actor, task_id=request.task_id, tip=request.tip)
        try:
            await land.land(self._store, self._home, order)
        except Refusal as refusal:
            if refusal.code is Code.OUTCOME_UNKNOWN:
                raise
            await self._store.write(records.abandon, request.id, refusal)

    async def _settle_if_abandoned(self, landing: Landing) -> None:
        with suppress(BlockingIOError), locks.hold(self._home.landing_lock(landing.change.git_folder)) as lock:
            # It is read again, since its process may have finished it just before letting go of the lock.
            if await self._store.read_inline(records.get, landing.id) == landing:
                await land.settle(self._store, self._home, landing, lock)
