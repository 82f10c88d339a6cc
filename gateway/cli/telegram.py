"""`solar telegram setup`: connecting a bot, and finding the chat in which it reaches its owner."""

import os
import sys

import anyio
import click
from msgspec import Struct

from gateway.cli import options, render, session
from gateway.cli.nesting import refuse_in_a_run
from gateway.cli.options import SolarGroup
from shared.base.errors import Code, Refusal
from shared.installation import secrets
from shared.installation.home import Home
from shared.installation.invocation import solar
from shared.processes import locks
from shared.telegram import connection_state, settings
from shared.telegram.bot import Bot, IncomingMessage, Sender, connect
from shared.telegram.failures import TelegramFailure
from shared.telegram.settings import Settings

_PAIRING_SECONDS = 300
_POLL_SECONDS = 5
# A worker's poll may be starting just as ours does, and one of the two is then cut off.
_POLLS_THAT_MAY_FAIL = 2
_GREETING = "Solar is connected to this chat. /status shows what it is doing."


class Connected(Struct):
    bot: str
    chat_id: str
    secrets_file: str
    detail: str


@click.group(cls=SolarGroup)
def telegram() -> None:
    """Get notices, and give consent, on your phone."""


@telegram.command()
@click.option("--chat-id", metavar="ID", help="Use this chat, and do not wait for a message.")
@click.option("--server", metavar="URL", help="The address of a self-hosted Bot API server.")
def setup(chat_id: str | None, server: str | None) -> None:
    """Store a bot's token, and find your chat with it.

    Make the bot with @BotFather first. The token is read without echo, or from standard input if that is no terminal.
    """

    def context(home: Home) -> Connected:
        refuse_in_a_run(home, needs_store=True)
        home.make()
        stored = secrets.read(home.secrets)
        given = {settings.TOKEN: _ask_for_token(), settings.CHAT: chat_id or ""}
        given |= {settings.API_URL: server} if server else {}
        try:
            return options.run_async(_connect(home, Settings.of(stored | given, "Nothing was saved"), given))
        except TelegramFailure as trouble:
            raise Refusal(Code.TELEGRAM_FAILED, f"{trouble.words} Nothing was saved.") from None

    session.answer(context, _show)


def _ask_for_token() -> str:
    if sys.stdin.isatty():
        token: str = click.prompt("The bot's token (it is not shown)", hide_input=True, err=True)
        return token.strip()
    return sys.stdin.buffer.readline(1024).decode("utf-8-sig", "replace").strip()


async def _connect(home: Home, found: Settings, values: dict[str, str]) -> Connected:
    async with connect(found) as bot:
        name = await bot.username()
        if found.chat_id is None:
            async with locks.hold_when_free(home.telegram_setup_lock):
                owner = await _pair(bot, name)
            values[settings.CHAT] = owner.chat_id
            if found.allowed_user_ids or owner.chat_id != str(owner.user_id):
                values[settings.ALLOWED_USERS] = ",".join(map(str, sorted({*found.allowed_user_ids, owner.user_id})))
        await bot.send(values[settings.CHAT], _GREETING)
    secrets.update(home.secrets, {key: value.strip() for key, value in values.items()})
    return Connected(f"@{name}", values[settings.CHAT], str(home.secrets), connection_state.check(home).detail)


async def _pair(bot: Bot, name: str) -> Sender:
    """Anyone can write to a bot. Only whoever reads this terminal knows the code."""
    code = os.urandom(8).hex()
    render.line(f"Open https://t.me/{name}?start={code} and press Start.", to_stderr=True)
    render.line(f"Or, to use a group, add the bot and send there: /start@{name} {code}\nWaiting...", to_stderr=True)
    failures = 0
    with anyio.move_on_after(_PAIRING_SECONDS):
        while True:
            try:
                for news in await bot.poll(_POLL_SECONDS):
                    if isinstance(news, IncomingMessage) and code in news.words:
                        return news.sender
            except TelegramFailure as trouble:
                if (failures := failures + 1) > _POLLS_THAT_MAY_FAIL:
                    raise
                await anyio.sleep(trouble.retry_after_seconds)
            await anyio.sleep(0.2)
    raise Refusal(Code.OPERATION_DEADLINE, "No message with the code came. Nothing was saved.")


def _show(connected: Connected) -> None:
    render.line(f"Connected {connected.bot}: {connected.detail}.\nSaved in {connected.secrets_file}.")
    render.line(f"The worker sends notices and hears taps; `{solar()} status` shows whether one runs.")
