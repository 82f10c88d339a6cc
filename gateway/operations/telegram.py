"""Sending one exact text, which a person has read, to a chat that the owner has allowed."""

from typing import Annotated, Literal

import anyio
from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments, invalid
from gateway.calls.call import Call
from gateway.operations import declare, fields
from gateway.operations.kinds import Authority, Prepared
from shared.base.errors import Code, Refusal
from shared.base.text import length_in_lines, on_one_line, reveal_invisible
from shared.consent.approvals import Question
from shared.store import Store, Tx
from shared.telegram import bot, message_parts, settings
from shared.telegram.failures import FailureKind, TelegramFailure
from shared.telegram.settings import Settings

_CHAT_HELP = "Text such as '123456' or '@channel'. solar://health names the configured chat."


class SendMessage(Arguments, frozen=True, kw_only=True):
    chat_id: Annotated[str, Meta(pattern=rf"^({settings.CHAT_PATTERN})$(?!\n)", description=_CHAT_HELP)]
    text: Annotated[str, fields.text(message_parts.MESSAGE_UNITS, "The final text. An emoji counts as two.")]
    parse_mode: Literal["Markdown", "MarkdownV2", "HTML"] | None = None


class MessageSent(Struct):
    chat_id: str
    message_id: int
    sent: bool = True


async def _load_settings(store: Store, args: SendMessage, call: Call) -> Settings:
    """Return the Telegram settings. Refuse a message that is too long, or is for a chat that is not allowed."""
    if message_parts.units(args.text) > message_parts.MESSAGE_UNITS:
        raise invalid("arguments.text", f"at most {message_parts.MESSAGE_UNITS} UTF-16 units; an emoji counts as two.")
    configured = await anyio.to_thread.run_sync(settings.load, call.home)
    if configured is None:
        raise Refusal(Code.TELEGRAM_NOT_CONFIGURED, f"In the user's terminal, {settings.how_to_set_up()}.")
    if not configured.may_write_to(args.chat_id):
        hint = f"chat_id: the one that solar://health names, or one that the user lists in {settings.ALLOWED_CHATS}."
        raise Refusal(Code.EXTERNAL_COMMUNICATION_REFUSED, hint)
    return configured


def _send_question(tx: Tx, args: Prepared[SendMessage, Settings], call: Call) -> Question:
    message = args.given
    length = length_in_lines(message.text)
    workspace = on_one_line(call.caller.workspace)
    # As in a task's consent form, Solar's own words come before and after the caller's text, which could imitate them.
    return Question(
        reveal_invisible(
            f"Send this message to Telegram chat {message.chat_id}?\n\nWorkspace: {workspace}\n"
            f"Format: {message.parse_mode or 'plain text'}\n\nText ({length}):\n{message.text}\n\n"
            f"That was {length}, for chat {message.chat_id}."
        )
    )


async def _deliver(store: Store, plan: Prepared[SendMessage, Settings], call: Call) -> MessageSent:
    message = plan.given
    try:
        async with bot.connect(plan.found) as telegram:
            message_id = await telegram.send(message.chat_id, message.text, parse_mode=message.parse_mode)
    except TelegramFailure as failure:
        if failure.kind is FailureKind.UNKNOWN:
            hint = f"{failure.message} It may have arrived, so it is not sent again. Ask the user to look at the chat."
            raise Refusal(Code.OUTCOME_UNKNOWN, hint) from None
        hint = f"{failure.message} Nothing was sent. Another try needs a new operation_id and new consent."
        raise Refusal(Code.TELEGRAM_FAILED, hint) from None
    return MessageSent(message.chat_id, message_id)


@declare.effect(
    "telegram.send",
    SendMessage,
    authority=Authority.PERSON,
    refusals=(
        Code.TELEGRAM_NOT_CONFIGURED,
        Code.EXTERNAL_COMMUNICATION_REFUSED,
        Code.TELEGRAM_FAILED,
        Code.OUTCOME_UNKNOWN,
    ),
    waits_seconds=bot.REQUEST_SECONDS,
    prepare=_load_settings,
    question=_send_question,
    carry_out=_deliver,
)
def send_message(tx: Tx, args: Prepared[SendMessage, Settings], call: Call) -> Prepared[SendMessage, Settings]:
    """Send one Telegram message, at most once. It is plain text unless parse_mode is given.

    The user is asked about the exact text and chat. The chat must be the configured one, or on their allow-list.
    """
    return args
