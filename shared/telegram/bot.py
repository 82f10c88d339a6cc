"""The few Bot API methods that Solar uses. No type, error or log line of the library gets past this module."""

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
# A long poll is kept short enough for proxies and routers that drop a silent connection.
POLL_SECONDS = 25
_CONNECT_SECONDS = 10


class Sender(Struct, frozen=True):
    user_id: int
    name: str
    chat_id: str
    # The name of a public chat, in lower case and with its @. Other chats have none.
    chat_name: str | None


class ButtonPress(Struct, frozen=True):
    sender: Sender
    id: str
    message_id: int
    data: str


class IncomingMessage(Struct, frozen=True):
    sender: Sender
    text: str
    # The id of the message that this one answers, if it is a reply.
    replies_to: int | None = None

    @property
    def words(self) -> list[str]:
        return self.text.split()

    @property
    def command(self) -> str:
        """The first word in lower case, without the `@bot` that a command carries in a group."""
        return self.words[0].partition("@")[0].lower()


class Bot:
    """A Telegram bot. Each request is made once, with no retry, and raises `TelegramFailure` if it fails."""

    def __init__(self, api: "telegram.Bot") -> None:
        self._api = api
        self._offset: int | None = None

    async def username(self) -> str:
        return (await _await_reply(self._api.get_me())).username or ""

    async def send(
        self, chat_id: str, content: str, *, parse_mode: str | None = None, buttons: Mapping[str, str] = {}
    ) -> int:
        """Send a message and return its id. `buttons` maps each label to the data that pressing it sends back."""
        from telegram import InlineKeyboardButton, InlineKeyboardMarkup

        row = [InlineKeyboardButton(label, callback_data=data) for label, data in buttons.items()]
        markup = InlineKeyboardMarkup([row]) if row else None
        # A preview would have Telegram fetch any address in the text, before anyone has approved it.
        sending = self._api.send_message(
            chat_id, content, parse_mode, reply_markup=markup, disable_web_page_preview=True
        )
        return (await _await_reply(sending)).message_id

    async def edit(self, chat_id: str, message_id: int, content: str) -> None:
        """Replace a message's text, which also removes its buttons."""
        await _await_reply(self._api.edit_message_text(content, chat_id, message_id, disable_web_page_preview=True))

    async def remove_buttons(self, chat_id: str, message_id: int) -> None:
        await _await_reply(self._api.edit_message_reply_markup(chat_id, message_id))

    async def acknowledge(self, press: ButtonPress, reply: str) -> None:
        """Show a brief reply to the person who pressed a button."""
        await _await_reply(self._api.answer_callback_query(press.id, reply))

    async def poll(self, seconds: int = POLL_SECONDS) -> list[ButtonPress | IncomingMessage]:
        """Wait for updates. This lets Telegram forget the previous call's updates, unless `rewind` was called since."""
        polling = self._api.get_updates(self._offset, timeout=seconds, allowed_updates=("message", "callback_query"))
        updates = await _await_reply(polling, seconds)
        # After a quiet week Telegram numbers its updates afresh, so an offset is not kept once it has been used.
        self._offset = updates[-1].update_id + 1 if updates else None
        return [event for update in updates if (event := _parse_update(update))]

    def rewind(self) -> None:
        """Make the next `poll` return the latest updates again."""
        self._offset = None


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Bot]:
    # Loading the library and the certificates takes a fifth of a second.
    api, request = await anyio.to_thread.run_sync(_build_client, settings)
    try:
        yield Bot(api)
    finally:
        with anyio.CancelScope(shield=True):
            await request.shutdown()


def _build_client(settings: Settings) -> "tuple[telegram.Bot, HTTPXRequest]":
    for name in ("telegram", "httpx", "httpcore"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)  # Their logs can contain the token.
    # This variable is the only way to make the library give periods as timedeltas. The other form is deprecated.
    os.environ["PTB_TIMEDELTA"] = "true"
    from telegram import Bot
    from telegram.request import HTTPXRequest

    try:
        request = HTTPXRequest(connect_timeout=_CONNECT_SECONDS, read_timeout=None, write_timeout=None)
    except Exception:
        raise TelegramFailure(
            "The proxy or certificate variables cannot be used. SOCKS proxies are not supported."
        ) from None
    api = Bot(settings.token, f"{settings.api_url}/bot", request=request, get_updates_request=request)
    return api, request


async def _await_reply(request: Awaitable[T], waits_seconds: float = 0) -> T:
    """Await a request within its time limit, and turn any error into a `TelegramFailure`."""
    try:
        with anyio.move_on_after(REQUEST_SECONDS + waits_seconds):
            return await request
        failure = TelegramFailure("Telegram did not answer in time.", FailureKind.UNKNOWN)
    except Exception as error:  # A malformed reply can raise any exception inside the library.
        failure = explain(error)
    raise failure  # Raising outside the `except` block leaves no link to the library's error.


def _parse_update(update: "telegram.Update") -> ButtonPress | IncomingMessage | None:
    user = update.effective_user
    chat = update.effective_chat
    if user is None or chat is None:
        return None
    sender = Sender(
        user_id=user.id,
        name=text.reveal_invisible(text.storable(user.name)),
        chat_id=str(chat.id),
        chat_name=f"@{chat.username.lower()}" if chat.username else chat.username,
    )
    query = update.callback_query
    if query and query.message:
        data = text.storable(query.data or "")
        return ButtonPress(sender=sender, id=query.id, message_id=query.message.message_id, data=data)
    if not (update.message and update.message.text):
        return None
    answered = update.message.reply_to_message
    message = IncomingMessage(sender, text.storable(update.message.text), answered.message_id if answered else None)
    return message if message.words else None
