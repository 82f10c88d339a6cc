"""What the worker says about its contact with Telegram."""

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
    # Stands for one bot and one chat.
    id: str
    sending_problem: str | None = None
    polling_problem: str | None = None


class ConnectionCheck(Struct, frozen=True):
    state: Literal["ok", "idle", "problem"]
    detail: str


_LINKS = Table("telegram_links", ConnectionState)


def check(home: Home) -> ConnectionCheck:
    """Judge the set-up by the secrets file alone. It uses neither the network nor the store."""
    try:
        found = settings.load(home)
    except Refusal as refusal:
        return ConnectionCheck("problem", refusal.hint)
    if found is None:
        return ConnectionCheck("idle", f"not set up; {settings.how_to_set_up()}")
    if found.chat_id is None:
        return ConnectionCheck(
            "idle", f"no notices are sent, since {settings.CHAT} is not set; {settings.how_to_set_up()}"
        )
    buttons = "with buttons" if found.deciders else f"without buttons, since {settings.ALLOWED_USERS} is not set"
    return ConnectionCheck("ok", f"notices go to chat {found.chat_id}, {buttons}")


def current(tx: Tx) -> ConnectionState | None:
    return _LINKS.first(tx, "")


def establish(tx: Tx, found: Settings, set_up_at: Instant, now: Instant) -> None:
    link, previous = ConnectionState(ids.digest((found.token.partition(":")[0], found.chat_id))), current(tx)
    if previous is None:
        outbox.skip_older(tx, set_up_at, _NOT_SET_UP)
    if previous is None or previous.id != link.id:
        tx.execute("DELETE FROM telegram_prompts")  # Their message ids mean something else in another chat.
    tx.execute("DELETE FROM telegram_links")
    _LINKS.insert(tx, link)


def is_severed(tx: Tx) -> bool:
    """Whether `sever` would change nothing."""
    return leases.other_holder(tx, leases.TELEGRAM) is not None or not (current(tx) or outbox.first_in_line(tx))


def sever(tx: Tx, looked_at: Instant, now: Instant) -> None:
    """This machine has no Telegram. If another has, notices wait for that one, even while it is away."""
    if not is_severed(tx):
        outbox.skip_older(tx, looked_at, _NOT_SET_UP)
        tx.execute("DELETE FROM telegram_links")
        leases.forget(tx, leases.TELEGRAM)


def report(tx: Tx, direction: Direction, problem: str | None, now: Instant) -> None:
    tx.execute(f"UPDATE telegram_links SET {direction}_problem = ?", problem)
