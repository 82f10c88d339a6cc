"""The few Bot API methods that Solar uses. Nothing of the library crosses this border: no type, error or log line."""

import logging
import os
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

import anyio
from msgspec import Struct

from shared.base import text
from shared.telegram.failures import FailureKind, TelegramFailure, explain
from shared.telegram.settings import Settings

if TYPE_CHECKING:
    import telegram
    from telegram.request import HTTPXRequest

T = TypeVar("T")

REQUEST_SECONDS = 25
# Short enough for the proxies and routers that drop a silent connection.
POLL_SECONDS = 25
_CONNECT_SECONDS = 10


class Sender(Struct, frozen=True):
    user_id: int
    name: str
    chat_id: str
    # With an @ and in lower case, if the chat is public.
    chat_name: str | None


class ButtonPress(Struct, frozen=True):
    sender: Sender
    id: str
    message_id: int
    data: str


class IncomingMessage(Struct, frozen=True):
    sender: Sender
    words: list[str]

    @property
    def command(self) -> str:
        """In a group, a command carries the bot's name."""
        return self.words[0].partition("@")[0].lower()


class Bot:
    """Each method makes one request, repeats nothing, and raises `TelegramFailure`."""

    def __init__(self, api: "telegram.Bot") -> None:
        self._api = api
        self._offset: int | None = None

    async def username(self) -> str:
        return (await _answer(self._api.get_me())).username or ""

    async def send(
        self, chat_id: str, content: str, *, parse_mode: str | None = None, buttons: Mapping[str, str] = {}
    ) -> int:
        """`buttons` maps labels to the data that a tap brings back. Returns the message's id."""
        from telegram import InlineKeyboardButton, InlineKeyboardMarkup

        row = [InlineKeyboardButton(label, callback_data=data) for label, data in buttons.items()]
        markup = InlineKeyboardMarkup([row]) if row else None
        # A preview would have Telegram fetch any address in the text, before anyone has approved it.
        sending = self._api.send_message(
            chat_id, content, parse_mode, reply_markup=markup, disable_web_page_preview=True
        )
        return (await _answer(sending)).message_id

    async def edit(self, chat_id: str, message_id: int, content: str) -> None:
        """This also removes the message's buttons."""
        await _answer(self._api.edit_message_text(content, chat_id, message_id, disable_web_page_preview=True))

    async def acknowledge(self, tap: ButtonPress, words: str) -> None:
        await _answer(self._api.answer_callback_query(tap.id, words))

    async def poll(self, seconds: int = POLL_SECONDS) -> list[ButtonPress | IncomingMessage]:
        """Wait for news. Telegram forgets what the previous call returned, unless `rewind` came between."""
        polling = self._api.get_updates(self._offset, timeout=seconds, allowed_updates=("message", "callback_query"))
        updates = await _answer(polling, seconds)
        # After a quiet week Telegram numbers its updates afresh, so an offset is not kept once it has been used.
        self._offset = updates[-1].update_id + 1 if updates else None
        return [news for update in updates if (news := _news(update))]

    def rewind(self) -> None:
        self._offset = None


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Bot]:
    # Loading the library and the certificates takes a fifth of a second.
    api, request = await anyio.to_thread.run_sync(_build, settings)
    try:
        yield Bot(api)
    finally:
        with anyio.CancelScope(shield=True):
            await request.shutdown()


def _build(settings: Settings) -> "tuple[telegram.Bot, HTTPXRequest]":
    for name in ("telegram", "httpx", "httpcore"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)  # They log URLs and replies, which hold the token.
    os.environ["PTB_TIMEDELTA"] = "true"  # The library's only switch for periods that are not deprecated.
    from telegram import Bot
    from telegram.request import HTTPXRequest

    try:
        request = HTTPXRequest(connect_timeout=_CONNECT_SECONDS, read_timeout=None, write_timeout=None)
    except Exception:
        raise TelegramFailure(
            "The proxy or certificate variables cannot be used. SOCKS proxies are not supported."
        ) from None
    return Bot(settings.token, f"{settings.api_url}/bot", request=request, get_updates_request=request), request


async def _answer(request: Awaitable[T], waits_seconds: float = 0) -> T:
    try:
        with anyio.move_on_after(REQUEST_SECONDS + waits_seconds):
            return await request
        trouble = TelegramFailure("Telegram did not answer in time.", FailureKind.UNKNOWN)
    except Exception as error:  # A reply of the wrong shape fails anywhere in the library.
        trouble = explain(error)
    raise trouble  # Out here, it keeps no link to the library's error.


def _news(update: "telegram.Update") -> ButtonPress | IncomingMessage | None:
    user, chat, query = update.effective_user, update.effective_chat, update.callback_query
    if user is None or chat is None:
        return None
    name = text.visible(text.storable(user.name))
    sender = Sender(user.id, name, str(chat.id), chat.username and f"@{chat.username.lower()}")
    if query and query.message:
        return ButtonPress(sender, query.id, query.message.message_id, text.storable(query.data or ""))
    words = update.message and update.message.text and update.message.text.split()
    return IncomingMessage(sender, words) if words else None
