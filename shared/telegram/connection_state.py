"""The state of the worker's connection to Telegram, as the store records it."""

from typing import Literal, TypeAlias

from msgspec import Struct

from shared.base import ids
from shared.base.clock import Instant
from shared.base.errors import Refusal
from shared.installation.home import Home
from shared.records import outbox
from shared.store import Record, Table, Tx, leases
from shared.telegram import settings
from shared.telegram.settings import Settings

Direction: TypeAlias = Literal["sending", "polling"]

_NOT_SET_UP = "Telegram was not set up."


class ConnectionState(Record, frozen=True):
    # A digest of the bot's id and the chat's id.
    id: str
    sending_problem: str | None = None
    polling_problem: str | None = None


class ConnectionCheck(Struct, frozen=True):
    state: Literal["ok", "idle", "problem"]
    detail: str


_CONNECTIONS = Table("telegram_links", ConnectionState)


def check(home: Home) -> ConnectionCheck:
    """Check the Telegram set-up from the secrets file alone, without using the network or the store."""
    try:
        configured = settings.load(home)
    except Refusal as refusal:
        return ConnectionCheck("problem", refusal.hint)
    if configured is None:
        return ConnectionCheck("idle", f"not set up; {settings.how_to_set_up()}")
    if configured.chat_id is None:
        return ConnectionCheck(
            "idle", f"no notices are sent, since {settings.CHAT} is not set; {settings.how_to_set_up()}"
        )
    buttons = (
        "with buttons" if configured.approver_ids else f"without buttons, since {settings.ALLOWED_USERS} is not set"
    )
    return ConnectionCheck("ok", f"notices go to chat {configured.chat_id}, {buttons}")


def current(tx: Tx) -> ConnectionState | None:
    return _CONNECTIONS.first(tx, "")


def mark_configured(tx: Tx, configured: Settings, set_up_at: Instant, now: Instant) -> None:
    """Record the bot and chat in use. If there were none before, skip the notices from before `set_up_at`."""
    bot_id = configured.token.partition(":")[0]
    connection = ConnectionState(ids.digest((bot_id, configured.chat_id)))
    previous = current(tx)
    if previous is None:
        outbox.skip_older(tx, set_up_at, _NOT_SET_UP)
    if previous is None or previous.id != connection.id:
        # The message ids of earlier prompts would mean something else in another chat.
        tx.execute("DELETE FROM telegram_prompts")
    tx.execute("DELETE FROM telegram_links")
    _CONNECTIONS.insert(tx, connection)


def is_marked_unconfigured(tx: Tx) -> bool:
    """Return whether `mark_unconfigured` would change nothing."""
    if leases.other_holder(tx, leases.TELEGRAM) is not None:
        return True
    return current(tx) is None and outbox.next_to_send(tx) is None


def mark_unconfigured(tx: Tx, looked_at: Instant, now: Instant) -> None:
    """Record that this machine has no Telegram set up, and skip the notices from before `looked_at`.

    If another machine has Telegram, nothing changes: the notices wait for that machine, even while it is away.
    """
    if not is_marked_unconfigured(tx):
        outbox.skip_older(tx, looked_at, _NOT_SET_UP)
        tx.execute("DELETE FROM telegram_links")
        leases.forget(tx, leases.TELEGRAM)


def report(tx: Tx, direction: Direction, problem: str | None, now: Instant) -> None:
    """Record the current problem with sending or polling. None clears it."""
    tx.execute(f"UPDATE telegram_links SET {direction}_problem = ?", problem)
