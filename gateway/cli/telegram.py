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
# A worker may start a poll just as this command does, and Telegram then cuts off one of the two.
_POLLS_THAT_MAY_FAIL = 2
_GREETING = "Solar is connected to this chat. /status shows what it is doing."


class TelegramSetupResult(Struct):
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

    def work(home: Home) -> TelegramSetupResult:
        refuse_in_a_run(home, needs_store=True)
        home.make()
        stored = secrets.read(home.secrets)
        new_secrets = {settings.TOKEN: _ask_for_token(), settings.CHAT: chat_id or ""}
        if server:
            new_secrets[settings.API_URL] = server
        try:
            bot_settings = Settings.parse(stored | new_secrets, "Nothing was saved")
            return options.run_async(_connect(home, bot_settings, new_secrets))
        except TelegramFailure as failure:
            raise Refusal(Code.TELEGRAM_FAILED, f"{failure.message} Nothing was saved.") from None

    session.run_standalone(work, _show)


def _ask_for_token() -> str:
    if sys.stdin.isatty():
        token: str = click.prompt("The bot's token (it is not shown)", hide_input=True, err=True)
        return token.strip()
    return sys.stdin.buffer.readline(1024).decode("utf-8-sig", "replace").strip()


async def _connect(home: Home, bot_settings: Settings, new_secrets: dict[str, str]) -> TelegramSetupResult:
    """Find the chat unless one was named, and send it a greeting. The secrets are saved only if that works."""
    async with connect(bot_settings) as bot:
        bot_name = await bot.username()
        if bot_settings.chat_id is None:
            async with locks.hold_when_free(home.telegram_setup_lock):
                owner = await _pair(bot, bot_name)
            new_secrets[settings.CHAT] = owner.chat_id
            is_group_chat = owner.chat_id != str(owner.user_id)
            if bot_settings.allowed_user_ids or is_group_chat:
                allowed_user_ids = sorted({*bot_settings.allowed_user_ids, owner.user_id})
                new_secrets[settings.ALLOWED_USERS] = ",".join(map(str, allowed_user_ids))
        await bot.send(new_secrets[settings.CHAT], _GREETING)
    secrets.update(home.secrets, {key: value.strip() for key, value in new_secrets.items()})
    return TelegramSetupResult(
        bot=f"@{bot_name}",
        chat_id=new_secrets[settings.CHAT],
        secrets_file=str(home.secrets),
        detail=connection_state.check(home).detail,
    )


async def _pair(bot: Bot, bot_name: str) -> Sender:
    """Print a random code, wait for a message that holds it, and return that message's sender.

    Anyone can write to a bot, but only the person who reads this terminal knows the code.
    """
    code = os.urandom(8).hex()
    render.line(f"Open https://t.me/{bot_name}?start={code} and press Start.", to_stderr=True)
    render.line(f"Or, to use a group, add the bot and send there: /start@{bot_name} {code}\nWaiting...", to_stderr=True)
    failures = 0
    with anyio.move_on_after(_PAIRING_SECONDS):
        while True:
            try:
                for update in await bot.poll(_POLL_SECONDS):
                    if isinstance(update, IncomingMessage) and code in update.words:
                        return update.sender
            except TelegramFailure as failure:
                failures += 1
                if failures > _POLLS_THAT_MAY_FAIL:
                    raise
                await anyio.sleep(failure.retry_after_seconds)
            await anyio.sleep(0.2)
    raise Refusal(Code.OPERATION_DEADLINE, "No message with the code came. Nothing was saved.")


def _show(connected: TelegramSetupResult) -> None:
    render.line(f"Connected {connected.bot}: {connected.detail}.\nSaved in {connected.secrets_file}.")
    render.line(f"The worker sends notices and hears taps; `{solar()} status` shows whether one runs.")
