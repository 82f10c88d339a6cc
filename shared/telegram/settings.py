"""The `TELEGRAM_` names of the secrets file."""

import re
from pathlib import Path
from typing import Self

from msgspec import Struct

from shared.base.errors import Code, Refusal
from shared.installation import secrets
from shared.installation.home import Home
from shared.installation.invocation import solar

TOKEN = "TELEGRAM_BOT_TOKEN"
CHAT = "TELEGRAM_CHAT_ID"
ALLOWED_CHATS = "TELEGRAM_ALLOWED_CHAT_IDS"
ALLOWED_USERS = "TELEGRAM_ALLOWED_USER_IDS"
API_URL = "TELEGRAM_API_URL"

CHAT_PATTERN = r"-?[0-9]{1,20}|@[A-Za-z0-9_]{5,32}"

_USER_PATTERN = r"[0-9]{1,20}"
_SEPARATOR = r"[\s,;]+"
# The token and the address become a URL, so neither may hold anything that would change where it leads.
_FORMS = {
    TOKEN: (r"[A-Za-z0-9_:-]{1,200}", "the token from @BotFather, such as 123456:ABC-def"),
    API_URL: (r"https?://[\w.:\[\]-]+(/[\w./-]*)?", "an address such as http://127.0.0.1:8081"),
    CHAT: (CHAT_PATTERN, "one chat id, such as 123456 or -100123456"),
    ALLOWED_CHATS: (rf"(({CHAT_PATTERN})({_SEPARATOR}|$))*", "chat ids with commas between them"),
    ALLOWED_USERS: (rf"({_USER_PATTERN}({_SEPARATOR}|$))*", "numeric user ids with commas between them"),
}


class Settings(Struct, frozen=True):
    token: str
    api_url: str
    # Where notices go. Names of chats are kept in lower case.
    chat_id: str | None
    allowed_chat_ids: frozenset[str]
    allowed_user_ids: frozenset[int]

    @classmethod
    def of(cls, values: dict[str, str], source: Path | str) -> Self:
        found = {name: values.get(name, "").strip() for name in _FORMS}
        for name, (pattern, expected) in _FORMS.items():
            if (found[name] or name == TOKEN) and not re.fullmatch(pattern, found[name], re.ASCII):
                raise Refusal(Code.CONFIG_INVALID, f"{source}: {name} must be {expected}.")
        return cls(
            found[TOKEN],
            found[API_URL].rstrip("/") or "https://api.telegram.org",
            found[CHAT].lower() or None,
            frozenset(re.findall(CHAT_PATTERN, found[ALLOWED_CHATS].lower())),
            frozenset(map(int, re.findall(_USER_PATTERN, found[ALLOWED_USERS]))),
        )

    def __repr__(self) -> str:
        return f"<Telegram settings for chat {self.chat_id}>"

    @property
    def deciders(self) -> frozenset[int]:
        """Whose taps count: the listed users, or else the owner of a private chat, whose id is the chat's."""
        is_private = self.chat_id is not None and self.chat_id.isdigit()
        return self.allowed_user_ids or frozenset([int(self.chat_id or 0)] if is_private else [])

    def may_write_to(self, chat_id: str) -> bool:
        return chat_id.lower() in {self.chat_id, *self.allowed_chat_ids}


def load(home: Home) -> Settings | None:
    """None if there is no token."""
    values = secrets.read(home.secrets)
    return Settings.of(values, home.secrets) if TOKEN in values else None


def is_current(home: Home, found: Settings) -> bool:
    try:
        return load(home) == found
    except Refusal:
        return False


def how_to_set_up() -> str:
    return f"`{solar()} telegram setup` connects a bot"
