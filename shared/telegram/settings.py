"""The Telegram settings, which are the `TELEGRAM_` variables in the secrets file."""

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
_FORMATS = {
    TOKEN: (r"[A-Za-z0-9_:-]{1,200}", "the token from @BotFather, such as 123456:ABC-def"),
    API_URL: (r"https?://[\w.:\[\]-]+(/[\w./-]*)?", "an address such as http://127.0.0.1:8081"),
    CHAT: (CHAT_PATTERN, "one chat id, such as 123456 or -100123456"),
    ALLOWED_CHATS: (rf"(({CHAT_PATTERN})({_SEPARATOR}|$))*", "chat ids with commas between them"),
    ALLOWED_USERS: (rf"({_USER_PATTERN}({_SEPARATOR}|$))*", "numeric user ids with commas between them"),
}


class Settings(Struct, frozen=True):
    token: str
    api_url: str
    # The chat that notices go to. Chat names are kept in lower case, here and in `allowed_chat_ids`.
    chat_id: str | None
    allowed_chat_ids: frozenset[str]
    allowed_user_ids: frozenset[int]

    @classmethod
    def parse(cls, values: dict[str, str], source: Path | str) -> Self:
        """Validate and parse the variables. The hint of a refusal begins with `source`."""
        stripped = {name: values.get(name, "").strip() for name in _FORMATS}
        for name, (pattern, expected) in _FORMATS.items():
            if (stripped[name] or name == TOKEN) and not re.fullmatch(pattern, stripped[name], re.ASCII):
                raise Refusal(Code.CONFIG_INVALID, f"{source}: {name} must be {expected}.")
        return cls(
            token=stripped[TOKEN],
            api_url=stripped[API_URL].rstrip("/") or "https://api.telegram.org",
            chat_id=stripped[CHAT].lower() or None,
            allowed_chat_ids=frozenset(re.findall(CHAT_PATTERN, stripped[ALLOWED_CHATS].lower())),
            allowed_user_ids=frozenset(map(int, re.findall(_USER_PATTERN, stripped[ALLOWED_USERS]))),
        )

    def __repr__(self) -> str:
        return f"<Telegram settings for chat {self.chat_id}>"

    @property
    def approver_ids(self) -> frozenset[int]:
        """The users who may approve or deny: the listed users, or else the owner of a private chat."""
        if self.allowed_user_ids:
            return self.allowed_user_ids
        # Only a private chat has a positive id, and that id is its user's.
        if self.chat_id is not None and self.chat_id.isdigit():
            return frozenset([int(self.chat_id)])
        return frozenset()

    def may_write_to(self, chat_id: str) -> bool:
        return chat_id.lower() in {self.chat_id, *self.allowed_chat_ids}


def load(home: Home) -> Settings | None:
    """Read the settings from the secrets file. Return None if it has no token."""
    values = secrets.read(home.secrets)
    return Settings.parse(values, home.secrets) if TOKEN in values else None


def is_current(home: Home, settings: Settings) -> bool:
    """Return whether the secrets file still holds these settings."""
    try:
        return load(home) == settings
    except Refusal:
        return False


def how_to_set_up() -> str:
    return f"`{solar()} telegram setup` connects a bot"
