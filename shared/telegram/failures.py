"""Failed Telegram requests, described in Solar's own words. The library's errors can quote the URL and its token."""

import math
import re
from datetime import timedelta
from enum import Enum, auto

from shared.telegram.settings import API_URL, CHAT, TOKEN

# A 400 with one of these is about the chat, so the same message can be sent once the chat has been put right.
_ABOUT_THE_CHAT = re.compile(
    r"chat not found|rights|deactivated|kicked|not a member|\b(chat|channel|topic|peer|user|slowmode)_[a-z]"
)


class FailureKind(Enum):
    # The request was not carried out, and may succeed later.
    NOT_DONE = auto()
    # The request was not carried out, and never will be.
    REJECTED = auto()
    # The request may or may not have been carried out.
    UNKNOWN = auto()


class TelegramFailure(Exception):
    def __init__(self, message: str, kind: FailureKind = FailureKind.NOT_DONE, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.message = message
        self.kind = kind
        self.retry_after_seconds = retry_after_seconds


def explain(error: Exception) -> TelegramFailure:
    """Translate an error from the library into a failure that is safe to show."""
    import httpx
    from telegram import error as errors

    match error:
        case errors.RetryAfter(retry_after=timedelta() as wait):
            seconds = math.ceil(wait.total_seconds())
            return TelegramFailure(f"Telegram asks for a pause of {seconds} s.", retry_after_seconds=seconds)
        case errors.InvalidToken():
            return TelegramFailure(f"Telegram does not know this {TOKEN}.")
        case errors.Forbidden():
            return TelegramFailure("The bot is blocked, or is not in the chat. Open the chat and press Start.")
        case errors.ChatMigrated(new_chat_id=int(chat_id)):
            return TelegramFailure(f"The group has become a supergroup, whose id is {chat_id}.")
        case errors.Conflict():
            return TelegramFailure(
                "Another program reads this bot's updates, or it has a webhook. Give Solar its own bot."
            )
        case errors.BadRequest(message=message):
            return _bad_request(message.lower())
        # The library has no type for a 429 that names no pause.
        case errors.NetworkError(message=message) if message.lower().startswith("too many requests"):
            return TelegramFailure("Telegram asks for a pause.")
    if isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout | httpx.ProxyError):
        return TelegramFailure("Telegram cannot be reached.")
    # Even a 502 may come from a front server that had already passed the request on.
    return TelegramFailure("Telegram gave no usable answer.", FailureKind.UNKNOWN)


def _bad_request(description: str) -> TelegramFailure:
    if "parse entities" in description:
        return TelegramFailure("The text is not valid in this parse_mode.", FailureKind.REJECTED)
    if "logged out" in description:
        return TelegramFailure(f"The bot has been logged out of this Bot API server. Check {API_URL}.")
    if "topic_closed" in description:
        return TelegramFailure("The group's General topic is closed. Reopen it.")
    if _ABOUT_THE_CHAT.search(description):
        return TelegramFailure(
            f"The bot cannot write to this chat. Check its id ({CHAT} for notices), and press Start there."
        )
    return TelegramFailure("Telegram rejected the message.", FailureKind.REJECTED)
