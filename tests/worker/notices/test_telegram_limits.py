"""Telegram's limits, and its refusals that say nothing about the message."""

import itertools

import pytest

from shared.base.clock import SECOND
from shared.records import outbox
from shared.records.outbox import NoticeKind
from shared.telegram import settings
from shared.telegram.bot import connect
from tests.support.bot_api import GROUP, OWNER, error
from tests.support.in_process import say_yes
from worker.notices.telegram import pace
from worker.notices.telegram.connection import BotConnection
from worker.notices.telegram.delivery import Delivery

pytestmark = [pytest.mark.anyio, pytest.mark.only_on("sqlite")]

NO_PAUSE_NAMED = error(429, "Too Many Requests")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (error(400, "Bad Request: TOPIC_CLOSED"), "topic is closed"),
        (error(400, "Bad Request: CHAT_RESTRICTED"), "cannot write to this chat"),
        (error(400, "Bad Request: CHAT_WRITE_FORBIDDEN"), "cannot write to this chat"),
        (error(400, "Logged out"), "logged out"),
        (NO_PAUSE_NAMED, "asks for a pause"),
        ((429, "<html>Slow down</html>"), "asks for a pause"),
    ],
)
async def test_a_notice_outlasts_a_refusal_of_the_chat_or_bot(store, home, telegram, clock, monkeypatch, fault, words):
    monkeypatch.setattr(pace, "CHAT_GAP_SECONDS", 0)
    telegram.install(home.root)
    telegram.faults["sendMessage"].append(fault)
    await store.write(outbox.post, NoticeKind.SPEND_ALERT, None, "alert")
    async with connect(found := settings.load(home)) as bot:
        delivery = Delivery(store, BotConnection(store, home, found, bot))
        await delivery.run_once()
        notice = await store.read(outbox.next_to_send)
        assert (notice.state, words in notice.last_error) == ("retrying", True)
        clock.ahead = 2 * SECOND
        await delivery.run_once()
    assert telegram.texts == ["alert"]


async def test_a_429_with_no_pause_is_a_known_failure_of_a_callers_message(gateway, home, telegram):
    telegram.install(home.root)
    telegram.faults["sendMessage"].append(NO_PAUSE_NAMED)
    message = {"chat_id": str(OWNER), "text": "hello"}
    assert await gateway.refusal("telegram.send", message, show_form=say_yes) == "telegram_failed"


@pytest.mark.full
@pytest.mark.parametrize(("chat", "gap_seconds"), [(OWNER, 1), (GROUP, 3)])
async def test_notices_and_their_parts_keep_to_the_limit_of_their_chat(store, home, telegram, chat, gap_seconds):
    telegram.install(home.root, CHAT_ID=chat)
    for text in ("x" * 5000, "short"):
        await store.write(outbox.post, NoticeKind.SPEND_ALERT, None, text)
    async with connect(found := settings.load(home)) as bot:
        delivery = Delivery(store, BotConnection(store, home, found, bot))
        while await delivery.run_once():
            pass
    gaps = [later - earlier for earlier, later in itertools.pairwise(telegram.times("sendMessage"))]
    assert [gap > gap_seconds - 0.01 for gap in gaps] == [True, True]
