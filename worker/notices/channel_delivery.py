"""Sending the outbox on one channel besides Telegram, in order, and never twice."""

import logging

import anyio

from shared.base import limits
from shared.base.clock import MINUTE, SECOND, Instant
from shared.base.concurrency import background
from shared.installation.notice_channels import NoticeChannel
from shared.records import deliveries, outbox
from shared.records.deliveries import NoticeDelivery
from shared.records.outbox import NoticeState
from shared.store import Store
from worker.notices import payload, senders
from worker.notices.attempts import AttemptOutcome, SendAttempt

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 1 * MINUTE
# A notice that is still refused at this attempt is given up, so that it does not hold up the later ones for ever.
_LAST_REFUSED_ATTEMPT = 10
# An attempt that is cut short is never repeated, so one under way gets this long to end when the worker stops.
_GRACE_SECONDS = 5


class ChannelDelivery:
    topic = outbox.TOPIC
    look_seconds = limits.POLL_SECONDS

    def __init__(self, store: Store, channel: NoticeChannel) -> None:
        self._store = store
        self._channel = channel
        self._logged_problem: str | None = None

    async def run_once(self) -> Instant | None:
        now = self._store.now()
        delivery = await self._store.read_inline(deliveries.next_to_send, self._channel.id)
        if delivery is None or delivery.next_attempt_at is None:
            return None
        if delivery.next_attempt_at > now:
            return delivery.next_attempt_at
        shield = anyio.CancelScope(shield=True)
        async with background() as tasks:
            tasks.start_soon(_limit_once_cancelled, shield)
            with shield:
                await self._deliver(delivery)
        return now

    async def _deliver(self, due: NoticeDelivery) -> None:
        delivery = await self._store.write(deliveries.begin, due)
        if delivery is None:
            return
        content = await self._store.read(payload.compose, delivery.notice_id, self._store.now())
        if content is None:
            reason = "It was settled before it could be sent."
            await self._store.write(deliveries.end, delivery, NoticeState.SKIPPED, reason, None)
            return
        attempt = await senders.send(self._channel, content)
        state = _state_after(attempt, delivery.attempts)
        retry_at = None
        if state is NoticeState.RETRYING:
            retry_at = self._store.now() + min(2 ** (delivery.attempts - 1) * SECOND, _LONGEST_PAUSE)
        await self._store.write(deliveries.end, delivery, state, attempt.problem, retry_at)
        if attempt.problem != self._logged_problem:
            log.warning("Notices to %s: %s", self._channel.name, attempt.problem or "It works again.")
            self._logged_problem = attempt.problem


async def _limit_once_cancelled(shield: anyio.CancelScope) -> None:
    try:
        await anyio.sleep_forever()
    finally:
        shield.deadline = anyio.current_time() + _GRACE_SECONDS


def _state_after(attempt: SendAttempt, attempts: int) -> NoticeState:
    if attempt.outcome is AttemptOutcome.SENT:
        return NoticeState.DELIVERED
    if attempt.outcome is AttemptOutcome.UNKNOWN:
        return NoticeState.UNKNOWN
    if attempt.outcome is AttemptOutcome.REFUSED and attempts >= _LAST_REFUSED_ATTEMPT:
        return NoticeState.FAILED
    return NoticeState.RETRYING
