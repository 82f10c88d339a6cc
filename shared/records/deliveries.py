"""How the outbox's notices stand on the channels besides Telegram.

A worker registers its channels, and posting a notice adds a delivery for each one that is registered. A delivery is
stored as `unknown` before anything is sent, and is tried again only once the channel is known not to have taken it. So
neither a crash nor a lost reply repeats a notice.
"""

from collections.abc import Sequence
from typing import Self

from shared.base.clock import Instant
from shared.installation.notice_channels import ChannelKind, NoticeChannel
from shared.records import restores
from shared.records.outbox import NoticeState
from shared.store import Filter, Record, Table, Tx

_UNSETTLED = "next_attempt_at IS NOT NULL"
_SKIP = f"UPDATE notice_deliveries SET state = 'skipped', next_attempt_at = NULL, last_error = ? WHERE {_UNSETTLED}"


class RegisteredChannel(Record, frozen=True):
    machine: str
    id: str
    kind: ChannelKind
    name: str
    # Why the latest attempt failed. The text is always Solar's own.
    problem: str | None

    @classmethod
    def of(cls, channel: NoticeChannel, machine: str) -> Self:
        return cls(machine, channel.id, channel.kind, channel.name, channel.problem)


class NoticeDelivery(Record, frozen=True):
    notice_id: str
    channel_id: str
    state: NoticeState
    # This is None unless the delivery is pending or retrying.
    next_attempt_at: Instant | None
    attempts: int
    last_attempt_at: Instant | None
    last_error: str | None


CHANNELS = Table("notice_channels", RegisteredChannel, key=("machine", "id"))
DELIVERIES = Table("notice_deliveries", NoticeDelivery, key=("notice_id", "channel_id"))


def all_channels(tx: Tx) -> list[RegisteredChannel]:
    return CHANNELS.all(tx, "ORDER BY machine, name")


def registered_here(tx: Tx, kinds: tuple[ChannelKind, ...]) -> list[RegisteredChannel]:
    where = Filter().add("machine = ?", tx.machine).add_any("kind", kinds)
    return CHANNELS.all(tx, f"{where}", *where.parameters)


def register(
    tx: Tx, kinds: tuple[ChannelKind, ...], channels: Sequence[NoticeChannel], set_up_at: Instant, now: Instant
) -> None:
    """Replace this machine's channels of these kinds. A new one also gets the notices that came since `set_up_at`."""
    known_ids = {channel.id for channel in all_channels(tx)}
    for previous in registered_here(tx, kinds):
        tx.execute("DELETE FROM notice_channels WHERE machine = ? AND id = ?", tx.machine, previous.id)
    # A notice that came back with a backup may have been sent since that backup was made.
    since = max(set_up_at, restores.latest(tx) or 0)
    for channel in channels:
        CHANNELS.insert(tx, RegisteredChannel.of(channel, tx.machine))
        if channel.id not in known_ids:
            tx.execute(
                """INSERT INTO notice_deliveries (notice_id, channel_id, state, next_attempt_at)
                   SELECT id, ?, 'pending', created_at FROM outbox WHERE created_at >= ? ON CONFLICT DO NOTHING""",
                channel.id,
                since,
            )
    tx.execute(f"{_SKIP} AND channel_id NOT IN (SELECT id FROM notice_channels)", "The channel was removed.")


def next_to_send(tx: Tx, channel_id: str) -> NoticeDelivery | None:
    """Return a channel's next delivery. One that is being retried comes first, which keeps the notices in order."""
    if restores.is_paused(tx):
        return None
    in_state = f"WHERE {_UNSETTLED} AND channel_id = ? AND state = ? ORDER BY next_attempt_at, notice_id"
    retrying = DELIVERIES.first(tx, in_state, channel_id, NoticeState.RETRYING)
    return retrying or DELIVERIES.first(tx, in_state, channel_id, NoticeState.PENDING)


def begin(tx: Tx, delivery: NoticeDelivery, now: Instant) -> NoticeDelivery | None:
    """Record that an attempt begins. Return None if the delivery has changed, as when another machine took it."""
    if next_to_send(tx, delivery.channel_id) != delivery:
        return None
    return DELIVERIES.update(
        tx,
        delivery,
        state=NoticeState.UNKNOWN,
        next_attempt_at=None,
        attempts=delivery.attempts + 1,
        last_attempt_at=now,
        last_error="The attempt is under way, or the worker stopped during it.",
    )


def end(
    tx: Tx, delivery: NoticeDelivery, state: NoticeState, problem: str | None, retry_at: Instant | None, now: Instant
) -> None:
    """Record how an attempt ended."""
    # Housekeeping may have deleted the delivery meanwhile, and then nothing matches.
    tx.execute(
        """UPDATE notice_deliveries SET state = ?, last_error = ?, next_attempt_at = ?
           WHERE notice_id = ? AND channel_id = ?""",
        state,
        problem,
        retry_at,
        delivery.notice_id,
        delivery.channel_id,
    )
    if state is not NoticeState.SKIPPED:
        report(tx, delivery.channel_id, problem, now)


def report(tx: Tx, channel_id: str, problem: str | None, now: Instant) -> None:
    """Record a channel's current problem. None clears it."""
    tx.execute("UPDATE notice_channels SET problem = ? WHERE id = ?", problem, channel_id)


def skip_unsettled(tx: Tx, reason: str) -> None:
    tx.execute(_SKIP, reason)
